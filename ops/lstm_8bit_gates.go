package ops

import (
	"cmp"
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/recurrent"
	"github.com/tflrun/tflrun/schema"
)

// An LSTM with 8-bit gates has three intermediate tensors for each gate, which give the quantization parameters of the sum,
// the input term and the recurrent term.
const (
	gateSum = iota
	gateInputTerm
	gateRecurrentTerm
	intermediatesPerGate
)

// gateTerm is the product of the input or the hidden state with the weights of one gate, requantized to int8.
type gateTerm struct {
	requantize pal.Scaler
	bounds     pal.Bounds
	// rescale converts the term to the scale of the gate's sum.
	rescale pal.Scaler
}

func (t *gateTerm) computeSummand(accumulator int32) int64 {
	return int64(t.rescale.Apply(int64(t.bounds.Apply(t.requantize.Apply(int64(accumulator))) - t.bounds.ZeroPoint)))
}

// lstm8BitGates is an int8 LSTM whose input and recurrent terms are requantized to 8 bits. TFLite's kernel always couples the
// input gate to the forget gate, normalizes, and projects.
type lstm8BitGates struct {
	*lstm
	inputTerms, recurrentTerms [recurrent.MaxGateCount]gateTerm
	normScales                 [recurrent.MaxGateCount]float32
	cellLimit                  int32
	project                    pal.Scaler
	hiddenBounds               pal.Bounds
	// The accumulators hold a row of all gates for each sequence, and activations one such row of int16.
	inputAccumulators, recurrentAccumulators, activations, hidden Region
}

func (l *lstm) prepare8BitGates() (Eval, error) {
	if len(l.gates) == recurrent.MaxGateCount || l.hasPeepholes || !l.hasLayerNorm || l.projectionBias == nil || l.options.Activation != schema.ActivationTanh {
		return nil, schema.Unsupportedf("8-bit gates need coupled gates, layer normalization, a projection with a bias, TANH and no peepholes")
	}
	input, inputErr := l.Inputs[0].Coding()
	hidden, hiddenErr := l.Inputs[lstmHiddenState].Coding()
	if err := cmp.Or(inputErr, hiddenErr); err != nil {
		return nil, err
	}
	rowLength := len(l.gates) * l.cellCount
	q := &lstm8BitGates{
		lstm:                  l,
		inputAccumulators:     l.reserveRows(l.batchSize, rowLength, 0, 4),
		recurrentAccumulators: l.reserveRows(l.batchSize, rowLength, 0, 4),
		activations:           l.reserveRows(1, rowLength, 0, 2),
		hidden:                l.reserveRows(l.batchSize, l.hiddenSize, 0, 1),
	}
	if err := cmp.Or(q.deriveGateParams(input.Scale, hidden.Scale), q.deriveOutputParams(hidden)); err != nil {
		return nil, err
	}
	multiplyInput, inputErr := l.prepareMatMul(stackedMatMul{
		name: "input", rowCount: l.batchSize, matrices: l.collectGateTensors(func(g *lstmGate) *Tensor { return g.inputWeights }),
		dst: q.inputAccumulators,
	}, gemm.Arithmetic{Input: schema.Int8, InputZeroPoint: input.ZeroPoint, Weights: schema.Int8, Output: schema.Int32})
	multiplyHidden, hiddenErr := l.prepareMatMul(stackedMatMul{
		name: "recurrent", rowCount: l.batchSize, matrices: l.collectGateTensors(func(g *lstmGate) *Tensor { return g.recurrentWeights }),
		src: &q.hidden, dst: q.recurrentAccumulators,
	}, gemm.Arithmetic{Input: schema.Int8, InputZeroPoint: hidden.ZeroPoint, Weights: schema.Int8, Output: schema.Int32})
	l.Traits.MACs += int64(l.batchSize) * int64(l.projection.Elements())
	canceler := newLoopCanceler(200*float64(l.cellCount) + float64(l.projection.Elements()))
	return func(f *Frame) error {
		copy(f.Scratch(q.hidden), f.In[lstmHiddenState])
		if err := cmp.Or(multiplyInput(f), multiplyHidden(f)); err != nil {
			return err
		}
		for b := range l.batchSize {
			if err := canceler.check(f, b); err != nil {
				return err
			}
			q.updateSequence(f, b)
		}
		copy(f.In[lstmHiddenState], f.Out[0])
		return nil
	}, cmp.Or(inputErr, hiddenErr)
}

func (q *lstm8BitGates) deriveGateParams(inputScale, hiddenScale float32) error {
	for i, g := range q.gates {
		params, err := getQuantizationParams(q.Intermediates[g.index*intermediatesPerGate:][:intermediatesPerGate]...)
		if err != nil {
			return err
		}
		newTerm := func(weights *Tensor, sourceScale float32, term pal.QuantizationParams) (gateTerm, error) {
			requantize, err := computeWeightMultiplier(pal.RoundTwice, weights, sourceScale, term.Scale, false)
			ratio := float64(term.Scale / params[gateSum].Scale)
			if err := cmp.Or(err, checkScaleRatio(ratio)); err != nil {
				return gateTerm{}, err
			}
			bounds := pal.Bounds{ZeroPoint: int32(int8(term.ZeroPoint)), Min: math.MinInt8, Max: math.MaxInt8}
			return gateTerm{requantize: requantize, bounds: bounds, rescale: pal.NewScaler(pal.RoundTwice, ratio)}, nil
		}
		var inputErr, recurrentErr error
		q.inputTerms[i], inputErr = newTerm(g.inputWeights, inputScale, params[gateInputTerm])
		q.recurrentTerms[i], recurrentErr = newTerm(g.recurrentWeights, hiddenScale, params[gateRecurrentTerm])
		q.normScales[i], err = getSymmetricScale(g.norm)
		if err := cmp.Or(inputErr, recurrentErr, err); err != nil {
			return err
		}
	}
	// TFLite reads this multiplier beyond the end of an array, and always gets a value that makes the term 0.
	q.recurrentTerms[recurrent.GateOutput].rescale = pal.Scaler{}
	return nil
}

func (q *lstm8BitGates) deriveOutputParams(hidden pal.QuantizationParams) error {
	const unitScale = 0x1p-15
	cellScale, cellErr := getSymmetricScale(q.Inputs[lstmCellState])
	output, outputErr := q.Outputs[0].Coding()
	var err error
	q.project, err = computeWeightMultiplier(pal.RoundWide, q.projection, unitScale, hidden.Scale, false)
	if err := cmp.Or(cellErr, outputErr, err); err != nil {
		return err
	}
	if cellScale != unitScale {
		return schema.Unsupportedf("the cell state's scale is %g, but 8-bit gates need 2^-15", cellScale)
	}
	if q.options.CellClip < 1 {
		q.cellLimit = int32(q.options.CellClip / unitScale)
	}
	q.hiddenBounds = pal.Bounds{ZeroPoint: hidden.ZeroPoint, Min: math.MinInt8, Max: math.MaxInt8}
	if limit := min(pal.Truncate(float64(q.options.ProjClip/output.Scale)), math.MaxInt8); limit > 0 {
		q.hiddenBounds.Min, q.hiddenBounds.Max = -limit, limit
	}
	return nil
}

// updateSequence updates the cell state of sequence b from its accumulators, and writes its output.
func (q *lstm8BitGates) updateSequence(f *Frame, b int) {
	var gates [recurrent.MaxGateCount][]int16
	for i, g := range q.gates {
		first := (b*len(q.gates) + i) * q.cellCount
		inputAccumulators := schema.View[int32](f.Scratch(q.inputAccumulators))[first:]
		recurrentAccumulators := schema.View[int32](f.Scratch(q.recurrentAccumulators))[first:]
		gates[i] = schema.View[int16](f.Scratch(q.activations))[i*q.cellCount:][:q.cellCount]
		for k := range gates[i] {
			sum := q.inputTerms[i].computeSummand(inputAccumulators[k]) + q.recurrentTerms[i].computeSummand(recurrentAccumulators[k])
			gates[i][k] = int16(min(max(sum, math.MinInt16), math.MaxInt16))
		}
		pal.NormalizeGateInFloat(gates[i], schema.View[int16](g.norm.Data), schema.View[int32](g.bias.Data), q.normScales[i])
	}
	state, unprojected := In[int16](f, lstmCellState)[b*q.cellCount:], gates[recurrent.GateOutput]
	for k, outputGate := range unprojected {
		state[k], unprojected[k] = pal.UpdateCellInFloat(state[k], gates[recurrent.GateForget][k], gates[recurrent.GateCell][k], outputGate, q.cellLimit)
	}
	out := Out[int8](f, 0)[b*q.hiddenSize:]
	weights := schema.View[int8](q.projection.Data)
	for row, bias := range schema.View[int32](q.projectionBias.Data) {
		accumulator := int64(bias)
		for k, weight := range weights[row*q.cellCount:][:q.cellCount] {
			accumulator += int64(weight) * int64(unprojected[k])
		}
		out[row] = int8(q.hiddenBounds.Apply(q.project.Apply(accumulator)))
	}
}
