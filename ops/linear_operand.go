package ops

import (
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/vector"
	"github.com/tflrun/tflrun/schema"
)

// bufferFunc returns a buffer whose address is known only during Eval.
type bufferFunc func(f *Frame) []byte

func newInputBuffer(inputIndex int) bufferFunc {
	return func(f *Frame) []byte { return f.In[inputIndex] }
}

func getOutputBuffer(f *Frame) []byte { return f.Out[0] }

func reserveScratchBuffer(n *Node, bytes int) bufferFunc {
	region := n.ReserveScratch(bytes)
	return func(f *Frame) []byte { return f.Scratch(region) }
}

// operand is a constant, in data, or a value that is known only during Eval, in buffer. The zero value is an absent operand.
type operand struct {
	data   []byte
	buffer bufferFunc
}

func (o operand) isDynamic() bool { return o.buffer != nil }

func (o operand) getBytes(f *Frame) []byte {
	if o.isDynamic() {
		return o.buffer(f)
	}
	return o.data
}

func newInputOperand(n *Node, inputIndex int) operand {
	if n.Inputs[inputIndex].IsConstant() {
		return operand{data: n.Inputs[inputIndex].Data}
	}
	return operand{buffer: newInputBuffer(inputIndex)}
}

// convertOperand returns an operand of dstBytes that convert computes from src: immediately if src is constant, and
// otherwise in the prologue.
func (l *linear) convertOperand(src operand, dstBytes int, convert func(dst, src []byte)) (operand, error) {
	if src.isDynamic() {
		dst := reserveScratchBuffer(l.n, dstBytes)
		l.prologue = append(l.prologue, func(f *Frame) error {
			convert(dst(f), src.buffer(f))
			return nil
		})
		return operand{buffer: dst}, nil
	}
	if err := l.n.Compiler.Reserve(int64(dstBytes)); err != nil {
		return operand{}, err
	}
	data := memory.Aligned(dstBytes)
	convert(data, src.data)
	return operand{data: data}, nil
}

// widenWeights converts int2 and int4 weights to int8, and float16 weights to float32.
func (l *linear) widenWeights() (err error) {
	storedType := l.arithmetic.Weights
	var convert func(dst, src []byte)
	switch storedType {
	case schema.Int4, schema.Int2:
		kernels := vector.Select(l.n.ISA)
		l.arithmetic.Weights = schema.Int8
		convert = func(dst, src []byte) { kernels.Unpack(schema.View[int8](dst), src, storedType, 0) }
	case schema.Float16:
		cast := elementwise.Select(l.n.ISA).NewCast(storedType, schema.Float32)
		l.arithmetic.Weights = schema.Float32
		convert = func(dst, src []byte) { cast.Apply(dst, src) }
	default:
		return nil
	}
	l.weights, err = l.convertOperand(l.weights, l.arithmetic.Weights.Bytes(l.weightsTensor.Elements()), convert)
	return err
}
