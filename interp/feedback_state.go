package interp

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// feedbackState is the memory that the inputs and outputs of one state share, in all signatures of a session.
type feedbackState struct {
	// Tensor holds the current value.
	Tensor
	plan *feedbackPlan
	// second is nil until a program needs graph.FeedbackDoubleBuffered.
	second []byte
	// aliases are the arrays of the interpreters' tensors that show the current value.
	aliases []*ops.Array
	// floats is the buffer for converting an output that has other quantization parameters.
	floats []float32
}

// feedbackBinding connects one graph.Feedback of an interpreter to its state.
type feedbackBinding struct {
	graph.FeedbackPort
	state         *feedbackState
	input, output ops.Array
}

func (m *Model) newFeedbackStates() []feedbackState {
	states := make([]feedbackState, len(m.feedback.stateTensors))
	for i, t := range m.feedback.stateTensors {
		states[i].plan = m.feedback
		states[i].Tensor = Tensor{info: describeTensor(schema.Absent, t), array: &ops.Array{Type: t.Type, Shape: t.Shape}, isa: m.module.ISA}
	}
	return states
}

func (s *session) newFeedbackBindings(subgraph int) []feedbackBinding {
	bindings := make([]feedbackBinding, len(s.model.feedback.ports[subgraph]))
	for i, port := range s.model.feedback.ports[subgraph] {
		b := &bindings[i]
		b.FeedbackPort = port
		b.state = &s.feedbackStates[s.model.feedback.stateIndices[subgraph][i]]
		b.state.aliases = append(b.state.aliases, &b.input, &b.output)
	}
	return bindings
}

func (s *feedbackState) setData(data []byte) {
	s.array.Data = data
	for _, alias := range s.aliases {
		alias.Data = data
	}
}

// reset sets every element to the real value 0.
func (s *feedbackState) reset() {
	clear(s.Bytes())
	s.fillZeroPoint()
}

func (s *feedbackState) fillZeroPoint() {
	if q := s.Quantization(); q != nil && slices.ContainsFunc(q.ZeroPoints, func(zeroPoint int64) bool { return zeroPoint != 0 }) {
		s.floats = slices.Grow(s.floats[:0], s.Shape().Elements())[:s.Shape().Elements()]
		clear(s.floats)
		_, _ = s.plan.setFloats(&s.Tensor, s.floats) // A tensor that cannot be converted stays zeroed.
	}
}

// allocateFeedback returns a new array for each state that has none yet, or whose input p resizes, and nil for the others.
func (it *Interpreter) allocateFeedback(p *graph.Program) ([]*ops.Array, error) {
	arrays := make([]*ops.Array, len(it.feedback))
	for i, f := range p.Feedback {
		state := it.feedback[i].state
		shape := state.Shape()
		if f.Input != nil {
			shape = f.Input.Shape
		}
		isResized := it.instance != nil && f.Input != nil && !slices.Equal(shape, it.feedback[i].input.Shape) && !slices.Equal(shape, state.Shape())
		if state.Bytes() != nil && !isResized {
			continue
		}
		data, err := it.executor.AllocateState(state.Name(), state.Type(), shape)
		if err != nil {
			return nil, err
		}
		arrays[i] = &ops.Array{Shape: shape, Data: data}
	}
	return arrays, nil
}

// connectFeedback installs the result of allocateFeedback, and makes the fed-back tensors show their states.
func (it *Interpreter) connectFeedback(allocated []*ops.Array) {
	for i, f := range it.instance.Feedback {
		b := &it.feedback[i]
		if array := allocated[i]; array != nil {
			b.state.array.Shape = array.Shape
			b.state.second = nil
			b.state.setData(array.Data)
			b.state.fillZeroPoint()
		}
		if f.Input != nil {
			b.input = ops.Array{Type: f.Input.Type, Shape: f.Input.Shape, Data: b.state.Bytes()}
			it.inputs[b.Input].array = &b.input
		}
		if f.Mode != graph.FeedbackCopied {
			b.output = ops.Array{Type: f.Output.Type, Shape: f.Output.Shape, Data: b.state.Bytes()}
			it.outputs[b.Output].array = &b.output
		}
	}
}

// checkSize returns an error unless a tensor of the given shape has as many elements as the state.
func (s *feedbackState) checkSize(kind, name string, shape schema.Shape) error {
	if shape.Elements() != s.Shape().Elements() {
		return fmt.Errorf("feedback connects %s %q of shape %v to input %q of shape %v", kind, name, shape.String(), s.Name(), s.Shape().String())
	}
	return nil
}

// checkFeedbackShapes returns an error if p feeds an output back to an input with another number of elements.
func checkFeedbackShapes(p *graph.Program) error {
	for _, f := range p.Feedback {
		if f.Input != nil && f.Output != nil && !f.Output.IsDynamic() && f.Input.Elements() != f.Output.Elements() {
			return fmt.Errorf("feedback connects output %q of shape %v to input %q of shape %v", f.Output.Name, f.Output.Shape, f.Input.Name, f.Input.Shape)
		}
	}
	return nil
}

// bindFeedback gives the instance the current buffers of its states.
func (it *Interpreter) bindFeedback() (err error) {
	for i, f := range it.instance.Feedback {
		state := it.feedback[i].state
		if f.Input != nil {
			err = state.checkSize("input", f.Input.Name, f.Input.Shape)
		} else if f.Mode != graph.FeedbackCopied {
			err = state.checkSize("output", f.Output.Name, f.Output.Shape)
		}
		if err == nil && f.Mode == graph.FeedbackDoubleBuffered && state.second == nil {
			state.second, err = it.executor.AllocateState(state.Name(), state.Type(), state.Shape())
		}
		if err != nil {
			return err
		}
		it.instance.BindFeedback(i, state.Bytes(), state.second)
	}
	return nil
}

// commitFeedback makes the outputs of the finished invocation the values of their states.
func (it *Interpreter) commitFeedback() error {
	for i, f := range it.instance.Feedback {
		b := &it.feedback[i]
		switch {
		case f.Mode == graph.FeedbackDoubleBuffered:
			written := b.state.second
			b.state.second = b.state.Bytes()
			b.state.setData(written)
		case f.Mode == graph.FeedbackCopied && f.Output != nil:
			if err := b.state.assign(it.Output(b.Output), b.NeedsConversion); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *feedbackState) assign(output *Tensor, needsConversion bool) (err error) {
	if err := s.checkSize("output", output.Name(), output.Shape()); err != nil {
		return err
	}
	if !needsConversion {
		copy(s.Bytes(), output.Bytes())
		return nil
	}
	if s.floats, err = s.plan.getFloats(output, s.floats); err == nil {
		_, err = s.plan.setFloats(&s.Tensor, s.floats)
	}
	return err
}
