package interp_test

import (
	"context"
	"testing"
	"time"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// Each of these small models needs far more memory than the limit, and must be rejected before that is allocated.
func TestOversizedModelsAreRejectedBeforeAllocating(t *testing.T) {
	for name, build := range map[string]func(g *graphBuilder) int{
		"a long output shape": func(g *graphBuilder) int {
			x, weights := g.addInput("x", schema.Float32, 1, 1, 1, 1), g.addInput("w", schema.Float32, 1, 1, 1, 1)
			return g.addInt32Operator(schema.OpTransposeConv, g.addTensor("shape", schema.Int32, 1<<20), weights, x)
		},
		"more bits than an int can count": func(g *graphBuilder) int {
			filled := g.addTensor("filled", schema.Int64)
			g.addOperator(schema.OpFill, nil, []int{g.addInt32Constant(1<<29, 1<<29), g.addInput("value", schema.Int64)}, filled)
			return filled
		},
		"many users of one tensor's scales": func(g *graphBuilder) (y int) {
			const channels = 1 << 16
			x, weights := g.addInput("x", schema.Int8, 1, 1), g.addInput("w", schema.Int8, channels, 1)
			for range 200 {
				y = g.addTensor("y", schema.Int8)
				g.addOperator(schema.OpFullyConnected, nil, []int{x, weights}, y)
			}
			for _, t := range g.Tensors {
				t.Quantization = testfiles.NewQuantization(1, 0)
			}
			g.Tensors[weights].Quantization = &schema.Quantization{Scales: repeatToLength([]float32{1}, channels), ZeroPoints: make([]int64, channels)}
			return y
		},
		"a kernel with two million elements": func(g *graphBuilder) int {
			x, weights, y := g.addInput("x", schema.Int8, 1, 4, 5, 1), g.addInput("w", schema.Int8, 1, 1<<20, 2, 1), g.addTensor("y", schema.Int8)
			for _, t := range g.Tensors {
				t.Quantization = testfiles.NewQuantization(1, 0)
			}
			options := &schema.DepthwiseConv2DOptions{StrideW: 2, StrideH: 3, DilationW: 3, DilationH: 1}
			g.addOperator(schema.OpDepthwiseConv2D, options, []int{x, weights}, y)
			return y
		},
	} {
		g := &graphBuilder{}
		model := buildModel(g.setOutputs(build(g)))
		before := readAllocatedBytes()
		err := getCompileError(model, interp.WithLimits(interp.Limits{Memory: fuzzMemoryLimit}))
		if allocated := readAllocatedBytes() - before; err == nil || allocated > 16*fuzzMemoryLimit {
			t.Errorf("%s: %.200v, after allocating %d MiB", name, err, allocated>>20)
		}
	}
}

func TestEmptyOutputWithVariableInput(t *testing.T) {
	g := &graphBuilder{}
	state := g.addTensor("state", schema.Int32, 2, 0)
	g.Tensors[state].Variable = true
	invokeAndCheck(t, newTestInterpreter(t, buildModel(g.setOutputs(g.addInt32Operator(schema.OpSegmentSum, state, g.addInt32Constant(0, 0))))))
}

func TestInlinedGraphSizeIsLimited(t *testing.T) {
	for substring, limits := range map[string]interp.Limits{"more tensors": {}, "memory limit": {Memory: fuzzMemoryLimit}} {
		before := readAllocatedBytes()
		checkError(t, getCompileError(buildNestedModel(30, addCompositeCall), interp.WithLimits(limits)), interp.ErrLimit, substring)
		if allocated := readAllocatedBytes() - before; allocated > fuzzMemoryLimit {
			t.Errorf("rejecting a billion inlined operators allocated %d MiB", allocated>>20)
		}
	}
}

// One output row of these operators takes many minutes, and a row cannot be interrupted.
func TestItemThatMustMissDeadlineIsNotStarted(t *testing.T) {
	const width = 1 << 23
	pool, convolution := &graphBuilder{}, &graphBuilder{}
	for _, g := range []*graphBuilder{pool, convolution} {
		g.addInput("x", schema.Float32, 1, 1, width, 1)
		g.setOutputs(g.addTensor("y", schema.Float32))
	}
	window := &schema.Pool2DOptions{Padding: schema.PaddingValid, StrideW: 1, StrideH: 1, FilterW: width / 2, FilterH: 1}
	pool.addOperator(schema.OpMaxPool2D, window, []int{0}, 1)
	convolution.addOperator(schema.OpConv2D, &schema.Conv2DOptions{StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1},
		[]int{0, convolution.addInput("weights", schema.Float32, 1, 1, width/16, 1)}, 1)
	for _, g := range []*graphBuilder{pool, convolution} {
		it := newTestInterpreter(t, buildModel(g))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		checkError(t, it.Invoke(ctx), context.DeadlineExceeded)
		cancel()
	}
}
