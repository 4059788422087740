package interp

import (
	"context"
	"fmt"
)

// Initializer holds the arguments of WithInitializer.
type Initializer struct {
	Signature string
	SetInputs func(*Interpreter) error
}

// WithInitializer makes every interpreter run the signature with that key before its first invocation, and again after each
// Reset. That signature can assign variables, or write state through WithFeedback. setInputs, unless nil, writes its inputs.
// Several interpreters may call it concurrently.
func WithInitializer(key string, setInputs func(*Interpreter) error) Option {
	return func(s *settings) error {
		s.initializer = &Initializer{Signature: key, SetInputs: setInputs}
		return nil
	}
}

// Initializer returns the arguments of WithInitializer, or nil. They must not be modified.
func (m *Model) Initializer() *Initializer { return m.initializer }

// StateOptions returns the model's WithFeedback and WithInitializer options, for compiling a variant of it.
func (m *Model) StateOptions() []Option {
	var options []Option
	for _, feedback := range m.Feedback() {
		options = append(options, WithFeedback(feedback.Output, feedback.Input))
	}
	if m.initializer != nil {
		options = append(options, WithInitializer(m.initializer.Signature, m.initializer.SetInputs))
	}
	return options
}

// IsInitialState reports whether no signature has run since the interpreter was created or reset.
func (it *Interpreter) IsInitialState() bool { return !it.hasRun }

// Initialize runs the signature of WithInitializer, if there is one and IsInitialState is true. Invoke calls it.
func (it *Interpreter) Initialize(ctx context.Context) error {
	initializer := it.model.initializer
	if it.hasRun || initializer == nil {
		return nil
	}
	if err := it.runInitializer(ctx, initializer); err != nil {
		return fmt.Errorf("initializing signature %q: %w", initializer.Signature, err)
	}
	return nil
}

func (s *session) runInitializer(ctx context.Context, initializer *Initializer) error {
	if s.initializerInterpreter == nil {
		e, err := s.model.findEntryPoint(initializer.Signature)
		if err != nil {
			return err
		}
		if s.initializerInterpreter, err = s.newInterpreter(e, e.getDeclaredShapes(), nil); err != nil {
			return err
		}
	}
	it := s.initializerInterpreter
	if initializer.SetInputs != nil {
		if err := initializer.SetInputs(it); err != nil {
			return err
		}
	}
	return it.runProgram(ctx, it.hooks)
}
