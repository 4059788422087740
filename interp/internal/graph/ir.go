package graph

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// Graph is a subgraph in static single-assignment form.
type Graph struct {
	// Nodes is the schedule: the nodes in execution order.
	Nodes           []*Node
	Inputs, Outputs []*Value
	// UnoptimizedPeakBytes is the peak of ComputeLiveBytes before Config.Optimize.
	UnoptimizedPeakBytes int64

	// compilation is set only while Config.Optimize runs.
	compilation *compilation
	// targetArenaBytes is the arena size from which the scratch budgets are derived, or 0.
	targetArenaBytes int64
}

// storageClass says where the bytes of a Value are stored.
type storageClass uint8

const (
	arenaStorage    storageClass = iota
	constantStorage              // in Value.Data
	inputStorage                 // in a buffer that the caller fills, and that no node modifies
	variableStorage              // in the Executor's state
	dynamicStorage               // in a growable buffer, because the shape is known only at run time
	feedbackStorage              // in a buffer of Instance.BindFeedback
)

// Value is the content of a tensor, written by at most one node.
type Value struct {
	*ops.Tensor
	// Location identifies the tensor in the model.
	Location Location
	// StorageBytes is the dense size, unless a pass has selected another layout.
	StorageBytes int

	// Producer is the node that writes the value if that node IsFusible, and otherwise nil. UseCount counts the node inputs
	// and graph outputs that refer to the value. Package passes maintains both.
	Producer *Node
	UseCount int

	storage storageClass
	// identity is set for a constant.
	identity constantIdentity
	// dependsOnPlaceholder marks a value that is derived from an input whose shape contains a placeholder.
	dependsOnPlaceholder bool

	// Memory planning sets the remaining fields.
	id           int // index in Program.values
	lastUseIndex int // schedule index of the last node that refers to the value, or -1
	// offset is the byte offset in the arena or, if the value is a view of a graph input, in viewedInput. With
	// feedbackStorage it is the offset in feedback.
	offset      int64
	viewedInput *Value
	feedback    *feedbackBuffer
	// bufferIndex selects the growable buffer of a value with dynamicStorage.
	bufferIndex int
}

// IsDynamic reports whether the shape is known only at run time.
func (v *Value) IsDynamic() bool { return v.storage == dynamicStorage }

func (v *Value) toPort() ops.Port {
	return ops.Port{Type: v.Type, Shape: v.Shape, Dynamic: v.IsDynamic()}
}

// Node is one use of an operator.
type Node struct {
	// Location identifies the operator in the model. Its Index is schema.Absent for a node that the compiler added.
	Location Location
	Op       *schema.Operator
	// Definition is the registry's entry for Op.
	Definition *ops.Operator
	// Inputs is padded with nil up to the operator's maximum input count.
	Inputs, Outputs []*Value
	// Kernel is empty for a node that is prepared at run time.
	Kernel

	// IsInternal marks a node that is not in the operator list of the program's subgraph: it is inlined or compiler-added.
	IsInternal bool
	// IsEliminated marks a node that does not run: it is dead, fused or constant-folded, or its outputs alias its inputs.
	IsEliminated bool
	// ChainedProducer, unless nil, is the eliminated convolution that the node also computes, and may have one itself.
	ChainedProducer *Node
	// ScheduleIndex is the index in Graph.Nodes. Package passes maintains it.
	ScheduleIndex int

	// isDeferred marks a node that is prepared at run time.
	isDeferred bool
	// scratchOffset is the byte offset of the node's scratch memory in the arena.
	scratchOffset int64
}

// IsPure reports whether the node has no effect other than computing its outputs from its inputs.
func (n *Node) IsPure() bool {
	isVariable := func(v *Value) bool { return v != nil && v.Variable }
	return !n.isDeferred && !n.Traits().Stateful && len(n.callees) == 0 &&
		!slices.ContainsFunc(n.Inputs, isVariable) && !slices.ContainsFunc(n.Outputs, isVariable)
}

// IsFusible reports whether the node is a pure function with static shapes and one output in the arena.
func (n *Node) IsFusible() bool {
	return n.IsPure() && !n.hasDynamicOutputs() && len(n.Inputs) > 0 && len(n.Outputs) == 1 && n.Outputs[0].storage == arenaStorage
}

// PresentInputs iterates over the inputs that are not nil.
func (n *Node) PresentInputs(yield func(*Value) bool) {
	for _, v := range n.Inputs {
		if v != nil && !yield(v) {
			return
		}
	}
}

// hasInput reports whether predicate holds for a present input.
func (n *Node) hasInput(predicate func(*Value) bool) bool {
	return slices.ContainsFunc(n.Inputs, func(v *Value) bool { return v != nil && predicate(v) })
}

func (n *Node) hasDynamicOutputs() bool { return n.isDeferred || n.Traits().DynamicShapes }

func (n *Node) hasOnlyConstantInputs() bool {
	return !n.hasInput(func(v *Value) bool { return v.storage != constantStorage })
}

func (n *Node) dependsOnPlaceholder() bool {
	return n.hasInput(func(v *Value) bool { return v.dependsOnPlaceholder })
}

// wrapError prefixes err with the node's operator index and name.
func (n *Node) wrapError(err error) error {
	return fmt.Errorf("%s: %w", n.Location.describeOperator(n.Op.Name()), err)
}

// getTensors returns the tensor of each value, and nil for each nil value.
func getTensors(values []*Value) []*ops.Tensor {
	tensors := make([]*ops.Tensor, len(values))
	for i, v := range values {
		if v != nil {
			tensors[i] = v.Tensor
		}
	}
	return tensors
}

// cloneTensors returns shallow copies of the tensors of values, whose shapes Prepare may replace.
func cloneTensors(values []*Value) []*ops.Tensor {
	tensors := getTensors(values)
	for i, t := range tensors {
		if t != nil {
			tensors[i] = new(*t)
		}
	}
	return tensors
}
