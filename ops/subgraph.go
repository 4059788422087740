package ops

import "github.com/tflrun/tflrun/schema"

// Subgraph is a prepared graph that a node's Eval may call.
type Subgraph struct {
	// ID is the index among the subgraphs that one node prepared.
	ID      int
	Outputs []Port
	// FillsOutputs, which the node may set if its outputs have the shapes of Outputs, lets a call write directly to them.
	FillsOutputs bool
}

// Port describes an input or output of a Subgraph.
type Port struct {
	Type schema.Type
	// Shape is meaningless if Dynamic is set: each call then determines it.
	Shape   schema.Shape
	Dynamic bool
}

// Array is a tensor's value at run time.
type Array struct {
	Type  schema.Type
	Shape schema.Shape
	Data  []byte
}
