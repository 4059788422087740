package passes

import (
	"testing"

	"github.com/tflrun/tflrun/schema"
)

func TestLayerNormInEachProfile(t *testing.T) {
	for _, elementType := range []schema.Type{schema.Float32, schema.Int8} {
		b := newModelBuilder(elementType)
		b.addLayerNorm(b.addOperator(schema.OpAdd, b.addInput(1, 211, 160), b.addInput(1, 211, 160)), 160)
		checkEachProfile(t, b.Model(), "ROWWISE")
	}
}

func TestRowGroups(t *testing.T) {
	const rowCount, width = 131, 70
	addActivation := func(b *modelBuilder) int { return b.addInput(1, rowCount, width) }
	addProjection := func(b *modelBuilder, x int) int {
		return b.addOperator(schema.OpFullyConnected, x, b.addRandomConstant(width, width))
	}
	for name, test := range map[string]optimizerTest{
		"RMS normalization with a residual that is used later": {schema.Float32, func(b *modelBuilder) {
			sum := b.addOperator(schema.OpAdd, addActivation(b), b.addOperator(schema.OpNeg, addActivation(b)))
			meanSquare := b.addOperator(schema.OpMean, b.addOperator(schema.OpMul, sum, sum), b.addInt32Vector(0, 2))
			factor := b.addReshape(b.addOperator(schema.OpRsqrt, meanSquare), 1, rowCount, 1)
			b.addOperator(schema.OpAdd, sum, addProjection(b, b.addOperator(schema.OpMul, sum, factor)))
		}, "ROWWISE FULLY_CONNECTED ADD"},
		"SwiGLU": {schema.Float32, func(b *modelBuilder) {
			x := addActivation(b)
			gate := addProjection(b, x)
			swish := b.addOperator(schema.OpMul, gate, b.addOperator(schema.OpLogistic, gate))
			b.addOperator(schema.OpMul, swish, addProjection(b, x))
		}, "FULLY_CONNECTED FULLY_CONNECTED ROWWISE"},
		"decomposed GELU": {schema.Float32, func(b *modelBuilder) {
			x := addActivation(b)
			cube := b.addOperator(schema.OpPow, x, b.addFloatConstant(nil, 3))
			inner := b.addOperator(schema.OpAdd, x, b.addOperator(schema.OpMul, cube, b.addFloatConstant(nil, 0.04)))
			b.addOperator(schema.OpMul, x, b.addOperator(schema.OpAdd, b.addOperator(schema.OpTanh, inner), b.addFloatConstant(nil, 1)))
		}, "ROWWISE"},
		"rotary embedding": {schema.Float32, func(b *modelBuilder) {
			x := b.addHeads(50, 3, 64)
			addHalf := func(first int32) int { return b.addSlice(x, []int32{0, 0, 0, first}, []int32{1, 3, 50, 32}) }
			options := &schema.ConcatenationOptions{Axis: 3}
			rotated := b.AddOperator(schema.OpConcatenation, options, b.newTensor(), b.addOperator(schema.OpNeg, addHalf(32)), addHalf(0))
			b.addOperator(schema.OpAdd, b.addOperator(schema.OpMul, x, b.addInput(50, 64)), b.addOperator(schema.OpMul, rotated, b.addInput(50, 64)))
		}, "ROWWISE"},
		"halves of an intermediate value": {schema.Float32, func(b *modelBuilder) {
			x := b.addOperator(schema.OpTanh, b.addInput(rowCount, 2*width))
			addHalf := func(first int32) int { return b.addSlice(x, []int32{0, first}, []int32{rowCount, width}) }
			b.addOperator(schema.OpMul, b.addOperator(schema.OpGelu, addHalf(width)), addHalf(0))
		}, "ROWWISE"},
		"intermediate value is needed earlier": {schema.Float32, func(b *modelBuilder) {
			x := b.addOperator(schema.OpTanh, addActivation(b))
			b.addOperator(schema.OpMul, x, addProjection(b, x))
		}, "TANH FULLY_CONNECTED MUL"},
		"rows depend on other rows": {schema.Float32, func(b *modelBuilder) {
			x := b.addOperator(schema.OpTanh, b.addInput(100, 100))
			b.addOperator(schema.OpSub, x, b.addOperator(schema.OpMean, x, b.addInt32Vector(1)))
		}, "TANH MEAN SUB"},
		"per-channel operators": {schema.Float32, func(b *modelBuilder) {
			b.addOperator(schema.OpAdd, b.addOperator(schema.OpMul, addActivation(b), b.addInput(width)), b.addInput(width))
		}, "MUL ADD"},
	} {
		t.Run(name, func(t *testing.T) { test.run(t) })
	}
}
