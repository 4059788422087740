package passes

import "github.com/tflrun/tflrun/interp/internal/graph"

// maxChainedProducerCount bounds the length of a chain, since each convolution in it keeps a row tile and its weights in
// the cache.
const maxChainedProducerCount = 5

// chainConvolutions is depth-first tiling: the consumer runs the producer one row tile at a time, so that the intermediate
// tensor stays in the cache and needs no arena memory.
var chainConvolutions = rule{
	pattern:        &operation{accepts: isConvolution, inputs: []pattern{&operation{name: "producer", accepts: isConvolution}}},
	readsLiveBytes: true,
	condition:      func(m *match) bool { return m.getNode("producer").ChainLength() <= maxChainedProducerCount },
	replace: func(m *match) []*graph.Node {
		producer, consumer := m.getNode("producer"), m.root
		// If it is not chained, the padded intermediate tensor may raise the peak of live bytes by a tenth.
		maxLiveBytes := m.graph.UnoptimizedPeakBytes + m.graph.UnoptimizedPeakBytes/10
		otherLiveBytes := m.liveBytes[consumer.ScheduleIndex] - int64(consumer.Inputs[0].StorageBytes)
		convolution, ok := consumer.Traits().Convolution.WithProducer(producer.Traits().Convolution, maxLiveBytes-otherLiveBytes)
		if !ok {
			return nil
		}
		chain := withConvolution(consumer, convolution)
		chain.Inputs = withFirstInput(consumer.Inputs, producer.Inputs[0])
		chain.ChainedProducer = producer
		chain.Traits().MACs += producer.Traits().MACs
		return []*graph.Node{chain}
	},
}
