package ops

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/recurrent"
	"github.com/tflrun/tflrun/pal/simd/vector"
	"github.com/tflrun/tflrun/schema"
)

// newClipInterval returns [-clip, clip]. A clip of 0 disables clipping.
func newClipInterval(clip float32) pal.Interval {
	if clip == 0 {
		return pal.Unbounded()
	}
	return pal.Interval{Min: -clip, Max: clip}
}

func (l *lstm) prepareFloat() (Eval, error) {
	params := recurrent.FloatCellParams{
		CellCount: l.cellCount, Coupled: len(l.gates) < recurrent.MaxGateCount,
		Tanh: l.options.Activation == schema.ActivationTanh, Clip: newClipInterval(l.options.CellClip),
	}
	var err error
	if !params.Tanh {
		if params.Activation, err = getActivationInterval(l.options.Activation); err != nil {
			return nil, err
		}
	}
	cell := recurrent.Select(l.ISA).NewFloatCell(params)
	loop := l.newLoop(cell.CellShape)
	if err := l.prepareFloatMatMuls(loop); err != nil {
		return nil, err
	}
	multiplyAuxiliary, err := l.prepareAuxiliaryMatMul(loop)
	if err != nil {
		return nil, err
	}
	c := &floatCell{FloatCell: cell, loop: loop, kernels: recurrent.Select(l.ISA), gates: l.gates}
	loop.updateCell = c.updateBasic
	if l.hasPeepholes || l.hasLayerNorm {
		loop.updateCell = c.updateWithPeepholeAndNorm
		c.zeros = make([]float32, cell.GateBufferLength())
		c.add = vector.Select(l.ISA).SelectAccumulate(schema.Float32)
	}
	for i, g := range l.gates {
		if g.peephole != nil {
			if c.peepholes[i], err = dequantizeWeights(g.peephole); err != nil {
				return nil, err
			}
		}
	}
	return func(f *Frame) error {
		// The microkernels also process the padding, where subnormal numbers would be slow.
		for _, r := range []Region{loop.inputTerms, loop.recurrentTerms} {
			clear(f.Scratch(r)[r.size-4*cell.PaddedCount:])
		}
		if err := multiplyAuxiliary(f); err != nil {
			return err
		}
		return loop.eval(f)
	}, nil
}

// prepareAuxiliaryMatMul returns the Eval that multiplies the auxiliary input, if there is one, and makes loop add the result.
func (l *lstm) prepareAuxiliaryMatMul(loop *lstmLoop) (Eval, error) {
	if !l.direction.hasAuxiliaryWeights() {
		return noOpEval, nil
	}
	weights := l.collectGateTensors(func(g *lstmGate) *Tensor { return l.operands[lstmInputCount+g.index] })
	multiply, terms, err := l.prepareAuxiliaryTerms(l.direction, weights, l.cellCount)
	add, stepBytes := vector.Select(l.ISA).SelectAccumulate(schema.Float32), terms.size/l.stepCount
	loop.addAuxiliaryTerms = func(f *Frame, firstStep int) {
		add(f.Scratch(loop.inputTerms), f.Scratch(terms)[firstStep*stepBytes:][:loop.blockStepCount*stepBytes])
	}
	return multiply, err
}

func (l *lstm) prepareFloatMatMuls(loop *lstmLoop) (err error) {
	inputMatMul, recurrentMatMul, projectionMatMul := l.describeMatMuls(loop)
	if !l.hasLayerNorm {
		inputMatMul.bias = concatenateData(l.collectBiases())
	}
	if loop.multiplyInput, err = l.prepareFloatMatMul(inputMatMul, pal.Unbounded()); err != nil {
		return err
	}
	if l.isDiagonal {
		loop.multiplyHidden = l.prepareDiagonalMatMul(recurrentMatMul)
	} else if loop.multiplyHidden, err = l.prepareFloatMatMul(recurrentMatMul, pal.Unbounded()); err != nil {
		return err
	}
	if l.projection != nil {
		projectionMatMul.bias = getDataOrNil(l.projectionBias)
		loop.project, err = l.prepareFloatMatMul(projectionMatMul, newClipInterval(l.options.ProjClip))
	}
	return err
}

// prepareDiagonalMatMul returns the Eval of a multiplication by diagonal matrices, which are stored as vectors.
func (l *lstm) prepareDiagonalMatMul(p stackedMatMul) Eval {
	kernels := recurrent.Select(l.ISA)
	cellCount := l.cellCount
	zeros := make([]float32, l.cellCount)
	return func(f *Frame) error {
		dst := schema.View[float32](f.Scratch(p.dst))
		src := schema.View[float32](p.getSource(f))
		for row := range p.rowCount {
			for _, diagonal := range p.matrices {
				kernels.MultiplyAdd(dst[:cellCount], src[row*cellCount:], schema.View[float32](diagonal.Data), zeros)
				dst = dst[cellCount:]
			}
		}
		return nil
	}
}

// floatCell is the elementwise part of a float or hybrid LSTM.
type floatCell struct {
	*recurrent.FloatCell
	loop    *lstmLoop
	kernels *recurrent.Kernels
	gates   []lstmGate
	// The remaining fields are for cells with peepholes or layer normalization.
	peepholes [recurrent.MaxGateCount][]float32
	zeros     []float32
	add       func(dst, src []byte)
}

func (c *floatCell) getBuffers(f *Frame, b, row int) (hidden, state, inputTerms, acc []float32) {
	viewFrom := func(r Region, element int) []float32 {
		return schema.View[float32](f.SharedScratch[r.offset:][4*element : r.size])
	}
	l, rowLength := c.loop, c.GateCount*c.CellCount
	return viewFrom(l.unprojected, b*c.CellCount), viewFrom(l.cell, b*c.PaddedCount),
		viewFrom(l.inputTerms, row*rowLength), viewFrom(l.recurrentTerms, b*rowLength)
}

func (c *floatCell) updateBasic(f *Frame, b, row int) {
	hidden, state, inputTerms, acc := c.getBuffers(f, b, row)
	c.UpdateState(state, inputTerms, acc)
	c.ComputeHidden(hidden, state, inputTerms, acc)
}

func (c *floatCell) updateWithPeepholeAndNorm(f *Frame, b, row int) {
	hidden, state, inputTerms, acc := c.getBuffers(f, b, row)
	c.add(schema.BytesOf(acc), schema.BytesOf(inputTerms[:c.GateCount*c.CellCount]))
	for gate := range c.gates {
		if gate != recurrent.GateOutput {
			c.applyPeepholeAndNorm(acc, state, gate)
		}
	}
	c.UpdateState(state, acc, c.zeros)
	c.applyPeepholeAndNorm(acc, state, recurrent.GateOutput)
	c.ComputeHidden(hidden, state, acc, c.zeros)
}

// applyPeepholeAndNorm applies a gate's peephole connection and layer normalization.
func (c *floatCell) applyPeepholeAndNorm(acc, state []float32, gate int) {
	const epsilon = 1e-8
	values := acc[gate*c.CellCount:][:c.CellCount]
	weights := c.peepholes[gate]
	if weights != nil {
		c.kernels.MultiplyAdd(values, weights, state, values)
	}
	g := &c.gates[gate]
	if g.norm != nil {
		c.kernels.Standardize(values, epsilon)
		c.kernels.MultiplyAdd(values, values, schema.View[float32](g.norm.Data), schema.View[float32](g.bias.Data))
	}
}
