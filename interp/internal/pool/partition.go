package pool

import (
	"sync/atomic"

	"github.com/tflrun/tflrun/ops"
)

// jobDescriptor is a job as the threads see it. They count in units of itemsPerUnit items, so that a range of units
// fits into one 64-bit atomic.
type jobDescriptor struct {
	job          *ops.Job
	frame        *ops.Frame
	itemsPerUnit int
	threadCount  int
}

// partition is the range of a job that one thread owns. Everything that claimChunk reads is in one cache line.
type partition struct {
	// unclaimed packs the begin and the end of the range of unclaimed units.
	unclaimed atomic.Uint64
	// chunkLimits packs the minimum and maximum units of a chunk. It is atomic because claimChunk reads it before the
	// claim has succeeded, when the next job may be overwriting it.
	chunkLimits atomic.Uint64
	// jobDescriptor may be read only by a thread that holds a claim on the job.
	jobDescriptor
	_ cacheLinePad
}

func packPair(high, low uint32) uint64            { return uint64(high)<<32 | uint64(low) }
func unpackPair(packed uint64) (high, low uint32) { return uint32(packed >> 32), uint32(packed) }

// assignRange publishes the units [begin, end) of a job.
func (p *partition) assignRange(descriptor jobDescriptor, chunkLimits uint64, begin, end int64) {
	p.jobDescriptor = descriptor
	p.chunkLimits.Store(chunkLimits)
	p.unclaimed.Store(packPair(uint32(begin), uint32(end)))
}

func (p *partition) isEmpty() bool {
	begin, end := unpackPair(p.unclaimed.Load())
	return begin == end
}

// claimChunk removes the units [begin, end) from the front or the back. It returns an empty range if none remain. As in
// guided self-scheduling, chunks shrink with the remaining work, so that all threads finish together.
func (p *partition) claimChunk(fromFront bool) (begin, end int) {
	for {
		packed := p.unclaimed.Load()
		first, limit := unpackPair(packed)
		remaining := limit - first
		if remaining == 0 {
			return 0, 0
		}
		minSize, maxSize := unpackPair(p.chunkLimits.Load())
		size := min(max(remaining/2, minSize), maxSize)
		if remaining < size+minSize/2+1 {
			size = remaining
		}
		if fromFront && p.unclaimed.CompareAndSwap(packed, packPair(first+size, limit)) {
			return int(first), int(first + size)
		}
		if !fromFront && p.unclaimed.CompareAndSwap(packed, packPair(first, limit-size)) {
			return int(limit - size), int(limit)
		}
	}
}

// cancelUnclaimed removes all unclaimed units, and returns their number.
func (p *partition) cancelUnclaimed() int64 {
	begin, end := unpackPair(p.unclaimed.Swap(0))
	return int64(end - begin)
}
