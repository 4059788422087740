package quantize

import (
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/quality"
	"github.com/tflrun/tflrun/schema"
)

// evaluation is a quantized candidate with the quality of its outputs.
type evaluation struct {
	candidate
	result  *Result
	outputs []outputQuality
	// sizeBytes is the size of the file. Only the search for Options.MaxSize sets it.
	sizeBytes int64
	// distortions holds each sample's contribution to the distortion, and heldOutDistortions that of each held-out sample.
	// They omit detection logits.
	distortions, heldOutDistortions []float64
	// isPartial reports that only some of the retained samples were measured.
	isPartial bool
	// fitted caches the result of evaluateFitted.
	fitted *evaluation
}

// outputQuality holds the quality of one output on the samples other than outliers, on those of them that are held out,
// and on all samples.
type outputQuality struct {
	name                       string
	inliers, heldOut, complete quality.Result
	hasHeldOut                 bool
}

// readOutputs returns the dequantized outputs of an interpreter. An output that holds no numbers is empty.
func readOutputs(interpreter *interp.Interpreter) (outputs [][]float32, err error) {
	outputs = make([][]float32, interpreter.NumOutputs())
	for position := range outputs {
		if t := interpreter.Output(position); numbers.IsNumeric(t.Type()) && t.Type() != schema.Complex64 {
			if outputs[position], err = t.Floats(nil); err != nil {
				return nil, err
			}
		}
	}
	return outputs, nil
}

// evaluateCandidate builds a candidate, and measures it on the last maxSampleCount retained samples of each subgraph.
func (q *quantizer) evaluateCandidate(c candidate, maxSampleCount int) (*evaluation, error) {
	result, err := q.buildModel(c)
	if err != nil {
		return nil, err
	}
	return q.evaluateResult(c, result, maxSampleCount)
}

// countComparisonSamples returns the number of samples on which candidates are compared. It is smaller for a large model.
func (q *quantizer) countComparisonSamples() int {
	const maxTotalMACs, minSampleCount, maxSampleCount = 3e10, 20, 1 << 20
	macCount := int64(1)
	for _, c := range q.calibrations {
		macCount += c.macCount
	}
	return int(min(max(maxTotalMACs/macCount, minSampleCount), maxSampleCount))
}

// completeEvaluation returns the evaluation of the model of e on all retained samples.
func (q *quantizer) completeEvaluation(e *evaluation) (*evaluation, error) {
	if !e.isPartial {
		return e, nil
	}
	return q.evaluateResult(e.candidate, e.result, allSamples)
}

func (q *quantizer) evaluateResult(c candidate, result *Result, maxSampleCount int) (*evaluation, error) {
	e := &evaluation{candidate: c, result: new(*result)}
	e.result.Outputs = nil
	for _, calibration := range q.calibrations {
		firstSample := max(len(calibration.samples)-maxSampleCount, 0)
		e.isPartial = e.isPartial || firstSample > 0
		if err := q.measureOutputs(e, calibration, firstSample); err != nil {
			return nil, fmt.Errorf("evaluating the quantized model: %w", err)
		}
	}
	return e, nil
}

// measureOutputs appends the quality of the outputs of one subgraph to e. It measures the samples from index firstSample on.
func (q *quantizer) measureOutputs(e *evaluation, c *calibration, firstSample int) error {
	samples, trainingCount := c.samples[firstSample:], max(c.countTrainingSamples()-firstSample, 0)
	model, err := q.compileFor(c, e.result.Model)
	if err != nil {
		return err
	}
	// Each sample has its own accumulators, so that the order of the float sums does not depend on the workers.
	accumulators := make([][]*quality.Accumulator, len(samples))
	err = q.runSamples(c, samples, model, nil, func(interpreter *interp.Interpreter, sampleIndex int) error {
		outputs, err := readOutputs(interpreter)
		for position, actual := range outputs {
			accumulator := c.layouts[position].NewAccumulator()
			accumulator.Add(samples[sampleIndex].expected[position], actual)
			accumulators[sampleIndex] = append(accumulators[sampleIndex], accumulator)
		}
		return err
	})
	if err != nil {
		return err
	}
	distortions := make([]float64, len(samples))
	isRanked := findRankedTensors(q.source.Subgraphs[c.subgraph])
	for position, info := range c.data.model.Outputs() {
		if isRanked[info.Index] {
			continue
		}
		total := c.layouts[position].NewAccumulator()
		sampleCount := 0
		addSamples := func(isIncluded func(index int, s *retainedSample) bool) quality.Result {
			for index, s := range samples {
				if isIncluded(index, s) {
					total.Merge(accumulators[index][position])
					sampleCount++
				}
			}
			return total.Evaluate()
		}
		output := outputQuality{name: info.Name}
		output.heldOut = addSamples(func(index int, s *retainedSample) bool { return !s.isOutlier && index >= trainingCount })
		output.hasHeldOut = sampleCount > 0
		output.inliers = addSamples(func(index int, s *retainedSample) bool { return !s.isOutlier && index < trainingCount })
		for index, s := range samples {
			// A bias that is right for the threshold of detection logits adds error to the far more numerous low ones.
			if !s.isOutlier && !c.isScoreOutput[position] {
				distortions[index] += total.ComputeContribution(accumulators[index][position])
			}
		}
		e.result.Outputs = append(e.result.Outputs, output.buildReport(c.subgraph, sampleCount))
		output.complete = addSamples(func(_ int, s *retainedSample) bool { return s.isOutlier })
		e.outputs = append(e.outputs, output)
	}
	e.distortions = append(e.distortions, distortions...)
	e.heldOutDistortions = append(e.heldOutDistortions, distortions[trainingCount:]...)
	return nil
}

func (o outputQuality) buildReport(subgraph, sampleCount int) Output {
	worst := o.inliers.FindWorst()
	report := Output{Subgraph: subgraph, Name: o.name, SQNR: o.inliers.Entire.SQNR, HeldOutSQNR: math.NaN(), SampleCount: sampleCount}
	if o.hasHeldOut {
		report.HeldOutSQNR = o.heldOut.Entire.SQNR
	}
	if worst.Name != "" {
		report.WorstGroup, report.WorstGroupSQNR = worst.Name, worst.SQNR
	}
	if worst.IsDestroyed {
		report.Fault = worst.DescribeFault()
	}
	return report
}

// findRankedTensors marks the tensors that depend on the order of detections. A harmless error can reorder those, so
// their SQNR says nothing about the model. The sorted scores themselves are comparable.
func findRankedTensors(graph *schema.Subgraph) map[int]bool {
	isRanked := map[int]bool{}
	for _, op := range graph.Operators {
		scoresPosition := schema.Absent
		switch {
		case op.Code == schema.OpCustom && op.CustomName == "TFLite_Detection_PostProcess":
			scoresPosition = 2
		case op.Code == schema.OpNonMaxSuppressionV5, op.Code == schema.OpNonMaxSuppressionV4:
		case op.Code == schema.OpTopKV2:
			scoresPosition = 0
		case !slices.ContainsFunc(op.Inputs, func(index int) bool { return isRanked[index] }):
			continue
		}
		for position, index := range op.Outputs {
			isRanked[index] = position != scoresPosition
		}
	}
	return isRanked
}

// computeDistortion returns the sum of the noise-to-signal ratios of all outputs and channel groups, so that large values
// cannot outweigh small ones.
func (e *evaluation) computeDistortion() (distortion float64) {
	for _, output := range e.outputs {
		distortion += output.inliers.ComputeDistortion()
		if output.inliers.FindWorst().LosesDetections() {
			distortion++
		}
	}
	return distortion
}

// isClearlyWorse reports whether e has more distortion than other by an amount that chance does not explain, on all their
// samples or on the held-out ones. A classifier's error is often that of two or three ambiguous samples, and any change of
// the rounding then moves it by several dB.
func (e *evaluation) isClearlyWorse(other *evaluation) bool {
	const maxNoiseRatio = 4
	return e.computeDistortion() > maxNoiseRatio*other.computeDistortion() ||
		isSignificantlyLarger(e.distortions, other.distortions) || isSignificantlyLarger(e.heldOutDistortions, other.heldOutDistortions)
}

// isSignificantlyLarger is a paired test: the sum of a must exceed that of b by minNoiseRatio, and by two standard deviations
// of the sum of their differences with random signs.
func isSignificantlyLarger(a, b []float64) bool {
	var sumA, sumB, variance float64
	for i := range a {
		sumA += a[i]
		sumB += b[i]
		variance += float64((a[i] - b[i]) * (a[i] - b[i]))
	}
	return sumA > minNoiseRatio*sumB && sumA-sumB > 2*math.Sqrt(variance)
}
