package ops

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// Node is one use of an operator, with actual shapes, as Prepare sees it.
type Node struct {
	Op *schema.Operator
	// Inputs is padded with nil up to the operator's maximum input count. Omitted inputs are nil.
	Inputs, Outputs, Intermediates []*Tensor

	// Numerics and ISA are the rounding rules and the instruction set to use.
	Numerics *pal.Profile
	ISA      *simd.ISA
	// Store allocates and packs constant weights. It is valid only during Prepare.
	Store *WeightStore
	// Threads is the maximum number of workers that execute a Job.
	Threads int

	// Fusion is the additional work that the kernel must do. It is zero unless an earlier Prepare declared Traits.Fusions.
	Fusion Fusion

	// Traits is filled in by Prepare.
	Traits Traits
	// Compiler provides the interpreter's services to Prepare.
	Compiler Compiler
}

// Compiler is the interface of an interpreter to Prepare. Kernels call Value and Cached through Node.
type Compiler interface {
	// Value returns the bytes of an input that is not constant. If they are not known yet it returns an error that
	// Prepare must return: the node is then prepared at run time, and again whenever that value changes.
	Value(input int) ([]byte, error)
	// Cached returns the value that build returned for this node and key with any earlier shapes, or else calls build.
	Cached(key any, build func() any) any
	// Reserve counts memory that Prepare is about to allocate against the model's limit.
	Reserve(bytes int64) error
	// Subgraph prepares a subgraph that the node's options name, for Runtime.Call.
	Subgraph(index int, inputs []Port) (*Subgraph, error)
	// SubgraphSource returns a subgraph that the node's options name, as the model has it.
	SubgraphSource(index int) *schema.Subgraph
	// Handle returns the identifier of a resource variable, which is the same in every subgraph.
	Handle(container, name string) int32
}

// Options returns the node's options struct, which the model's parser guarantees to match the operator.
func Options[T any](n *Node) *T {
	if options, ok := n.Op.Options.(*T); ok {
		return options
	}
	return new(T)
}

// Cached builds a value that does not depend on shapes, such as packed weights, only once for a node.
// Everything that the result depends on, other than the node's constants, must be part of the comparable key. Nodes of
// one builtin operator share the value if their options, their constants, and their operands' types and scales are equal.
func Cached[T any](n *Node, key any, build func() T) T {
	value, _ := n.Compiler.Cached(key, func() any { return build() }).(T)
	return value
}

// SetShape gives an output its shape, or returns an error if a dimension is negative or the element count overflows.
func (n *Node) SetShape(output int, shape schema.Shape) error {
	t := n.Outputs[output]
	if !shape.Valid() {
		return schema.Invalidf("output %q would have the impossible shape %v", t.Name, shape)
	}
	t.Shape = shape
	return nil
}

// getActivationInterval returns the output range of a fused activation.
func getActivationInterval(activation schema.Activation) (pal.Interval, error) {
	interval, ok := pal.GetActivationRange(activation)
	if !ok {
		return interval, newActivationError(activation)
	}
	return interval, nil
}

func newActivationError(activation schema.Activation) error {
	return schema.Unsupportedf("the fused activation %v is not supported", activation)
}
