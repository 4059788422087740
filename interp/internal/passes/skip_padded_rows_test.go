package passes

import (
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

const (
	paddedTokenCount = 96
	encoderWidth     = 256
)

// addPaddedEncoder adds one encoder layer for a batch of sentences with the given token counts. It returns the hidden
// states, and a factor for each row that is 0 for padding.
func (b *modelBuilder) addPaddedEncoder(tokenCounts ...int) (hidden, factors int) {
	batchSize := len(tokenCounts)
	var isToken []float32
	for _, count := range tokenCounts {
		isToken = slices.Concat(isToken, slices.Repeat([]float32{1}, count), make([]float32, paddedTokenCount-count))
	}
	x := b.addInput(batchSize, paddedTokenCount, encoderWidth)
	b.elementType = schema.Int8
	weights := b.addRandomConstant(encoderWidth, encoderWidth)
	b.elementType = schema.Float32
	addProjection := func(x int) int {
		return b.AddOperator(schema.OpFullyConnected, &schema.FullyConnectedOptions{KeepNumDims: true}, b.newTensor(), x, weights)
	}
	addHeads := func() int {
		return b.addTranspose(b.addReshape(addProjection(x), -1, paddedTokenCount, 2, encoderWidth/2), 0, 2, 1, 3)
	}
	scores := b.addOperator(schema.OpMul, b.addMatMul(addHeads(), addHeads(), true), b.addFloatConstant(nil, 0.1))
	// The mask depends on an input, and is computed after the first matrix multiplication.
	factors = b.addOperator(schema.OpMul, b.addFloatConstant(schema.Shape{batchSize, paddedTokenCount, 1}, isToken...), b.addInput(1))
	isPadding := b.AddOperator(schema.OpEqual, nil, schema.Tensor{Type: schema.Bool}, factors, b.addFloatConstant(nil, 0))
	mask := b.addOperator(schema.OpSelectV2, isPadding, b.addFloatConstant(nil, -math.MaxFloat32), b.addFloatConstant(nil, 0))
	probabilities := b.addSoftmax(b.addOperator(schema.OpAdd, scores, b.addReshape(mask, -1, 1, 1, paddedTokenCount)))
	attended := b.addTranspose(b.addMatMul(probabilities, addHeads(), false), 0, 2, 1, 3)
	projected := addProjection(b.addReshape(attended, -1, paddedTokenCount, encoderWidth))
	return b.addOperator(schema.OpAdd, x, projected), factors
}

func buildMeanPooledEncoder(tokenCounts ...int) func(b *modelBuilder) {
	return func(b *modelBuilder) {
		hidden, factors := b.addPaddedEncoder(tokenCounts...)
		b.addOperator(schema.OpSum, b.addOperator(schema.OpMul, hidden, factors), b.addInt32Vector(1))
	}
}

func TestPaddedRowsAreSkipped(t *testing.T) {
	for name, test := range map[string]struct {
		build                 func(b *modelBuilder)
		expectedSkippingCount int
	}{
		"mean pooling":          {buildMeanPooledEncoder(11), 4},
		"batch of sentences":    {buildMeanPooledEncoder(40, 3, paddedTokenCount), 4},
		"empty sentence":        {buildMeanPooledEncoder(0, 5), 4},
		"all rows are returned": {func(b *modelBuilder) { hidden, _ := b.addPaddedEncoder(11); b.Outputs = []int{hidden} }, 2},
		"slice of a padding row": {func(b *modelBuilder) {
			hidden, _ := b.addPaddedEncoder(11)
			b.addSlice(hidden, []int32{0, paddedTokenCount - 1, 0}, []int32{1, 1, encoderWidth})
		}, 4},
		"pooling without a mask": {func(b *modelBuilder) {
			hidden, _ := b.addPaddedEncoder(11)
			b.addOperator(schema.OpMean, hidden, b.addInt32Vector(1))
		}, 2},
	} {
		// The portable kernels pack the weights, and most others read them in place.
		for _, isa := range []*simd.ISA{simd.Portable(), simd.Best()} {
			t.Run(name+"/"+isa.Name, func(t *testing.T) {
				b := newModelBuilder(schema.Float32)
				test.build(b)
				optimized := compileAndRun(t, b.Model(), isa, Optimize)
				optimized.checkSameOutputs(t, compileAndRun(t, b.Model(), isa, skipOptimization))
				skippingNodes := slices.DeleteFunc(slices.Clone(optimized.program.Nodes), func(n *graph.Node) bool { return !n.Prepared.Fusion.SkipsRows })
				if len(skippingNodes) != test.expectedSkippingCount {
					t.Errorf("%d nodes of %q skip rows, expected %d", len(skippingNodes), optimized.formatSchedule(), test.expectedSkippingCount)
				}
			})
		}
	}
}
