package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The operators that only Circle has, as luci-interpreter computes them.
var (
	InstanceNorm = &Operator{
		Code: schema.OpInstanceNorm, Inputs: 3, Outputs: 1, Types: Float32, Prepare: prepareInstanceNorm, Notes: "Circle; NHWC or NCL",
	}
	RMSNorm = &Operator{Code: schema.OpRMSNorm, Inputs: 2, Outputs: 1, Types: Float32, Prepare: prepareRMSNorm, Notes: "Circle"}
	RoPE    = &Operator{
		Code: schema.OpRoPE, Inputs: 3, Outputs: 1, Types: Float32, Prepare: prepareRoPE,
		Notes: "Circle; GPT-NeoX mode; the first row of each table applies to every position",
	}
	// GRU has the inputs: a sequence, its weights and bias, the recurrent weights and bias, and the initial state.
	GRU = &Operator{
		Code: schema.OpGRU, Inputs: 2, OptionalInputs: 4, Outputs: 1, Types: Float32, Prepare: prepareGRU,
		Notes: "Circle; one time-major sequence; returns the final state",
	}
)

// checkChannelParameters returns an error unless each tensor holds one float32, or one for each channel.
func checkChannelParameters(channelCount int, tensors ...*Tensor) error {
	for _, t := range tensors {
		if err := t.WantType(Float32); err != nil {
			return err
		}
		if t.Elements() != 1 && t.Elements() != channelCount {
			return schema.Invalidf("tensor %q holds %d values, expected 1 or %d", t.Name, t.Elements(), channelCount)
		}
	}
	return nil
}

func getChannelParameter(values []float32, channel int) float64 {
	return float64(values[min(channel, len(values)-1)])
}

func prepareInstanceNorm(n *Node) (Eval, error) {
	in, options := n.Inputs[0], Options[schema.InstanceNormOptions](n)
	var channelCount, pixelCount, channelStride, pixelStride int
	switch in.Rank() {
	case 3:
		channelCount, pixelCount = in.Shape[1], in.Shape[2]
		channelStride, pixelStride = pixelCount, 1
	case 4:
		channelCount, pixelCount = in.Shape[3], in.Shape[1]*in.Shape[2]
		channelStride, pixelStride = 1, channelCount
	default:
		return nil, schema.Invalidf("tensor %q has the shape %v, but needs 3 or 4 dimensions", in.Name, in.Shape)
	}
	clamp, err := getActivationInterval(options.Activation)
	if err := cmp.Or(err, checkSameType(in, n.Outputs[0]), checkChannelParameters(channelCount, n.Inputs[1:]...)); err != nil {
		return nil, err
	}
	return Parallel(in.Shape[0]*channelCount, 6*float64(pixelCount), func(f *Frame, _, begin, end int) {
		for item := begin; item < end; item++ {
			channel := item % channelCount
			offset := (item-channel)*pixelCount + channel*channelStride
			src, dst := In[float32](f, 0)[offset:], Out[float32](f, 0)[offset:]
			var sum, squareSum float64
			for pixel := range pixelCount {
				x := float64(src[pixel*pixelStride])
				sum += x
				squareSum += x * x
			}
			mean := sum / float64(pixelCount)
			variance := squareSum/float64(pixelCount) - mean*mean
			scale := getChannelParameter(In[float32](f, 1), channel) / math.Sqrt(variance+float64(options.Epsilon))
			shift := getChannelParameter(In[float32](f, 2), channel) - mean*scale
			for pixel := range pixelCount {
				dst[pixel*pixelStride] = clamp.Clamp(float32(float64(src[pixel*pixelStride])*scale + shift))
			}
		}
	}), n.SetShape(0, slices.Clone(in.Shape))
}

func prepareRMSNorm(n *Node) (Eval, error) {
	blocks, err := newRowBlocks(n)
	width, epsilon := blocks.width, float64(Options[schema.RMSNormOptions](n).Epsilon)
	if err := cmp.Or(err, checkSameType(n.Inputs[0], n.Outputs[0]), checkChannelParameters(width, n.Inputs[1])); err != nil {
		return nil, err
	}
	return blocks.newEval(n, 4, func(b rowBlock) {
		gamma := In[float32](b.Frame, 1)
		for row := range b.rowCount {
			src, dst := schema.View[float32](b.src)[row*width:][:width], schema.View[float32](b.dst)[row*width:][:width]
			var squareSum float64
			for _, x := range src {
				squareSum += float64(x) * float64(x)
			}
			scale := 1 / math.Sqrt(squareSum/float64(width)+epsilon)
			for i, x := range src {
				dst[i] = float32(getChannelParameter(gamma, i) * (float64(x) * scale))
			}
		}
	}), nil
}

func prepareRoPE(n *Node) (Eval, error) {
	in := n.Inputs[0]
	blocks, err := newRowBlocks(n)
	if err := cmp.Or(err, checkSameType(in, n.Outputs[0], n.Inputs[1], n.Inputs[2])); err != nil {
		return nil, err
	}
	if mode := Options[schema.RoPEOptions](n).Mode; mode != 0 {
		return nil, schema.Unsupportedf("mode %d is not supported, only GPT_NEOX", mode)
	}
	width, half := blocks.width, blocks.width/2
	for _, t := range n.Inputs[1:] {
		if width%2 != 0 || t.Rank() == 0 || t.Shape[t.Rank()-1] != width || t.Elements() == 0 {
			return nil, schema.Invalidf("table %q of shape %v and input %q of shape %v need the same even last dimension", t.Name, t.Shape, in.Name, in.Shape)
		}
	}
	return blocks.newEval(n, 2, func(b rowBlock) {
		sin, cos := In[float32](b.Frame, 1), In[float32](b.Frame, 2)
		for row := range b.rowCount {
			src, dst := schema.View[float32](b.src)[row*width:], schema.View[float32](b.dst)[row*width:]
			for i := range half {
				first, second := src[i], src[half+i]
				dst[i] = first*cos[i] - second*sin[i]
				dst[half+i] = first*sin[half+i] + second*cos[half+i]
			}
		}
	}), nil
}

// The inputs of GRU. Each bias follows its weights, and may be omitted.
const (
	gruInputWeights     = 1
	gruRecurrentWeights = 3
	gruInitialState     = 5
)

// gruGateCount counts the update gate, the reset gate and the candidate state, in the order of the weights' rows.
const gruGateCount = 3

func validateGRU(n *Node) error {
	in, state, options := n.Inputs[0], n.Inputs[gruInitialState], Options[schema.GRUOptions](n)
	if state == nil || n.Inputs[gruRecurrentWeights] == nil {
		return schema.Invalidf("the recurrent weights and the initial state are required")
	}
	if err := cmp.Or(in.CheckRank(3), checkSameType(n.Outputs[0], n.Inputs...)); err != nil {
		return err
	}
	switch {
	case options.Activation != schema.ActivationNone && options.Activation != schema.ActivationTanh:
		return newActivationError(options.Activation)
	case options.ReturnSequences:
		return schema.Unsupportedf("the option return_sequences is not supported")
	case in.Shape[1] != 1:
		return schema.Unsupportedf("input %q has the shape %v; only [time,1,features] is supported", in.Name, in.Shape)
	}
	rowCount := gruGateCount * state.Elements()
	for i, depth := range []int{in.Shape[2], state.Elements()} {
		weights, bias := n.Inputs[gruInputWeights+2*i], n.Inputs[gruInputWeights+2*i+1]
		if !slices.Equal(weights.Shape, schema.Shape{rowCount, depth}) {
			return schema.Invalidf("weights %q have the shape %v, expected [%d,%d]", weights.Name, weights.Shape, rowCount, depth)
		}
		if bias != nil && bias.Elements() != rowCount {
			return bias.checkElementCount(rowCount)
		}
	}
	return nil
}

func prepareGRU(n *Node) (Eval, error) {
	if err := validateGRU(n); err != nil {
		return nil, err
	}
	timeStepCount, depth := n.Inputs[0].Shape[0], n.Inputs[0].Shape[2]
	unitCount := n.Inputs[gruInitialState].Elements()
	inputGates, recurrentGates := newWorkerArray[float32](n, gruGateCount*unitCount), newWorkerArray[float32](n, gruGateCount*unitCount)
	n.Traits.MACs = int64(timeStepCount) * gruGateCount * int64(unitCount) * int64(depth+unitCount)
	logistic := func(x float32) float32 { return float32(1 / (1 + pal.Exp(-float64(x)))) }
	return Parallel(1, 3*float64(n.Traits.MACs)+100*float64(timeStepCount)*float64(unitCount), func(f *Frame, worker, _, _ int) {
		state, x, h := Out[float32](f, 0), inputGates.get(f, worker), recurrentGates.get(f, worker)
		copy(state, In[float32](f, gruInitialState))
		for timeStep := range timeStepCount {
			projectGRUGates(f, x, In[float32](f, 0)[timeStep*depth:][:depth], gruInputWeights)
			projectGRUGates(f, h, state, gruRecurrentWeights)
			for i := range state {
				update, reset := logistic(x[i]+h[i]), logistic(x[unitCount+i]+h[unitCount+i])
				candidate := float32(math.Tanh(float64(reset*h[2*unitCount+i] + x[2*unitCount+i])))
				state[i] = update*state[i] + (1-update)*candidate
			}
		}
	}), n.SetShape(0, slices.Clone(n.Inputs[gruInitialState].Shape))
}

// projectGRUGates multiplies vector by the weights at input position weightsPosition, and adds their bias.
func projectGRUGates(f *Frame, gates, vector []float32, weightsPosition int) {
	weights := In[float32](f, weightsPosition)
	clear(gates)
	copy(gates, In[float32](f, weightsPosition+1))
	for row := range gates {
		var sum float32
		for i, weight := range weights[row*len(vector):][:len(vector)] {
			sum += weight * vector[i]
		}
		gates[row] += sum
	}
}
