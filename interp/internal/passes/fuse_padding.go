package passes

import (
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
)

// maxPaddingChainLength bounds the PAD and TRANSPOSE nodes that fusePadding looks through.
const maxPaddingChainLength = 8

// fusePadding replaces explicit zero padding before a convolution by the convolution's implicit padding. Models from NCHW
// frameworks transpose the feature map before and after the PAD, so the pattern is any chain of PAD and TRANSPOSE nodes.
var fusePadding = rule{
	pattern: &operation{
		accepts: func(n *graph.Node) bool { return isConvolution(n) && n.Inputs[0].Rank() == 4 },
		inputs: []pattern{
			repeat(operation{accepts: isPadOrTranspose, allowsOtherConsumers: true}, maxPaddingChainLength, capture("unpadded")),
		},
	},
	condition: func(m *match) bool {
		_, isSpatial := computeSpatialPadding(m.root.Inputs[0], m.getValue("unpadded"))
		return isSpatial
	},
	replace: func(m *match) []*graph.Node {
		unpadded := m.getValue("unpadded")
		padding, _ := computeSpatialPadding(m.root.Inputs[0], unpadded)
		convolution, ok := m.root.Traits().Convolution.WithInputPadding(padding)
		if !ok {
			return nil
		}
		fused := withConvolution(m.root, convolution)
		fused.Inputs = withFirstInput(fused.Inputs, unpadded)
		return []*graph.Node{fused}
	},
}

func isPadOrTranspose(n *graph.Node) bool {
	return n.Traits().Padding != nil || n.Traits().Permutation != nil
}

// computeSpatialPadding composes the PAD and TRANSPOSE nodes that compute the NHWC value padded from unpadded. It returns
// false unless the permutations cancel, and only the height and the width are padded.
func computeSpatialPadding(padded, unpadded *graph.Value) (ops.SpatialPadding, bool) {
	identity := [4]int{0, 1, 2, 3}
	// Axis i of padded is axis axes[i] of v, with amounts[i] elements added before and after it.
	axes := identity
	var amounts [4][2]int
	for v := padded; v != unpadded; v = v.Producer.Inputs[0] {
		traits := v.Producer.Traits()
		for i, axis := range axes {
			if traits.Permutation != nil {
				axes[i] = traits.Permutation[axis]
			} else {
				amounts[i][0] += traits.Padding[axis][0]
				amounts[i][1] += traits.Padding[axis][1]
			}
		}
	}
	padding := ops.SpatialPadding{Top: amounts[1][0], Bottom: amounts[1][1], Left: amounts[2][0], Right: amounts[2][1]}
	return padding, axes == identity && amounts[0] == [2]int{} && amounts[3] == [2]int{}
}
