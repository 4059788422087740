package passes

import (
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
)

// Every unary function of 8-bit values is a 256-entry lookup table (LUT). These rules compose such tables.

// composeBinaryLUT replaces a binary operator of two functions of one value, such as x * logistic(x), by one LUT.
var composeBinaryLUT = rule{
	pattern: &operation{
		accepts: func(n *graph.Node) bool { return n.Traits().ComposeLUT != nil },
		inputs:  []pattern{newOperandPattern("left"), newOperandPattern("right")},
	},
	replace: func(m *match) []*graph.Node {
		getOperandLUT := func(name string) *[256]byte {
			if n := m.getNode(name); n != nil {
				return n.Traits().LUT
			}
			return nil
		}
		lut := m.root.Traits().ComposeLUT(getOperandLUT("left"), getOperandLUT("right"))
		return m.withRootOutput(newLUTNode(m.graph, m.root, []*graph.Value{m.getValue("x")}, lut))
	},
}

// newOperandPattern matches the value "x" or, under the given name, a LUT of it.
func newOperandPattern(name string) pattern {
	return alternatives{capture("x"), &operation{name: name, accepts: isLUT, inputs: []pattern{capture("x")}, allowsOtherConsumers: true}}
}

// composeLUTs replaces two consecutive LUTs by one.
var composeLUTs = rule{
	pattern: &operation{accepts: isLUT, inputs: []pattern{&operation{name: "first", accepts: isLUT}}},
	replace: func(m *match) []*graph.Node {
		first := m.getNode("first")
		lut := ops.ComposeLUTs(first.Traits().LUT, m.root.Traits().LUT)
		return m.withRootOutput(newLUTNode(m.graph, first, first.Inputs, lut))
	},
}

// fuseConvolutionLUT makes a convolution apply the LUT that follows it, while each output tile is in the cache.
var fuseConvolutionLUT = rule{
	pattern: &operation{accepts: isLUT, inputs: []pattern{&operation{name: "producer", accepts: isConvolution}}},
	replace: func(m *match) []*graph.Node {
		return m.fuseIntoProducer(func(c ops.Convolution) (ops.Convolution, bool) { return c.WithOutputLUT(m.root.Traits().LUT) })
	},
}

func isLUT(n *graph.Node) bool { return n.Traits().LUT != nil }

// newLUTNode returns a replacement for original that maps each byte of inputs[0] through lut, or nil if that fails.
func newLUTNode(g *graph.Graph, original *graph.Node, inputs []*graph.Value, lut *[256]byte) *graph.Node {
	definition := &ops.Operator{Prepare: func(n *ops.Node) (ops.Eval, error) {
		n.Traits.Requantization = original.Traits().Requantization
		return ops.NewLUTEval(n, lut), nil
	}}
	return g.PrepareReplacement(original, definition, inputs, ops.Fusion{})
}
