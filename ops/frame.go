package ops

import (
	"time"

	"github.com/tflrun/tflrun/schema"
)

// Frame is one interpreter's memory for one node.
type Frame struct {
	// In and Out hold the operands' bytes, aligned for their types; an omitted input is nil.
	In, Out [][]byte
	// SharedScratch is the node's scratch memory, and PerWorkerScratch that of each worker.
	SharedScratch    []byte
	PerWorkerScratch [][]byte
	// Runtime provides the interpreter's services to Eval.
	Runtime Runtime
	// ChainTimes is nil unless the node is a chain of convolutions and the invocation is timed. Eval then adds to
	// ChainTimes[worker][i] the time that a worker spends in convolution i of the chain.
	ChainTimes [][]time.Duration

	// nested holds the frames of the kernels that a fused kernel runs. Its first Eval allocates them.
	nested []nestedFrame
}

// Runtime is the interface of an interpreter to Eval. Kernels call it through Frame.
type Runtime interface {
	// Run executes every item of job on the thread pool. It stops early if the invocation is canceled.
	Run(f *Frame, job *Job) error
	// Resize sets the shape of an output of the running node, and updates f.Out to match.
	Resize(f *Frame, output int, shape schema.Shape) error

	// Operands returns the current inputs and outputs of a node that prepared a Subgraph.
	Operands() (inputs, outputs []*Array)
	// Call runs a subgraph. The outputs are valid until the next call.
	Call(subgraph *Subgraph, inputs []*Array) ([]*Array, error)
	// CallOnce runs a subgraph without inputs, unless it has run to completion since the interpreter's last reset.
	CallOnce(subgraph *Subgraph) error
	// Variable returns the value of a resource variable, or nil if it is unassigned.
	Variable(handle int32) *Array
	// Assign copies a value into a resource variable.
	Assign(handle int32, value Array) error

	// ReadString returns the bytes of an element of a string tensor, which must not be modified.
	ReadString(handle StringHandle) []byte
	// NewString returns a string of size bytes, valid until the next invocation, for the caller to fill before it creates
	// another. Only a node with a string operand may call it, and not from a Job.
	NewString(size int64) (StringHandle, []byte, error)
}

// In returns an input's elements.
func In[T schema.Element](f *Frame, input int) []T { return schema.View[T](f.In[input]) }

// Out returns an output's elements.
func Out[T schema.Element](f *Frame, output int) []T { return schema.View[T](f.Out[output]) }

// Scratch returns memory that Node.ReserveScratch reserved.
func (f *Frame) Scratch(r Region) []byte { return f.SharedScratch[r.offset:][:r.size:r.size] }

// WorkerScratch returns a worker's copy of memory that Node.ReserveWorkerScratch reserved. Outside a Job, use worker 0.
func (f *Frame) WorkerScratch(r Region, worker int) []byte {
	return f.PerWorkerScratch[worker][r.offset:][:r.size:r.size]
}

// Resize gives an output its shape and memory. It is for nodes with Traits.DynamicShapes, and does not retain shape.
func (f *Frame) Resize(output int, shape schema.Shape) error {
	return f.Runtime.Resize(f, output, shape)
}
