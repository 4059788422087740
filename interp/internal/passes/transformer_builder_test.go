package passes

import (
	"math"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
)

func (b *modelBuilder) addInt32Vector(values ...int32) int {
	return b.addInt32Constant(schema.Shape{len(values)}, values...)
}

func (b *modelBuilder) addTranspose(input int, permutation ...int32) int {
	return b.addOperator(schema.OpTranspose, input, b.addInt32Vector(permutation...))
}

func (b *modelBuilder) addReshape(input int, shape ...int32) int {
	return b.addOperator(schema.OpReshape, input, b.addInt32Vector(shape...))
}

func (b *modelBuilder) addSlice(input int, begin, size []int32) int {
	return b.addOperator(schema.OpSlice, input, b.addInt32Vector(begin...), b.addInt32Vector(size...))
}

func (b *modelBuilder) addFloatConstant(shape schema.Shape, values ...float32) int {
	return b.AddTensor(schema.Tensor{Type: schema.Float32, Shape: shape, Data: schema.BytesOf(values)})
}

// addMatMul adds a BATCH_MATMUL. If it is quantized, its output range is that of a sum of random products.
func (b *modelBuilder) addMatMul(lhs, rhs int, transposesRHS bool) int {
	output := b.newTensor()
	if b.Tensors[lhs].Quantization != nil {
		scale := 1024 * b.Tensors[lhs].Quantization.Scales[0] * b.Tensors[rhs].Quantization.Scales[0]
		if b.elementType == schema.Int16 {
			scale *= 256
		}
		output.Quantization.Scales[0] = scale / 4
	}
	return b.AddOperator(schema.OpBatchMatMul, &schema.BatchMatMulOptions{AdjY: transposesRHS}, output, lhs, rhs)
}

func (b *modelBuilder) addSoftmax(input int) int {
	output := b.newTensor()
	switch b.elementType {
	case schema.Int8:
		output.Quantization = testfiles.NewQuantization(0x1p-8, math.MinInt8)
	case schema.Int16:
		output.Quantization = testfiles.NewQuantization(0x1p-15, 0)
	}
	return b.AddOperator(schema.OpSoftmax, &schema.SoftmaxOptions{Beta: 1}, output, input)
}

// addHeads adds an input of the shape [1, tokens, heads, depth], and returns it with the heads first.
func (b *modelBuilder) addHeads(tokenCount, headCount, depth int) int {
	return b.addTranspose(b.addInput(1, tokenCount, headCount, depth), 0, 2, 1, 3)
}

// addEncoderAttention adds attention as Keras converts it. addMask may be nil.
func (b *modelBuilder) addEncoderAttention(queryCount, keyCount, depth int, addMask func(scores int) int) int {
	const headCount = 2
	queries, keys := b.addHeads(queryCount, headCount, depth), b.addTranspose(b.addInput(1, keyCount, headCount, depth), 0, 2, 3, 1)
	scores := b.addOperator(schema.OpMul, b.addMatMul(queries, keys, false), b.addRandomConstant())
	if addMask != nil {
		scores = addMask(scores)
	}
	return b.addTranspose(b.addMatMul(b.addSoftmax(scores), b.addHeads(keyCount, headCount, depth+3), false), 0, 2, 1, 3)
}

// addAdditiveMask adds a constant that is maskedValue where isVisible is false.
func (b *modelBuilder) addAdditiveMask(queryCount, keyCount int, maskedValue float32, isVisible func(query, key int) bool) int {
	values := make([]float32, queryCount*keyCount)
	for i := range values {
		if !isVisible(i/keyCount, i%keyCount) {
			values[i] = maskedValue
		}
	}
	return b.addFloatConstant(schema.Shape{queryCount, keyCount}, values...)
}

// addMean adds the mean of the last of three axes, which is kept.
func (b *modelBuilder) addMean(input int) int {
	return b.AddOperator(schema.OpMean, &schema.ReducerOptions{KeepDims: true}, b.newTensor(), input, b.addInt32Vector(2))
}

// addLayerNorm adds a layer normalization of rows of width elements, as Keras converts it.
func (b *modelBuilder) addLayerNorm(x, width int) int {
	mean := b.addMean(x)
	squares := b.addOperator(schema.OpSquaredDifference, x, mean)
	variance := b.addMean(squares)
	if b.elementType == schema.Int8 { // RSQRT then needs no check for negative values
		b.Tensors[variance].Quantization = testfiles.NewQuantization(0.05, math.MinInt8)
	}
	factor := b.addOperator(schema.OpMul, b.addOperator(schema.OpRsqrt, variance), b.addRandomConstant(width))
	normalized := b.addOperator(schema.OpMul, b.addOperator(schema.OpSub, x, mean), factor)
	return b.addOperator(schema.OpAdd, normalized, b.addRandomConstant(width))
}
