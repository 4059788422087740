package pool

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tflrun/tflrun/ops"
)

// invokeJob runs job as a separate invocation. Its controller is new, so it uses the workers.
func invokeJob(ctx context.Context, p *Pool, job *ops.Job) error {
	p.BeginInvocation(&Controller{})
	defer p.EndInvocation()
	return p.Run(ctx, nil, job)
}

func setGOMAXPROCS(t *testing.T, count int) {
	previous := runtime.GOMAXPROCS(count)
	t.Cleanup(func() { runtime.GOMAXPROCS(previous) })
}

func TestEveryItemIsExecutedOnce(t *testing.T) {
	setGOMAXPROCS(t, 4)
	random := rand.New(rand.NewPCG(1, 2))
	for threadCount := 1; threadCount <= 5; threadCount++ {
		p := New(threadCount)
		isBusy := make([]atomic.Bool, threadCount)
		for range 2000 {
			counts := make([]int, random.IntN(300))
			job := &ops.Job{ItemCount: len(counts), CyclesPerItem: math.Pow(10, 7*random.Float64())}
			job.Task = func(_ *ops.Frame, worker, begin, end int) {
				if isBusy[worker].Swap(true) || begin >= end {
					t.Errorf("worker %d received [%d, %d), or is in use twice", worker, begin, end)
				}
				for i := begin; i < end; i++ {
					counts[i]++
				}
				isBusy[worker].Store(false)
			}
			if err := invokeJob(t.Context(), p, job); err != nil {
				t.Fatal(err)
			}
			for i, count := range counts {
				if count != 1 {
					t.Fatalf("%d threads: item %d of %d was executed %d times", threadCount, i, len(counts), count)
				}
			}
		}
		p.Close()
	}
}

func TestItemCountAbove32Bits(t *testing.T) {
	p := New(3)
	defer p.Close()
	var total atomic.Int64
	job := &ops.Job{ItemCount: math.MaxInt / 16, CyclesPerItem: 1e8 / (math.MaxInt / 16), Task: func(_ *ops.Frame, _, begin, end int) {
		total.Add(int64(end - begin))
	}}
	if err := invokeJob(t.Context(), p, job); err != nil || total.Load() != int64(job.ItemCount) {
		t.Fatalf("executed %d of %d items: %v", total.Load(), job.ItemCount, err)
	}
}

// newRendezvousJob returns a job that finishes only if a worker takes part, and whose worker takes longer than spinTimeout.
func newRendezvousJob(finished *bool) *ops.Job {
	arrived := make(chan struct{})
	return &ops.Job{ItemCount: 2, CyclesPerItem: 1e5, Task: func(_ *ops.Frame, worker, _, _ int) {
		if worker == 0 {
			<-arrived
		} else if !*finished {
			close(arrived)
			time.Sleep(2 * time.Millisecond)
			*finished = true
		}
	}}
}

func TestWorkersSleepWakeAndExit(t *testing.T) {
	setGOMAXPROCS(t, 2)
	p := New(2)
	for _, state := range []int32{stateStopped, stateSleeping, stateStopped} {
		for p.workers[0].state.Load() != state && p.workers[0].state.Load() != stateStopped {
			time.Sleep(time.Millisecond)
		}
		var finished bool
		if err := invokeJob(t.Context(), p, newRendezvousJob(&finished)); err != nil || !finished {
			t.Fatalf("from state %d: finished is %v, error %v", state, finished, err)
		}
	}
	p.Close()
}

func TestCallerFinishesWithoutWorkers(t *testing.T) {
	p := New(4)
	for _, w := range p.workers {
		w.state.Store(stateSpinning) // The workers appear to be running, but are never scheduled.
	}
	executedCount := 0
	job := &ops.Job{ItemCount: 1000, CyclesPerItem: 1e4, Task: func(_ *ops.Frame, _, begin, end int) { executedCount += end - begin }}
	if err := invokeJob(t.Context(), p, job); err != nil || executedCount != job.ItemCount {
		t.Fatalf("executed %d items: %v", executedCount, err)
	}
}

func TestCancellationStopsBetweenChunks(t *testing.T) {
	for _, threadCount := range []int{1, 2} {
		p := New(threadCount)
		ctx, cancel := context.WithCancel(t.Context())
		var executedCount atomic.Int64
		job := &ops.Job{ItemCount: 1 << 30, CyclesPerItem: 1e6, Task: func(_ *ops.Frame, _, begin, end int) {
			cancel()
			executedCount.Add(int64(end - begin))
		}}
		if err := invokeJob(ctx, p, job); !errors.Is(err, context.Canceled) || executedCount.Load() >= int64(job.ItemCount/2) {
			t.Errorf("%d threads: executed %d items, error %v", threadCount, executedCount.Load(), err)
		}
		executedCount.Store(0)
		job.ItemCount = 10
		if err := invokeJob(t.Context(), p, job); err != nil || executedCount.Load() != 10 {
			t.Errorf("%d threads: the next job executed %d items, error %v", threadCount, executedCount.Load(), err)
		}
		p.Close()
	}
}

// simulateInvocations returns the time of many invocations under a controller, as a fraction of their single-threaded time.
// A parallel invocation takes getParallelRatio times as long as singleThreadedTime.
func simulateInvocations(controller *Controller, singleThreadedTime time.Duration, getParallelRatio func(invocation int) float64) float64 {
	count := max(2000, int(10*time.Second/singleThreadedTime))
	var total time.Duration
	for i := range count {
		elapsed := singleThreadedTime
		if !controller.isSingleThreaded {
			elapsed = time.Duration(float64(singleThreadedTime) * getParallelRatio(i))
		}
		controller.recordInvocation(elapsed, max(elapsed-singleThreadedTime, 0), 1e6)
		total += elapsed
	}
	return float64(total) / float64(singleThreadedTime) / float64(count)
}

func TestController(t *testing.T) {
	for _, singleThreadedTime := range []time.Duration{20 * time.Microsecond, time.Millisecond, 100 * time.Millisecond} {
		controller := &Controller{}
		for _, test := range []struct {
			name             string
			getParallelRatio func(int) float64
			maxRatio         float64
		}{
			{"free cores", func(int) float64 { return 0.5 }, 0.51},
			{"a little slower", func(int) float64 { return 1.2 }, 1.03},
			{"far slower", func(int) float64 { return 10 }, 1.08},
			{"rare long stalls", func(i int) float64 { return 0.6 + 40*float64(i%50/49) }, 1.1},
			{"free cores again", func(int) float64 { return 0.5 }, 0.7},
		} {
			if ratio := simulateInvocations(controller, singleThreadedTime, test.getParallelRatio); ratio > test.maxRatio {
				t.Errorf("%v single-threaded, %s: relative time is %.3f, expected at most %g", singleThreadedTime, test.name, ratio, test.maxRatio)
			}
		}
	}
}

// BenchmarkDispatch times an empty job, which is the overhead of parallel dispatch.
func BenchmarkDispatch(b *testing.B) {
	p := New(2)
	defer p.Close()
	job := &ops.Job{ItemCount: 2, CyclesPerItem: minChunkCycles, Task: func(*ops.Frame, int, int, int) {}}
	p.BeginInvocation(&Controller{})
	for b.Loop() {
		_ = p.Run(context.Background(), nil, job)
	}
}
