package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/recurrent"
	"github.com/tflrun/tflrun/schema"
)

// An int8 LSTM has intermediate tensors that give the scales of its four gates, and then of its unprojected output.
const lstmIntermediateCount = 5

// integerLSTM is an LSTM with 16-bit gates and cells under construction.
type integerLSTM struct {
	*lstm
	// input and hidden are the quantization parameters of the input and the hidden state. unprojected describes the cell
	// output before the projection.
	input, hidden, unprojected pal.QuantizationParams
	params                     recurrent.IntegerCellParams
	// gateScales holds the scale of each gate before normalization.
	gateScales [recurrent.MaxGateCount]float32
}

func (l *lstm) prepareInteger() (Eval, error) {
	if l.options.Activation != schema.ActivationTanh {
		return nil, schema.Unsupportedf("a quantized LSTM must have the activation TANH, not %v", l.options.Activation)
	}
	q := &integerLSTM{lstm: l}
	if err := q.chooseArithmetic(); err != nil {
		return nil, err
	}
	inputMultipliers, err := q.computeGateMultipliers()
	if err != nil {
		return nil, err
	}
	q.params.CellCount = l.cellCount
	q.params.Coupled = len(l.gates) < recurrent.MaxGateCount
	q.params.HiddenType, q.params.HiddenZeroPoint = l.Inputs[0].Type, q.unprojected.ZeroPoint
	// A hidden state that is already unsigned needs no input packing for the recurrent matrix multiplication.
	isUnsigned := l.projection == nil && q.params.HiddenType == schema.Int8 && gemm.Select(l.ISA).PreferredInputType() == schema.Uint8
	if isUnsigned {
		q.params.HiddenType = schema.Uint8
		q.params.HiddenZeroPoint = q.params.HiddenZeroPoint + 128
		q.hidden.ZeroPoint = q.hidden.ZeroPoint + 128
	}
	cell := recurrent.Select(l.ISA).NewIntegerCell(q.params)
	c := &integerCell{IntegerCell: cell, loop: l.newLoop(cell.CellShape), kernels: recurrent.Select(l.ISA)}
	c.loop.updateCell = c.update
	if isUnsigned {
		c.loop.convertHidden = recurrent.Select(l.ISA).FlipSignBits
	}
	if l.hasLayerNorm {
		c.normScratch = l.ReserveScratch(recurrent.GateNormScratchBytes)
	}
	if c.gateOptions, err = q.prepareGateOptions(); err != nil {
		return nil, err
	}
	return c.loop.eval, q.prepareMatMuls(c.loop, inputMultipliers)
}

// chooseArithmetic selects TFLite Micro's arithmetic if the numerics profile requires it, or if only TFLite Micro supports
// the operator. Otherwise it selects TFLite's.
func (q *integerLSTM) chooseArithmetic() error {
	input, hidden := q.Inputs[0], q.Inputs[lstmHiddenState]
	cellScale, err := getSymmetricScale(q.Inputs[lstmCellState])
	var inputErr, hiddenErr error
	q.input, inputErr = input.Coding()
	q.hidden, hiddenErr = hidden.Coding()
	if err := cmp.Or(err, inputErr, hiddenErr); err != nil {
		return err
	}
	exponent, isPowerOfTwo := pal.CheckedLog2(cellScale)
	supportedByTFLite := input.Type == schema.Int8 && isPowerOfTwo && pal.HasFixedTanh(exponent) && len(q.Intermediates) == lstmIntermediateCount
	supportedByMicro := q.Op.Code != schema.OpLSTM && len(q.gates) == recurrent.MaxGateCount &&
		!q.hasPeepholes && !q.hasLayerNorm && q.projection == nil && pal.HasInterpolatedTanh(exponent)
	switch {
	case supportedByMicro && (q.Numerics.MicroLSTM || !supportedByTFLite):
		q.unprojected = q.hidden
		q.params.LSTMCellParams = pal.NewMicroLSTMCellParams(q.Numerics.Rounding, exponent, cellScale, q.hidden.Scale, q.options.CellClip)
		return nil
	case input.Type == schema.Int16 && pal.HasInterpolatedTanh(exponent):
		return schema.Unsupportedf("an int16 LSTM cannot have coupled gates, peepholes, normalization or a projection")
	case !isPowerOfTwo || !pal.HasFixedTanh(exponent):
		return schema.Unsupportedf("the cell state's scale %g is not a power of two from 2^-15 to 2^-9", cellScale)
	case !supportedByTFLite:
		return schema.Invalidf("the intermediate tensor count is %d, expected %d", len(q.Intermediates), lstmIntermediateCount)
	}
	if q.unprojected, err = q.Intermediates[recurrent.MaxGateCount].Coding(); err != nil {
		return err
	}
	if q.projection != nil {
		q.unprojected.ZeroPoint = -q.unprojected.ZeroPoint // as in TFLite, whose projection subtracts it again
	}
	q.params.LSTMCellParams = pal.NewLSTMCellParams(exponent, cellScale, q.unprojected.Scale, q.options.CellClip)
	return checkScaleRatio(q.params.Hidden.Factor)
}

func checkScaleRatio(factor float64) error {
	if factor > math.MaxFloat32 {
		return schema.Invalidf("the ratio of the scales, %g, overflows float32", factor)
	}
	return nil
}

// computeWeightMultiplier returns the requantization multiplier weightScale * inputScale / outputScale. It is computed in
// float32, unless inFloat64 is set.
func computeWeightMultiplier(rounding pal.Rounding, weights *Tensor, inputScale, outputScale float32, inFloat64 bool) (pal.Scaler, error) {
	weightScale, err := getSymmetricScale(weights)
	factor := float64(float32(float32(weightScale*inputScale) / outputScale))
	if inFloat64 {
		factor = float64(weightScale) * float64(inputScale) / float64(outputScale)
	}
	if err := cmp.Or(err, checkScaleRatio(factor)); err != nil {
		return pal.Scaler{}, err
	}
	return pal.NewScaler(rounding, factor), nil
}

// computeGateMultiplier is computeWeightMultiplier for the input term or the recurrent term of a gate. TFLite Micro computes
// in float64.
func (q *integerLSTM) computeGateMultiplier(weights *Tensor, inputScale, gateScale float32) (pal.Scaler, error) {
	multiplier, err := computeWeightMultiplier(q.params.Hidden.Rounding, weights, inputScale, gateScale, q.params.Interpolates)
	if q.Inputs[0].Type == schema.Int16 {
		multiplier = pal.NewScaler(pal.RoundWide, multiplier.Factor)
	}
	return multiplier, err
}

// computeGateMultipliers sets the multipliers of the recurrent terms, and returns the per-channel multipliers of the input
// terms.
func (q *integerLSTM) computeGateMultipliers() ([]pal.Scaler, error) {
	inputMultipliers := make([]pal.Scaler, 0, len(q.gates)*q.cellCount)
	for i, g := range q.gates {
		q.gateScales[i] = 1.0 / (1 << -pal.GateExponent)
		if q.hasLayerNorm {
			gate, err := q.Intermediates[g.index].Coding()
			if err != nil {
				return nil, err
			}
			q.gateScales[i] = gate.Scale
		}
		multiplier, err := q.computeGateMultiplier(g.inputWeights, q.input.Scale, q.gateScales[i])
		if err != nil {
			return nil, err
		}
		inputMultipliers = append(inputMultipliers, slices.Repeat([]pal.Scaler{multiplier}, q.cellCount)...)
		if q.params.RecurrentMultipliers[i], err = q.computeGateMultiplier(g.recurrentWeights, q.hidden.Scale, q.gateScales[i]); err != nil {
			return nil, err
		}
	}
	return inputMultipliers, nil
}

func (q *integerLSTM) prepareMatMuls(loop *lstmLoop, inputMultipliers []pal.Scaler) (err error) {
	inputMatMul, recurrentMatMul, projectionMatMul := q.describeMatMuls(loop)
	switch {
	case q.Inputs[0].Type == schema.Int16:
		if inputMatMul.bias, err = q.narrowBiases(); err != nil {
			return err
		}
	case !q.hasLayerNorm:
		inputMatMul.bias = concatenateData(q.collectBiases())
	}
	if loop.multiplyInput, err = q.prepareMatMul(inputMatMul, gemm.Arithmetic{
		Input: q.Inputs[0].Type, InputZeroPoint: q.input.ZeroPoint, Weights: schema.Int8, Output: schema.Int16,
		Requantization: &pal.Requantization{Multipliers: inputMultipliers, Bounds: pal.Int16Bounds()},
	}); err != nil {
		return err
	}
	recurrentArithmetic := gemm.Arithmetic{Input: q.params.HiddenType, InputZeroPoint: q.hidden.ZeroPoint, Weights: schema.Int8, Output: schema.Int32}
	if loop.multiplyHidden, err = q.prepareMatMul(recurrentMatMul, recurrentArithmetic); err != nil || q.projection == nil {
		return err
	}
	loop.project, err = q.prepareProjection(projectionMatMul)
	return err
}

// narrowBiases returns the biases of an int16 LSTM as int32. It returns an error if an accumulator could overflow int32.
func (q *integerLSTM) narrowBiases() ([]byte, error) {
	computeMaxMagnitude := func(weights *Tensor, row int) (total int64) {
		for _, w := range schema.View[int8](weights.Data)[row*weights.Shape[1]:][:weights.Shape[1]] {
			total += max(int64(w), -int64(w)) << 15
		}
		return total
	}
	if q.input.ZeroPoint != 0 || q.hidden.ZeroPoint != 0 {
		return nil, schema.Unsupportedf("the int16 input and hidden state have the zero points %d and %d, expected 0",
			q.input.ZeroPoint, q.hidden.ZeroPoint)
	}
	var biases []int32
	for _, g := range q.gates {
		for row := range q.cellCount {
			bias := int64(schema.View[int32](g.bias.Data)[row])
			if g.bias.Type == schema.Int64 {
				bias = int64(pal.Saturate32(schema.View[int64](g.bias.Data)[row]))
			}
			if max(computeMaxMagnitude(g.inputWeights, row)+max(bias, -bias), computeMaxMagnitude(g.recurrentWeights, row)) >= math.MaxInt32 {
				return nil, schema.Unsupportedf("the accumulators of the %s gate could exceed 32 bits", g.name)
			}
			biases = append(biases, int32(bias))
		}
	}
	return schema.BytesOf(biases), nil
}

func (q *integerLSTM) prepareProjection(p stackedMatMul) (Eval, error) {
	output, err := q.Outputs[0].Coding()
	if err != nil {
		return nil, err
	}
	multiplier, err := computeWeightMultiplier(pal.RoundTwice, q.projection, q.unprojected.Scale, q.hidden.Scale, false)
	if err != nil {
		return nil, err
	}
	// TFLite clips the quantized values, after adding the zero point.
	bounds := pal.Bounds{ZeroPoint: q.hidden.ZeroPoint, Min: math.MinInt8, Max: math.MaxInt8}
	limit := min(pal.Truncate(float64(q.options.ProjClip/output.Scale)), math.MaxInt8)
	if limit > 0 {
		bounds.Min, bounds.Max = -limit, limit
	}
	// The negated zero point may be 128, which does not fit in int8, so it goes into the bias.
	p.bias = foldZeroPointIntoBias(q.unprojected.ZeroPoint, q.projectionBias, schema.View[int8](q.projection.Data), q.hiddenSize)
	newProjection := func(p stackedMatMul, tiesUpChannelCount int) (Eval, error) {
		multipliers := slices.Repeat([]pal.Scaler{multiplier}, q.hiddenSize)
		for i := range tiesUpChannelCount {
			multipliers[i].Rounding = pal.RoundTwiceUp
		}
		return q.prepareMatMul(p, gemm.Arithmetic{
			Input: schema.Int8, Weights: schema.Int8, Output: schema.Int8, Requantization: &pal.Requantization{Multipliers: multipliers, Bounds: bounds},
		})
	}
	// The NEON code rounds ties up in each full vector of the outputs that it computes together.
	outputCount := q.hiddenSize
	if q.timeMajor {
		outputCount *= q.batchSize
	}
	vectorOutputCount := 0
	if q.Numerics.NEONLSTM {
		vectorOutputCount = outputCount - outputCount%pal.LSTMVectorLength
	}
	if outputCount == q.hiddenSize || vectorOutputCount == 0 || vectorOutputCount == outputCount {
		return newProjection(p, min(vectorOutputCount, q.hiddenSize))
	}
	// The remainder is only part of the batch, so it comes from a second pass.
	vectorPass, vectorErr := newProjection(p, q.hiddenSize)
	hidden, macCount := p.dst, q.Traits.MACs
	p.name = "projection remainder"
	p.dst = q.reserveRows(q.batchSize, q.hiddenSize, 0, 1)
	remainderPass, remainderErr := newProjection(p, 0)
	q.Traits.MACs = macCount
	return sequenceEvals(vectorPass, remainderPass, func(f *Frame) error {
		copy(f.Scratch(hidden)[vectorOutputCount:outputCount], f.Scratch(p.dst)[vectorOutputCount:])
		return nil
	}), cmp.Or(vectorErr, remainderErr)
}

// integerCell is the elementwise part of an integer LSTM.
type integerCell struct {
	*recurrent.IntegerCell
	loop        *lstmLoop
	kernels     *recurrent.Kernels
	normScratch Region
	// gateOptions is nil, or has an entry for each gate.
	gateOptions []integerGateOptions
}

func (c *integerCell) update(f *Frame, b, row int) {
	l, rowLength := c.loop, c.GateCount*c.CellCount
	gates := schema.View[int16](f.Scratch(l.gates))
	state := schema.View[int16](f.Scratch(l.cell))[b*c.PaddedCount:]
	c.AccumulateGates(gates, schema.View[int16](f.Scratch(l.inputTerms))[row*rowLength:], schema.View[int32](f.Scratch(l.recurrentTerms))[b*rowLength:])
	for gate := range c.gateOptions {
		if gate != recurrent.GateOutput {
			c.applyPeepholeAndNorm(f, gates, state, gate, b)
		}
	}
	c.UpdateState(state, gates)
	if c.gateOptions != nil {
		c.applyPeepholeAndNorm(f, gates, state, recurrent.GateOutput, b)
	}
	c.ComputeHidden(f.Scratch(l.unprojected)[b*c.CellCount*c.HiddenBytes():], state, gates)
}
