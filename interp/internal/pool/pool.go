// Package pool is a work-stealing thread pool that partitions the items of a job among the caller and worker goroutines.
//
// Each thread owns the same contiguous fraction of every job, so that its data stays in its core's cache. It claims chunks
// from the front of that partition, and then steals from the back of the others. Work is never pushed to a worker, so the
// caller does not wait for one that is asleep or descheduled before it has claimed a chunk.
package pool

import (
	"context"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tflrun/tflrun/internal/stress"
	"github.com/tflrun/tflrun/ops"
)

const (
	// minChunkCycles, about 0.5 µs, amortizes the cost of a claim. maxChunkCycles, about 100 µs, bounds the latency of
	// cancellation and of Go's scheduler.
	minChunkCycles = 2_000
	maxChunkCycles = 400_000
	// spinTimeout is how long the caller spins for claimed chunks, in addition to the time of one item, before it blocks.
	spinTimeout = 60 * time.Microsecond
)

// Pool runs the jobs of one interpreter. Only one goroutine at a time may call its methods.
type Pool struct {
	partitions []partition // by thread id; the caller's is 0
	workers    []*worker

	// These fields describe the running invocation.
	controller  *Controller
	threadCount int // 0 until the first job
	startTime   time.Duration
	totalCycles float64
	stalledTime time.Duration

	_ cacheLinePad
	// pendingUnits counts the unfinished units of the running job. It has callerBlockedBit set while the caller blocks on
	// jobFinished.
	pendingUnits   atomic.Int64
	_              cacheLinePad
	jobFinished    chan struct{}
	isClosed       atomic.Bool
	runningWorkers sync.WaitGroup
}

const callerBlockedBit = 1 << 62

// cacheLinePad prevents false sharing, also on CPUs that prefetch cache lines in pairs.
type cacheLinePad [128]byte

// New returns a pool of at most threadCount threads, including the caller. Workers start when they are first needed.
func New(threadCount int) *Pool {
	p := &Pool{}
	if threadCount > 1 {
		p.partitions = make([]partition, threadCount)
		p.jobFinished = make(chan struct{}, 1)
		for id := 1; id < threadCount; id++ {
			p.workers = append(p.workers, newWorker(p, id))
		}
	}
	return p
}

// BeginInvocation starts an invocation, for which controller decides whether to use the workers.
func (p *Pool) BeginInvocation(controller *Controller) {
	p.controller = controller
	p.threadCount = 0
}

// EndInvocation reports the invocation's timing to its controller.
func (p *Pool) EndInvocation() {
	if p.threadCount > 0 {
		p.controller.recordInvocation(readClock()-p.startTime, p.stalledTime, p.totalCycles)
	}
}

// Close stops the workers, and returns when their goroutines have exited.
func (p *Pool) Close() {
	p.isClosed.Store(true)
	for _, w := range p.workers {
		w.wakeIfSleeping()
	}
	p.runningWorkers.Wait()
}

// Run executes every item of job, unless ctx is canceled first. No task is running when it returns.
func (p *Pool) Run(ctx context.Context, f *ops.Frame, job *ops.Job) error {
	if stress.Enabled && p.workers != nil {
		runOnAllThreads(f, job, len(p.partitions))
		return ctx.Err()
	}
	cycles := float64(job.ItemCount) * job.CyclesPerItem
	if threadCount := p.chooseThreadCount(job.ItemCount, cycles); threadCount > 1 {
		return p.runParallel(ctx, f, job, threadCount)
	}
	chunkSize := job.ItemCount
	if cycles > 2*maxChunkCycles {
		chunkSize = int(maxChunkCycles/job.CyclesPerItem) + 1
	}
	for begin := 0; begin < job.ItemCount; begin += chunkSize {
		if err := ctx.Err(); err != nil {
			return err
		}
		job.Task(f, 0, begin, min(begin+chunkSize, job.ItemCount))
	}
	return nil
}

// runOnAllThreads partitions job statically among threadCount new goroutines, for the race detector.
func runOnAllThreads(f *ops.Frame, job *ops.Job, threadCount int) {
	var group sync.WaitGroup
	for id := range threadCount {
		begin, end := job.ItemCount*id/threadCount, job.ItemCount*(id+1)/threadCount
		if begin < end {
			group.Go(func() { job.Task(f, id, begin, end) })
		}
	}
	group.Wait()
}

// chooseThreadCount returns the number of threads for a job, and adds its cycles to the invocation's total.
func (p *Pool) chooseThreadCount(itemCount int, cycles float64) int {
	if p.workers == nil || itemCount < 2 {
		return 1
	}
	if p.threadCount == 0 {
		p.threadCount = len(p.partitions)
		if p.controller.isSingleThreaded {
			p.threadCount = 1
		}
		p.startTime = readClock()
		p.totalCycles = 0
		p.stalledTime = 0
	}
	p.totalCycles += cycles
	return min(int(min(cycles/minChunkCycles, float64(p.threadCount))), itemCount)
}

func (p *Pool) runParallel(ctx context.Context, f *ops.Frame, job *ops.Job, threadCount int) error {
	itemsPerUnit := (job.ItemCount-1)/math.MaxInt32 + 1
	unitCount := int64((job.ItemCount-1)/itemsPerUnit + 1)
	cyclesToUnits := func(cycles float64) uint32 {
		return uint32(min(cycles/job.CyclesPerItem/float64(itemsPerUnit), float64(unitCount))) + 1
	}
	descriptor := jobDescriptor{job: job, frame: f, itemsPerUnit: itemsPerUnit, threadCount: threadCount}
	chunkLimits := packPair(cyclesToUnits(minChunkCycles), cyclesToUnits(maxChunkCycles))
	p.pendingUnits.Store(unitCount)
	for id := threadCount - 1; id >= 0; id-- {
		begin, end := unitCount*int64(id)/int64(threadCount), unitCount*int64(id+1)/int64(threadCount)
		p.partitions[id].assignRange(descriptor, chunkLimits, begin, end)
	}
	for _, w := range p.workers[:threadCount-1] {
		if w.state.Load() == stateSpinning {
			continue
		}
		if w.id >= runtime.GOMAXPROCS(0) {
			break // The Go scheduler has no processor for this worker.
		}
		w.wakeOrStart()
	}
	finishedUnits := p.runChunks(ctx, 0, threadCount)
	err := ctx.Err()
	if err != nil {
		for id := range threadCount {
			finishedUnits += p.partitions[id].cancelUnclaimed()
		}
	}
	if p.pendingUnits.Add(-finishedUnits) != 0 {
		p.waitForWorkers(spinTimeout + time.Duration(min(job.CyclesPerItem/2, 1e6)))
	}
	return err
}

// runChunks makes thread id execute chunks of the running job until none remains or ctx is canceled, and returns the number
// of units executed. The job cannot finish, and so no other can start, before the thread subtracts those from pendingUnits.
// A worker passes a threadCount of 1, and reads the actual count after its first claim.
func (p *Pool) runChunks(ctx context.Context, id, threadCount int) (finishedUnits int64) {
	for distance := 0; distance < threadCount; distance++ {
		source := &p.partitions[id]
		if distance > 0 {
			source = &p.partitions[(id+distance)%threadCount]
		}
		for ctx.Err() == nil {
			begin, end := source.claimChunk(distance == 0)
			if begin == end {
				break
			}
			threadCount = source.threadCount
			source.job.Task(source.frame, id, begin*source.itemsPerUnit, min(end*source.itemsPerUnit, source.job.ItemCount))
			finishedUnits += int64(end - begin)
		}
	}
	return finishedUnits
}

// waitForWorkers returns when the workers have finished their chunks. It spins for spinDuration, and then blocks.
func (p *Pool) waitForWorkers(spinDuration time.Duration) {
	start := readClock()
	for readClock()-start < spinDuration {
		if p.pendingUnits.Load() == 0 {
			return
		}
	}
	// A worker has probably been descheduled in the middle of a chunk. Blocking frees this core for it.
	if p.pendingUnits.Add(callerBlockedBit) != callerBlockedBit {
		<-p.jobFinished
	}
	p.stalledTime += readClock() - start
}

var epoch = time.Now()

// readClock returns the time since epoch. Unlike time.Now, it reads only the monotonic clock.
func readClock() time.Duration { return time.Since(epoch) }
