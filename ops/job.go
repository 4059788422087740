package ops

import "github.com/tflrun/tflrun/internal/stress"

// Task executes the items [begin, end) of a Job. Results must not depend on how the items are partitioned, or on the worker.
type Task func(f *Frame, worker, begin, end int)

// Job is a range of independent work items. Workers may execute them in parallel, and cancellation takes effect between them.
type Job struct {
	ItemCount int
	// CyclesPerItem is the estimated cost of one item on a desktop core.
	CyclesPerItem float64
	Task          Task
}

// minParallelJobCycles is the cost below which dispatching a job to another core takes longer than executing it.
const minParallelJobCycles = 4_000

func (j *Job) isWorthParallelizing() bool {
	return float64(j.ItemCount)*j.CyclesPerItem >= minParallelJobCycles || stress.Enabled
}

// Run executes every item of the job.
func (j *Job) Run(f *Frame) error {
	if j.isWorthParallelizing() {
		return f.Runtime.Run(f, j)
	}
	if j.ItemCount > 0 {
		j.Task(f, 0, 0, j.ItemCount)
	}
	return nil
}

// Parallel returns the Eval of a kernel that is a single Job.
func Parallel(itemCount int, cyclesPerItem float64, task Task) Eval {
	job := &Job{ItemCount: itemCount, CyclesPerItem: cyclesPerItem, Task: task}
	if job.isWorthParallelizing() || itemCount == 0 {
		return job.Run
	}
	return func(f *Frame) error {
		task(f, 0, 0, itemCount)
		return nil
	}
}

// sequenceEvals returns the Eval that runs evals in order.
func sequenceEvals(evals ...Eval) Eval {
	if len(evals) == 1 {
		return evals[0]
	}
	return func(f *Frame) error {
		for _, eval := range evals {
			if err := eval(f); err != nil {
				return err
			}
		}
		return nil
	}
}

// noOpEval is the Eval of a node that has nothing to compute.
func noOpEval(*Frame) error { return nil }

// clearOutput is the Eval of a node whose output is all zero bytes.
func clearOutput(f *Frame) error {
	clear(f.Out[0])
	return nil
}
