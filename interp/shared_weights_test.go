package interp_test

import (
	"fmt"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

func TestSignaturesShareCachedWeights(t *testing.T) {
	shared, other, oneElementShape := schema.BytesOf([]int32{5}), schema.BytesOf([]int32{7}), schema.BytesOf([]int32{1})
	signatures := []struct {
		weights    []byte
		length     int
		activation schema.Activation
		// expectedBuildCount is the total after the signature is compiled.
		expectedBuildCount int
	}{{shared, 1, 0, 1}, {shared, 3, 0, 1}, {other, 1, 0, 2}, {shared, 1, schema.ActivationRelu, 3}, {other, 2, 0, 3}}
	model := &schema.Model{}
	for index, s := range signatures {
		g := &graphBuilder{}
		x, weights := g.addInput("x", schema.Int32, s.length), g.addInt32Constant(0)
		g.Tensors[weights].Data = s.weights
		// The RESHAPE is folded, and its result must be shared too.
		g.setOutputs(g.addInt32Operator(schema.OpAdd, x, g.addInt32Operator(schema.OpReshape, weights, g.addInt32Constant(1))))
		g.Tensors[g.Operators[0].Inputs[1]].Data = oneElementShape
		g.Operators[1].Options = &schema.AddOptions{Activation: s.activation}
		model.Subgraphs = append(model.Subgraphs, &g.Subgraph)
		addSignature(model, fmt.Sprint(index), index)
	}
	buildCount := 0
	it := newTestInterpreter(t, model, interp.WithOperators(&ops.Operator{
		Code: schema.OpAdd, Inputs: 2, Outputs: 1,
		Prepare: func(n *ops.Node) (ops.Eval, error) {
			packed := ops.Cached(n, "weights", func() int32 {
				buildCount++
				return schema.View[int32](n.Inputs[1].Data)[0]
			})
			return func(f *ops.Frame) error {
				ops.Out[int32](f, 0)[0] = packed
				return nil
			}, n.SetShape(0, schema.Shape{1})
		},
	}))
	for index, s := range signatures {
		invokeAndCheck(t, must(it.Signature(fmt.Sprint(index))), schema.View[int32](s.weights)...)
		if buildCount != s.expectedBuildCount {
			t.Fatalf("after signature %d the weights were built %d times, expected %d", index, buildCount, s.expectedBuildCount)
		}
	}
}
