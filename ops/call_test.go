package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// kernelCall is one invocation of an operator, with a minimal Compiler and Runtime.
type kernelCall struct {
	Compiler
	Runtime
	op      *Operator
	options any
	// inputs all have data, but only those with a name are constants.
	inputs  []schema.Tensor
	outputs []schema.Type
	threads int
	// numerics is nil for the default profile.
	numerics *pal.Profile
	node     *Node
}

func newKernelCall(op *Operator, options any, inputs ...schema.Tensor) *kernelCall {
	return &kernelCall{op: op, options: options, inputs: inputs, outputs: []schema.Type{inputs[op.TypedInput].Type}}
}

func (c *kernelCall) withOutputTypes(types ...schema.Type) *kernelCall {
	c.outputs = types
	return c
}

func (c *kernelCall) Value(input int) ([]byte, error) { return c.inputs[input].Data, nil }

func (c *kernelCall) Cached(_ any, build func() any) any { return build() }

func (c *kernelCall) Reserve(bytes int64) error {
	if bytes > 1<<24 {
		return schema.Unsupportedf("too much memory")
	}
	return nil
}

// Run does the items one by one and backwards, as no result may depend on their order.
func (c *kernelCall) Run(f *Frame, job *Job) error {
	for i := job.ItemCount - 1; i >= 0; i-- {
		job.Task(f, 0, i, i+1)
	}
	return nil
}

func (c *kernelCall) Resize(f *Frame, output int, shape schema.Shape) error {
	f.Out[output] = newPoisonedBuffer(c.outputs[output].Bytes(shape.Elements()))
	return nil
}

func newPoisonedBuffer(size int) []byte {
	return schema.BytesOf(slices.Repeat([]uint64{0x5a5a5a5a5a5a5a5a}, size/8+1))[:size:size]
}

func (c *kernelCall) run() ([][]byte, error) {
	n := &Node{
		Op: &schema.Operator{Options: c.options}, Numerics: cmp.Or(c.numerics, pal.Profiles()[0]), ISA: simd.Best(), Threads: c.threads, Compiler: c,
		Inputs: make([]*Tensor, max(len(c.inputs), c.op.Inputs+c.op.OptionalInputs)),
	}
	c.node = n
	f := &Frame{Runtime: c, Out: make([][]byte, len(c.outputs))}
	for i, t := range c.inputs {
		f.In = append(f.In, t.Data)
		if t.Name == "" {
			t.Data = nil
		}
		n.Inputs[i] = &Tensor{Tensor: t}
	}
	for _, t := range c.outputs {
		n.Outputs = append(n.Outputs, &Tensor{Type: t})
	}
	eval, err := c.op.Prepare(n)
	for i := 0; i < len(f.Out) && err == nil; i++ {
		if err = c.Reserve(int64(max(n.Outputs[i].Bytes(), n.Traits.ScratchBytes))); err == nil {
			err = c.Resize(f, i, n.Outputs[i].Shape)
		}
	}
	if err != nil {
		return nil, err
	}
	f.SharedScratch, f.PerWorkerScratch = newPoisonedBuffer(n.Traits.ScratchBytes), [][]byte{newPoisonedBuffer(n.Traits.WorkerScratchBytes)}
	return f.Out, eval(f)
}

// newSequenceTensor returns an int8 input that counts up from 1, with a period that no dimension shares.
func newSequenceTensor(shape ...int) schema.Tensor {
	t := schema.Tensor{Type: schema.Int8, Shape: shape, Data: newPoisonedBuffer(schema.Shape(shape).Elements())}
	for i := range t.Data {
		t.Data[i] = byte(i%251 + 1)
	}
	return t
}

// newInputInts returns an int64 vector that is not constant.
func newInputInts(values ...int64) schema.Tensor {
	return schema.Tensor{Type: schema.Int64, Shape: schema.Shape{len(values)}, Data: schema.BytesOf(append(values, 0))[:8*len(values)]}
}

func newConstantInts(values ...int64) schema.Tensor {
	t := newInputInts(values...)
	t.Name = "constant"
	return t
}

// newVector returns an input that is not constant.
func newVector[T schema.Element](typ schema.Type, values ...T) schema.Tensor {
	return schema.Tensor{Type: typ, Shape: schema.Shape{len(values)}, Data: schema.BytesOf(values)}
}

func withScale(t schema.Tensor, scale float32, zeroPoint int64) schema.Tensor {
	t.Quantization = &schema.Quantization{Scales: []float32{scale}, ZeroPoints: []int64{zeroPoint}}
	return t
}

func asConstant(t schema.Tensor) schema.Tensor {
	t.Name = "constant"
	return t
}
