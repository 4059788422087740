package memlimit

import (
	"errors"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

func TestSetLowersAndRestoresLimits(t *testing.T) {
	const limit = 100 << 20
	original := debug.SetMemoryLimit(-1)
	restore := Set(limit)
	softLimit, err := debug.SetMemoryLimit(-1), Check(limit)
	restore()
	if softLimit >= limit || !errors.Is(err, ErrExceeded) || !errors.Is(err, schema.ErrUnsupported) {
		t.Errorf("under the limit, Go's soft limit is %d and Check returns %v", softLimit, err)
	}
	if softLimit, err := debug.SetMemoryLimit(-1), Check(1<<50); softLimit != original || err != nil {
		t.Errorf("after restore, Go's soft limit is %d and Check returns %v", softLimit, err)
	}
}

func TestConcurrentAllocationsShareTheLimit(t *testing.T) {
	// Two buffers fit beside the runtime and the executable, and three do not.
	const bufferBytes, limit, expectedCount = 50 << 20, 150 << 20, 2
	defer Set(limit)()
	// The second round fits only if the garbage of the first is collected.
	for round := range 2 {
		var buffers [][]byte
		var allocations sync.WaitGroup
		for range 8 {
			allocations.Go(func() { _ = Allocate(bufferBytes, func() { buffers = append(buffers, make([]byte, bufferBytes)) }) })
		}
		allocations.Wait()
		if len(buffers) != expectedCount {
			t.Errorf("round %d allocated %d buffers, expected %d", round, len(buffers), expectedCount)
		}
		runtime.KeepAlive(buffers)
	}
}

func TestSmallAllocationsAreCheckedTogether(t *testing.T) {
	const bufferBytes = 64 << 10
	defer Set(MinBytes)()
	var buffers [][]byte
	for Allocate(bufferBytes, func() { buffers = append(buffers, make([]byte, bufferBytes)) }) == nil {
		if len(buffers)*bufferBytes > MinBytes {
			t.Fatalf("%d buffers of %d bytes were allowed", len(buffers), bufferBytes)
		}
	}
}
