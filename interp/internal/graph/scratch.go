package graph

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/arena"
	"github.com/tflrun/tflrun/ops"
)

// computeScratchBytes returns the size of a node's shared scratch memory and that of workerCount workers.
func computeScratchBytes(traits *ops.Traits, workerCount int) int64 {
	if traits.WorkerScratchBytes == 0 {
		return clampSize(traits.ScratchBytes)
	}
	return computeWorkerScratchOffset(traits, workerCount-1) + clampSize(traits.WorkerScratchBytes)
}

// computeWorkerScratchOffset returns the byte offset of a worker's scratch memory. No two workers share a cache line.
func computeWorkerScratchOffset(traits *ops.Traits, worker int) int64 {
	return arena.AlignSize(clampSize(traits.ScratchBytes)) + arena.AlignSize(clampSize(traits.WorkerScratchBytes))*int64(worker)
}

// clampSize limits bytes to a value that exceeds every memory limit, but whose sums cannot overflow.
func clampSize(bytes int) int64 { return min(int64(bytes), 1<<48) }

// bindScratch partitions buffer into the shared scratch memory of f and that of each worker.
func bindScratch(f *ops.Frame, traits *ops.Traits, buffer []byte) {
	f.SharedScratch = buffer[:traits.ScratchBytes]
	for worker := range f.PerWorkerScratch {
		offset := min(computeWorkerScratchOffset(traits, worker), int64(len(buffer)))
		f.PerWorkerScratch[worker] = buffer[offset:][:traits.WorkerScratchBytes]
	}
}

// assignScratchBudgets gives each convolution the scratch memory that it can use within the target arena size. The target
// is slightly above the larger of the unoptimized graph's peak and the live values of any one node.
func assignScratchBudgets(g *Graph, threadCount int) {
	liveBytes := g.computeLiveBytes(true)
	canOverlapInput := func(index int) bool {
		n := g.Nodes[index]
		traits := n.Traits()
		supportsOverlap := traits.Convolution != nil || traits.OverlapDistance != nil || len(traits.InPlace) > 0
		return threadCount == 1 && supportsOverlap && traits.OverlapInput == 0 &&
			n.Inputs[0].storage == arenaStorage && n.Inputs[0].lastUseIndex == index && (traits.Convolution == nil || !slices.Contains(n.Inputs[1:], n.Inputs[0]))
	}
	peakBytes := g.UnoptimizedPeakBytes
	g.targetArenaBytes = peakBytes + peakBytes/32
	for index, n := range g.Nodes {
		requiredBytes := liveBytes[index]
		if canOverlapInput(index) {
			requiredBytes -= int64(min(n.Inputs[0].StorageBytes, n.Outputs[0].StorageBytes))
		}
		if n.Traits().Views == nil && !n.Traits().IsConcatenation {
			g.targetArenaBytes = max(g.targetArenaBytes, requiredBytes+requiredBytes/16)
		}
	}
	for index, n := range g.Nodes {
		if n.Traits().Convolution != nil {
			n.scratchBudget = &ops.ScratchBudget{
				Bytes:               (g.targetArenaBytes - liveBytes[index]) / int64(threadCount),
				ToleranceBytes:      peakBytes / 16 / int64(threadCount),
				OutputOverlapsInput: canOverlapInput(index),
			}
		}
	}
}
