package ops

import (
	"cmp"
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// The inputs of LSTM's basic kernel, after the first.
const (
	basicLSTMHiddenState = 1 + iota
	basicLSTMWeights
	basicLSTMBias
	basicLSTMCellState
	basicLSTMInputCount
)

// The outputs of LSTM's basic kernel.
const (
	basicLSTMNewHidden = iota
	basicLSTMNewCell
	basicLSTMConcatenation
	basicLSTMGates
	basicLSTMOutputCount
)

// basicLSTM is LSTM's basic kernel. It multiplies the concatenated input and hidden state by one matrix, whose rows hold the
// gates in the order input, cell, forget, output.
type basicLSTM struct {
	*recurrentNode
	batchSize, inputSize, cellCount int
}

func prepareBasicLSTM(n *Node) (Eval, error) {
	if len(n.Op.Inputs) != basicLSTMInputCount || len(n.Outputs) != basicLSTMOutputCount {
		return nil, schema.Invalidf("the basic kernel has %d inputs and %d outputs, expected %d and %d",
			len(n.Op.Inputs), len(n.Outputs), basicLSTMInputCount, basicLSTMOutputCount)
	}
	r, err := newRecurrentNodeWithWeights(n, false, basicLSTMWeights, basicLSTMBias)
	if err != nil {
		return nil, err
	}
	l := &basicLSTM{recurrentNode: r}
	if err := l.checkOperands(); err != nil || l.batchSize == 0 {
		return noOpEval, err
	}
	concatenation, gates := n.ReserveScratch(n.Outputs[basicLSTMConcatenation].Bytes()), n.ReserveScratch(n.Outputs[basicLSTMGates].Bytes())
	arithmetic, updateCells := gemm.Arithmetic{Input: schema.Float32, Weights: schema.Float32, Output: schema.Float32, Clamp: pal.Unbounded()}, l.updateFloatCells
	if n.Inputs[0].Type == schema.Uint8 {
		updateCells = l.updateIntegerCells
		if arithmetic, err = l.deriveIntegerArithmetic(); err != nil {
			return nil, err
		}
	}
	multiply, err := r.prepareMatMul(stackedMatMul{
		name: "basic", rowCount: l.batchSize, matrices: r.operands[basicLSTMWeights:][:1], bias: r.operands[basicLSTMBias].Data,
		src: &concatenation, dst: gates,
	}, arithmetic)
	rows := sequenceShape{batchSize: l.batchSize, stepCount: 1}
	keepsHidden, keepsCell := n.Inputs[basicLSTMHiddenState].Variable, n.Inputs[basicLSTMCellState].Variable
	return func(f *Frame) error {
		rowBytes := concatenation.size / l.batchSize
		rows.copyRows(f.Scratch(concatenation), rowBytes, f.In[0], false)
		rows.copyRows(f.Scratch(concatenation)[len(f.In[0])/l.batchSize:], rowBytes, f.In[basicLSTMHiddenState], false)
		if err := multiply(f); err != nil {
			return err
		}
		copy(f.Out[basicLSTMConcatenation], f.Scratch(concatenation))
		copy(f.Out[basicLSTMGates], f.Scratch(gates))
		updateCells(f)
		if keepsHidden {
			copy(f.In[basicLSTMHiddenState], f.Out[basicLSTMNewHidden])
		}
		if keepsCell {
			copy(f.In[basicLSTMCellState], f.Out[basicLSTMNewCell])
		}
		return nil
	}, err
}

// checkOperands sets the sizes and the output shapes.
func (l *basicLSTM) checkOperands() error {
	in, hidden, cell := l.Inputs[0], l.Inputs[basicLSTMHiddenState], l.Inputs[basicLSTMCellState]
	switch {
	case hidden == nil || cell == nil:
		return schema.Invalidf("the tensor for the hidden state or the cell state is missing")
	case hidden.isStatic() || cell.isStatic():
		return schema.Unsupportedf("the states %q and %q must be variable tensors or computed, not constants", hidden.Name, cell.Name)
	}
	if err := cmp.Or(in.WantType(Float32|Uint8), in.CheckRank(2), hidden.CheckRank(2), checkSameShape(hidden, cell)); err != nil {
		return err
	}
	l.batchSize, l.inputSize, l.cellCount = in.Shape[0], in.Shape[1], hidden.Shape[1]
	if hidden.Shape[0] != l.batchSize {
		return schema.Invalidf("state %q has the shape %v, but the batch size is %d", hidden.Name, hidden.Shape, l.batchSize)
	}
	biasType, cellType := Float32, Float32
	if in.Type == schema.Uint8 {
		biasType, cellType = Int32, Int16
	}
	gateCount, depth := multiplySizes(4, l.cellCount), toDimension(int64(l.inputSize)+int64(l.cellCount))
	return cmp.Or(
		checkOperand(l.operands[basicLSTMWeights], "weights", 1<<in.Type, gateCount, depth),
		checkOperand(l.operands[basicLSTMBias], "bias", biasType, gateCount),
		cell.WantType(cellType),
		checkSameType(in, hidden, l.Outputs[basicLSTMNewHidden], l.Outputs[basicLSTMConcatenation]),
		checkSameType(cell, l.Outputs[basicLSTMNewCell], l.Outputs[basicLSTMGates]),
		l.SetShape(basicLSTMNewHidden, schema.Shape{l.batchSize, l.cellCount}),
		l.SetShape(basicLSTMNewCell, schema.Shape{l.batchSize, l.cellCount}),
		l.SetShape(basicLSTMConcatenation, schema.Shape{l.batchSize, depth}),
		l.SetShape(basicLSTMGates, schema.Shape{l.batchSize, gateCount}),
	)
}

// deriveIntegerArithmetic assumes, as TFLite does, that the input and the hidden state have the zero point 128.
func (l *basicLSTM) deriveIntegerArithmetic() (gemm.Arithmetic, error) {
	weights, weightsErr := l.operands[basicLSTMWeights].Coding()
	bias, biasErr := l.operands[basicLSTMBias].Coding()
	cell, cellErr := l.Outputs[basicLSTMNewCell].Coding()
	if err := cmp.Or(weightsErr, biasErr, cellErr); err != nil {
		return gemm.Arithmetic{}, err
	}
	if exponent, ok := pal.CheckedLog2(cell.Scale); !ok || exponent != pal.BasicLSTMCellExponent {
		return gemm.Arithmetic{}, schema.Unsupportedf("the cell state's scale is %g, but only 2^%d is supported", cell.Scale, pal.BasicLSTMCellExponent)
	}
	// TFLite has only an optimized kernel, whichever operator resolver is used.
	rounding := pal.RoundTwiceUp
	if l.Numerics.OptimizedGEMMRoundsOnce {
		rounding = pal.RoundOnce
	}
	multiplier := pal.NewScaler(rounding, math.Ldexp(float64(bias.Scale), -pal.GateExponent))
	return gemm.Arithmetic{
		Input: schema.Uint8, InputZeroPoint: 128, Weights: schema.Uint8, WeightZeroPoint: weights.ZeroPoint, Output: schema.Int16,
		Requantization: &pal.Requantization{Multipliers: []pal.Scaler{multiplier}, Bounds: pal.Int16Bounds()},
	}, checkScaleRatio(multiplier.Factor)
}

// gatherGates returns the four gates of the cell at a flat index.
func gatherGates[T float32 | int16](f *Frame, index, cellCount int) (input, cell, forget, output T) {
	gates := Out[T](f, basicLSTMGates)[index/cellCount*4*cellCount+index%cellCount:]
	return gates[0], gates[cellCount], gates[2*cellCount], gates[3*cellCount]
}

func (l *basicLSTM) updateFloatCells(f *Frame) {
	logistic := func(x float32) float64 { return 1 / (1 + math.Exp(float64(-x))) }
	for i, previous := range In[float32](f, basicLSTMCellState) {
		input, cell, forget, output := gatherGates[float32](f, i, l.cellCount)
		state := logistic(input)*math.Tanh(float64(cell)) + logistic(forget)*float64(previous)
		Out[float32](f, basicLSTMNewCell)[i] = float32(state)
		Out[float32](f, basicLSTMNewHidden)[i] = float32(logistic(output) * math.Tanh(state))
	}
}

func (l *basicLSTM) updateIntegerCells(f *Frame) {
	for i, previous := range In[int16](f, basicLSTMCellState) {
		input, cell, forget, output := gatherGates[int16](f, i, l.cellCount)
		Out[int16](f, basicLSTMNewCell)[i], f.Out[basicLSTMNewHidden][i] = pal.UpdateBasicLSTMCell(previous, input, cell, forget, output)
	}
}
