package quantize

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/quantize/internal/layerwise"
	"github.com/tflrun/tflrun/schema"
)

// samplesPerHeldOutSample sets the fraction of the retained samples to which no weights are fitted.
const samplesPerHeldOutSample = 5

// retainedSample is a decoded calibration sample.
type retainedSample struct {
	// sample has no fill function.
	sample
	inputs []layerwise.Value
	// hash depends only on the content of the inputs, and magnitudes holds the largest magnitude in each of them.
	hash       uint64
	magnitudes []float32
	isOutlier  bool
	// expected holds the outputs of the float model, once it has run.
	expected [][]float32
}

func (s *retainedSample) countInputBytes() (byteCount int64) {
	for _, input := range s.inputs {
		byteCount += int64(len(input.Data))
	}
	return byteCount
}

// sampleRetainer keeps a subset of a stream, in bounded memory.
type sampleRetainer interface {
	add(*retainedSample)
	listSamples() []*retainedSample
}

// randomSubset retains the samples with the lowest hashes, so that the result does not depend on their order. Of
// sequential samples it retains runs at random positions instead.
type randomSubset struct {
	isSequential bool
	// arenaBytes is the float model's, and stands for the memory that fitting weights takes per sample.
	arenaBytes int64
	// samples is sorted by hash, and inputBytes is their total size.
	samples    []*retainedSample
	inputBytes int64
	// firstEvicted is the evicted sample with the lowest hash, or nil.
	firstEvicted *retainedSample
}

func (r *randomSubset) add(s *retainedSample) {
	const runLength = 32
	if r.isSequential {
		s.hash = rand.NewPCG(uint64(s.index/runLength), 0).Uint64()
	}
	if r.firstEvicted != nil && s.hash >= r.firstEvicted.hash {
		return
	}
	position, _ := slices.BinarySearchFunc(r.samples, s, func(a, b *retainedSample) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.index, b.index))
	})
	r.samples = slices.Insert(r.samples, position, s)
	r.inputBytes += s.countInputBytes()
	for r.isOverBudget() {
		last := len(r.samples) - 1
		r.firstEvicted = r.samples[last]
		r.inputBytes -= r.firstEvicted.countInputBytes()
		r.samples = slices.Delete(r.samples, last, last+1)
	}
}

// isOverBudget reports whether the samples exceed one of the budgets, each of which applies from some sample count on.
func (r *randomSubset) isOverBudget() bool {
	const mebibyte = 1 << 20
	count := int64(len(r.samples))
	return count > 1024 ||
		count > 128 && r.inputBytes+count*r.arenaBytes > 16*mebibyte ||
		count > 32 && r.inputBytes > 64*mebibyte ||
		count > 2*samplesPerHeldOutSample && r.inputBytes > 512*mebibyte
}

func (r *randomSubset) listSamples() []*retainedSample {
	if r.isSequential {
		slices.SortFunc(r.samples, func(a, b *retainedSample) int { return cmp.Compare(a.index, b.index) })
	}
	return r.samples
}

// stridedSubset retains evenly spaced samples, doubling the stride whenever it exceeds its limits.
type stridedSubset struct {
	samples []*retainedSample
	// A sample is retained if its index is a multiple of 1<<strideLog2.
	strideLog2     int
	maxSampleBytes int64
}

func (r *stridedSubset) add(s *retainedSample) {
	const maxSampleCount, maxBytes = 256, 32 << 20
	isDropped := func(s *retainedSample) bool { return s.index%(1<<r.strideLog2) != 0 }
	if isDropped(s) {
		return
	}
	r.samples = append(r.samples, s)
	r.maxSampleBytes = max(r.maxSampleBytes, s.countInputBytes(), 1)
	for int64(len(r.samples)) > max(min(maxSampleCount, maxBytes/r.maxSampleBytes), 2) {
		r.strideLog2++
		r.samples = slices.DeleteFunc(r.samples, isDropped)
	}
}

func (r *stridedSubset) listSamples() []*retainedSample { return r.samples }

// runSamples runs each of samples, which belong to c, on an interpreter of model, and then calls visit. newObserver, if
// not nil, returns the observer of one interpreter, which reads the index of its current sample from the argument.
func (q *quantizer) runSamples(
	c *calibration, samples []*retainedSample, model *interp.Model,
	newObserver func(sampleIndex *int) interp.Observer, visit func(interpreter *interp.Interpreter, sampleIndex int) error,
) error {
	sampleIndices := map[*interp.Interpreter]*int{}
	newInterpreter := func() (interpreter *interp.Interpreter, err error) {
		sampleIndex := new(int)
		if newObserver != nil {
			interpreter, err = model.NewObservedInterpreter(newObserver(sampleIndex))
		} else {
			interpreter, err = model.NewInterpreter()
		}
		sampleIndices[interpreter] = sampleIndex
		return interpreter, err
	}
	return layerwise.RunSamples(model, c.limitWorkers(q.Workers), len(samples), newInterpreter, func(interpreter *interp.Interpreter, index int) error {
		*sampleIndices[interpreter] = index
		if q.ResetState {
			interpreter.Reset()
		}
		err := layerwise.SetInputs(interpreter, samples[index].inputs, c.inputTypes)
		if err == nil {
			err = interpreter.Invoke(q.ctx)
		}
		if err == nil {
			err = visit(interpreter, index)
		}
		return samples[index].wrapError(err)
	})
}

// compileFor compiles a version of the float model with the entry point and the shapes of the calibration model.
func (q *quantizer) compileFor(c *calibration, model *schema.Model) (*interp.Model, error) {
	if model == q.source {
		return c.data.model.SingleThreaded(), nil
	}
	var shapes []schema.Shape
	for _, input := range c.data.model.Inputs() {
		shapes = append(shapes, input.Shape)
	}
	entryPoint := []interp.Option{interp.WithSignature(q.findSignatureKey(c.subgraph)), interp.WithInputShapes(shapes...)}
	return interp.CompileModel(model, slices.Concat(q.listKernelOptions(c), c.data.model.StateOptions(), entryPoint)...)
}

// listKernelOptions returns the options that select the operators, numerics and instruction set of the calibration model.
func (q *quantizer) listKernelOptions(c *calibration) []interp.Option {
	model := c.data.model
	return slices.Concat(q.Compile, []interp.Option{
		interp.WithOperators(model.OperatorDefinitions()...), interp.WithNumerics(model.Numerics()), interp.WithISA(model.ISA()), interp.WithThreads(1),
	})
}

// findSignatureKey returns the key of the subgraph's first signature, or "" if it has none.
func (q *quantizer) findSignatureKey(subgraph int) string {
	for _, s := range q.source.Signatures {
		if s.Subgraph == subgraph {
			return s.Key
		}
	}
	return ""
}
