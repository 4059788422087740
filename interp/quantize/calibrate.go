package quantize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/quality"
	"github.com/tflrun/tflrun/interp/quantize/internal/layerwise"
	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// calibration holds the data of one subgraph.
type calibration struct {
	data     Data
	subgraph int
	// isSequential reports that each sample depends on the earlier ones.
	isSequential bool
	inputTypes   []schema.Type
	layouts      []*quality.Layout
	// isScoreOutput marks the outputs that hold detection logits.
	isScoreOutput []bool
	// macCount is the number of multiply-accumulates for one sample.
	macCount int64
	// samples is the retained subset of the data.
	samples []*retainedSample
	// streamed covers all samples. It is nil if the ranges come from histograms.
	streamed *profile
}

// readCalibrationData reads all samples once. It returns their number.
func (q *quantizer) readCalibrationData() (sampleCount int, err error) {
	for _, data := range q.Calibration {
		switch {
		case data.model == nil || data.model.Schema() != q.source:
			return 0, errors.New("the calibration data is for another model than the one to quantize")
		case data.sampleCount <= 0:
			return 0, errors.New("the calibration data has no samples")
		case q.findCalibration(data.model.Subgraph()) != nil:
			return 0, fmt.Errorf("subgraph %d has two sets of calibration data", data.model.Subgraph())
		}
		c := &calibration{data: data, subgraph: data.model.Subgraph(), isSequential: data.model.Stateful() && !q.ResetState}
		c.isScoreOutput = make([]bool, len(data.model.Outputs()))
		for _, input := range data.model.Inputs() {
			c.inputTypes = append(c.inputTypes, input.Type)
		}
		if c.layouts, err = quality.NewLayouts(data.model); err != nil {
			return 0, err
		}
		operators, err := data.model.Operators()
		if err != nil {
			return 0, err
		}
		for _, op := range operators {
			c.macCount += op.MACs
		}
		if q.recipe.IsStatic() && !q.usesHistograms() {
			c.streamed = newProfile(q.source.Subgraphs[c.subgraph])
		}
		q.calibrations = append(q.calibrations, c)
		sampleCount += data.sampleCount
	}
	slices.SortFunc(q.calibrations, func(a, b *calibration) int { return cmp.Compare(a.subgraph, b.subgraph) })
	doneCount := 0
	for _, c := range q.calibrations {
		var retainer sampleRetainer = &randomSubset{isSequential: c.isSequential, arenaBytes: c.data.model.ArenaBytes()}
		if q.comparesStreamedRanges() {
			retainer = &stridedSubset{}
		}
		err := q.streamSamples(c, func(s *retainedSample) {
			retainer.add(s)
			doneCount++
			if q.Progress != nil {
				q.Progress(doneCount, sampleCount)
			}
		})
		if err != nil {
			return 0, err
		}
		c.samples = retainer.listSamples()
		q.markInputOutliers(c)
	}
	return sampleCount, nil
}

// countTrainingSamples returns the number of leading samples to which weights may be fitted. The rest are held out.
func (c *calibration) countTrainingSamples() int {
	return len(c.samples) - len(c.samples)/samplesPerHeldOutSample
}

// findCalibration returns nil if a subgraph has no calibration data.
func (q *quantizer) findCalibration(subgraph int) *calibration {
	for _, c := range q.calibrations {
		if c.subgraph == subgraph {
			return c
		}
	}
	return nil
}

// streamSamples reads the data of c concurrently, and passes each sample to retain, in order.
func (q *quantizer) streamSamples(c *calibration, retain func(*retainedSample)) error {
	data := c.data
	config := parallel.Config{
		MaxWorkers:  c.limitWorkers(q.Workers),
		SampleCount: data.sampleCount,
		WorkerBytes: data.model.ArenaBytes() + data.memory.SampleBytes,
		SampleBytes: data.memory.SampleBytes,
		DecodeBytes: data.memory.DecodeBytes,
	}
	doneCount, err := parallel.Process(q.ctx, config, data.next, func(concurrent bool) (*sampleReader, error) {
		model := data.model
		if concurrent {
			model = model.SingleThreaded()
		}
		return q.newSampleReader(model, c, retain)
	})
	if err == nil && doneCount < data.sampleCount {
		return fmt.Errorf("the calibration data yielded %d of %d samples: a Data value can be used only once", doneCount, data.sampleCount)
	}
	return err
}

func (c *calibration) limitWorkers(workerCount int) int {
	if c.isSequential {
		return 1
	}
	return workerCount
}

// sampleReader is a worker that decodes and validates one sample at a time. For calibration.streamed it also runs the
// float model, and measures every float tensor.
type sampleReader struct {
	calibration *calibration
	resetsState bool
	retain      func(*retainedSample)
	interpreter *interp.Interpreter
	calculator  *ranges.Calculator
	// stats, which is indexed by tensor, and sample describe the most recent sample.
	stats  []ranges.Stats
	sample *retainedSample
}

func (q *quantizer) newSampleReader(model *interp.Model, c *calibration, retain func(*retainedSample)) (r *sampleReader, err error) {
	graph := q.source.Subgraphs[c.subgraph]
	r = &sampleReader{
		calibration: c, resetsState: q.ResetState, retain: retain,
		calculator: ranges.NewCalculator(), stats: make([]ranges.Stats, len(graph.Tensors)),
	}
	r.interpreter, err = model.NewObservedInterpreter(func(o *interp.Observation) error {
		for position, index := range graph.Operators[o.Index].Outputs {
			r.measureTensor(index, o.Outputs[position])
		}
		return nil
	})
	return r, err
}

func (r *sampleReader) measureTensor(index int, t *interp.Tensor) {
	if t.Type() == schema.Float32 {
		r.stats[index] = r.calculator.ComputeStats(schema.View[float32](t.Bytes()))
	}
}

func (r *sampleReader) Run(ctx context.Context, s sample) error {
	return s.wrapError(r.readSample(ctx, s))
}

func (r *sampleReader) readSample(ctx context.Context, s sample) error {
	for i := range r.stats {
		r.stats[i] = ranges.EmptyStats
	}
	if r.resetsState {
		r.interpreter.Reset()
	}
	if err := cmp.Or(s.fill(r.interpreter), r.interpreter.Initialize(ctx)); err != nil {
		return err
	}
	r.sample = &retainedSample{sample: sample{index: s.index, file: s.file}}
	var highHash, lowHash uint32
	for position := range r.interpreter.NumInputs() {
		t := r.interpreter.Input(position)
		index := t.Info().Index
		r.measureTensor(index, t)
		// Negative infinity is accepted, because attention masks use it.
		stats := r.stats[index]
		switch {
		case stats.HasNaN:
			return fmt.Errorf("input %q holds NaN", t.Name())
		case stats.HasPositiveInfinity && slices.Contains(schema.View[float32](t.Bytes()), float32(math.Inf(1))):
			return fmt.Errorf("input %q holds infinity", t.Name())
		case !stats.IsBounded():
			stats.Finite = pal.Interval{Max: ranges.InfinityThreshold}
		}
		r.sample.inputs = append(r.sample.inputs, layerwise.CopyValue(t))
		r.sample.magnitudes = append(r.sample.magnitudes, ranges.ComputeMaxAbs(stats.Finite))
		content := t.Bytes()
		if strings := r.sample.inputs[position].Strings; strings != nil {
			content = fmt.Appendf(nil, "%q", strings)
		}
		highHash = crc32.Update(highHash, crc32.MakeTable(crc32.Castagnoli), content)
		lowHash = crc32.Update(lowHash, crc32.IEEETable, content)
	}
	r.sample.hash = uint64(highHash)<<32 | uint64(lowHash)
	// With feedback, the next sample's inputs come from this one's outputs.
	if r.calibration.streamed == nil && len(r.calibration.data.model.Feedback()) == 0 {
		return nil
	}
	return r.interpreter.Invoke(ctx)
}

// Finish receives one sample, since the chunk size is 1.
func (r *sampleReader) Finish([]sample) error {
	if r.calibration.streamed != nil {
		r.calibration.streamed.addInOrder(r.stats)
	}
	r.retain(r.sample)
	return nil
}

func (r *sampleReader) Close() { r.interpreter.Close() }
