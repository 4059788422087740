package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
)

// A pattern describes the directed acyclic graph of nodes that computes a value.
type pattern interface {
	// matchValue is a backtracking search. For each way in which the pattern matches v, it extends m and calls next. It
	// returns true as soon as next does, and otherwise restores m.
	matchValue(m *match, v *graph.Value, next func() bool) bool
}

// A capture matches any value, and binds it to the capture's name. All captures with one name must match the same value.
type capture string

func (c capture) matchValue(m *match, v *graph.Value, next func() bool) bool {
	if bound := m.getValue(c); bound != nil {
		return bound == v && next()
	}
	m.values = append(m.values, valueBinding{c, v})
	if next() {
		return true
	}
	m.values = m.values[:len(m.values)-1]
	return false
}

// An operation matches the output of a fusible node. If one *operation occurs several times in a pattern, all
// occurrences must match the same node.
type operation struct {
	// name is the key of the node for match.getNode. It may be empty.
	name    string
	accepts func(n *graph.Node) bool
	// inputs match the node's leading inputs, which must be present. Any further inputs are unconstrained.
	inputs []pattern
	// isCommutative also tries the two patterns of inputs in the opposite order.
	isCommutative bool
	// allowsOtherConsumers matches a node whose output is also used outside the match, as the root's always may be.
	allowsOtherConsumers bool
}

func (o *operation) matchValue(m *match, v *graph.Value, next func() bool) bool {
	n := v.Producer
	if n == nil || !o.accepts(n) || len(n.Inputs) < len(o.inputs) {
		return false
	}
	index := slices.IndexFunc(m.nodes, func(b nodeBinding) bool { return b.operation == o })
	if index >= 0 && m.nodes[index].node != n {
		return false
	}
	m.nodes = append(m.nodes, nodeBinding{o, n})
	var isMatch bool
	if index >= 0 {
		isMatch = next() // The first occurrence has matched the node's inputs.
	} else {
		isMatch = matchAll(m, o.inputs, n.Inputs, next) ||
			o.isCommutative && matchAll(m, []pattern{o.inputs[1], o.inputs[0]}, n.Inputs, next)
	}
	if !isMatch {
		m.nodes = m.nodes[:len(m.nodes)-1]
	}
	return isMatch
}

// matchAll is pattern.matchValue for patterns[i] and values[i], for every index of patterns.
func matchAll(m *match, patterns []pattern, values []*graph.Value, next func() bool) bool {
	if len(patterns) == 0 {
		return next()
	}
	return values[0] != nil && patterns[0].matchValue(m, values[0], func() bool {
		return matchAll(m, patterns[1:], values[1:], next)
	})
}

// alternatives matches what any of its patterns matches. Earlier patterns are tried first.
type alternatives []pattern

func (a alternatives) matchValue(m *match, v *graph.Value, next func() bool) bool {
	return slices.ContainsFunc(a, func(p pattern) bool { return p.matchValue(m, v, next) })
}

// optional matches o or, failing that, the pattern of its first input.
func optional(o *operation) pattern { return alternatives{o, o.inputs[0]} }

// repeat matches a chain of 1 to maxCount nodes like template that are linked through input 0, and start from input. The
// longest chain is tried first.
func repeat(template operation, maxCount int, input pattern) pattern {
	if maxCount > 1 {
		input = alternatives{repeat(template, maxCount-1, input), input}
	}
	template.inputs = []pattern{input}
	return &template
}

// A match holds the nodes and values that a pattern has bound.
type match struct {
	graph *graph.Graph
	root  *graph.Node
	// nodes has an entry for each edge that leads to a matched node, after one for the root.
	nodes  []nodeBinding
	values []valueBinding
	// liveBytes is graph.ComputeLiveBytes before the current pass, if one of its rules readsLiveBytes.
	liveBytes []int64
}

type nodeBinding struct {
	operation *operation
	node      *graph.Node
}

type valueBinding struct {
	name  capture
	value *graph.Value
}

// search calls accept for each match of p at root, until accept returns true. It reports whether accept did.
func (m *match) search(p *operation, root *graph.Node, accept func() bool) bool {
	m.root = root
	m.nodes = m.nodes[:0]
	m.values = m.values[:0]
	return p.matchValue(m, root.Outputs[0], func() bool { return m.ownsIntermediates() && accept() })
}

// ownsIntermediates reports whether every use of each intermediate value is an edge of the match, so that a replacement
// eliminates the value.
func (m *match) ownsIntermediates() bool {
	for _, binding := range m.nodes[1:] {
		edgeCount := 0
		for _, other := range m.nodes {
			if other.node == binding.node {
				edgeCount++
			}
		}
		if edgeCount != binding.node.Outputs[0].UseCount && !binding.operation.allowsOtherConsumers {
			return false
		}
	}
	return true
}

// getNode returns the node of the operation with that name, or nil if it is an alternative that did not match.
func (m *match) getNode(name string) *graph.Node {
	for _, binding := range m.nodes {
		if binding.operation.name == name {
			return binding.node
		}
	}
	return nil
}

// getValue returns the captured value, or nil if the capture is in an alternative that did not match.
func (m *match) getValue(name capture) *graph.Value {
	for _, binding := range m.values {
		if binding.name == name {
			return binding.value
		}
	}
	return nil
}
