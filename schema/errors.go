package schema

import (
	"errors"
	"fmt"
)

var (
	// ErrInvalidModel is wrapped by every error about a model that violates the file format.
	ErrInvalidModel = errors.New("invalid model")
	// ErrUnsupported is wrapped by every error about a valid model that uses a feature that tflrun does not implement.
	ErrUnsupported = errors.New("unsupported")
)

// modelError wraps a sentinel error, kind, without including the sentinel's text, so that callers can prepend context.
type modelError struct {
	kind    error
	message string
}

func (f *modelError) Error() string { return f.message }
func (f *modelError) Unwrap() error { return f.kind }

// Invalidf returns an error with the formatted message that wraps ErrInvalidModel.
func Invalidf(format string, args ...any) error {
	return &modelError{kind: ErrInvalidModel, message: fmt.Sprintf(format, args...)}
}

// Unsupportedf returns an error with the formatted message that wraps ErrUnsupported.
func Unsupportedf(format string, args ...any) error {
	return &modelError{kind: ErrUnsupported, message: fmt.Sprintf(format, args...)}
}

// ValidationError is the error for a file whose graph structure can be inspected, but which cannot be run or serialized.
type ValidationError struct {
	// Model has valid indices and shapes. The data, sparsity and quantization of its tensors may be invalid.
	Model *Model
	// Errors lists the first 100 errors. The Error and Unwrap methods use the first.
	Errors []error
}

const maxValidationErrors = 100

func (e *ValidationError) Error() string { return e.Errors[0].Error() }
func (e *ValidationError) Unwrap() error { return e.Errors[0] }
