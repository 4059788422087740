package quantize

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/interp/quantize/internal/layerwise"
	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Detection logits are almost all negative, and what matters is which of them exceed zero. This file recognizes them, and
// protects that decision threshold.

// findScoreOutputs sets c.isScoreOutput from the expected outputs of the samples.
func (c *calibration) findScoreOutputs() {
	const maxPositiveFraction, minNegativeRatio = 0.05, 8
	calculator := ranges.NewCalculator()
	c.isScoreOutput = nil
	for position, output := range c.data.model.Outputs() {
		extremes := ranges.Empty
		var positiveCount, valueCount float64
		for _, s := range c.samples {
			extremes = ranges.Merge(extremes, calculator.ComputeStats(s.expected[position]).Finite)
			valueCount += float64(len(s.expected[position]))
			for _, value := range s.expected[position] {
				if value > 0 {
					positiveCount++
				}
			}
		}
		isMostlyNegative := positiveCount <= maxPositiveFraction*valueCount && -extremes.Min > minNegativeRatio*max(extremes.Max, 1)
		c.isScoreOutput = append(c.isScoreOutput, output.Type == schema.Float32 && isMostlyNegative)
	}
}

// findScoreLogits marks the outputs of detection logits, and the tensors from which they are assembled.
func (p *plan) findScoreLogits() {
	p.isScoreLogits = map[int]bool{}
	for position, output := range p.calibration.data.model.Outputs() {
		p.isScoreLogits[output.Index] = p.calibration.isScoreOutput[position]
	}
	for _, n := range slices.Backward(p.nodes) {
		if slices.Contains(monotoneOperators, n.Code) && len(n.Outputs) == 1 && p.isScoreLogits[n.Outputs[0]] {
			for _, index := range n.Inputs {
				p.isScoreLogits[index] = len(p.consumers[index]) == 1 && !slices.Contains(p.graph.Outputs, index)
			}
		}
	}
}

// maxFineLogitScale is the largest scale of detection logits at which rounding to nearest loses few detections.
const maxFineLogitScale = 0.125

// roundLogitsUp adds half a step of output to the bias of detection logits, unless the steps are fine. A smaller logit would
// round to zero, and no longer exceed the decision threshold. It reports whether it changed the bias.
func roundLogitsUp(bias []float32, output pal.QuantizationParams) bool {
	if output.Scale <= maxFineLogitScale {
		return false
	}
	for channel := range bias {
		bias[channel] += output.Scale / 2
	}
	return true
}

// getRequiredLogitParams returns the parameters to which the float output of n is quantized, if it holds detection logits.
func (r *rewriter) getRequiredLogitParams(n *node) (params pal.QuantizationParams, isQuantized bool) {
	output := n.Outputs[0]
	if !r.isScoreLogits[output] {
		return floatParams, false
	}
	config := r.getInterfaceConfig(recipe.Output, output)
	isQuantized = config.Mode == recipe.Static && !r.floatOutputs
	if !r.isGraphOutput[output] {
		consumer := r.consumers[output][0]
		config, isQuantized = consumer.config, consumer.form == Static
	}
	if isQuantized {
		params = r.chooseOutputParams(config, output)
	}
	return params, isQuantized
}

// selectTopScores returns up to maxCount of the rowCount rows of logits, those with the highest maximum. Only they come
// close to the decision threshold.
func selectTopScores(logits layerwise.Value, rowCount, maxCount int) []int {
	values := schema.View[float32](logits.Data)
	rows, maxima := make([]int, rowCount), make([]float32, rowCount)
	for row := range rows {
		rows[row] = row
		maxima[row] = slices.Max(values[row*(len(values)/rowCount):][:len(values)/rowCount])
	}
	slices.SortStableFunc(rows, func(a, b int) int { return cmp.Compare(maxima[b], maxima[a]) })
	return rows[:min(maxCount, rowCount)]
}
