package passes

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

func (b *modelBuilder) addChannelPadding(input, addedCount int) int {
	return b.addOperator(schema.OpPad, input, b.addInt32Constant(schema.Shape{4, 2}, 0, 0, 0, 0, 0, 0, 0, int32(addedCount)))
}

// addPointwise adds a 1x1 CONV_2D in which about one weight in nonzeroInterval is not zero.
func (b *modelBuilder) addPointwise(input, inputChannelCount, outputChannelCount, nonzeroInterval int) int {
	weights := b.addRandomConstant(outputChannelCount, 1, 1, inputChannelCount)
	values := schema.View[float32](b.Tensors[weights].Data)
	for i := range values {
		if b.random.IntN(nonzeroInterval) > 0 {
			values[i] = 0
		}
	}
	options := &schema.Conv2DOptions{StrideH: 1, StrideW: 1, DilationH: 1, DilationW: 1}
	return b.AddOperator(schema.OpConv2D, options, b.newTensor(), input, weights, b.addRandomConstant(outputChannelCount))
}

func TestResidualSharesLayoutOfDepthwiseInput(t *testing.T) {
	b := newModelBuilder(schema.Float32)
	x := b.addConvolution(b.addInput(2, 6, 7, 16), 1, 16)
	for range 2 {
		x = b.addOperator(schema.OpAdd, x, b.addConvolution(b.addDepthwise(x, 16), 1, 16))
	}
	checkEachProfile(t, b.Model(), "CONV_2D(packed) DEPTHWISE_CONV_2D CONV_2D(packed) DEPTHWISE_CONV_2D CONV_2D")
}

func TestSkipZeroInputs(t *testing.T) {
	for activation, expected := range map[schema.OpCode]bool{schema.OpRelu6: true, schema.OpTanh: false} {
		b := newModelBuilder(schema.Float32)
		b.addPointwise(b.addOperator(activation, b.addInput(1, 7, 7, 256)), 256, 384, 1)
		for _, isa := range simd.Supported() {
			var hasFired bool
			optimized := compileAndRun(t, b.Model(), isa, func(g *graph.Graph) {
				eliminateDeadNodes(g)
				hasFired = pass{&skipZeroInputs}.apply(g)
			})
			optimized.checkSameOutputs(t, compileAndRun(t, b.Model(), isa, skipOptimization))
			if expected := expected && isa.VectorBytes >= 32; hasFired != expected {
				t.Errorf("after %v on %s, the rule fired: %t, expected %t", activation, isa.Name, hasFired, expected)
			}
		}
	}
}

// addRandomBlock adds a residual block, and returns its output and that one's channel count.
func (b *modelBuilder) addRandomBlock(x, channelCount int) (output, outputChannelCount int) {
	activate := func(v, channelCount int) int {
		switch b.random.IntN(4) {
		case 0:
			return b.addOperator(schema.OpPrelu, v, b.addRandomConstant(channelCount))
		case 1:
			return v
		}
		return b.addOperator(schema.OpRelu6, v)
	}
	nonzeroInterval, branch, branchChannelCount := []int{1, 1, 6}[b.random.IntN(3)], x, channelCount
	if b.random.IntN(3) == 0 {
		branchChannelCount = 32 * (1 + b.random.IntN(3))
		branch = activate(b.addPointwise(x, channelCount, branchChannelCount, nonzeroInterval), branchChannelCount)
	}
	if b.random.IntN(4) > 0 {
		branch = activate(b.addDepthwise(branch, branchChannelCount), branchChannelCount)
	}
	addedCount := []int{0, 0, 0, 3, 4, 16}[b.random.IntN(6)]
	if addedCount > 0 {
		x = b.addChannelPadding(x, addedCount)
	}
	outputChannelCount = channelCount + addedCount
	sum := b.addOperator(schema.OpAdd, x, b.addPointwise(branch, branchChannelCount, outputChannelCount, nonzeroInterval))
	return activate(sum, outputChannelCount), outputChannelCount
}

func TestRandomResidualNetworks(t *testing.T) {
	const graphCount, blockCount = 30, 4
	var schedules string
	for seed := range uint64(graphCount) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			b := newModelBuilder(schema.Float32)
			b.random = rand.New(rand.NewPCG(seed, 6))
			channelCount := []int{12, 24, 32, 64}[b.random.IntN(4)]
			x := b.addInput(1+b.random.IntN(2), []int{5, 40}[b.random.IntN(2)], 2+b.random.IntN(24), channelCount)
			for range blockCount {
				x, channelCount = b.addRandomBlock(x, channelCount)
			}
			config := graph.Config{Operators: ops.All(), Optimize: Optimize, Numerics: pal.Profiles()[0], ISA: simd.Best(), ThreadCount: 1 + b.random.IntN(3)}
			optimized := runWithConfig(t, b.Model(), config)
			config.Optimize = skipOptimization
			optimized.checkSameOutputs(t, runWithConfig(t, b.Model(), config))
			schedules += optimized.formatSchedule()
		})
	}
	if addCount := strings.Count(schedules, "ADD"); addCount > graphCount*blockCount/2 {
		t.Errorf("%d additions of %d blocks were not fused: %s", addCount, graphCount*blockCount, schedules)
	}
}
