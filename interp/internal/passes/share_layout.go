package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
)

// maxResidualDistance bounds the search for the convolution that adds a tensor as its residual, in schedule indices.
const maxResidualDistance = 64

// shareLayout makes a convolution write its output in the packed layout that the next convolution's microkernel reads:
// with that one's padding and signedness, and with the columns grouped by its stride. The only other use of the output
// that it allows is as the residual of a later convolution.
var shareLayout = rule{
	pattern: &operation{accepts: isConvolution, inputs: []pattern{&operation{name: "producer", accepts: isConvolution, allowsOtherConsumers: true}}},
	// The input of a chain is read by its first convolution, which the rule has already visited.
	condition: func(m *match) bool { return m.root.ChainedProducer == nil && m.root.Inputs[0].UseCount <= 2 },
	replace: func(m *match) []*graph.Node {
		producer, consumer, dense := m.getNode("producer"), m.root, m.root.Inputs[0]
		shared, ok := consumer.Traits().Convolution.ShareLayout(producer.Traits().Convolution)
		if !ok {
			return nil
		}
		packed := new(*dense)
		packed.StorageBytes = shared.IntermediateBytes
		packed.UseCount = 0
		producer = withConvolution(producer, shared.Producer)
		producer.Outputs = []*graph.Value{packed}
		consumer = withConvolution(consumer, shared.Consumer)
		consumer.Inputs = withFirstInput(consumer.Inputs, packed)
		if dense.UseCount == 1 {
			return []*graph.Node{producer, consumer}
		}
		adder := findResidualReader(m.graph, dense, consumer.ScheduleIndex+1)
		if adder == nil {
			return nil
		}
		convolution, ok := adder.Traits().Convolution.ShareResidualLayout(shared.Producer)
		if !ok {
			return nil
		}
		adder = withConvolution(adder, convolution)
		adder.Inputs = slices.Clone(adder.Inputs)
		adder.Inputs[convolution.ResidualInput()] = packed
		return []*graph.Node{producer, consumer, adder}
	},
}

// findResidualReader returns a convolution, from firstIndex on, whose residual is v, or nil.
func findResidualReader(g *graph.Graph, v *graph.Value, firstIndex int) *graph.Node {
	for _, n := range g.Nodes[firstIndex:min(firstIndex+maxResidualDistance, len(g.Nodes))] {
		if !n.IsEliminated && isConvolution(n) {
			if index := n.Traits().Convolution.ResidualInput(); index > 0 && n.Inputs[index] == v {
				return n
			}
		}
	}
	return nil
}
