package passes

import (
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// optimizerTest is a graph with its expected schedule after optimization, as formatSchedule writes it.
type optimizerTest struct {
	elementType schema.Type
	build       func(b *modelBuilder)
	expected    string
}

// run checks the schedule and the outputs on every instruction set, and returns the model.
func (test optimizerTest) run(t *testing.T) *schema.Model {
	b := newModelBuilder(test.elementType)
	test.build(b)
	for _, isa := range simd.Supported() {
		t.Run(isa.Name, func(t *testing.T) {
			optimized := compileAndRun(t, b.Model(), isa, Optimize)
			optimized.checkSchedule(t, test.expected)
			optimized.checkSameOutputs(t, compileAndRun(t, b.Model(), isa, skipOptimization))
		})
	}
	return b.Model()
}

// checkEachProfile is optimizerTest.run for every numerics profile, on three threads.
func checkEachProfile(t *testing.T, model *schema.Model, expectedSchedule string) {
	for _, numerics := range pal.Profiles() {
		t.Run(numerics.Name, func(t *testing.T) {
			config := graph.Config{Operators: ops.All(), Optimize: Optimize, Numerics: numerics, ISA: simd.Best(), ThreadCount: 3}
			optimized := runWithConfig(t, model, config)
			optimized.checkSchedule(t, expectedSchedule)
			config.Optimize, config.ThreadCount = skipOptimization, 1
			optimized.checkSameOutputs(t, runWithConfig(t, model, config))
		})
	}
}

// addDepthwise adds a 3x3 DEPTHWISE_CONV_2D with SAME padding.
func (b *modelBuilder) addDepthwise(input, channelCount int) int {
	options := &schema.DepthwiseConv2DOptions{StrideH: 1, StrideW: 1, DilationH: 1, DilationW: 1}
	return b.AddOperator(schema.OpDepthwiseConv2D, options, b.newTensor(), input, b.addRandomConstant(1, 3, 3, channelCount))
}

func TestEachPassFires(t *testing.T) {
	tests := map[string]struct {
		rule *rule
		optimizerTest
	}{
		"fusePadding": {&fusePadding, optimizerTest{schema.Int8, func(b *modelBuilder) {
			nchw := b.addOperator(schema.OpTranspose, b.addInput(1, 5, 6, 4), b.addInt32Constant(schema.Shape{4}, 0, 3, 1, 2))
			padded := b.addOperator(schema.OpPad, nchw, b.addInt32Constant(schema.Shape{4, 2}, 0, 0, 0, 0, 1, 2, 0, 1))
			b.addConvolution(b.addOperator(schema.OpTranspose, padded, b.addInt32Constant(schema.Shape{4}, 0, 2, 3, 1)), 3, 4)
		}, "CONV_2D"}},
		"fuseSquare": {&fuseSquare, optimizerTest{schema.Float32, func(b *modelBuilder) {
			x := b.addInput(3, 40)
			b.addOperator(schema.OpMean, b.addOperator(schema.OpMul, x, x), b.addInt32Constant(schema.Shape{1}, 1))
		}, "MEAN"}},
		"fuseSwish": {&fuseSwish, optimizerTest{schema.Float32, func(b *modelBuilder) {
			x := b.addInput(3, 40)
			b.addOperator(schema.OpMul, x, b.addOperator(schema.OpLogistic, x))
		}, "LOGISTIC"}},
		"fuseClamp": {&fuseClamp, optimizerTest{schema.Float32, func(b *modelBuilder) {
			sum := b.addOperator(schema.OpAdd, b.addInput(3, 40), b.addInput(40))
			b.addOperator(schema.OpRelu6, b.addOperator(schema.OpReluN1To1, sum))
		}, "ADD"}},
		"fuseConvolutionClamp": {&fuseConvolutionClamp, optimizerTest{schema.Float32, func(b *modelBuilder) {
			b.addOperator(schema.OpRelu6, b.addConvolution(b.addInput(1, 5, 6, 4), 3, 4))
		}, "CONV_2D"}},
		"composeBinaryLUT": {&composeBinaryLUT, optimizerTest{schema.Int8, func(b *modelBuilder) {
			x := b.addInput(300)
			b.addOperator(schema.OpSub, b.addOperator(schema.OpLogistic, x), b.addOperator(schema.OpHardSwish, x))
		}, "SUB"}},
		"composeLUTs": {&composeLUTs, optimizerTest{schema.Int8, func(b *modelBuilder) {
			b.addOperator(schema.OpLogistic, b.addOperator(schema.OpHardSwish, b.addInput(300)))
		}, "HARD_SWISH"}},
		"fuseConvolutionLUT": {&fuseConvolutionLUT, optimizerTest{schema.Int8, func(b *modelBuilder) {
			b.addOperator(schema.OpHardSwish, b.addConvolution(b.addInput(1, 5, 6, 4), 3, 4))
		}, "CONV_2D"}},
		"fuseAttention": {&fuseAttention, optimizerTest{schema.Float32, func(b *modelBuilder) { b.addEncoderAttention(5, 20, 8, nil) }, "ATTENTION"}},
		"foldInputViews": {&foldInputViews, optimizerTest{schema.Float32, func(b *modelBuilder) {
			lhs := b.addSlice(b.addHeads(60, 2, 9), []int32{0, 0, 3, 1}, []int32{1, 2, 55, 7})
			b.addMatMul(lhs, b.addHeads(7, 2, 40), false)
		}, "BATCH_MATMUL"}},
		"foldOutputTranspose": {&foldOutputTranspose, optimizerTest{schema.Float32, func(b *modelBuilder) {
			b.addTranspose(b.addReshape(b.addMatMul(b.addInput(6, 5, 7), b.addInput(6, 7, 20), false), 2, 3, 5, 20), 2, 0, 1, 3)
		}, "BATCH_MATMUL"}},
		"fuseResidual": {&fuseResidual, optimizerTest{schema.Float32, func(b *modelBuilder) {
			sum := b.addOperator(schema.OpAdd, b.addChannelPadding(b.addInput(1, 5, 6, 20), 12), b.addConvolution(b.addInput(1, 5, 6, 32), 1, 32))
			b.addOperator(schema.OpRelu, sum)
		}, "CONV_2D"}},
		"fuseNegativeSlopes": {&fuseNegativeSlopes, optimizerTest{schema.Float32, func(b *modelBuilder) {
			b.addOperator(schema.OpPrelu, b.addConvolution(b.addInput(1, 5, 6, 21), 1, 21), b.addRandomConstant(1, 1, 21))
		}, "CONV_2D"}},
		"fuseRows": {&fuseRows, optimizerTest{schema.Float32, func(b *modelBuilder) { b.addLayerNorm(b.addInput(2, 70, 67), 67) }, "ROWWISE"}},
		"chainConvolutions": {&chainConvolutions, optimizerTest{schema.Float32, func(b *modelBuilder) {
			b.addDepthwise(b.addConvolution(b.addInput(1, 64, 64, 16), 1, 16), 16)
		}, "DEPTHWISE_CONV_2D+1"}},
		"shareLayout": {&shareLayout, optimizerTest{schema.Float32, func(b *modelBuilder) {
			b.addDepthwise(b.addConvolution(b.addInput(1, 6, 6, 16), 1, 16), 16)
		}, "CONV_2D(packed) DEPTHWISE_CONV_2D"}},
	}
	// These have separate tests, because their effects depend on the instruction set.
	separateRules := []*rule{&skipPaddedRows, &sharePackedInput, &skipZeroInputs}
	untestedRules := slices.DeleteFunc(slices.Concat(allPasses...), func(r *rule) bool { return slices.Contains(separateRules, r) })
	for name, test := range tests {
		isTestedRule := func(r *rule) bool { return r == test.rule }
		untestedRules = slices.DeleteFunc(untestedRules, isTestedRule)
		t.Run(name, func(t *testing.T) {
			model := test.run(t)
			var otherPasses []pass
			for _, p := range allPasses {
				otherPasses = append(otherPasses, slices.DeleteFunc(slices.Clone(p), isTestedRule))
			}
			withoutRule := compileAndRun(t, model, simd.Best(), func(g *graph.Graph) { runPasses(g, otherPasses) })
			if withoutRule.formatSchedule() == test.expected {
				t.Errorf("schedule is %q even without the rule", test.expected)
			}
		})
	}
	if len(untestedRules) > 0 {
		t.Errorf("%d rules of allPasses have no case in this test", len(untestedRules))
	}
}

func TestDeadNodesAreEliminated(t *testing.T) {
	optimizerTest{schema.Float32, func(b *modelBuilder) {
		x := b.addInput(8)
		b.addOperator(schema.OpExp, b.addOperator(schema.OpTanh, x))
		b.addOperator(schema.OpNeg, x)
	}, "NEG"}.run(t)
}

func TestRulesRespectTheirConditions(t *testing.T) {
	for name, test := range map[string]optimizerTest{
		"intermediate is a graph output": {schema.Float32, func(b *modelBuilder) {
			sum := b.addOperator(schema.OpAdd, b.addInput(40), b.addInput(40))
			b.Outputs = []int{b.addOperator(schema.OpRelu, sum), sum}
		}, "ADD RELU"},
		"logistic of another value": {schema.Float32, func(b *modelBuilder) {
			b.addOperator(schema.OpMul, b.addInput(40), b.addOperator(schema.OpLogistic, b.addInput(40)))
		}, "LOGISTIC MUL"},
		"second multiplication by x": {schema.Float32, func(b *modelBuilder) {
			x := b.addInput(40)
			b.addOperator(schema.OpMul, x, b.addOperator(schema.OpMul, b.addOperator(schema.OpLogistic, x), x))
		}, "LOGISTIC MUL"},
		"padding of the channels": {schema.Int8, func(b *modelBuilder) {
			padding := b.addInt32Constant(schema.Shape{4, 2}, 0, 0, 1, 1, 1, 1, 0, 1)
			b.addConvolution(b.addOperator(schema.OpPad, b.addInput(1, 5, 6, 3), padding), 3, 4)
		}, "PAD CONV_2D"},
		"activation before the residual": {schema.Float32, func(b *modelBuilder) {
			x := b.addInput(1, 5, 6, 16)
			b.addOperator(schema.OpAdd, x, b.addOperator(schema.OpRelu, b.addConvolution(x, 1, 16)))
		}, "CONV_2D ADD"},
		"broadcast residual": {schema.Float32, func(b *modelBuilder) {
			b.addOperator(schema.OpAdd, b.addConvolution(b.addInput(1, 5, 6, 16), 1, 16), b.addInput(1, 1, 6, 16))
		}, "CONV_2D ADD"},
		"slopes along the width": {schema.Float32, func(b *modelBuilder) {
			b.addOperator(schema.OpPrelu, b.addConvolution(b.addInput(1, 5, 16, 16), 1, 16), b.addRandomConstant(16, 1))
		}, "CONV_2D PRELU"},
		"square and clamp around one pool": {schema.Float32, func(b *modelBuilder) {
			options := &schema.Pool2DOptions{Padding: schema.PaddingValid, StrideH: 1, StrideW: 1, FilterH: 4, FilterW: 4}
			squares := b.addOperator(schema.OpSquare, b.addInput(1, 4, 4, 20))
			b.addOperator(schema.OpRelu0To1, b.AddOperator(schema.OpAveragePool2D, options, b.newTensor(), squares))
		}, "AVERAGE_POOL_2D"},
	} {
		t.Run(name, func(t *testing.T) { test.run(t) })
	}
}
