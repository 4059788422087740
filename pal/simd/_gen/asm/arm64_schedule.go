package asm

import (
	"regexp"
	"slices"
	"strings"
)

// Most ARM64 boards have in-order cores, so hot loops go through a list scheduler. Its model issues one vector operation
// and one other instruction in each cycle, with the latencies of a Cortex-A53. Out-of-order cores are unaffected.
const (
	vectorLatency = 6
	loadLatency   = 5
	scalarLatency = 3
)

// node is an instruction in the dependency graph.
type node struct {
	line          string
	reads, writes []string
	isVector      bool
	// A store stays behind every earlier memory access.
	isStore, accessesMemory bool
	latency                 int
	successors              []edge
	// priority is the length in cycles of the critical path that starts here.
	priority int
	// The instruction can issue from readyCycle on, once predecessorCount has dropped to zero.
	readyCycle, predecessorCount int
}

// edge leads to an instruction that must issue at least delay cycles later.
type edge struct {
	*node
	delay int
}

var (
	registerPattern = regexp.MustCompile(`\b(?:[vqdshbF](\d+)|[xR](\d+))\b`)
	// readsDestination matches the instructions whose destination is also a source.
	readsDestination = regexp.MustCompile(`^(fmla|smlal2?|sdot|smmla|sadalp|ssra|sqxtu?n2|sqrshru?n2|ADD) `)
	storePattern     = regexp.MustCompile(`^(st|FMOV\w F\d+, .*\()`)
)

// parseNode parses a load, a vector store or an arithmetic instruction, in Go syntax or as a WORD with a comment in GNU syntax.
func parseNode(line string) *node {
	n := &node{line: line, latency: scalarLatency}
	code, text, isGNU := strings.Cut(strings.TrimSpace(line), " // ")
	if !isGNU {
		text = code
	}
	for _, match := range registerPattern.FindAllStringSubmatch(text, -1) {
		n.reads = append(n.reads, "v"+match[1]+"x"+match[2])
	}
	if !isGNU {
		slices.Reverse(n.reads)
	}
	n.isStore = storePattern.MatchString(text)
	destinationCount := 1
	switch {
	case n.isStore:
		destinationCount = 0
	case strings.HasPrefix(text, "ldp "):
		destinationCount = 2
	case strings.HasPrefix(text, "ld1 "):
		destinationCount = strings.Count(text, ".") // one for each vector
	}
	n.writes = n.reads[:destinationCount]
	if strings.Contains(text, "], ") { // a post-index updates the base register
		n.writes = n.reads[:destinationCount+1]
	}
	if !readsDestination.MatchString(text) {
		n.reads = n.reads[destinationCount:]
	}
	switch {
	case strings.Contains(text, "(") || strings.HasPrefix(text, "ld") || n.isStore:
		n.accessesMemory = true
		n.latency = loadLatency
	case isGNU:
		n.isVector = true
		n.latency = vectorLatency
	}
	return n
}

func (b arm64) schedule(loadBurst int, body func()) {
	var pending []*node
	for line := range strings.Lines(b.k.capture(body)) {
		pending = append(pending, parseNode(line))
	}
	addDependencies(pending)
	awaitsLatencyOnly := func(n *node) bool { return n.isVector && n.predecessorCount == 0 }
	for cycle := 0; len(pending) > 0; cycle++ {
		vector, others := findReady(pending, cycle, true), findReady(pending, cycle, false)
		issued := vector[:min(len(vector), 1)]
		switch {
		case loadBurst == 0:
			issued = append(issued, others[:min(len(others), 1)]...)
		case len(others) >= loadBurst || len(vector) == 0 && !slices.ContainsFunc(pending, awaitsLatencyOnly):
			issued = others
		}
		for _, n := range issued {
			b.k.body.WriteString(n.line)
			for _, successor := range n.successors {
				successor.predecessorCount--
				successor.readyCycle = max(successor.readyCycle, cycle+successor.delay)
			}
		}
		pending = slices.DeleteFunc(pending, func(n *node) bool { return slices.Contains(issued, n) })
	}
}

// findReady returns the vector or the other instructions that can issue in cycle, by descending priority.
func findReady(nodes []*node, cycle int, isVector bool) (ready []*node) {
	for _, n := range nodes {
		if n.isVector == isVector && n.predecessorCount == 0 && n.readyCycle <= cycle {
			ready = append(ready, n)
		}
	}
	slices.SortStableFunc(ready, func(a, b *node) int { return b.priority - a.priority })
	return ready
}

// addDependencies adds an edge for each true, output and anti-dependency, and computes the priorities.
func addDependencies(nodes []*node) {
	for i, n := range slices.Backward(nodes) {
		n.priority = n.latency
		if !n.isVector {
			n.priority += vectorLatency
		}
		for _, later := range nodes[i+1:] {
			delay := 0
			switch {
			case intersects(n.writes, later.reads):
				delay = n.latency
			case intersects(n.writes, later.writes), intersects(n.reads, later.writes), n.accessesMemory && later.isStore:
			default:
				continue
			}
			n.successors = append(n.successors, edge{later, delay})
			n.priority = max(n.priority, delay+later.priority)
			later.predecessorCount++
		}
	}
}

func intersects(a, b []string) bool {
	return slices.ContainsFunc(a, func(register string) bool { return slices.Contains(b, register) })
}
