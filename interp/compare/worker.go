package compare

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

// runTotals accumulates the finished chunks of all workers.
type runTotals struct {
	measurements               measurements
	finishedCount, sampleCount int
}

// worker implements parallel.SampleWorker. For each sample it runs the reference and saves its tensors, and then runs
// the candidate and measures each tensor against them.
type worker struct {
	*plan
	totals                                     *runTotals
	candidateInterpreter, referenceInterpreter *interp.Interpreter
	// originalInterpreter is nil unless plan.original is set.
	originalInterpreter  *interp.Interpreter
	isolatedInterpreters map[*isolatedOperator]*interp.Interpreter
	calculator           *statsCalculator

	// ctx and sampleIndex pass the arguments of Run to the observers.
	ctx         context.Context
	sampleIndex int
	// referenceValues holds the current sample's values of the probed reference tensors, by tensor index.
	referenceValues [][]float32
	// localErrors is indexed by probe, and is filled only for the samples on which injector measures effects.
	localErrors []localErrors
	injector    errorInjector
	// chunk accumulates the samples since the last call of Finish.
	chunk measurements

	// Scratch buffers, which are reused across tensors and samples.
	expectedBuffer, actualBuffer   []float32
	finiteExpected, finiteActual   []float32
	roundTripBuffer, clampedBuffer []float32
	quantizedBuffer                []int16
	shapeBuffer                    []schema.Shape
}

func newWorker(p *plan, totals *runTotals, singleThreaded bool) (w *worker, err error) {
	w = &worker{
		plan:                 p,
		totals:               totals,
		isolatedInterpreters: map[*isolatedOperator]*interp.Interpreter{},
		calculator:           newStatsCalculator(p.isa),
		referenceValues:      make([][]float32, len(p.reference.Tensors)),
		localErrors:          make([]localErrors, len(p.probes)),
		injector:             errorInjector{baseline: make([][]float32, len(p.reference.Outputs))},
		chunk:                p.newMeasurements(),
	}
	candidate, reference, original := p.candidate.model, p.reference.model, p.original
	if singleThreaded {
		candidate = candidate.SingleThreaded()
		reference = reference.SingleThreaded()
		if original != nil {
			original = original.SingleThreaded()
		}
	}
	w.candidateInterpreter, err = candidate.NewObservedInterpreter(w.observeCandidate)
	if err == nil {
		w.referenceInterpreter, err = reference.NewObservedInterpreter(w.observeReference)
	}
	if err == nil && original != nil {
		w.originalInterpreter, err = original.NewInterpreter()
	}
	if err == nil && p.effects.sampleCount > 0 {
		w.injector.interpreter, err = reference.NewObservedInterpreter(w.injector.observe)
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *worker) forEachInterpreter(visit func(*interp.Interpreter)) {
	for _, it := range [...]*interp.Interpreter{w.candidateInterpreter, w.referenceInterpreter, w.originalInterpreter, w.injector.interpreter} {
		if it != nil {
			visit(it)
		}
	}
	for _, it := range w.isolatedInterpreters {
		if it != nil {
			visit(it)
		}
	}
}

// Close releases the worker's interpreters.
func (w *worker) Close() { w.forEachInterpreter((*interp.Interpreter).Close) }

// Finish adds the measurements of samples to the totals.
func (w *worker) Finish(samples []*inputs.Sample) error {
	w.totals.measurements.moveFrom(&w.chunk)
	w.totals.finishedCount += len(samples)
	if w.Progress != nil {
		w.Progress(w.totals.finishedCount, w.totals.sampleCount)
	}
	return nil
}

// Run measures one sample.
func (w *worker) Run(ctx context.Context, sample *inputs.Sample) error {
	w.ctx = ctx
	w.sampleIndex = sample.Index
	if w.ResetState {
		w.forEachInterpreter((*interp.Interpreter).Reset)
	}
	if err := sample.Fill(w.candidateInterpreter); err != nil {
		return err
	}
	if err := sample.Fill(w.referenceInterpreter); err != nil {
		return err
	}
	for position, index := range w.reference.Inputs {
		if err := w.saveReferenceTensor(index, w.referenceInterpreter.Input(position)); err != nil {
			return err
		}
	}
	err := w.referenceInterpreter.Invoke(ctx)
	if err == nil && w.originalInterpreter != nil {
		err = w.saveOriginalOutputs(ctx, sample)
	}
	if err != nil {
		return fmt.Errorf("step %d of the reference: %w", sample.Index, err)
	}
	for position, index := range w.candidate.Inputs {
		if err := w.measureTensor(index, w.candidateInterpreter.Input(position)); err != nil {
			return err
		}
	}
	if err := w.candidateInterpreter.Invoke(ctx); err != nil {
		return fmt.Errorf("step %d of the model: %w", sample.Index, err)
	}
	if w.effects.includesSample(sample.Index) {
		return w.measureEffects(ctx, sample)
	}
	return nil
}

// saveOriginalOutputs replaces the reference's outputs with those of plan.original.
func (w *worker) saveOriginalOutputs(ctx context.Context, sample *inputs.Sample) error {
	err := sample.Fill(w.originalInterpreter)
	if err == nil {
		err = w.originalInterpreter.Invoke(ctx)
	}
	for position := 0; err == nil && position < len(w.reference.Outputs); position++ {
		err = w.saveReferenceTensor(w.reference.Outputs[position], w.originalInterpreter.Output(position))
	}
	return err
}

// resizeBuffer sets the length of *buffer, without preserving its content. It fails if a reallocation would exceed the
// process memory limit.
func resizeBuffer[T int16 | float32](buffer *[]T, length int) error {
	if length <= cap(*buffer) {
		*buffer = (*buffer)[:length]
		return nil
	}
	*buffer = nil
	return memlimit.Allocate(int64(length)*int64(unsafe.Sizeof(T(0))), func() { *buffer = make([]T, length) })
}

// copyAsFloats writes the dequantized values of tensor to *buffer, which it resizes.
func copyAsFloats(tensor *interp.Tensor, buffer *[]float32) error {
	err := resizeBuffer(buffer, tensor.Shape().Elements())
	if err == nil {
		*buffer, err = tensor.Floats(*buffer)
	}
	return err
}

// viewAsFloats returns the memory of a float32 tensor without copying. It converts any other tensor into *buffer.
func viewAsFloats(tensor *interp.Tensor, buffer *[]float32) ([]float32, error) {
	if tensor.Type() == schema.Float32 {
		return schema.View[float32](tensor.Bytes()), nil
	}
	err := copyAsFloats(tensor, buffer)
	return *buffer, err
}

func (w *worker) saveReferenceTensor(index int, tensor *interp.Tensor) error {
	if !w.isReferenceProbed[index] {
		return nil
	}
	return copyAsFloats(tensor, &w.referenceValues[index])
}

func (w *worker) observeReference(observation *interp.Observation) error {
	if operator := w.isolatedReferences[observation.Index]; operator != nil {
		if err := w.prepareIsolatedInterpreter(operator, observation); err != nil {
			return err
		}
	}
	for position, index := range w.reference.Operators[observation.Index].Outputs {
		if err := w.saveReferenceTensor(index, observation.Outputs[position]); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) observeCandidate(observation *interp.Observation) error {
	for position, index := range w.candidate.Operators[observation.Index].Outputs {
		if err := w.measureTensor(index, observation.Outputs[position]); err != nil {
			return err
		}
	}
	if pair := w.isolatedPairs[observation.Index]; pair != nil {
		return w.runIsolatedPair(w.ctx, pair, observation)
	}
	return nil
}

// measureTensor accumulates the error of the candidate tensor with the given index, if it is probed.
func (w *worker) measureTensor(index int, tensor *interp.Tensor) error {
	probe := w.probesByTensor[index]
	if probe == nil {
		return nil
	}
	actual, err := viewAsFloats(tensor, &w.actualBuffer)
	if err != nil {
		return err
	}
	expected := w.referenceValues[probe.referenceTensor]
	w.accumulateTotalError(probe, expected, actual)
	if w.candidate.getProducer(index) == nil {
		return w.accumulateLocalError(probe, expected, actual) // The entire error of a model input is local.
	}
	return nil
}
