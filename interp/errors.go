package interp

import (
	"errors"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/schema"
)

var (
	// ErrInvalidModel is wrapped by every error about a model that violates the TFLite format.
	ErrInvalidModel = schema.ErrInvalidModel
	// ErrUnsupported is wrapped by every error about a valid model that needs a feature that tflrun lacks.
	ErrUnsupported = schema.ErrUnsupported
	// ErrLimit is wrapped, along with ErrUnsupported, by every error about a model that exceeds its Limits.
	ErrLimit = graph.ErrLimit
	// ErrResizeRequired is wrapped by the error of Invoke while the operators reject the placeholder that the file stores
	// for a dynamic dimension.
	ErrResizeRequired = errors.New("resize required")
	// ErrClosed is returned by an Interpreter after Close.
	ErrClosed = errors.New("the interpreter is closed")
)

// UnsupportedError lists every operator of a model that cannot run. It wraps ErrUnsupported.
type UnsupportedError struct {
	Operators []UnsupportedOperator
}

// UnsupportedOperator says why one operator cannot run.
type UnsupportedOperator struct {
	// Subgraph and Index locate the operator in the model.
	Subgraph, Index int
	Name, Reason    string
}

// Error names each kind of operator once, on one line.
func (e *UnsupportedError) Error() string {
	list := make(graph.UnsupportedOperators, len(e.Operators))
	for i, operator := range e.Operators {
		list[i] = graph.UnsupportedOperator{Subgraph: operator.Subgraph, Index: operator.Index, Name: operator.Name, Reason: operator.Reason}
	}
	return list.Error()
}

// Unwrap returns ErrUnsupported.
func (e *UnsupportedError) Unwrap() error { return ErrUnsupported }

// toPublicError converts the internal list of unsupported operators to *UnsupportedError, and returns other errors unchanged.
func toPublicError(err error) error {
	list, ok := errors.AsType[graph.UnsupportedOperators](err)
	if !ok {
		return err
	}
	public := &UnsupportedError{}
	for _, operator := range list {
		public.Operators = append(public.Operators, UnsupportedOperator{Subgraph: operator.Subgraph, Index: operator.Index, Name: operator.Name, Reason: operator.Reason})
	}
	return public
}
