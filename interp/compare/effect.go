package compare

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/internal/quality"
	"github.com/tflrun/tflrun/schema"
)

// A layer's effect is the distortion of the outputs when its local error, and no other, is added to its tensor in the
// reference model. That takes one invocation for each layer, so only some samples are used.
const (
	maxEffectSampleCount = 100
	// maxEffectMACs limits the multiply-accumulates for the effects of one sample. The default number of samples is the
	// square root of the ratio between the two, so that large models still get a few.
	maxEffectMACs = 1e12
	// macsPerElement is the cost of writing one tensor element, or of measuring an output's, in multiply-accumulates.
	macsPerElement, macsPerOutputElement = 8, 100
	// splitLayerCount is how many of each sample's worst layers also get the effect of their output's rounding measured.
	splitLayerCount = 6
)

// effectPlan selects the samples on which effects are measured: the first sampleCount multiples of stride.
type effectPlan struct {
	sampleCount, stride int
	// layouts is indexed by reference output.
	layouts []*quality.Layout
}

func (p *plan) planEffects(totalSampleCount int) (err error) {
	sampleCount := p.EffectSampleCount
	if sampleCount == 0 {
		sampleCount = int(min(math.Sqrt(maxEffectMACs/p.estimateEffectMACs()), maxEffectSampleCount))
	}
	p.effects.sampleCount = max(0, min(sampleCount, totalSampleCount))
	p.effects.stride = max(1, totalSampleCount/max(1, p.effects.sampleCount))
	p.effects.layouts, err = quality.NewLayouts(p.reference.model)
	return err
}

// estimateEffectMACs returns the cost of measuring the effects on one sample.
func (p *plan) estimateEffectMACs() float64 {
	invocationMACs := float64(p.reference.macs + macsPerElement*p.tensorBytes/bytesPerProbedValue + 1)
	for _, output := range p.reference.model.Outputs() {
		invocationMACs += macsPerOutputElement * float64(output.Shape.Elements())
	}
	invocationCount := splitLayerCount
	for _, probe := range p.probes {
		op := p.candidate.getProducer(probe.candidateTensor)
		if probe.quantizer != nil || op != nil && p.candidate.findWeights(op) != nil {
			invocationCount++
		}
	}
	return float64(invocationCount) * invocationMACs
}

func (e *effectPlan) includesSample(index int) bool {
	return index%e.stride == 0 && index/e.stride < e.sampleCount
}

// effectStats accumulates the effect of one probe.
type effectStats struct {
	// outputs is indexed by reference output. It is nil until a sample has a local error.
	outputs []*quality.Accumulator
	// splitDistortion and roundingDistortion sum the distortions due to the entire local error and due to the
	// quantization of the output, over the samples where both were measured.
	splitDistortion, roundingDistortion float64
	products                            errorProducts
}

func (e *effectPlan) newAccumulators() []*quality.Accumulator {
	accumulators := make([]*quality.Accumulator, len(e.layouts))
	for position, layout := range e.layouts {
		accumulators[position] = layout.NewAccumulator()
	}
	return accumulators
}

// moveFrom adds other to s, and resets other.
func (s *effectStats) moveFrom(other *effectStats) {
	if s.outputs == nil {
		s.outputs = other.outputs
	} else {
		for position, accumulator := range other.outputs {
			s.outputs[position].MoveFrom(accumulator)
		}
	}
	s.splitDistortion += other.splitDistortion
	s.roundingDistortion += other.roundingDistortion
	s.products.add(other.products)
	*other = effectStats{}
}

func (s *effectStats) computeDistortion() (distortion float64) {
	for _, accumulator := range s.outputs {
		distortion += accumulator.Evaluate().ComputeDistortion()
	}
	return distortion
}

// localErrors holds one sample's errors of one probe, element by element. A slice is empty if there is no such error.
type localErrors struct{ total, rounding []float32 }

// storeDifference writes actual - expected to *difference, with 0 in place of non-finite values.
func storeDifference(difference *[]float32, expected, actual []float32) error {
	if err := resizeBuffer(difference, len(expected)); err != nil {
		return err
	}
	hasError := false
	for i := range expected {
		value := actual[i] - expected[i]
		if !isFinite(float64(value)) {
			value = 0
		}
		(*difference)[i] = value
		hasError = hasError || value != 0
	}
	if !hasError {
		*difference = (*difference)[:0]
	}
	return nil
}

// errorInjector runs the reference model with an error added to one tensor.
type errorInjector struct {
	interpreter *interp.Interpreter
	// errors is added to the reference tensor with the index tensor.
	tensor int
	errors []float32
	// baseline holds the outputs without an error.
	baseline [][]float32
	buffer   []float32
}

func (j *errorInjector) observe(observation *interp.Observation) error {
	for _, output := range observation.Outputs {
		if err := j.injectInto(output); err != nil {
			return err
		}
	}
	return nil
}

func (j *errorInjector) injectInto(tensor *interp.Tensor) error {
	if len(j.errors) == 0 || len(j.errors) != tensor.Shape().Elements() || tensor.Info().Index != j.tensor || tensor.IsConstant() {
		return nil
	}
	values, err := viewAsFloats(tensor, &j.buffer)
	if err != nil {
		return err
	}
	for i, value := range j.errors {
		values[i] += value
	}
	if tensor.Type() != schema.Float32 {
		_, err = tensor.SetFloats(values)
	}
	return err
}

// invokeWithError runs sample from the initial state, with errors added to a tensor.
func (j *errorInjector) invokeWithError(ctx context.Context, sample *inputs.Sample, tensor int, errors []float32) error {
	j.tensor = tensor
	j.errors = errors
	j.interpreter.Reset()
	err := sample.Fill(j.interpreter)
	for position := 0; err == nil && position < j.interpreter.NumInputs(); position++ {
		err = j.injectInto(j.interpreter.Input(position))
	}
	if err != nil {
		return err
	}
	return j.interpreter.Invoke(ctx)
}

// visitOutputs calls visit with the values of each numeric output of the last invocation.
func (w *worker) visitOutputs(visit func(position int, values []float32)) error {
	for position, index := range w.reference.Outputs {
		if w.reference.isConvertibleToFloat(index) {
			values, err := viewAsFloats(w.injector.interpreter.Output(position), &w.actualBuffer)
			if err != nil {
				return err
			}
			visit(position, values)
		}
	}
	return nil
}

// measureInjection returns the effect of errors in the reference tensor of probe. The effect is empty if the invocation
// fails, as it may when the error changes an index.
func (w *worker) measureInjection(ctx context.Context, sample *inputs.Sample, probe *probe, errors []float32) (effectStats, error) {
	if err := w.injector.invokeWithError(ctx, sample, probe.referenceTensor, errors); err != nil {
		return effectStats{}, cmp.Or(filterMemoryError(err), ctx.Err())
	}
	effect := effectStats{outputs: w.effects.newAccumulators()}
	return effect, w.visitOutputs(func(position int, values []float32) {
		effect.outputs[position].Add(w.injector.baseline[position], values)
	})
}

// measureEffects injects each of w.localErrors in turn, and then empties them.
func (w *worker) measureEffects(ctx context.Context, sample *inputs.Sample) error {
	if err := w.injector.invokeWithError(ctx, sample, schema.Absent, nil); err != nil {
		return err
	}
	baseline := w.injector.baseline
	if err := w.visitOutputs(func(position int, values []float32) { baseline[position] = append(baseline[position][:0], values...) }); err != nil {
		return err
	}
	distortions := make([]float64, len(w.probes))
	for _, probe := range w.probes {
		if errors := w.localErrors[probe.index].total; len(errors) > 0 {
			effect, err := w.measureInjection(ctx, sample, probe, errors)
			if err != nil {
				return err
			}
			distortions[probe.index] = effect.computeDistortion()
			w.chunk.effectStats[probe.index].moveFrom(&effect)
		}
	}
	worstFirst := slices.SortedStableFunc(slices.Values(w.probes), func(a, b *probe) int {
		return cmp.Compare(distortions[b.index], distortions[a.index])
	})
	for rank, probe := range worstFirst {
		errors := &w.localErrors[probe.index]
		if rank < splitLayerCount && len(errors.total) > 0 && len(errors.rounding) > 0 {
			effect, err := w.measureInjection(ctx, sample, probe, errors.rounding)
			if err != nil {
				return err
			}
			w.chunk.effectStats[probe.index].splitDistortion += distortions[probe.index]
			w.chunk.effectStats[probe.index].roundingDistortion += effect.computeDistortion()
		}
		*errors = localErrors{total: errors.total[:0], rounding: errors.rounding[:0]}
	}
	return nil
}
