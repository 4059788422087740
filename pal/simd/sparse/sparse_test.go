package sparse

import (
	"math"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/gemm/gemmtest"
	"github.com/tflrun/tflrun/schema"
)

// testedPlan is an InputPlan or a WeightPlan.
type testedPlan interface {
	gemmtest.Packer
	PanelCount() int
	ScratchBytes(rowCount int) int
	Multiply(dst, src, packed, scratch []byte, rows []gemm.RowOffsets, residual gemm.Residual, firstPanel, endPanel int)
}

// multiplyNaively evaluates every product, including those with zero.
func multiplyNaively(c *gemmtest.Convolution, inputs []float32) []float32 {
	weights, depth := schema.View[float32](c.WeightData), c.Depth()
	outputs := make([]float32, c.Y.OutputSize*c.OutputChannelCount)
	for i := range outputs {
		row, channel := i/c.OutputChannelCount, i%c.OutputChannelCount
		if c.Bias != nil {
			outputs[i] = schema.View[float32](c.Bias)[channel]
		}
		for k := range depth {
			outputs[i] += inputs[row*depth+k] * weights[channel*depth+k]
		}
		outputs[i] = c.Clamp.Clamp(outputs[i])
	}
	return outputs
}

// assertProduct computes the panels in two ranges, the later one first.
func assertProduct(tc simdtest.Case, c *gemmtest.Convolution, plan testedPlan, src []byte) {
	tc.Helper()
	actual, rows := simdtest.NewGuarded[float32](tc, c.OutputBytes()/4), make([]gemm.RowOffsets, c.Y.OutputSize)
	for i := range rows {
		rows[i] = gemm.RowOffsets{Src: int32(4 * i * c.Depth()), Dst: int32(4 * i * c.OutputChannelCount)}
	}
	packed, scratch, splitPanel := c.Pack(tc, plan), gemmtest.NewPoisoned(tc, plan.ScratchBytes(len(rows))), tc.IntN(plan.PanelCount())
	plan.Multiply(schema.BytesOf(actual), src, packed, scratch, rows, gemm.Residual{}, splitPanel, plan.PanelCount())
	if splitPanel > 0 {
		plan.Multiply(schema.BytesOf(actual), src, packed, scratch, rows, gemm.Residual{}, 0, splitPanel)
	}
	for i, expected := range multiplyNaively(c, schema.View[float32](src)) {
		if actual[i] != expected && !(math.IsNaN(float64(actual[i])) && math.IsNaN(float64(expected))) {
			tc.Fatalf("output %d of %d by %d at depth %d is %v, expected %v", i, len(rows), c.OutputChannelCount, c.Depth(), actual[i], expected)
		}
	}
}

func generateMatMul(tc simdtest.Case, depth int) *gemmtest.Convolution {
	c := gemmtest.NewMatMul(simdtest.Choose(tc, tc.IntBetween(1, 20), tc.IntBetween(1, 260)), depth, simdtest.Choose(tc, tc.IntBetween(1, 30), tc.IntBetween(1, 210)))
	c.GenerateOperands(tc, schema.Float32)
	c.IsConstant = true
	return c
}

// insertNonFinite replaces a few of the float32 values, in a third of the cases.
func insertNonFinite(tc simdtest.Case, values []byte) {
	floats := schema.View[float32](values)
	for range simdtest.Choose(tc, 0, 0, 3) {
		floats[tc.IntN(len(floats))] = float32(simdtest.Choose(tc, math.Inf(1), math.Inf(-1), math.NaN()))
	}
}

// generateInput returns inputs with zeros and possibly a few non-finite values, or sometimes only NaNs.
func generateInput(tc simdtest.Case, c *gemmtest.Convolution) []byte {
	src := c.GenerateInput(tc)
	if tc.IntN(8) == 0 {
		return gemmtest.NewPoisoned(tc, len(src))
	}
	gemmtest.Prune(tc, src)
	insertNonFinite(tc, src)
	return src
}

func TestInputPlan(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		kernels := Select(tc.ISA)
		if kernels.multiplyInputs == nil {
			tc.Skip("the instruction set has no microkernels for sparse inputs")
		}
		c := generateMatMul(tc, 8*tc.IntBetween(1, 20))
		src := generateInput(tc, c)
		insertNonFinite(tc, c.WeightData)
		assertProduct(tc, c, kernels.NewInputPlan(c.Operands()), src)
	})
}

func TestWeightPlan(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		kernels := Select(tc.ISA)
		if kernels.multiplyWeights == nil {
			tc.Skip("portable code has no sparse microkernels")
		}
		c := generateMatMul(tc, simdtest.Choose(tc, tc.IntBetween(1, 10), tc.IntBetween(1, 150), 64))
		gemmtest.Prune(tc, c.WeightData)
		insertNonFinite(tc, c.WeightData)
		assertProduct(tc, c, kernels.NewWeightPlan(c.Operands()), generateInput(tc, c))
	})
}

func TestWeightPlanIsPreferredOnlyForPrunedWeights(t *testing.T) {
	const size = 128
	simdtest.Run(t, 1, func(tc simdtest.Case) {
		for nonzeroInterval, expected := range map[int]bool{1: false, 5: tc.ISA.VectorBytes > 0} {
			weights := make([]float32, size*size)
			for i := 0; i < len(weights); i += nonzeroInterval {
				weights[i] = 1
			}
			o := &gemm.Operands{ChannelCount: size, Depth: size, Clamp: pal.Unbounded(), Constants: &gemm.Constants{Weights: schema.BytesOf(weights)}}
			if actual := Select(tc.ISA).PrefersWeightPlan(o, 400); actual != expected {
				tc.Errorf("with one nonzero weight in %d, PrefersWeightPlan is %t, expected %t", nonzeroInterval, actual, expected)
			}
		}
	})
}
