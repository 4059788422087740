package graph

import "time"

// ChainLength returns the number of operators that the node computes: itself and its chained producers.
func (n *Node) ChainLength() int {
	if n.ChainedProducer == nil {
		return 1
	}
	return 1 + n.ChainedProducer.ChainLength()
}

// StepCount returns the number of operators that an invocation runs, counting each convolution of a chain.
func (in *Instance) StepCount() int {
	count := 0
	for i := range in.boundNodes {
		count += in.boundNodes[i].node.ChainLength()
	}
	return count
}

// evalTimed runs the node, and adds its time to durations, which has ChainLength elements. The convolutions of a chain
// alternate on every worker, so they divide the elapsed time in proportion to the time that the workers spend in each.
func (b *boundNode) evalTimed(durations []time.Duration) error {
	if len(durations) > 1 {
		b.frame.ChainTimes = b.resetChainTimes()
		defer func() { b.frame.ChainTimes = nil }()
	}
	start := time.Since(epoch)
	if err := b.eval(&b.frame); err != nil {
		return err
	}
	elapsed := time.Since(epoch) - start

	busy := time.Nanosecond // avoids a division by zero on a coarse clock
	for _, workerTimes := range b.frame.ChainTimes {
		for _, duration := range workerTimes {
			busy += duration
		}
	}
	last := len(durations) - 1
	durations[last] += elapsed
	for _, workerTimes := range b.frame.ChainTimes {
		for i, duration := range workerTimes[:last] {
			scaled := time.Duration(float64(elapsed) * float64(duration) / float64(busy))
			durations[i] += scaled
			durations[last] -= scaled
		}
	}
	return nil
}

// resetChainTimes returns a zeroed value for ops.Frame.ChainTimes. It allocates only on its first call.
func (b *boundNode) resetChainTimes() [][]time.Duration {
	for len(b.chainTimes) < len(b.frame.PerWorkerScratch) {
		b.chainTimes = append(b.chainTimes, make([]time.Duration, b.node.ChainLength()))
	}
	for _, workerTimes := range b.chainTimes {
		clear(workerTimes)
	}
	return b.chainTimes
}

// epoch is the origin for time.Since, which unlike time.Now reads only the monotonic clock.
var epoch = time.Now()
