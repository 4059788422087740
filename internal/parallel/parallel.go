// Package parallel processes a stream of samples concurrently, and publishes their results in stream order.
package parallel

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/tflrun/tflrun/internal/memlimit"
)

// Config describes the workload of Process.
type Config struct {
	// MaxWorkers bounds the worker count; 0 means GOMAXPROCS. Set 1 if a sample depends on the previous ones.
	MaxWorkers int
	// SampleCount is the length of the stream.
	SampleCount int
	// ChunkSize is the number of consecutive samples that a worker takes at once; 0 means 1.
	ChunkSize int
	// WorkerBytes estimates the memory that one worker holds: arenas, and the samples and results of one chunk.
	WorkerBytes int64
	// SampleBytes is the memory that reading one sample takes. WorkerBytes includes it.
	SampleBytes int64
	// DecodeBytes is the temporary memory that decoding one sample needs. It must fit under the process memory limit.
	DecodeBytes int64
}

// CountWorkers returns how many workers Process starts with: as many as the cores, the chunks and the memory allow.
func (c Config) CountWorkers() int {
	chunkCount := (c.SampleCount-1)/max(c.ChunkSize, 1) + 1
	maxCount := min(cmp.Or(c.MaxWorkers, runtime.GOMAXPROCS(0)), chunkCount)
	if maxCount <= 1 {
		return 1
	}
	return max(1, memlimit.CountFitting(c.WorkerBytes+c.DecodeBytes, maxCount))
}

// SampleWorker processes samples on one goroutine.
type SampleWorker[Sample any] interface {
	// Run processes a sample, concurrently with other workers. It must change no state outside the worker, since the
	// chunk may be discarded and run again by another worker.
	Run(ctx context.Context, sample Sample) error
	// Finish publishes the results of the samples that were run since its last call. Calls are serialized across all
	// workers, in stream order.
	Finish(samples []Sample) error
	// Close releases the worker's interpreters.
	Close()
}

// Process distributes chunks of samples among workers until next returns io.EOF, and returns the number of finished
// samples. Those are all that precede the first failure, so neither they nor the error depend on the worker count.
//
// newWorker's argument reports whether other workers run concurrently, in which case each should use one thread.
// If concurrent workers exceed the process memory limit, because WorkerBytes was too low, Process closes them and
// resumes at the failed chunk with half as many.
func Process[Sample any, W SampleWorker[Sample]](
	ctx context.Context, config Config, next func() (Sample, error), newWorker func(concurrent bool) (W, error),
) (int, error) {
	s := &scheduler[Sample]{config: config, next: next}
	for workerCount := config.CountWorkers(); ; workerCount /= 2 {
		s.concurrent = workerCount > 1
		s.runWorkers(ctx, workerCount, func() (SampleWorker[Sample], error) { return newWorker(s.concurrent) })
		if !s.mustRetry {
			return s.finishedCount, s.err
		}
		s.pending = slices.Concat(s.discarded, s.pending)
		s.discarded = nil
		s.mustRetry = false
		s.err = nil
	}
}

// scheduler hands out chunks, and orders the calls of Finish with a chain of channels, one for each chunk.
type scheduler[Sample any] struct {
	config     Config
	concurrent bool

	// mutex guards the fields up to lastFinished.
	mutex sync.Mutex
	next  func() (Sample, error)
	// pending holds the discarded samples of an earlier attempt, which precede those of next.
	pending []Sample
	// nextErr is the error with which next ended the stream.
	nextErr error
	// lastFinished is closed when the most recently dequeued chunk has been finished or discarded.
	lastFinished chan struct{}

	// The remaining fields belong to the worker that holds the oldest chunk.
	finishedCount int
	err           error
	discarded     []Sample
	mustRetry     bool
}

// chunk is a run of consecutive samples.
type chunk[Sample any] struct {
	samples []Sample
	// streamErr is the error that follows the samples in the stream, or nil.
	streamErr error
	// memoryErr reports that the chunk is incomplete, because the other workers left no memory to read a sample.
	memoryErr error
	// The worker must wait for previousFinished before it calls Finish, and must then close finished.
	previousFinished, finished chan struct{}
}

// isRetryable reports whether fewer workers may avoid err.
func (s *scheduler[Sample]) isRetryable(err error) bool {
	return s.concurrent && errors.Is(err, memlimit.ErrExceeded)
}

func (s *scheduler[Sample]) runWorkers(ctx context.Context, workerCount int, newWorker func() (SampleWorker[Sample], error)) {
	workers := make([]SampleWorker[Sample], workerCount)
	for i := range workers {
		if workers[i], s.err = newWorker(); s.err != nil {
			s.mustRetry = s.isRetryable(s.err)
			return
		}
		defer workers[i].Close()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.lastFinished = make(chan struct{})
	close(s.lastFinished)
	// The first chunks are read before any worker can resize its arena and so take the memory that reading needs.
	chunks := make([]chunk[Sample], workerCount)
	for i := range chunks {
		chunks[i] = s.dequeueChunk()
	}
	var running sync.WaitGroup
	for i, worker := range workers {
		running.Go(func() {
			for s.processChunk(ctx, cancel, worker, chunks[i]) {
				chunks[i] = chunk[Sample]{} // Free the samples before the next ones are read.
				chunks[i] = s.dequeueChunk()
			}
		})
	}
	running.Wait()
}

func (s *scheduler[Sample]) dequeueChunk() chunk[Sample] {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	chunkSize := max(s.config.ChunkSize, 1)
	pendingCount := min(chunkSize, len(s.pending))
	c := chunk[Sample]{samples: slices.Clone(s.pending[:pendingCount]), previousFinished: s.lastFinished, finished: make(chan struct{})}
	s.pending = slices.Delete(s.pending, 0, pendingCount)
	s.lastFinished = c.finished
	for len(c.samples) < chunkSize && s.nextErr == nil {
		// An error of next is final, so a lack of memory that fewer workers would avoid must be found before the call.
		// A read buffer that grows by doubling needs up to twice the sample's size.
		if s.concurrent {
			if c.memoryErr = memlimit.Check(2 * s.config.SampleBytes); c.memoryErr != nil {
				return c
			}
		}
		var sample Sample
		if sample, s.nextErr = s.next(); s.nextErr == nil {
			c.samples = append(c.samples, sample)
		}
	}
	if len(s.pending) == 0 {
		c.streamErr = s.nextErr
	}
	return c
}

// processChunk runs and finishes one chunk, and reports whether the worker should take another.
func (s *scheduler[Sample]) processChunk(ctx context.Context, cancel context.CancelFunc, worker SampleWorker[Sample], c chunk[Sample]) bool {
	defer close(c.finished)
	runCount, runErr := 0, c.memoryErr
	if runErr == nil {
		runCount, runErr = s.runSamples(ctx, worker, c.samples)
	}
	<-c.previousFinished
	switch {
	case s.err != nil:
		s.discarded = append(s.discarded, c.samples...)
	case s.isRetryable(runErr):
		// The entire chunk is run again, which keeps the chunk boundaries and so the order of float sums.
		s.discarded = c.samples
		s.mustRetry = true
		s.err = runErr
	default:
		if runCount > 0 {
			s.finishedCount += runCount
			s.err = worker.Finish(c.samples[:runCount])
		}
		s.err = cmp.Or(s.err, runErr)
		if s.err == nil && !errors.Is(c.streamErr, io.EOF) {
			s.err = c.streamErr
		}
	}
	if s.err != nil {
		cancel()
	}
	return s.err == nil && c.streamErr == nil
}

// runSamples returns the number of samples that precede the first failure.
func (s *scheduler[Sample]) runSamples(ctx context.Context, worker SampleWorker[Sample], samples []Sample) (int, error) {
	for i, sample := range samples {
		// The check also collects the garbage of the previous sample's decoding, if this one needs its memory.
		if err := cmp.Or(ctx.Err(), memlimit.Check(s.config.DecodeBytes)); err != nil {
			return i, err
		}
		if err := worker.Run(ctx, sample); err != nil {
			return i, err
		}
	}
	return len(samples), nil
}
