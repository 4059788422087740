package strided

import "slices"

// replication copies the part of a Copier's destination that is already written to the positions from offset on.
type replication struct {
	Copier
	offset int
}

// extractReplications removes from merged axes those that only broadcast many short runs, since replicating the first result
// copies one long run. It returns the replications in the order in which they must run.
func (t *Kernels) extractReplications(runBytes int, axes []Axis) (rest []Axis, replications []replication) {
	const maxRunBytes, minRunCount, cachedBytes = 128, 8, 256 << 10
	if runBytes > maxRunBytes || !slices.ContainsFunc(axes[:len(axes)-1], func(a Axis) bool { return a.SrcStride == 0 }) {
		return axes, nil
	}
	contiguousBytes := runBytes
	for _, a := range slices.Backward(axes) {
		if a.DstStride != contiguousBytes {
			return axes, nil
		}
		contiguousBytes *= a.Count
	}
	var outer []Axis
	for _, a := range axes {
		if a.SrcStride != 0 || a.DstStride < max(minRunCount*runBytes, 4*cacheLineBytes) || a.DstStride > cachedBytes {
			rest, outer = append(rest, a), append(outer, Axis{a.Count, a.DstStride, a.DstStride})
			continue
		}
		replications = append(replications, replication{t.NewCopier(a.DstStride, append(outer, Axis{a.Count - 1, a.DstStride, 0})), a.DstStride})
	}
	slices.Reverse(replications)
	return rest, replications
}
