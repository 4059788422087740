// Package compare finds where a quantized model loses accuracy. It runs a candidate model and a reference model,
// usually the float original, on the same samples, and measures the error of each candidate tensor against the
// reference tensor that it is paired with.
//
// A layer's local error, which reports call its "own" error, excludes the error of its inputs. To measure it, the
// candidate's operator runs in isolation on the reference's input, quantized. The reference's operator then runs in
// isolation on those same quantized values, and the two outputs are compared.
package compare

import (
	"cmp"
	"context"
	"errors"

	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
)

// Options configures Run. The zero value is valid.
type Options struct {
	// WorkerCount is the maximum number of samples that run concurrently. The default is GOMAXPROCS. Results do not
	// depend on it.
	WorkerCount int
	// ResetState resets both models before each sample. Without it, the samples of a stateful model run sequentially.
	ResetState bool
	// Histograms collects a histogram of each tensor's values, for WriteHTML.
	Histograms bool
	// EffectSampleCount is the number of samples on which each layer's effect on the outputs is measured, with one
	// invocation of the reference for each layer. The default, 0, is up to 32, and fewer for large models. A negative
	// value disables the measurement.
	EffectSampleCount int
	// Limits applies to the models that Run compiles: the dequantized model and the isolated operators.
	Limits interp.Limits
	// Progress, if not nil, is called as samples finish, by one goroutine at a time.
	Progress func(done, total int)
}

// A worker takes a chunk of consecutive samples at once. The chunk's tensors total about chunkBytes.
const (
	chunkBytes   = 8 << 20
	maxChunkSize = 64
)

// Run compares two models on all samples of set, which must have been opened for candidate. Its memory use does not
// depend on the number of samples.
//
// If reference is nil, it is the candidate's graph converted to float, with dequantized constants. If the candidate
// cannot be converted, the error wraps interp.ErrUnsupported.
func Run(ctx context.Context, candidate, reference *interp.Model, set *inputs.Set, options Options) (*Report, error) {
	p, err := newPlan(ctx, candidate, reference, options)
	if err != nil {
		return nil, err
	}
	if err := p.planEffects(set.Len()); err != nil {
		return nil, err
	}
	// Float addition is not associative. The sums are the same for any worker count because the chunk size is fixed and
	// chunks are accumulated in order.
	chunkSize := max(1, min(chunkBytes/p.tensorBytes, maxChunkSize))
	config := parallel.Config{
		MaxWorkers:  options.WorkerCount,
		SampleCount: set.Len(),
		ChunkSize:   int(chunkSize),
		WorkerBytes: p.tensorBytes + chunkSize*set.MemoryUsage().SampleBytes,
		SampleBytes: set.MemoryUsage().SampleBytes,
		DecodeBytes: set.MemoryUsage().DecodeBytes,
	}
	if p.effects.sampleCount > 0 {
		config.WorkerBytes += p.tensorBytes / bytesPerProbedValue * effectBytesPerProbedValue
	}
	if options.Histograms {
		config.WorkerBytes += histogramBytes * int64(len(p.probes))
	}
	if !options.ResetState && (candidate.Stateful() || p.reference.model.Stateful()) {
		config.MaxWorkers = 1
	}
	totals := &runTotals{measurements: p.newMeasurements(), sampleCount: set.Len()}
	sampleCount, err := parallel.Process(ctx, config, set.Next, func(concurrent bool) (*worker, error) {
		return newWorker(p, totals, concurrent)
	})
	if err != nil {
		return nil, err
	}
	if sampleCount == 0 {
		return nil, errors.New("the input set has no samples")
	}
	report := p.buildReport(sampleCount, totals.measurements)
	if err := cmp.Or(p.candidate.memoryErr, p.reference.memoryErr); err != nil {
		return nil, err
	}
	return report, nil
}
