// Package interp runs TFLite models.
//
// Open or Compile prepares a Model, which is immutable and may be shared. Each goroutine creates an Interpreter from
// it, writes the input tensors, calls Invoke and reads the output tensors.
package interp

import (
	"encoding/binary"
	"fmt"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// Open compiles the model in a .tflite or .circle file, or in a bundle. The result does not depend on the file afterwards.
func Open(path string, options ...Option) (*Model, error) {
	parsed, err := ReadModel(path, options...)
	if err != nil {
		return nil, err
	}
	model, err := compileParsed(parsed, ops.All(), options)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return model, nil
}

// Compile compiles the content of a model file. It retains data, which must not be modified afterwards.
func Compile(data []byte, options ...Option) (*Model, error) {
	return CompileWith(data, ops.All(), options...)
}

// CompileWith is Compile with only the given operators. A program that compiles no model in any other way does not
// link the rest.
func CompileWith(data []byte, operators []*ops.Operator, options ...Option) (*Model, error) {
	parsed, err := schema.Parse(data)
	if err != nil {
		return nil, err
	}
	return compileParsed(parsed, operators, options)
}

// CompileModel compiles a model that is already parsed, or was built in memory. It must not be modified afterwards.
func CompileModel(parsed *schema.Model, options ...Option) (*Model, error) {
	if err := parsed.Validate(); err != nil {
		return nil, err
	}
	return compileParsed(parsed, ops.All(), options)
}

func compileParsed(parsed *schema.Model, operators []*ops.Operator, options []Option) (*Model, error) {
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 {
		return nil, schema.Unsupportedf("big-endian processors are not supported")
	}
	s, err := newSettings(operators, options)
	if err != nil {
		return nil, err
	}
	e, err := findEntryPoint(parsed, s.signatureKey)
	if err != nil {
		return nil, err
	}
	feedback := &feedbackPlan{}
	if s.planFeedback != nil {
		if feedback, err = s.planFeedback(parsed, e, s.feedback); err != nil {
			return nil, err
		}
	}
	feedback.markEndpoints(e)
	s.Feedback = feedback.ports
	if s.initializer != nil {
		if _, err := findEntryPoint(parsed, s.initializer.Signature); err != nil {
			return nil, err
		}
	}
	shapes, err := s.resolveInputShapes(e)
	if err != nil {
		return nil, err
	}
	m := &Model{sharedModel: &sharedModel{module: graph.NewModule(parsed, s.Config), feedback: feedback, initializer: s.initializer}, entryPoint: e}
	if m.program, err = m.compileProgram(e.subgraph, shapes, false); err != nil {
		return nil, err
	}
	m.threadCount = m.module.ThreadCount
	return m, nil
}
