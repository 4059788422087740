package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// The custom operators of TFLite Micro's keyword spotting models.
var (
	// CircularBuffer appends its input to a window of the most recent inputs, which is ready in every cycles_max-th
	// invocation. An optional second output says whether it is. Without that output, an invocation ends if it is not.
	CircularBuffer = &Operator{
		Code: schema.OpCustom, CustomName: "CIRCULAR_BUFFER", Inputs: 1, Outputs: Variadic, Types: Float32 | Int8, Stateful: true,
		Prepare: prepareCircularBuffer, Notes: "between strides, the later operators are skipped and keep their outputs",
	}
	// BasicClassifier selects scores by index, and compares each with its threshold.
	BasicClassifier = &Operator{
		Code: schema.OpCustom, CustomName: "BasicClassifier", Inputs: 3, Outputs: 2, Types: Int32, Prepare: prepareBasicClassifier,
	}
)

func prepareCircularBuffer(n *Node) (Eval, error) {
	if len(n.Outputs) != 1 && len(n.Outputs) != 2 {
		return nil, schema.Invalidf("output count is %d, expected 1 or 2", len(n.Outputs))
	}
	in, out := n.Inputs[0], n.Outputs[0]
	if err := cmp.Or(in.CheckRank(4), out.CheckRank(4), checkSameType(in, out)); err != nil {
		return nil, err
	}
	if !slices.Equal(in.Shape, schema.Shape{out.Shape[0], 1, out.Shape[2], out.Shape[3]}) || out.Shape[1] == 0 {
		return nil, schema.Invalidf("input %q of shape %v is not one row of output %q of shape %v", in.Name, in.Shape, out.Name, out.Shape)
	}
	if in.Shape[0] != 1 {
		return nil, schema.Unsupportedf("the batch size is %d, but TFLite Micro updates only one batch entry", in.Shape[0])
	}
	hasReadyOutput := len(n.Outputs) == 2
	if hasReadyOutput {
		if err := cmp.Or(n.Outputs[1].WantType(Bool), n.Outputs[1].checkSingleElement()); err != nil {
			return nil, err
		}
	}
	period, err := readCircularBufferPeriod(n)
	if err != nil {
		return nil, err
	}
	n.Traits.MayEndInvocation = period > 1 && !hasReadyOutput
	// A variable tensor is the window itself, and starts at its zero point.
	isVariable, windowBytes := out.Variable, out.Bytes()
	if isVariable {
		windowBytes = 0
	}
	state, err := newNodeState[int](n, windowBytes)
	return func(f *Frame) error {
		phase, window, err := state.get(f)
		if err != nil {
			return err
		}
		if isVariable {
			window = f.Out[0]
		}
		keptBytes := copy(window, window[len(f.In[0]):])
		copy(window[keptBytes:], f.In[0])
		copy(f.Out[0], window)
		*phase = (*phase + 1) % period
		if hasReadyOutput {
			Out[bool](f, 1)[0] = *phase == 0
		} else if *phase != 0 {
			return ErrEndInvocation
		}
		return nil
	}, err
}

// readCircularBufferPeriod returns the option cycles_max, or the default that TFLite Micro derives from the output shape.
func readCircularBufferPeriod(n *Node) (int, error) {
	options, err := schema.ParseAttributes(n.Op.CustomOptions)
	if err != nil {
		return 0, err
	}
	period, err := options.Int("cycles_max", 0)
	shape := n.Outputs[0].Shape
	switch {
	case err != nil || period > 0:
		return period, err
	case shape[1] == 5 || shape[1] == 13 || shape[1] == 25:
		return 1, nil
	case shape[2] == 2 && shape[3] == 96:
		return 0, schema.Unsupportedf("the option cycles_max is missing, and TFLite Micro's default for the shape %v depends on a global counter", shape)
	}
	return 2, nil
}

func prepareBasicClassifier(n *Node) (Eval, error) {
	s, scores := &signalNode{Node: n}, n.Inputs[0]
	targetCount := s.checkVector(1, Int32)
	s.checkVectorLength(2, Int32, targetCount)
	s.setOutput(0, Bool, targetCount)
	s.setOutput(1, Int32, targetCount)
	return func(f *Frame) error {
		values, thresholds := In[int32](f, 0), In[int32](f, 2)
		for i, index := range In[int32](f, 1) {
			if index < 0 || int(index) >= len(values) {
				return schema.Invalidf("target index %d is out of range for tensor %q of %d values", index, scores.Name, len(values))
			}
			Out[bool](f, 0)[i] = values[index] >= thresholds[i]
			Out[int32](f, 1)[i] = values[index]
		}
		return nil
	}, s.err
}
