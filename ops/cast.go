package ops

import (
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// reinterpretableTypes holds the types whose bytes do not change in a cast to the other signedness.
const reinterpretableTypes = Quantized | Int32 | Int64 | Uint16 | Uint32 | Uint64

// Cast converts each number to another type. It ignores quantization parameters.
var Cast = &Operator{
	Code: schema.OpCast, Inputs: 1, Outputs: 1, Types: Copyable | subByteIntegers,
	Notes: "a float beyond an integer type saturates", Prepare: prepareCast,
}

func prepareCast(n *Node) (Eval, error) {
	in, out := n.Inputs[0], n.Outputs[0]
	if err := out.WantType(Copyable | subByteIntegers); err != nil {
		return nil, err
	}
	if in.Type == out.Type {
		return prepareSameElements(n, in.Shape)
	}
	if reinterpretableTypes.Has(in.Type) && reinterpretableTypes.Has(out.Type) && in.Type.Size() == out.Type.Size() {
		n.Traits.Views = []View{{}}
		return newInputCopyEval(n, 0), n.SetShape(0, in.Shape)
	}
	if in.Type.Size() == out.Type.Size() && in.Type.Size() > 0 {
		n.Traits.InPlace = []int{0}
	}
	return newConversionEval(n, elementwise.Select(n.ISA).NewCast(getUnpackedType(in.Type), getUnpackedType(out.Type)), nil, 1), nil
}
