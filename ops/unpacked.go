package ops

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/vector"
	"github.com/tflrun/tflrun/schema"
)

// getUnpackedElementSize returns the size in bytes of an element of t while an operator copies it. Sub-byte elements are copied as bytes.
func getUnpackedElementSize(t *Tensor) int { return max(t.Type.Size(), 1) }

// withUnpackedOperands wraps an Eval that copies bytes, so that it reads and writes sub-byte operands through int8 copies in scratch
// memory.
func withUnpackedOperands(n *Node, eval Eval) Eval {
	for i, t := range n.Inputs {
		if t != nil && t.Type.Size() == 0 {
			kernels, packedType := vector.Select(n.ISA), t.Type
			eval = withConvertedInput(n, i, schema.Int8, eval, func(dst, src []byte) { kernels.Unpack(schema.View[int8](dst), src, packedType, 0) })
		}
	}
	for i, t := range n.Outputs {
		if packedType := t.Type; packedType.Size() == 0 {
			eval = withConvertedOutput(n, i, schema.Int8, eval, func(dst, src []byte) { pal.Pack(dst, schema.View[int8](src), packedType) })
		}
	}
	return eval
}

// withConvertedInput wraps eval, so that it reads the result of convert, of type convertedType, instead of the given input.
func withConvertedInput(n *Node, input int, convertedType schema.Type, eval Eval, convert func(dst, src []byte)) Eval {
	converted := n.ReserveScratch(convertedType.Bytes(n.Inputs[input].Elements()))
	return withReplacedInput(input, eval, func(f *Frame) []byte {
		convert(f.Scratch(converted), f.In[input])
		return f.Scratch(converted)
	})
}

// withReplacedInput wraps eval, so that it reads the result of getReplacement instead of the given input.
func withReplacedInput(input int, eval Eval, getReplacement bufferFunc) Eval {
	return func(f *Frame) error {
		original := f.In[input]
		f.In[input] = getReplacement(f)
		err := eval(f)
		f.In[input] = original
		return err
	}
}

// withConvertedOutput wraps eval, so that it writes values of type computedType, from which convert fills the given output.
func withConvertedOutput(n *Node, output int, computedType schema.Type, eval Eval, convert func(dst, src []byte)) Eval {
	computed := n.ReserveScratch(computedType.Bytes(n.Outputs[output].Elements()))
	return func(f *Frame) error {
		original := f.Out[output]
		f.Out[output] = f.Scratch(computed)
		err := eval(f)
		convert(original, f.Out[output])
		f.Out[output] = original
		return err
	}
}

// subByteIntegers holds the types with several values in a byte.
const subByteIntegers = Int2 | Int4 | 1<<schema.Uint4

// getUnpackedType returns the type in which microkernels read and write values of type t.
func getUnpackedType(t schema.Type) schema.Type {
	if subByteIntegers.Has(t) {
		return schema.Int8
	}
	return t
}
