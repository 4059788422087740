package ops

import (
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/recurrent"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// integerGateOptions holds the peephole connection and the layer normalization of one gate of an integer LSTM. Either may be
// absent.
type integerGateOptions struct {
	peepholes []peepholePass
	norm      *recurrent.GateNormalizer
}

// peepholePass adds the peephole products that use one rounding mode. The weights of the other cells are 0.
type peepholePass struct {
	// weights has a row for each sequence, or one for all.
	weights    []int16
	multiplier requant.VectorMultiplier
}

func (q *integerLSTM) prepareGateOptions() ([]integerGateOptions, error) {
	if !q.hasPeepholes && !q.hasLayerNorm {
		return nil, nil
	}
	gateOptions := make([]integerGateOptions, len(q.gates))
	for i, g := range q.gates {
		options := &gateOptions[i]
		if g.norm != nil {
			scale, err := getSymmetricScale(g.norm)
			if err != nil {
				return nil, err
			}
			options.norm = recurrent.Select(q.ISA).NewGateNormalizer(
				pal.NewGateNorm(scale, q.Numerics.NEONLSTM), schema.View[int16](g.norm.Data), schema.View[int32](g.bias.Data))
		}
		if g.peephole != nil {
			multiplier, err := computeWeightMultiplier(pal.RoundTwice, g.peephole, float32(math.Ldexp(1, q.params.Exponent)), q.gateScales[i], false)
			if err != nil {
				return nil, err
			}
			options.peepholes = q.planPeepholePasses(schema.View[int16](g.peephole.Data), multiplier)
		}
	}
	return gateOptions, nil
}

// planPeepholePasses reproduces how TFLite applies the weights. TFLite views the cell states of a batch as rows of the size
// of the hidden state, so with a projection the last cells get no peephole. Its vector code, which handles the full blocks
// of a row, rounds ties up.
func (q *integerLSTM) planPeepholePasses(weights []int16, multiplier pal.Scaler) []peepholePass {
	rowCount, width := 1, min(q.hiddenSize, q.cellCount)
	if q.timeMajor && width < q.cellCount {
		rowCount = q.batchSize
	}
	passes := []peepholePass{
		{weights: make([]int16, rowCount*q.cellCount), multiplier: requant.Select(q.ISA).NewVectorMultiplier(multiplier)},
		{weights: make([]int16, rowCount*q.cellCount), multiplier: requant.Select(q.ISA).NewVectorMultiplier(pal.NewScaler(pal.RoundTwiceUp, multiplier.Factor))},
	}
	for i := range rowCount * width {
		pass := &passes[0]
		if i%width < width-width%pal.LSTMVectorLength {
			pass = &passes[1]
		}
		pass.weights[i] = weights[i%width]
	}
	return passes
}

func (c *integerCell) applyPeepholeAndNorm(f *Frame, gates, state []int16, gate, b int) {
	options := &c.gateOptions[gate]
	values := c.Gate(gates, gate)[:c.CellCount]
	for i := range options.peepholes {
		pass := &options.peepholes[i]
		c.kernels.AddScaledProducts(values, pass.weights[b*c.CellCount%len(pass.weights):], state, &pass.multiplier)
	}
	if options.norm != nil {
		options.norm.Apply(values, f.Scratch(c.normScratch))
	}
}
