package golden

import (
	"context"
	"fmt"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// hasFeedbackOrInitializer reports whether replaying the case needs a release that reads manifest version 2.
func (m *Manifest) hasFeedbackOrInitializer() bool {
	return len(m.Feedback) > 0 || m.InitSignature != nil
}

// captureInitializer stores the key and the inputs of the model's initializing signature, if it has one. main holds
// the initial values of the inputs with feedback, which that signature may read too.
func (c *Case) captureInitializer(model *interp.Model, main *interp.Interpreter) error {
	initializer := model.Initializer()
	if initializer == nil {
		return nil
	}
	it, err := main.Signature(initializer.Signature)
	if err != nil {
		return err
	}
	if initializer.SetInputs != nil {
		if err := initializer.SetInputs(it); err != nil {
			return err
		}
	}
	initializerCase := &Case{Manifest: Manifest{Steps: 1}}
	err = initializerCase.storeInputs(0, listInputs(it))
	c.Manifest.InitSignature = &initializer.Signature
	c.InitInputs = initializerCase.Inputs
	return err
}

// buildStateOptions returns the options for the feedback and the initializing signature of the case.
func (c *Case) buildStateOptions() []interp.Option {
	var options []interp.Option
	for _, feedback := range c.Manifest.Feedback {
		options = append(options, interp.WithFeedback(feedback.Output, feedback.Input))
	}
	if c.Manifest.InitSignature != nil {
		options = append(options, interp.WithInitializer(*c.Manifest.InitSignature, c.setInitInputs))
	}
	return options
}

func (c *Case) setInitInputs(it *interp.Interpreter) error {
	if len(c.InitInputs) != it.NumInputs() {
		return fmt.Errorf("the case has %d %s files, but the signature has %d inputs", len(c.InitInputs), initInputPrefix, it.NumInputs())
	}
	if err := it.Resize(listStepShapes(c.InitInputs)...); err != nil {
		return err
	}
	for i, array := range c.InitInputs {
		tensor := it.Input(i)
		if array.Type != tensor.Type() {
			return fmt.Errorf("%s has type %v, but input %q has type %v", formatArrayFileName(initInputPrefix, i), array.Type, tensor.Name(), tensor.Type())
		}
		if err := loadStep(tensor, array, 0); err != nil {
			return err
		}
	}
	return nil
}

func listStepShapes(arrays []*npy.Array) []schema.Shape {
	shapes := make([]schema.Shape, len(arrays))
	for i, array := range arrays {
		shapes[i] = array.Shape[1:]
	}
	return shapes
}

func listInputs(it *interp.Interpreter) []*interp.Tensor {
	tensors := make([]*interp.Tensor, it.NumInputs())
	for i := range tensors {
		tensors[i] = it.Input(i)
	}
	return tensors
}

// recordFedBackInputs stores the value that each input with feedback has in the current step. An exported format then
// has every input of every step, so its user needs neither feedback nor an initializing signature.
func (r *recorder) recordFedBackInputs(ctx context.Context, it *interp.Interpreter) error {
	if len(r.Formats) == 0 || len(r.Manifest.Feedback) == 0 {
		return nil
	}
	if err := it.Initialize(ctx); err != nil {
		return err
	}
	for i, recorded := range r.tensors[:len(r.Inputs)] {
		if recorded.info.HasFeedback {
			if err := r.appendStep(recorded, it.Input(i)); err != nil {
				return err
			}
		}
	}
	return nil
}
