// Package passes optimizes a prepared graph. No pass changes a result, except that masked tokens are skipped even if they
// hold infinities or NaNs.
//
// A pass is a list of rules, and a rule is a pattern, a condition and a replacement. Rules identify operators by their
// ops.Traits, so that they also apply to a user's operators. To add a fusion, write its rules in a new file, list the
// pass in allPasses, and add a case to TestEachPassFires.
package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
)

// allPasses run in this order. The last fixes the layouts between convolutions, after which no other fusion may apply.
var allPasses = []pass{
	{&fusePadding},
	{&fuseSquare},
	{&fuseSwish},
	{&fuseClamp, &fuseConvolutionClamp},
	{&composeBinaryLUT, &composeLUTs, &fuseConvolutionLUT},
	{&fuseAttention},
	{&foldInputViews, &foldOutputTranspose},
	{&skipPaddedRows},
	{&fuseResidual, &fuseNegativeSlopes},
	{&skipZeroInputs},
	{&fuseRows},
	{&sharePackedInput},
	{&chainConvolutions, &shareLayout},
}

// Optimize applies every pass to g.
func Optimize(g *graph.Graph) { runPasses(g, allPasses) }

func runPasses(g *graph.Graph, passes []pass) {
	eliminateDeadNodes(g)
	for _, p := range passes {
		if p.apply(g) {
			eliminateDeadNodes(g)
		}
	}
}

// A pass visits the nodes in schedule order, and tries each of its rules once with that node as the pattern's root.
type pass []*rule

// A rule rewrites the nodes that its pattern matches.
type rule struct {
	pattern *operation
	// condition holds the checks that involve several captures. It may be nil.
	condition func(m *match) bool
	// replace returns new nodes, or nil if a kernel declines the fusion. It must not modify the graph. Each new node
	// replaces the node at its ScheduleIndex, and one of them must produce the root's output. The matched nodes whose
	// outputs are then unused are eliminated.
	replace func(m *match) []*graph.Node
	// visitsBackward makes the rule's pass visit the nodes in reverse order, so that the largest match is found first.
	visitsBackward bool
	// readsLiveBytes says that the rule needs match.liveBytes.
	readsLiveBytes bool
	// rewriteGraph replaces the other fields in a rule that analyzes the entire graph, and is alone in its pass. It reports
	// whether it changed g.
	rewriteGraph func(g *graph.Graph) bool
}

// apply reports whether any rule fired.
func (p pass) apply(g *graph.Graph) (hasFired bool) {
	if len(p) == 1 && p[0].rewriteGraph != nil {
		return p[0].rewriteGraph(g)
	}
	m := &match{graph: g}
	if slices.ContainsFunc(p, func(r *rule) bool { return r.readsLiveBytes }) {
		m.liveBytes = g.ComputeLiveBytes()
	}
	visit := slices.All[[]*graph.Node]
	if slices.ContainsFunc(p, func(r *rule) bool { return r.visitsBackward }) {
		visit = slices.Backward
	}
	for index := range visit(g.Nodes) {
		for _, r := range p {
			root := g.Nodes[index] // An earlier rule may have replaced it.
			if !root.IsEliminated && root.IsFusible() && r.pattern.accepts(root) && r.applyAt(m, root) {
				hasFired = true
			}
		}
	}
	return hasFired
}

// applyAt tries each way in which the pattern matches at root, until one is replaced. It reports whether one was.
func (r *rule) applyAt(m *match, root *graph.Node) bool {
	return m.search(r.pattern, root, func() bool {
		if r.condition != nil && !r.condition(m) {
			return false
		}
		replacements := r.replace(m)
		if replacements == nil {
			return false
		}
		replaceNodes(m.graph, replacements)
		return true
	})
}
