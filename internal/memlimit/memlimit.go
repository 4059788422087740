// Package memlimit bounds the resident memory of the whole process.
//
// Only the tflrun command sets a limit. In any other program, every check succeeds after one atomic load.
package memlimit

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"

	"github.com/tflrun/tflrun/schema"
)

const (
	// MinBytes is the smallest effective limit: the executable and the Go runtime occupy half of it.
	MinBytes = 32 << 20
	// executableBytes is the resident part of the executable, which the Go runtime does not count.
	executableBytes = 12 << 20
	// checkIntervalBytes is how many bytes of small allocations pass between two reads of the runtime's statistics.
	checkIntervalBytes = 1 << 20
	// unlimitedWorkerBytes bounds the total memory of all workers in a process that has no limit.
	unlimitedWorkerBytes = min(2<<30, math.MaxInt/2)
)

// ErrExceeded is wrapped, along with schema.ErrUnsupported, by every error of this package.
var ErrExceeded = errors.New("process memory limit exceeded")

var (
	// limitBytes is 0 if the process has no limit.
	limitBytes atomic.Int64
	// uncheckedBytes is the sum of the requests granted since the last read of the runtime's statistics.
	uncheckedBytes atomic.Int64
	// mutex makes a check and the allocation that follows it atomic.
	mutex sync.Mutex
)

// Set limits the process to max(bytes, MinBytes) and returns a function that restores the previous limit.
// It also lowers Go's soft memory limit, so that garbage is collected before it exceeds the limit.
func Set(bytes int64) (restore func()) {
	bytes = max(bytes, MinBytes)
	previousBytes := limitBytes.Swap(bytes)
	previousSoftLimit := debug.SetMemoryLimit(-1)
	debug.SetMemoryLimit(min(previousSoftLimit, computeRuntimeBudget(bytes)))
	return func() {
		limitBytes.Store(previousBytes)
		debug.SetMemoryLimit(previousSoftLimit)
	}
}

// computeRuntimeBudget returns how many bytes of a process limit the Go runtime may use. The margin of 1/32 covers
// the small allocations that nothing checks.
func computeRuntimeBudget(limit int64) int64 { return limit - limit/32 - executableBytes }

// Check returns an error if allocating bytes more would exceed the limit, even after a garbage collection.
// It reserves nothing: where several goroutines make large allocations at once, use Allocate.
func Check(bytes int64) error { return Allocate(bytes, func() {}) }

// Allocate calls allocate, which must allocate about bytes and must not call this package, unless that would exceed
// the limit. Concurrent calls cannot exceed the limit together.
func Allocate(bytes int64, allocate func()) error {
	limit := limitBytes.Load()
	if limit == 0 || bytes < checkIntervalBytes && uncheckedBytes.Add(bytes) < checkIntervalBytes {
		allocate()
		return nil
	}
	mutex.Lock()
	defer mutex.Unlock()
	uncheckedBytes.Store(0)
	if available := measureAvailable(limit, bytes); bytes > available {
		return &exceededError{requestedBytes: bytes, usedBytes: limit - available, limitBytes: limit}
	}
	allocate()
	return nil
}

// CountFitting returns how many workers of workerBytes each fit in the remaining memory, at most maxCount.
// A quarter of that memory is left for garbage, so that the collector does not run continuously.
func CountFitting(workerBytes int64, maxCount int) int {
	workerBytes = max(workerBytes, 1)
	available := int64(unlimitedWorkerBytes)
	if limit := limitBytes.Load(); limit > 0 {
		neededBytes := min(float64(workerBytes)*float64(maxCount)*4/3, 1<<62)
		available = measureAvailable(limit, int64(neededBytes)) / 4 * 3
	}
	return int(max(0, min(available/workerBytes, int64(maxCount))))
}

// measureAvailable returns the bytes that remain under limit. It collects garbage if they are fewer than neededBytes.
func measureAvailable(limit, neededBytes int64) int64 {
	budget := computeRuntimeBudget(limit)
	if available := budget - measureUsed(); available >= neededBytes {
		return available
	}
	runtime.GC()
	return budget - measureUsed()
}

// measureUsed returns the bytes that the Go runtime uses. Free heap pages do not count: under the soft memory limit,
// the allocator reuses them or returns them to the operating system.
func measureUsed() int64 {
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64() - samples[2].Value.Uint64())
}

type exceededError struct{ requestedBytes, usedBytes, limitBytes int64 }

func (e *exceededError) Error() string {
	return fmt.Sprintf("allocating %d bytes with %d bytes in use exceeds the process memory limit of %d bytes",
		e.requestedBytes, e.usedBytes, e.limitBytes)
}

func (*exceededError) Unwrap() []error { return []error{ErrExceeded, schema.ErrUnsupported} }
