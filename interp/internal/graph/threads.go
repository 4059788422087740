package graph

import "github.com/tflrun/tflrun/schema"

// resolveThreadCount lowers the module's thread count to the number that g, its first entry point, can keep busy, so
// that convolution tiles and the arena are planned for no more.
func (m *Module) resolveThreadCount(g *Graph) {
	m.ThreadCount = estimateUsefulThreadCount(g, m.ThreadCount)
	m.AutoThreads = false
	for _, n := range g.Nodes {
		n.Prepared.Threads = m.ThreadCount
	}
}

func estimateUsefulThreadCount(g *Graph, maxCount int) int {
	const (
		macsPerOutputByte = 16 // the cost of writing one byte, in multiply-accumulates
		minMACsPerThread  = 1 << 21
	)
	var totalMACs int64
	for _, n := range g.Nodes {
		if !n.hasStaticCost() {
			return maxCount
		}
		if n.Traits().Views == nil {
			totalMACs += n.Traits().MACs
			for _, v := range n.Outputs {
				totalMACs += macsPerOutputByte * int64(v.StorageBytes)
			}
		}
	}
	return int(max(1, min(totalMACs/minMACsPerThread, int64(maxCount))))
}

// hasStaticCost reports whether the node's traits and shapes determine its amortized cost.
func (n *Node) hasStaticCost() bool {
	return !n.isDeferred && (len(n.callees) == 0 || n.Op.Code == schema.OpCallOnce)
}
