package graph

// markLastUses sets lastUseIndex of every value of g, and calls visit for each reference to a value.
func markLastUses(g *Graph, visit func(*Value)) {
	markUse := func(v *Value, scheduleIndex int) {
		visit(v)
		v.lastUseIndex = scheduleIndex
	}
	for _, v := range g.Inputs {
		markUse(v, -1)
	}
	for index, n := range g.Nodes {
		for v := range n.PresentInputs {
			markUse(v, index)
		}
		for _, v := range n.Outputs {
			markUse(v, index)
		}
	}
	for _, v := range g.Outputs {
		markUse(v, len(g.Nodes))
	}
}

// ComputeLiveBytes returns, for each schedule index up to len(g.Nodes), the total size of the values that are live there.
// A graph input is live until its last use.
func (g *Graph) ComputeLiveBytes() []int64 { return g.computeLiveBytes(false) }

// computeLiveBytes is ComputeLiveBytes, except that with inputsPersist, inputs outside the arena are live throughout.
func (g *Graph) computeLiveBytes(inputsPersist bool) []int64 {
	markLastUses(g, func(*Value) {})
	// liveBytes holds differences until the prefix sum below.
	liveBytes := make([]int64, len(g.Nodes)+2)
	addLiveRange := func(v *Value, firstIndex, lastIndex int) {
		liveBytes[firstIndex] += int64(v.StorageBytes)
		liveBytes[lastIndex+1] -= int64(v.StorageBytes)
	}
	for _, v := range g.Inputs {
		if inputsPersist && v.storage != arenaStorage {
			addLiveRange(v, 0, len(g.Nodes))
		} else {
			addLiveRange(v, 0, v.lastUseIndex)
		}
	}
	for index, n := range g.Nodes {
		for _, v := range n.Outputs {
			if v.storage == arenaStorage {
				addLiveRange(v, index, v.lastUseIndex)
			}
		}
	}
	for index := range len(g.Nodes) {
		liveBytes[index+1] += liveBytes[index]
	}
	return liveBytes[:len(g.Nodes)+1]
}
