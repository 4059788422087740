package passes

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// randomGraphBuilder combines views, row functions and matrix products on tensors of one shape.
type randomGraphBuilder struct {
	*modelBuilder
	batchSize, size int32
	// values holds the tensors of the shape [batchSize, size, size] so far.
	values []int
}

// chooseValue prefers recent values, and reads some through a view.
func (b *randomGraphBuilder) chooseValue() int {
	v := b.values[len(b.values)-1-b.random.IntN(1+b.random.IntN(min(len(b.values), 4)))]
	shape := []int32{b.batchSize, b.size, b.size}
	switch b.random.IntN(16) {
	case 0:
		return b.addTranspose(v, 0, 2, 1)
	case 1:
		return b.addReshape(b.addTranspose(v, 1, 0, 2), shape...)
	case 2:
		firstMatrix := b.addSlice(v, []int32{b.random.Int32N(b.batchSize), 0, 0}, []int32{1, b.size, b.size})
		return b.addOperator(schema.OpBroadcastTo, firstMatrix, b.addInt32Vector(shape...))
	case 3:
		return b.addReshape(b.addReshape(v, -1, b.size), shape...)
	}
	return v
}

func (b *randomGraphBuilder) addRandomOperators() int {
	binaryCode := []schema.OpCode{schema.OpAdd, schema.OpSub, schema.OpMul, schema.OpMaximum}[b.random.IntN(4)]
	x := b.chooseValue()
	switch b.random.IntN(9) {
	case 0:
		return b.addOperator(schema.OpHardSwish, x)
	case 1:
		return b.addOperator(binaryCode, x, b.addMean(b.chooseValue()))
	case 2:
		return b.addOperator(binaryCode, b.addRandomConstant([][]int{{}, {int(b.size)}, {int(b.size), 1}}[b.random.IntN(3)]...), x)
	case 3:
		addHalf := func(v int, first int32) int {
			return b.addSlice(v, []int32{0, 0, first}, []int32{b.batchSize, b.size, b.size / 2})
		}
		swapped := []int{addHalf(x, b.size/2), b.addOperator(schema.OpHardSwish, addHalf(b.chooseValue(), 0))}
		return b.AddOperator(schema.OpConcatenation, &schema.ConcatenationOptions{Axis: 2}, b.newTensor(), swapped...)
	case 4:
		scores := b.addOperator(schema.OpAdd, b.addMatMul(x, b.chooseValue(), b.random.IntN(2) == 0), b.chooseValue())
		product := b.addMatMul(b.addSoftmax(scores), b.chooseValue(), b.random.IntN(2) == 0)
		b.Tensors[product].Quantization = b.newTensor().Quantization
		return product
	}
	return b.addOperator(binaryCode, x, b.chooseValue())
}

func TestRandomTransformerGraphs(t *testing.T) {
	const graphCount = 60
	var schedules string
	for seed := range uint64(graphCount) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			b := &randomGraphBuilder{modelBuilder: newModelBuilder(schema.Float32), batchSize: 3, size: 54}
			if seed%3 == 0 {
				b.elementType, b.batchSize, b.size = schema.Int8, 7, 70
			}
			b.random = rand.New(rand.NewPCG(seed, 5))
			for range 2 {
				b.values = append(b.values, b.addInput(int(b.batchSize), int(b.size), int(b.size)))
			}
			for range 8 {
				b.values = append(b.values, b.addRandomOperators())
			}
			b.Outputs = slices.Compact([]int{b.values[2+b.random.IntN(8)], b.values[len(b.values)-1]})
			numerics := pal.Profiles()[b.random.IntN(len(pal.Profiles()))]
			config := graph.Config{Operators: ops.All(), Optimize: Optimize, Numerics: numerics, ISA: simd.Best(), ThreadCount: 1 + b.random.IntN(2)}
			optimized := runWithConfig(t, b.Model(), config)
			config.Optimize = skipOptimization
			optimized.checkSameOutputs(t, runWithConfig(t, b.Model(), config))
			schedules += optimized.formatSchedule()
		})
	}
	if min(strings.Count(schedules, "ROWWISE"), strings.Count(schedules, "ATTENTION")) < graphCount/4 {
		t.Errorf("too few of %d graphs were fused: %s", graphCount, schedules)
	}
}
