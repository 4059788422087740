package conv

import (
	"runtime"
	"slices"
	"sync"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
)

// WeightStore analyzes and packs the weights of a model in background goroutines while the model is being compiled. It
// allocates them consecutively, so that hardware prefetching continues from one layer into the next. Only one goroutine may call
// its methods. A nil WeightStore allocates separately for each convolution, and packs synchronously.
type WeightStore struct {
	// ExpectedBytes is an estimate of the size of the weights that remain to be allocated.
	ExpectedBytes int64
	// PacksAllWeights says that no weights have been packed by an earlier compilation, and so enables StartAnalysis.
	PacksAllWeights bool

	freeBytes []byte
	// unannouncedBytes is the part of the first block that StartAnalysis has not yet attributed to a convolution.
	unannouncedBytes            []byte
	analysisTasks, awaitedTasks []*task

	// Up to one worker for each additional core takes tasks from the front of queue. While that is empty, the workers fault in
	// unpopulatedBytes, where weights will be packed.
	mutex            sync.Mutex
	queue            []*task
	unpopulatedBytes []byte
	workerCount      int
}

const (
	// Less than minBackgroundBytes of weights do not justify starting a worker.
	minBackgroundBytes = 16 << 10
	maxBlockBytes      = 64 << 20
	// Weights of more than maxSuballocatedBytes are not allocated from a block.
	maxSuballocatedBytes = maxBlockBytes / 8
)

// task is work that the first goroutine to need it performs.
type task struct {
	once sync.Once
	// run is a closure so that a program without convolutions does not link their code.
	run func()
}

// complete runs the task, or waits for the goroutine that is running it.
func (t *task) complete() {
	t.once.Do(func() {
		t.run()
		t.run = nil // releases the unpacked weights
	})
}

// PackingTask is packed weights that may not be ready yet.
type PackingTask struct {
	task
	packed []byte
}

// StartAnalysis announces a convolution with constant weights that will be planned later. Idle cores meanwhile analyze its
// weights, which params.Constants caches, and fault in memory for packing them.
func (s *WeightStore) StartAnalysis(planner *Planner, params Params) {
	bytes := len(params.Constants.Weights)
	if s == nil || !s.PacksAllWeights || bytes > maxSuballocatedBytes || runtime.GOMAXPROCS(0) == 1 {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.freeBytes == nil {
		s.allocateBlock(0)
	}
	if s.unannouncedBytes == nil {
		s.unannouncedBytes, s.unpopulatedBytes = s.freeBytes, s.freeBytes[:0]
	}
	if bytes > len(s.unannouncedBytes) { // This bounds the memory of the analyses, if many operators share their weights.
		return
	}
	s.unannouncedBytes = s.unannouncedBytes[bytes:]
	analysis := &task{run: func() { planner.findSharedLayout(&params) }}
	s.analysisTasks = append(s.analysisTasks, analysis)
	s.unpopulatedBytes = s.unpopulatedBytes[:len(s.unpopulatedBytes)+bytes]
	s.enqueue(analysis, len(s.unpopulatedBytes))
}

// StartPacking allocates the packed weights of plan, and queues the task that packs weights and bias into them.
func (s *WeightStore) StartPacking(plan *Plan, weights, bias []byte) *PackingTask {
	packed := s.allocate(plan.PackedBytes())
	t := &PackingTask{packed: packed, run: func() { plan.packIntoNewPages(packed, weights, bias) }}
	if s == nil {
		t.complete()
		return t
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.enqueue(&t.task, len(packed))
	return t
}

// enqueue queues t, and starts a worker if the work on bytes of memory justifies it. The caller must hold the mutex.
func (s *WeightStore) enqueue(t *task, bytes int) {
	s.queue = append(s.queue, t)
	if bytes >= minBackgroundBytes && s.workerCount < runtime.GOMAXPROCS(0)-1 {
		s.workerCount++
		go s.runWorker()
	}
}

func (s *WeightStore) runWorker() {
	for t := s.dequeueTask(); t != nil; t = s.dequeueTask() {
		t.complete()
	}
}

// dequeueTask returns the next task of a worker. If there is none, it returns nil and the calling worker must exit.
func (s *WeightStore) dequeueTask() *task {
	// Populating blocks the growth of the heap, and delays new tasks.
	const maxPopulatedBytes = 128 << 10
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch {
	case len(s.queue) > 0:
		t := s.queue[0]
		s.queue = s.queue[1:]
		return t
	case len(s.unpopulatedBytes) >= minBackgroundBytes:
		chunk := s.unpopulatedBytes[:min(len(s.unpopulatedBytes), maxPopulatedBytes)]
		s.unpopulatedBytes = s.unpopulatedBytes[len(chunk):]
		return &task{run: func() { memory.Populate(chunk) }}
	}
	s.workerCount--
	return nil
}

// Await returns the packed weights of a task, which may come from another store. They are valid once Wait returns.
func (s *WeightStore) Await(t *PackingTask) []byte {
	if s == nil {
		t.complete()
	} else {
		s.awaitedTasks = append(s.awaitedTasks, &t.task)
	}
	return t.packed
}

// Wait completes all tasks that were passed to Await, and cancels the analyses that have not started.
func (s *WeightStore) Wait() {
	if s == nil {
		return
	}
	for _, t := range s.analysisTasks {
		t.once.Do(func() {})
	}
	for _, t := range slices.Backward(s.awaitedTasks) { // the workers start from the front
		t.complete()
	}
	s.analysisTasks, s.awaitedTasks = nil, nil
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.queue, s.unpopulatedBytes, s.unannouncedBytes = nil, nil, nil
}

func (s *WeightStore) allocate(bytes int) []byte {
	if s == nil || bytes > maxSuballocatedBytes {
		return memory.Reserve(bytes)
	}
	alignedBytes := intmath.RoundUp(bytes, memory.CacheLine)
	if alignedBytes > len(s.freeBytes) {
		s.allocateBlock(alignedBytes)
	}
	allocated := s.freeBytes[:bytes:bytes]
	s.freeBytes = s.freeBytes[alignedBytes:]
	return allocated
}

// allocateBlock replaces freeBytes with a block of at least minBytes.
func (s *WeightStore) allocateBlock(minBytes int) {
	s.freeBytes = memory.Reserve(max(minBytes, int(min(s.ExpectedBytes, maxBlockBytes))))
	s.ExpectedBytes = max(s.ExpectedBytes-int64(len(s.freeBytes)), s.ExpectedBytes/4)
}
