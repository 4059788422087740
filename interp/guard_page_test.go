package interp_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/guard"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/ops"
)

// guardPageHarness runs each kernel on copies of its operands and scratch memory that are adjacent to a guard
// page. The outputs and the scratch memory are poisoned, so a result that depends on uninitialized memory differs from that
// of a normal run.
type guardPageHarness struct {
	regions      []guard.Region
	isGuardAfter bool
}

func newGuardPageHarness(t testing.TB) *guardPageHarness {
	f := &guardPageHarness{regions: make([]guard.Region, 32)}
	for i := range f.regions {
		f.regions[i] = guard.New(t, fuzzMemoryLimit)
	}
	return f
}

// asOption replaces every builtin with one that runs in the harness. It needs an observed interpreter.
func (h *guardPageHarness) asOption() interp.Option {
	var operators []*ops.Operator
	for _, builtin := range ops.All() {
		guarded := *builtin
		guarded.Prepare = func(n *ops.Node) (ops.Eval, error) {
			eval, err := builtin.Prepare(n)
			if convolution := n.Traits.Convolution; err == nil && convolution != nil {
				eval, err = convolution.Plan(n, nil)
				n.Traits.Convolution = nil
			}
			if err != nil || len(n.Op.Subgraphs()) > 0 {
				return eval, err
			}
			return func(f *ops.Frame) error { return h.runGuarded(n, eval, f) }, nil
		}
		operators = append(operators, &guarded)
	}
	return interp.WithOperators(operators...)
}

func (h *guardPageHarness) runGuarded(n *ops.Node, eval ops.Eval, f *ops.Frame) error {
	freeRegions := h.regions
	relocate := func(buffers [][]byte, isPoisoned bool) [][]byte {
		relocated := slices.Clone(buffers)
		for i, data := range buffers {
			if data == nil || len(freeRegions) == 0 || len(data) > len(freeRegions[0]) {
				continue
			}
			relocated[i] = freeRegions[0].SliceAtGuardPage(len(data), h.isGuardAfter)
			freeRegions = freeRegions[1:]
			if isPoisoned {
				data = bytes.Repeat([]byte{0xa5}, len(data))
			}
			copy(relocated[i], data)
		}
		return relocated
	}
	inner := ops.Frame{
		In:               relocate(f.In, false),
		Out:              f.Out,
		SharedScratch:    relocate([][]byte{f.SharedScratch}, true)[0],
		PerWorkerScratch: relocate(f.PerWorkerScratch, true),
		Runtime:          f.Runtime,
	}
	if !n.Traits.DynamicShapes {
		inner.Out = relocate(f.Out, !slices.ContainsFunc(n.Outputs, func(t *ops.Tensor) bool { return t.Variable }))
	}
	err := eval(&inner)
	for i, t := range n.Inputs {
		if t != nil && !bytes.Equal(f.In[i], inner.In[i]) {
			if !t.Variable {
				panic(n.Op.Name() + " wrote to an input")
			}
			copy(f.In[i], inner.In[i])
		}
	}
	for i := range f.Out {
		copy(f.Out[i], inner.Out[i])
	}
	return err
}
