package graph

import (
	"errors"
	"hash/maphash"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/interp/internal/arena"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

const (
	// A folded value stays in memory with the model. Its size may therefore be at most maxFoldGrowth times that of its
	// inputs, which is the ratio of float32 to int2, unless it is at most smallFoldBytes.
	maxFoldGrowth  = 16
	smallFoldBytes = 1 << 20
	// Compilation cannot be canceled, so a node that costs more than this is left to run time.
	maxFoldCycles        = 1 << 27
	maxFoldCyclesPerByte = 64
)

// foldConstants turns the outputs of n into constants and eliminates n, if they do not depend on the graph's inputs.
func (c *compilation) foldConstants(n *Node) {
	if !n.IsPure() || n.hasDynamicOutputs() || len(n.Outputs) == 0 {
		return
	}
	if results := n.Traits().Constant; results != nil {
		for i, v := range n.Outputs {
			f := c.extendFingerprint(fingerprint(maphash.Bytes(c.hashSeed, results[i])), v.Shape...)
			v.setConstant(arena.EnsureAligned(results[i], getAlignment(v.Type)), constantIdentity{origin: c.fingerprintLocation(v.Location), value: f})
			v.IsFolded = true
		}
		n.IsEliminated = true
		return
	}
	results := c.evaluateNode(n)
	if results == nil {
		return
	}
	node := c.identifyNode(n)
	for i, v := range n.Outputs {
		origin := c.extendFingerprint(node.origin, i)
		v.setConstant(results[i], constantIdentity{origin: origin, value: c.extendFingerprint(c.combineFingerprints(origin, node.value), v.Shape...)})
		v.IsFolded = !unpacksStaticWeights(n)
	}
	n.IsEliminated = true
}

// unpacksStaticWeights reports whether LiteRT's XNNPACK delegate folds n too.
func unpacksStaticWeights(n *Node) bool {
	switch n.Op.Code {
	case schema.OpDensify:
		return true
	case schema.OpDequantize:
		return !n.Inputs[0].IsFolded && (ops.Float16 | ops.Int8).Has(n.Inputs[0].Type)
	}
	return false
}

// evaluateNode returns the outputs of n, or nil if they must or should be computed at run time.
func (c *compilation) evaluateNode(n *Node) [][]byte {
	var inputBytes, outputBytes int64
	for v := range n.PresentInputs {
		inputBytes += int64(v.StorageBytes)
	}
	for _, v := range n.Outputs {
		outputBytes += int64(v.StorageBytes)
	}
	// Reading a string needs an executor.
	hasStrings := n.hasInput(func(v *Value) bool { return v.Type == schema.String })
	if outputBytes > 0 && (hasStrings || !n.hasOnlyConstantInputs()) {
		return nil
	}
	traits := n.Traits()
	f := &ops.Frame{In: make([][]byte, len(n.Inputs)), Out: make([][]byte, len(n.Outputs))}
	switch {
	case outputBytes == 0:
		return f.Out
	case traits.Views != nil:
		for i, view := range traits.Views {
			output := n.Outputs[i]
			f.Out[i] = arena.EnsureAligned(n.Inputs[view.Input].Data[view.Offset:][:output.StorageBytes], getAlignment(output.Type))
		}
		return f.Out
	}
	if n.planConvolution() != nil {
		return nil // compileProgram repeats the call, and reports the error.
	}
	growsTooMuch := outputBytes > max(smallFoldBytes, maxFoldGrowth*inputBytes) && n.Op.Code != schema.OpDensify
	scratchBytes := computeScratchBytes(traits, c.ThreadCount)
	// Half of the memory limit is left for the allocations that are not optional.
	availableBytes := c.budget.limitBytes/2 - c.budget.usedBytes
	if growsTooMuch || outputBytes+scratchBytes > availableBytes || memlimit.Check(outputBytes+scratchBytes) != nil {
		return nil
	}
	for i, v := range n.Inputs {
		if v != nil {
			f.In[i] = v.Data
		}
	}
	for i, v := range n.Outputs {
		f.Out[i] = memory.Aligned(v.StorageBytes)
	}
	f.PerWorkerScratch = make([][]byte, c.ThreadCount)
	bindScratch(f, traits, memory.Aligned(int(scratchBytes)))
	f.Runtime = &constantEvaluator{remainingCycles: maxFoldCycles + maxFoldCyclesPerByte*float64(inputBytes+outputBytes)}
	c.store.Wait()
	if n.Eval(f) != nil {
		return nil // The error is left to run time, since the node may be in a branch that is never taken.
	}
	c.budget.usedBytes += outputBytes
	return f.Out
}

// constantEvaluator is the ops.Runtime of a node that is being folded. Such a node has no state, callees or dynamic
// shapes, so the methods of the zero boundNode suffice apart from Run.
type constantEvaluator struct {
	boundNode
	remainingCycles float64
}

func (e *constantEvaluator) Run(f *ops.Frame, job *ops.Job) error {
	e.remainingCycles -= float64(job.ItemCount) * job.CyclesPerItem
	if e.remainingCycles < 0 {
		return errors.New("the node exceeds the cycle limit of constant folding")
	}
	job.Task(f, 0, 0, job.ItemCount)
	return nil
}
