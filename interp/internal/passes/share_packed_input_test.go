package passes

import (
	"testing"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemmdirect"
	"github.com/tflrun/tflrun/schema"
)

func TestSharePackedInputConnectsProjections(t *testing.T) {
	const rowCount, depth = 3, 320
	if !gemmdirect.Select(simd.Best()).IsVectorized(schema.Int8, rowCount) {
		t.Skip("portable code multiplies packed weights")
	}
	b := newModelBuilder(schema.Float32)
	x := b.addInput(1, rowCount, depth)
	project := func(input int, isAsymmetric bool) int {
		weights := b.addRandomConstant(depth, depth)
		tensor := b.Tensors[weights]
		tensor.Type, tensor.Data, tensor.Quantization = schema.Int8, tensor.Data[:depth*depth], testfiles.NewQuantization(0.01, 0)
		return b.AddOperator(schema.OpFullyConnected, &schema.FullyConnectedOptions{AsymmetricInputs: isAsymmetric}, b.newTensor(), input, weights)
	}
	reshaped := b.addOperator(schema.OpReshape, x, b.addInt32Constant(schema.Shape{2}, rowCount, depth))
	b.Outputs = []int{project(x, true), project(x, false), project(reshaped, true), project(x, true)}
	optimized := compileAndRun(t, b.Model(), simd.Best(), Optimize)
	optimized.checkSameOutputs(t, compileAndRun(t, b.Model(), simd.Best(), skipOptimization))
	var writerCount, readerCount int
	for _, n := range optimized.program.Nodes {
		writerCount += intmath.FromBool(n.Prepared.Fusion.WritesPackedInput)
		readerCount += intmath.FromBool(n.Prepared.Fusion.ReadsPackedInput)
	}
	if writerCount != 1 || readerCount != 2 {
		t.Errorf("%d nodes write packed rows and %d read them, expected 1 and 2", writerCount, readerCount)
	}
}

func TestSharePackedInputKeepsCachedWeights(t *testing.T) {
	b := newModelBuilder(schema.Float32)
	x := b.addInput(3, 320)
	b.Outputs = []int{
		b.addOperator(schema.OpFullyConnected, x, b.addRandomConstant(320, 320)), b.addOperator(schema.OpFullyConnected, x, b.addRandomConstant(320, 320)),
	}
	buildCount := 0
	counting := *ops.FullyConnected
	counting.Prepare = func(n *ops.Node) (ops.Eval, error) {
		ops.Cached(n, "weights", func() int { buildCount++; return 0 })
		return ops.FullyConnected.Prepare(n)
	}
	runWithConfig(t, b.Model(), graph.Config{
		Operators: append(ops.All(), &counting), Optimize: Optimize, Numerics: pal.Profiles()[0], ISA: simd.Best(), ThreadCount: 1,
	})
	if buildCount != 2 {
		t.Errorf("the weights of 2 operators were built %d times", buildCount)
	}
}
