package ops

// loopCanceler lets the runtime stop a sequential loop whose run time is not bounded by the size of its operands: when the
// invocation is canceled, or when constant folding exceeds its cycle limit.
type loopCanceler struct {
	// emptyJob has the cost of the iterations between two checks.
	emptyJob Job
	interval int
}

func newLoopCanceler(cyclesPerIteration float64) *loopCanceler {
	const cyclesPerCheck = 1 << 18
	interval := max(int(cyclesPerCheck/max(cyclesPerIteration, 1)), 1)
	return &loopCanceler{
		emptyJob: Job{ItemCount: 1, CyclesPerItem: float64(interval) * cyclesPerIteration, Task: runEmptyTask},
		interval: interval,
	}
}

func runEmptyTask(*Frame, int, int, int) {}

// check must be called in each iteration, counted from 0.
func (c *loopCanceler) check(f *Frame, iteration int) error {
	if iteration%c.interval != c.interval-1 {
		return nil
	}
	return f.Runtime.Run(f, &c.emptyJob)
}
