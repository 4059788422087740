package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// hasFloat16Output reports whether output 0 exists and is float16.
func (n *Node) hasFloat16Output() bool {
	return len(n.Outputs) > 0 && n.Outputs[0].Type == schema.Float16
}

// prepareInFloat32 calls prepare with output 0, which is float16, and every float16 input described as float32. The result
// is rounded to float16 once.
func prepareInFloat32(n *Node, prepare func(*Node) (Eval, error)) (Eval, error) {
	kernels := elementwise.Select(n.ISA)
	widen, narrow := kernels.NewCast(schema.Float16, schema.Float32), kernels.NewCast(schema.Float32, schema.Float16)
	wide := *n
	wide.Inputs, wide.Outputs = slices.Clone(n.Inputs), slices.Clone(n.Outputs)
	wide.Outputs[0] = describeAsFloat32(n.Outputs[0])
	for i, t := range n.Inputs {
		if t == nil || t.Type != schema.Float16 {
			continue
		}
		wide.Inputs[i] = describeAsFloat32(t)
		if t.IsConstant() {
			if err := n.Compiler.Reserve(4 * int64(t.Elements())); err != nil {
				return nil, err
			}
			wide.Inputs[i].Data = memory.Aligned(4 * t.Elements())
			widen.Apply(wide.Inputs[i].Data, t.Data)
		}
	}
	eval, err := prepare(&wide)
	if err == nil && wide.Traits.Convolution != nil {
		eval, err = wide.Traits.Convolution.Plan(&wide, nil)
	}
	if err != nil {
		return nil, err
	}
	// The other traits describe the float32 operands.
	n.Traits = Traits{MACs: wide.Traits.MACs, ScratchBytes: wide.Traits.ScratchBytes, WorkerScratchBytes: wide.Traits.WorkerScratchBytes}
	n.Outputs[0].Shape = wide.Outputs[0].Shape
	for i, t := range wide.Inputs {
		switch {
		case t == n.Inputs[i]:
		case t.IsConstant():
			eval = withReplacedInput(i, eval, func(*Frame) []byte { return t.Data })
		default:
			eval = withConvertedInput(n, i, t.Type, eval, func(dst, src []byte) { widen.Apply(dst, src) })
		}
	}
	return withConvertedOutput(n, 0, schema.Float32, eval, func(dst, src []byte) { narrow.Apply(dst, src) }), nil
}

func describeAsFloat32(t *Tensor) *Tensor {
	wide := *t
	wide.Type = schema.Float32
	return &wide
}
