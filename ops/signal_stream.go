package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/schema"
)

// The custom operators of TFLite Micro's signal library that buffer a stream across invocations.
var (
	SignalDelay = &Operator{
		Code: schema.OpCustom, CustomName: "SignalDelay", Inputs: 1, Outputs: 1, Types: Int16, Stateful: true, Prepare: prepareDelay,
	}
	SignalFramer = &Operator{
		Code: schema.OpCustom, CustomName: "SignalFramer", Inputs: 1, Outputs: 2, Types: Int16, Stateful: true, Prepare: prepareFramer,
		Notes: "an incomplete frame is zero",
	}
	SignalStacker = &Operator{
		Code: schema.OpCustom, CustomName: "SignalStacker", Inputs: 1, Outputs: 2, Types: Int16, Stateful: true, Prepare: prepareStacker,
		Notes: "an incomplete stack repeats the last complete one",
	}
	SignalOverlapAdd = &Operator{
		Code: schema.OpCustom, CustomName: "SignalOverlapAdd", Inputs: 1, Outputs: 1, Types: Float32 | Int16, Stateful: true,
		Prepare: prepareOverlapAdd,
	}
)

// queueHeader describes a queue of elements, the oldest of which is at the start of the state.
type queueHeader struct {
	length    int
	isStarted bool
}

// countRows returns the product of the dimensions of input 0 before the last innerRank, which must exist.
func (s *signalNode) countRows(innerRank int) int {
	shape := s.Inputs[0].Shape
	return shape[:len(shape)-innerRank].Elements()
}

func prepareDelay(n *Node) (Eval, error) {
	s := newSignalNode(n)
	frameBytes := 2 * s.readFrameLength()
	delayBytes := multiplySizes(2, s.readOption("delay_length", 0, math.MaxInt32))
	s.setOutput(0, Int16, n.Inputs[0].Shape...)
	if s.err != nil {
		return nil, s.err
	}
	rowCount := n.Inputs[0].Bytes() / max(frameBytes, 1)
	state, err := newNodeState[struct{}](n, multiplySizes(rowCount, delayBytes))
	return func(f *Frame) error {
		_, queues, err := state.get(f)
		if err != nil {
			return err
		}
		for row := range rowCount {
			in, out := f.In[0][row*frameBytes:][:frameBytes], f.Out[0][row*frameBytes:][:frameBytes]
			queue := queues[row*delayBytes:][:delayBytes]
			dequeuedBytes := copy(out, queue)
			bypassedBytes := copy(out[dequeuedBytes:], in)
			keptBytes := copy(queue, queue[dequeuedBytes:])
			copy(queue[keptBytes:], in[bypassedBytes:])
		}
		return nil
	}, err
}

func prepareFramer(n *Node) (Eval, error) {
	s := newSignalNode(n)
	inputLength := s.readFrameLength()
	frameSize := s.readOption("frame_size", 1, math.MaxInt32/2)
	frameStep := s.readOption("frame_step", 1, min(inputLength, math.MaxInt32/2))
	hasPrefill, err := s.options.Bool("prefill", false)
	switch err := cmp.Or(s.err, err); {
	case err != nil:
		return nil, err
	case inputLength%frameStep != 0:
		return nil, schema.Invalidf("the input length %d is not a multiple of frame_step %d", inputLength, frameStep)
	case hasPrefill && frameStep > frameSize:
		return nil, schema.Invalidf("frame_step %d exceeds frame_size %d, which is invalid with prefill", frameStep, frameSize)
	}
	rowCount, frameCount := s.countRows(1), inputLength/frameStep
	s.setOutput(0, Int16, append(slices.Clone(n.Inputs[0].Shape[:n.Inputs[0].Rank()-1]), frameCount, frameSize)...)
	s.setOutput(1, Bool)
	if s.err != nil {
		return nil, s.err
	}
	capacity := intmath.RoundUp(frameSize, frameStep)
	state, err := newNodeState[queueHeader](n, multiplySizes(rowCount, multiplySizes(2, capacity)))
	return func(f *Frame) error {
		header, queues, err := state.get(f)
		if err != nil {
			return err
		}
		if hasPrefill {
			header.length = frameSize - frameStep
		}
		isValid := true
		for frame := range frameCount {
			isComplete := header.length+frameStep >= frameSize
			for row := range rowCount {
				queue, index := schema.View[int16](queues)[row*capacity:][:capacity], row*frameCount+frame
				out := Out[int16](f, 0)[index*frameSize:][:frameSize]
				copy(queue[header.length:], In[int16](f, 0)[index*frameStep:][:frameStep])
				if isComplete {
					copy(out, queue)
					copy(queue, queue[frameStep:])
				} else {
					clear(out)
				}
			}
			if !isComplete {
				header.length += frameStep
				isValid = false
			}
		}
		Out[bool](f, 1)[0] = isValid
		return nil
	}, err
}

func prepareStacker(n *Node) (Eval, error) {
	const maxContext = math.MaxInt32 / 4
	s := newSignalNode(n)
	channelCount := s.readOption("num_channels", 1, math.MaxInt32)
	leftContext := s.readOption("stacker_left_context", 0, maxContext)
	stackSize := leftContext + 1 + s.readOption("stacker_right_context", 0, maxContext)
	frameStep := s.readOption("stacker_step", 1, stackSize)
	s.checkVectorLength(0, Int16, channelCount)
	s.setOutput(0, Int16, multiplySizes(stackSize, channelCount))
	s.setOutput(1, Bool)
	if s.err != nil {
		return nil, s.err
	}
	// The state holds the queue of frames, and then the last complete stack.
	frameBytes, stackBytes := 2*channelCount, n.Outputs[0].Bytes()
	state, err := newNodeState[queueHeader](n, 2*stackBytes)
	return func(f *Frame) error {
		header, data, err := state.get(f)
		if err != nil {
			return err
		}
		queue, stack := data[:stackBytes], data[stackBytes:]
		copyCount := 1
		if !header.isStarted {
			copyCount += leftContext
			header.isStarted = true
		}
		for range copyCount {
			copy(queue[header.length*frameBytes:], f.In[0])
			header.length++
		}
		isComplete := header.length == stackSize
		if isComplete {
			copy(stack, queue)
			copy(queue, queue[frameStep*frameBytes:])
			header.length -= frameStep
		}
		copy(f.Out[0], stack)
		Out[bool](f, 1)[0] = isComplete
		return nil
	}, err
}

func prepareOverlapAdd(n *Node) (Eval, error) {
	if n.Inputs[0].Type == schema.Float32 {
		return newOverlapAddEval(n, func(a, b float32) float32 { return a + b })
	}
	return newOverlapAddEval(n, func(a, b int16) int16 { return int16(min(max(int32(a)+int32(b), math.MinInt16), math.MaxInt16)) })
}

func newOverlapAddEval[T int16 | float32](n *Node, add func(a, b T) T) (Eval, error) {
	s, in := newSignalNode(n), n.Inputs[0]
	frameSize := s.readFrameLength()
	frameStep := s.readOption("frame_step", 1, frameSize)
	frameAxis, err := in.Axis(-2)
	if err := cmp.Or(err, s.err); err != nil {
		return nil, err
	}
	frameCount := in.Shape[frameAxis]
	s.setOutput(0, TypeSet(1)<<in.Type, append(slices.Clone(in.Shape[:frameAxis]), frameCount*frameStep)...)
	if s.err != nil {
		return nil, s.err
	}
	totalFrameCount := s.countRows(1)
	state, err := newNodeState[struct{}](n, in.Bytes()/max(frameCount, 1))
	return func(f *Frame) error {
		_, data, err := state.get(f)
		if err != nil {
			return err
		}
		for frame := range totalFrameCount {
			sums := schema.View[T](data)[frame/frameCount*frameSize:][:frameSize]
			for i, x := range In[T](f, 0)[frame*frameSize:][:frameSize] {
				sums[i] = add(sums[i], x)
			}
			copy(Out[T](f, 0)[frame*frameStep:][:frameStep], sums)
			keptCount := copy(sums, sums[frameStep:])
			clear(sums[keptCount:])
		}
		return nil
	}, err
}
