package quantize

import (
	"slices"
	"sync"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// maskedRowThreshold is the maximum of a SOFTMAX input row below which the entire row counts as masked.
const maskedRowThreshold = -1000

// profile holds the statistics of the activations of one subgraph. Only movingAverages depends on the sample order.
type profile struct {
	mutex sync.Mutex
	// stats and movingAverages, the exponential moving averages of the samples' ranges, are indexed by tensor.
	stats          []ranges.Stats
	movingAverages []pal.Interval
	// histograms is nil unless the ranges come from histograms.
	histograms map[int]*ranges.Histogram
	// minRowMaxima holds, for each input of a SOFTMAX, the lowest maximum of a row that is not masked.
	minRowMaxima map[int]float32
	// channelRanges holds the range of each channel of the tensors that can be equalized.
	channelRanges map[int][]pal.Interval
}

func newProfile(graph *schema.Subgraph) *profile {
	return &profile{
		stats:          slices.Repeat([]ranges.Stats{ranges.EmptyStats}, len(graph.Tensors)),
		movingAverages: slices.Repeat([]pal.Interval{ranges.Empty}, len(graph.Tensors)),
		minRowMaxima:   map[int]float32{},
		channelRanges:  map[int][]pal.Interval{},
	}
}

// addInOrder accumulates the per-tensor statistics of the next sample.
func (p *profile) addInOrder(sampleStats []ranges.Stats) {
	const decay, sampleWeight float32 = 0.95, 0.05
	for i, stats := range sampleStats {
		p.stats[i] = p.stats[i].Merge(stats)
		average := &p.movingAverages[i]
		switch {
		case ranges.IsEmpty(stats.Finite):
		case ranges.IsEmpty(*average):
			*average = stats.Finite
		default:
			average.Min = float32(decay*average.Min) + float32(sampleWeight*stats.Finite.Min)
			average.Max = float32(decay*average.Max) + float32(sampleWeight*stats.Finite.Max)
		}
	}
}

// addValues accumulates the values of one tensor in one sample. It is safe for concurrent use.
func (p *profile) addValues(tensor int, values []float32, calculator *ranges.Calculator, seed uint64) {
	stats := calculator.ComputeStats(values)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.stats[tensor] = p.stats[tensor].Merge(stats)
	if p.histograms[tensor] == nil {
		p.histograms[tensor] = &ranges.Histogram{}
	}
	p.histograms[tensor].Add(values, stats.Finite, seed)
}

// addSoftmaxRows accumulates the row maxima of a SOFTMAX input. It is safe for concurrent use.
func (p *profile) addSoftmaxRows(tensor int, t *interp.Tensor, calculator *ranges.Calculator) {
	shape := t.Shape()
	if len(shape) == 0 || shape.Elements() == 0 {
		return
	}
	lowest := pal.Unbounded().Max
	for row := range slices.Chunk(schema.View[float32](t.Bytes()), shape[len(shape)-1]) {
		if rowMax := calculator.ComputeRange(row).Max; rowMax > maskedRowThreshold {
			lowest = min(lowest, rowMax)
		}
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if previous, ok := p.minRowMaxima[tensor]; !ok || lowest < previous {
		p.minRowMaxima[tensor] = lowest
	}
}

// addChannels accumulates the range of each channel of a tensor. It is safe for concurrent use.
func (p *profile) addChannels(tensor int, t *interp.Tensor) {
	shape := t.Shape()
	if len(shape) == 0 || shape.Elements() == 0 {
		return
	}
	channels := ranges.ComputeChannelRanges(schema.View[float32](t.Bytes()), shape[len(shape)-1])
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for channel, previous := range p.channelRanges[tensor][:min(len(p.channelRanges[tensor]), len(channels))] {
		channels[channel] = ranges.Merge(channels[channel], previous)
	}
	p.channelRanges[tensor] = channels
}

// profileSubgraph runs a variant of the float model on the retained samples of c. It measures the channels of
// channelTensors, and stores each sample's expected outputs if they are missing.
func (q *quantizer) profileSubgraph(variant *modelVariant, c *calibration, channelTensors map[int]bool) error {
	graph := variant.model.Subgraphs[c.subgraph]
	p := newProfile(graph)
	variant.profiles[c.subgraph] = p
	if q.usesHistograms() {
		p.histograms = map[int]*ranges.Histogram{}
	} else if c.streamed != nil {
		variant.profiles[c.subgraph] = c.streamed
	}
	newObserver := func(sampleIndex *int) interp.Observer {
		calculator := ranges.NewCalculator()
		return func(o *interp.Observation) error {
			op := graph.Operators[o.Index]
			if p.histograms != nil && op.Code == schema.OpSoftmax && o.Inputs[0].Type() == schema.Float32 {
				p.addSoftmaxRows(op.Inputs[0], o.Inputs[0], calculator)
			}
			for position, t := range o.Outputs {
				isExpansion := t.IsConstant() && (op.Code == schema.OpDequantize || op.Code == schema.OpDensify)
				if p.histograms != nil && t.Type() == schema.Float32 && !isExpansion {
					p.addValues(op.Outputs[position], schema.View[float32](t.Bytes()), calculator, c.samples[*sampleIndex].hash)
				}
				if channelTensors[op.Outputs[position]] {
					p.addChannels(op.Outputs[position], t)
				}
			}
			return nil
		}
	}
	if p.histograms == nil && len(channelTensors) == 0 {
		newObserver = nil
	}
	model, err := q.compileFor(c, variant.model)
	if err != nil {
		return err
	}
	return q.runSamples(c, c.samples, model, newObserver, func(interpreter *interp.Interpreter, sampleIndex int) (err error) {
		s := c.samples[sampleIndex]
		for position, input := range s.inputs {
			if p.histograms != nil && c.inputTypes[position] == schema.Float32 {
				p.addValues(graph.Inputs[position], schema.View[float32](input.Data), ranges.NewCalculator(), s.hash)
			}
		}
		if s.expected == nil {
			s.expected, err = readOutputs(interpreter)
		}
		return err
	})
}
