package passes

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

func TestAttentionShapes(t *testing.T) {
	for _, elementType := range []schema.Type{schema.Float32, schema.Int8, schema.Int16} {
		for _, size := range [][3]int{{2, 70, 8}, {7, 40, 33}, {139, 130, 20}} {
			t.Run(fmt.Sprint(elementType, size), func(t *testing.T) {
				optimizerTest{elementType, func(b *modelBuilder) { b.addEncoderAttention(size[0], size[1], size[2], nil) }, "ATTENTION"}.run(t)
			})
		}
	}
}

func TestQuantizedAttentionInEachProfile(t *testing.T) {
	for _, elementType := range []schema.Type{schema.Int8, schema.Int16} {
		b := newModelBuilder(elementType)
		b.addEncoderAttention(9, 272, 12, func(scores int) int { return b.addOperator(schema.OpAdd, scores, b.addInput(9, 272)) })
		checkEachProfile(t, b.Model(), "ATTENTION")
	}
}

func TestAttentionMasks(t *testing.T) {
	const queryCount, keyCount = 100, 300
	for name, isVisible := range map[string]func(query, key int) bool{
		"padding":          func(_, key int) bool { return key < 21 },
		"left padding":     func(_, key int) bool { return key >= 270 },
		"causal":           func(query, key int) bool { return key <= query+40 },
		"sliding window":   func(query, key int) bool { return key <= 3*query && key > 3*query-20 },
		"receding window":  func(query, key int) bool { return key >= 290-2*query && key < 300-2*query },
		"fully masked row": func(query, key int) bool { return query != 70 && key < 16 },
	} {
		for _, maskedValue := range []float32{-math.MaxFloat32, float32(math.Inf(-1)), -1e4, -10} {
			t.Run(fmt.Sprint(name, maskedValue), func(t *testing.T) {
				optimizerTest{schema.Float32, func(b *modelBuilder) {
					b.addEncoderAttention(queryCount, keyCount, 4, func(scores int) int {
						return b.addOperator(schema.OpAdd, b.addAdditiveMask(queryCount, keyCount, maskedValue, isVisible), scores)
					})
				}, "ATTENTION"}.run(t)
			})
		}
		for _, comparison := range []schema.OpCode{schema.OpEqual, schema.OpNotEqual} {
			t.Run(fmt.Sprint(name, comparison), func(t *testing.T) {
				optimizerTest{schema.Float32, func(b *modelBuilder) {
					b.addEncoderAttention(queryCount, keyCount, 4, func(scores int) int {
						mask := b.addAdditiveMask(queryCount, keyCount, 1, isVisible)
						condition := b.AddOperator(comparison, nil, schema.Tensor{Type: schema.Bool}, mask, b.addFloatConstant(nil, 0))
						if comparison == schema.OpNotEqual {
							return b.addOperator(schema.OpSelectV2, condition, b.addFloatConstant(nil, -1e38), scores)
						}
						return b.addOperator(schema.OpSelectV2, condition, scores, b.addFloatConstant(nil, -1e38))
					})
				}, "ATTENTION"}.run(t)
			})
		}
	}
}

// The values of masked keys are made infinite, which gives NaN if the kernel multiplies them.
func TestAttentionSkipsMaskedKeys(t *testing.T) {
	const keyCount, visibleCount, depth = 256, 32, 8
	isVisible := func(_, key int) bool { return key < visibleCount }
	for _, test := range []struct {
		maskedValue, scoreScale float32
		expectsSkipping         bool
	}{{-math.MaxFloat32, 1e6, true}, {-1e4, 1, true}, {-1e4, 1e6, false}, {-50, 1, false}} {
		b := newModelBuilder(schema.Float32)
		infinities := b.addReshape(b.addAdditiveMask(1, keyCount, float32(math.Inf(1)), isVisible), keyCount, 1)
		values := b.addOperator(schema.OpSquaredDifference, b.addInput(keyCount, depth), infinities) // ADD would clamp them
		products := b.addMatMul(b.addInput(3, depth), b.addInput(keyCount, depth), true)
		scores := b.addOperator(schema.OpMul, products, b.addFloatConstant(nil, test.scoreScale))
		b.addMatMul(b.addSoftmax(b.addOperator(schema.OpAdd, scores, b.addAdditiveMask(1, keyCount, test.maskedValue, isVisible))), values, false)
		output := schema.View[float32](compileAndRun(t, b.Model(), simd.Best(), Optimize).outputs[0])
		isHuge := func(x float32) bool { return !(math.Abs(float64(x)) < 1e6) }
		if hasSkipped := !slices.ContainsFunc(output, isHuge); hasSkipped != test.expectsSkipping {
			t.Errorf("%+v: output is %v", test, output)
		}
	}
}

func TestAttentionForms(t *testing.T) {
	const keyCount, depth = 80, 16
	addMaskedSoftmax := func(b *modelBuilder, scores, queryCount int) int {
		isVisible := func(query, key int) bool { return key <= query+9 }
		return b.addSoftmax(b.addOperator(schema.OpAdd, scores, b.addAdditiveMask(queryCount, keyCount, -math.MaxFloat32, isVisible)))
	}
	// addRepeatedHeads adds a cache of 2 heads, and repeats each 3 times.
	addRepeatedHeads := func(b *modelBuilder) int {
		cache := b.addReshape(b.addHeads(keyCount, 2, depth), 2, 1, keyCount, depth)
		return b.addReshape(b.addOperator(schema.OpBroadcastTo, cache, b.addInt32Vector(2, 3, keyCount, depth)), 6, keyCount, depth)
	}
	buildComposite := func(queryCount int) func(b *modelBuilder) {
		return func(b *modelBuilder) {
			scale := b.addFloatConstant(nil, 0.3)
			queries := b.addOperator(schema.OpMul, b.addHeads(queryCount, 6, depth), scale)
			keys := b.addTranspose(b.addOperator(schema.OpMul, addRepeatedHeads(b), scale), 0, 2, 1)
			probabilities := addMaskedSoftmax(b, b.addMatMul(queries, keys, false), queryCount)
			b.addTranspose(b.addMatMul(probabilities, addRepeatedHeads(b), false), 0, 2, 1, 3)
		}
	}
	for name, test := range map[string]optimizerTest{
		"composite, decode":  {schema.Float32, buildComposite(1), "ATTENTION"},
		"composite, prefill": {schema.Float32, buildComposite(20), "ATTENTION"},
		"transposed value cache": {schema.Float32, func(b *modelBuilder) {
			scores := b.addMatMul(b.addInput(2, 3, depth), b.addInput(2, keyCount, depth), true)
			b.addMatMul(addMaskedSoftmax(b, scores, 3), b.addInput(2, depth, keyCount), true)
		}, "ATTENTION"},
		"mask repeated for grouped heads": {schema.Float32, func(b *modelBuilder) {
			mask := b.addOperator(schema.OpMul, b.addAdditiveMask(16, keyCount, -1e38, func(query, key int) bool { return key <= query }), b.addOperator(schema.OpAbs, b.addInput(1)))
			repeated := b.AddOperator(schema.OpConcatenation, &schema.ConcatenationOptions{}, b.newTensor(), mask, mask, mask)
			scores := b.addMatMul(b.addInput(2, 3*16, depth), b.addInput(2, keyCount, depth), true)
			b.addMatMul(b.addSoftmax(b.addOperator(schema.OpAdd, scores, repeated)), b.addInput(2, keyCount, depth), false)
		}, "ABS MUL ATTENTION"},
		"slices of one projection": {schema.Float32, func(b *modelBuilder) {
			projection := b.addInput(keyCount, 3*depth)
			addPart := func(part int32) int {
				return b.addSlice(projection, []int32{0, part * depth}, []int32{keyCount, depth})
			}
			scores := b.addReshape(b.addMatMul(addPart(0), addPart(1), true), 1, keyCount, keyCount)
			b.addMatMul(b.addSoftmax(b.addOperator(schema.OpTanh, scores)), addPart(2), false)
		}, "ATTENTION"},
		"probabilities are an output": {schema.Float32, func(b *modelBuilder) {
			probabilities := b.addSoftmax(b.addMatMul(b.addInput(3, depth), b.addInput(keyCount, depth), true))
			b.Outputs = []int{b.addMatMul(probabilities, b.addInput(keyCount, depth), false), probabilities}
		}, "BATCH_MATMUL SOFTMAX BATCH_MATMUL"},
		"transposed probabilities": {schema.Float32, func(b *modelBuilder) {
			probabilities := b.addSoftmax(b.addMatMul(b.addInput(20, depth), b.addInput(20, depth), true))
			b.addMatMul(b.addTranspose(probabilities, 1, 0), b.addInput(20, depth), false)
		}, "BATCH_MATMUL SOFTMAX BATCH_MATMUL"},
	} {
		t.Run(name, func(t *testing.T) { test.run(t) })
	}
}
