package passes

import "github.com/tflrun/tflrun/interp/internal/graph"

// skipZeroInputs lets a float32 matrix multiplication after a ReLU skip the inputs that are zero, which are about half.
var skipZeroInputs = rule{
	pattern: &operation{accepts: isConvolution, inputs: []pattern{&operation{accepts: isRectified, allowsOtherConsumers: true}}},
	replace: func(m *match) []*graph.Node {
		convolution, ok := m.root.Traits().Convolution.WithRectifiedInput()
		if !ok {
			return nil
		}
		return []*graph.Node{withConvolution(m.root, convolution)}
	},
}

// isRectified reports whether the float32 output of n is clamped at zero.
func isRectified(n *graph.Node) bool {
	traits := n.Traits()
	return traits.Clamp != nil && traits.Clamp.Min == 0 || traits.Sum != nil && traits.Sum.Min == 0 ||
		isConvolution(n) && traits.Convolution.IsRectified()
}
