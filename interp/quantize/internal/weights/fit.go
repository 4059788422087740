package weights

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/interp/quantize/internal/linalg"
	"github.com/tflrun/tflrun/schema"
)

// MaxCompensatedDepth is the largest number of weights per channel for which Fit computes their Hessian. A larger layer
// gets only bias correction.
const MaxCompensatedDepth = 4608

// Problem is a linear layer to quantize, with sampled rows of its input.
type Problem struct {
	// Weights has a row for each output channel.
	Weights linalg.Matrix
	// Format's Axis is 0, or schema.Absent if the layer's one scale and zero point are in SharedParams.
	Format       Format
	SharedParams Params
	HasBias      bool
	// KeepsWeights restricts the fit to the bias. It requires a float Format.
	KeepsWeights bool
	// Inputs holds the rows that the quantized model computes, and InputErrors the float model's rows minus those. Fit
	// overwrites them. The first TrainingRowCount rows are for fitting, and at least one more is held out.
	Inputs, InputErrors linalg.Matrix
	TrainingRowCount    int
	// IsInDetector limits the least-squares correction, which shrinks the rare large activations that cause detections.
	IsInDetector bool
	// Logits holds the float model's outputs for the rows if they are detection logits, and is otherwise empty.
	Logits      linalg.Matrix
	WorkerCount int
}

// Solution is a quantized layer.
type Solution struct {
	// Weights holds dequantized values, which Encode represents exactly with Params.
	Weights linalg.Matrix
	Params  Params
	// BiasOffsets is added to the bias. It is nil if the layer has none.
	BiasOffsets []float32
}

// Fit returns quantized weights and a bias with which the layer's outputs approximate those of the float model. It corrects
// the weights for the errors of earlier layers by least squares, and rounds them with error compensation, as GPTQ
// (Frantar et al., 2022) does. If that does not help on the held-out rows, it rounds each weight to the nearest level.
// Weights of a float format are only corrected.
func Fit(p Problem) Solution {
	floatWeights := p.Weights.Transpose()
	var inputMeans, inputErrorMeans linalg.Matrix
	if p.HasBias {
		inputMeans = subtractMeans(p.Inputs, p.TrainingRowCount)
		inputErrorMeans = subtractMeans(p.InputErrors, p.TrainingRowCount)
	}
	heldOutInputs := p.Inputs.SliceRows(p.TrainingRowCount, p.Inputs.RowCount)
	// heldOutErrors is what the outputs lack with the float weights.
	heldOutErrors := linalg.Multiply(p.InputErrors.SliceRows(p.TrainingRowCount, p.Inputs.RowCount), floatWeights, p.WorkerCount)
	computeChange := func(s Solution) linalg.Matrix {
		change := s.Weights.Transpose()
		linalg.Subtract(change.Values, floatWeights.Values)
		return change
	}
	measureError := func(s Solution) float64 {
		residuals := linalg.Multiply(heldOutInputs, computeChange(s), p.WorkerCount).Values
		linalg.Subtract(residuals, heldOutErrors.Values)
		return linalg.Dot(residuals, residuals)
	}

	solution := p.roundToNearest()
	if h, ok := p.factorHessian(); ok {
		target := linalg.Matrix{RowCount: p.Weights.RowCount, ColumnCount: p.Weights.ColumnCount, Values: slices.Clone(p.Weights.Values)}
		// The rows of logits are those near the threshold. Their signal varies little, so a correction would mostly shrink it.
		if p.Logits.RowCount == 0 {
			// The correction also fits noise, so it is shrunk by the factor that is best for the held-out rows.
			correction := p.solveLeastSquares(h, floatWeights)
			predicted := linalg.Multiply(heldOutInputs, correction, p.WorkerCount).Values
			maxFactor := 1.0
			if p.IsInDetector {
				maxFactor = 0.4
			}
			if factor := linalg.Dot(predicted, heldOutErrors.Values) / linalg.Dot(predicted, predicted); factor > 0 {
				linalg.AddScaled(target.Values, correction.Transpose().Values, float32(min(factor, maxFactor)))
			}
		}
		corrected := Solution{Weights: target}
		if !p.Format.IsFloat() {
			corrected = p.roundWithCompensation(target, h)
		}
		if measureError(corrected) < measureError(solution) {
			solution = corrected
		}
	}
	if p.HasBias {
		change := computeChange(solution)
		// computeResiduals returns what the outputs of the solution lack.
		computeResiduals := func(inputs, inputErrors linalg.Matrix) linalg.Matrix {
			residuals := linalg.Multiply(inputErrors, floatWeights, p.WorkerCount)
			linalg.Subtract(residuals.Values, linalg.Multiply(inputs, change, p.WorkerCount).Values)
			return residuals
		}
		solution.BiasOffsets = computeResiduals(inputMeans, inputErrorMeans).Values
		if p.Logits.RowCount > 0 {
			p.centerThreshold(solution.BiasOffsets, computeResiduals(p.Inputs, p.InputErrors))
		}
	}
	return solution
}

// centerThreshold adjusts biasOffsets so that the expected error is zero where a logit is 0, rather than on average. A
// least-squares correction shrinks rare values toward the mean, so the layers before would otherwise lose detections.
// residuals holds what each output lacks, without its mean.
func (p *Problem) centerThreshold(biasOffsets []float32, residuals linalg.Matrix) {
	// The regression of the residuals on the logits is extrapolated by at most maxDistance standard deviations.
	const maxDistance = 3
	logits := p.Logits.SliceRows(0, p.TrainingRowCount)
	means := subtractMeans(logits, logits.RowCount)
	logits, residuals = logits.Transpose(), residuals.SliceRows(0, p.TrainingRowCount).Transpose()
	for channel, mean := range means.Values {
		if energy := linalg.Dot(logits.Row(channel), logits.Row(channel)); energy > 0 {
			slope := linalg.Dot(residuals.Row(channel), logits.Row(channel)) / energy
			limit := maxDistance * math.Sqrt(energy/float64(p.TrainingRowCount))
			biasOffsets[channel] += float32(slope * min(max(-float64(mean), -limit), limit))
		}
	}
}

// subtractMeans subtracts from each column its mean over the first rowCount rows, and returns the row of means.
func subtractMeans(m linalg.Matrix, rowCount int) linalg.Matrix {
	means := linalg.NewMatrix(1, m.ColumnCount)
	linalg.SumRows(means.Values, slices.Repeat([]float32{1 / float32(rowCount)}, rowCount), m.Values, m.ColumnCount)
	for row := range m.RowCount {
		linalg.Subtract(m.Row(row), means.Values)
	}
	return means
}

// chooseParams returns parameters for values, with an equal number of scales for each channel.
func (p *Problem) chooseParams(values linalg.Matrix) Params {
	if p.Format.Axis == schema.Absent {
		return Params{Scales: slices.Repeat(p.SharedParams.Scales, values.RowCount), ZeroPoints: slices.Repeat(p.SharedParams.ZeroPoints, values.RowCount)}
	}
	return ChooseParams(values.Values, schema.Shape{values.RowCount, values.ColumnCount}, p.Format, Search, p.WorkerCount)
}

func (p *Problem) roundToNearest() Solution {
	if p.Format.IsFloat() {
		return Solution{Weights: p.Weights}
	}
	s := Solution{Weights: linalg.NewMatrix(p.Weights.RowCount, p.Weights.ColumnCount), Params: p.chooseParams(p.Weights)}
	minValue, maxValue := p.Format.getLimits()
	groupLength := len(p.Weights.Values) / len(s.Params.Scales)
	for group, scale := range s.Params.Scales {
		zeroPoint := s.Params.ZeroPoints[group]
		for i := group * groupLength; i < (group+1)*groupLength; i++ {
			s.Weights.Values[i] = scale * roundToLevel(p.Weights.Values[i]/scale, minValue-zeroPoint, maxValue-zeroPoint)
		}
	}
	return s
}

// hessian is the damped Gram matrix of the training inputs, with the inputs sorted by ascending energy.
type hessian struct {
	// order lists the original index of each input.
	order []int
	// factor is the upper triangular Cholesky factor.
	factor linalg.Matrix
}

// factorHessian reports false if the weights are fixed or too many, or if the inputs are constant or not finite.
func (p *Problem) factorHessian() (h hessian, ok bool) {
	depth := p.Weights.ColumnCount
	if depth > MaxCompensatedDepth || p.KeepsWeights {
		return h, false
	}
	gram := linalg.ComputeGram(p.Inputs.SliceRows(0, p.TrainingRowCount), p.WorkerCount)
	var meanEnergy float32
	for i := range depth {
		h.order = append(h.order, i)
		meanEnergy += gram.Row(i)[i] / float32(depth)
	}
	slices.SortStableFunc(h.order, func(a, b int) int { return cmp.Compare(gram.Row(a)[a], gram.Row(b)[b]) })

	// The fewer rows there are per input, the less reliable are the correlations, and the more the diagonal is raised.
	relativeDamping := 0.001 + 0.1*float32(depth)/float32(p.TrainingRowCount)
	sortedGram := linalg.NewMatrix(depth, depth)
	for i, source := range h.order {
		row, sourceRow := sortedGram.Row(i), gram.Row(source)
		for j := i; j < depth; j++ {
			row[j] = sourceRow[h.order[j]]
		}
		row[i] += relativeDamping * (row[i] + 0.1*meanEnergy)
	}
	h.factor, ok = linalg.FactorCholesky(sortedGram, p.WorkerCount)
	return h, ok
}

// solveLeastSquares returns the change of floatWeights, the transposed weights, that best cancels the errors of the training
// inputs.
func (p *Problem) solveLeastSquares(h hessian, floatWeights linalg.Matrix) (correction linalg.Matrix) {
	inputs, inputErrors := p.Inputs.SliceRows(0, p.TrainingRowCount), p.InputErrors.SliceRows(0, p.TrainingRowCount)
	// The right-hand side is inputsᵀ·inputErrors·floatWeights, multiplied in the cheaper order.
	depth, channelCount, rowCount := int64(floatWeights.RowCount), int64(floatWeights.ColumnCount), int64(p.TrainingRowCount)
	if depth*(rowCount+channelCount) < 2*rowCount*channelCount {
		correction = linalg.Multiply(linalg.MultiplyTransposed(inputs, inputErrors, p.WorkerCount), floatWeights, p.WorkerCount)
	} else {
		correction = linalg.MultiplyTransposed(inputs, linalg.Multiply(inputErrors, floatWeights, p.WorkerCount), p.WorkerCount)
	}
	sorted := linalg.NewMatrix(correction.RowCount, correction.ColumnCount)
	for i, source := range h.order {
		copy(sorted.Row(i), correction.Row(source))
	}
	linalg.SolveCholesky(h.factor, sorted, p.WorkerCount)
	for i, source := range h.order {
		copy(correction.Row(source), sorted.Row(i))
	}
	return correction
}
