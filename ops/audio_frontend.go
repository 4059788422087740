package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The custom operators of TFLite Micro's audio front end that turn a frame of samples into its spectrum.
var (
	SignalWindow = &Operator{
		Code: schema.OpCustom, CustomName: "SignalWindow", Inputs: 2, Outputs: 1, Types: Int16, Prepare: prepareSignalWindow,
	}
	SignalFftAutoScale = &Operator{
		Code: schema.OpCustom, CustomName: "SignalFftAutoScale", Inputs: 1, Outputs: 2, Types: Int16, Prepare: prepareAutoScale,
	}
	SignalEnergy = &Operator{
		Code: schema.OpCustom, CustomName: "SignalEnergy", Inputs: 1, Outputs: 1, Types: Int16, Prepare: prepareEnergy,
	}
)

// signalNode reads the options and checks the operands of a front-end operator, and keeps the first error.
type signalNode struct {
	*Node
	options schema.Attributes
	err     error
}

func newSignalNode(n *Node) *signalNode {
	options, err := schema.ParseAttributes(n.Op.CustomOptions)
	return &signalNode{n, options, err}
}

// readOption returns an option that must be present and from low to high.
func (s *signalNode) readOption(name string, low, high int) int {
	if s.err != nil {
		return low
	}
	value, err := s.options.Int(name, low-1)
	s.err = err
	if err == nil && (value < low || value > high) {
		s.err = schema.Invalidf("the option %s is missing, or is not from %d to %d", name, low, high)
	}
	return min(max(value, low), high)
}

// checkVector returns the length of an input that must have one dimension.
func (s *signalNode) checkVector(input int, types TypeSet) int {
	t := s.Inputs[input]
	s.err = cmp.Or(s.err, t.WantType(types), t.CheckRank(1))
	return t.Elements()
}

// checkVectorLength is checkVector for an input whose length is known.
func (s *signalNode) checkVectorLength(input int, types TypeSet, length int) {
	actual := s.checkVector(input, types)
	if actual != length {
		s.err = cmp.Or(s.err, schema.Invalidf("tensor %q holds %d values, but must hold %d", s.Inputs[input].Name, actual, length))
	}
}

func (s *signalNode) setOutput(output int, types TypeSet, shape ...int) {
	s.err = cmp.Or(s.err, s.Outputs[output].WantType(types), s.SetShape(output, slices.Clone(shape)))
}

// readFrameLength returns the last dimension of input 0.
func (s *signalNode) readFrameLength() int {
	axis, err := s.Inputs[0].Axis(-1)
	s.err = cmp.Or(s.err, err)
	if err != nil {
		return 0
	}
	return s.Inputs[0].Shape[axis]
}

func prepareSignalWindow(n *Node) (Eval, error) {
	s := newSignalNode(n)
	shift, length := s.readOption("shift", 0, 31), s.readFrameLength()
	s.checkVectorLength(1, Int16, length)
	s.setOutput(0, Int16, n.Inputs[0].Shape...)
	return Parallel(n.Inputs[0].Elements()/max(length, 1), float64(length), func(f *Frame, _, begin, end int) {
		for frame := begin; frame < end; frame++ {
			in, out := In[int16](f, 0)[frame*length:][:length], Out[int16](f, 0)[frame*length:][:length]
			for i, weight := range In[int16](f, 1)[:length] {
				out[i] = int16(min(max(int32(in[i])*int32(weight)>>(shift&31), math.MinInt16), math.MaxInt16))
			}
		}
	}), s.err
}

func prepareAutoScale(n *Node) (Eval, error) {
	s := &signalNode{Node: n}
	s.setOutput(0, Int16, s.checkVector(0, Int16))
	s.setOutput(1, Int32)
	return func(f *Frame) error {
		in, out := In[int16](f, 0), Out[int16](f, 0)
		shift := pal.CountHeadroomBits(in)
		for i, x := range in {
			out[i] = x << shift
		}
		Out[int32](f, 1)[0] = int32(shift)
		return nil
	}, s.err
}

// prepareEnergy gives zero for the bins outside its range, which TFLite Micro does not write.
func prepareEnergy(n *Node) (Eval, error) {
	s := newSignalNode(n)
	bins := s.checkVector(0, Int16) / 2
	first := s.readOption("start_index", 0, bins)
	end := s.readOption("end_index", first, bins)
	s.setOutput(0, Uint32, bins)
	return func(f *Frame) error {
		clear(f.Out[0])
		out := Out[uint32](f, 0)[first:end]
		for i, z := range viewAsComplex(In[int16](f, 0))[first:end] {
			out[i] = uint32(int32(z.Re)*int32(z.Re) + int32(z.Im)*int32(z.Im))
		}
		return nil
	}, s.err
}
