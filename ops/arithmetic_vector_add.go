package ops

import (
	"bytes"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
)

// newVectorAddEval returns the Eval of TFLite's optimized ADD, whose SIMD loop computes vector and whose scalar remainder
// loop computes scalar.
func (a arithmeticNode) newVectorAddEval(scalar pal.AddParams, vector pal.VectorAdd) (Eval, error) {
	n, kernels := a.Node, elementwise.Select(a.ISA)
	n.declareRequantization(scalar.Output, scalar.Bounds, scalar.A, scalar.B)
	vectorMap := kernels.NewQuantizedAdd(vector.AddParams, a.out.Type)
	eval, err := newElementwiseEval(n, vectorMap)
	remainderCount := vector.RunLength % vector.VectorLength
	if err != nil || remainderCount == 0 {
		return eval, err
	}
	scalarMap := kernels.NewQuantizedAdd(scalar, a.out.Type)
	if a.out.Type.Size() == 1 && areByteMapsEqual(vectorMap, scalarMap) {
		return eval, nil
	}
	// An output now depends on its index, so the node is no lookup table or row function.
	n.Traits.LUT, n.Traits.ComposeLUT, n.Traits.Views, n.Traits.Rows = nil, nil, nil, nil
	out := n.Outputs[0]
	if n.Inputs[0].Elements() == vector.RunLength && n.Inputs[1].Elements() == vector.RunLength {
		return newEvalWithRemainder(n, vectorMap, scalarMap, vector.VectorLength), nil
	}
	// Only 8-bit operands are broadcast. The scalar pass runs first, because the vector pass may overwrite an input.
	scalarPass := newBroadcastEval(n, scalarMap, out.Shape,
		elementwise.Operand{Shape: n.Inputs[0].Shape, Data: n.Inputs[0].Data}, elementwise.Operand{Shape: n.Inputs[1].Shape, Data: n.Inputs[1].Data})
	scalarOutput := reserveScratchBuffer(n, out.Bytes())
	return func(f *Frame) error {
		output, scalarValues := f.Out[0], scalarOutput(f)
		f.Out[0] = scalarValues
		err := scalarPass(f)
		f.Out[0] = output
		if err != nil {
			return err
		}
		if err := eval(f); err != nil {
			return err
		}
		for end := vector.RunLength; end <= len(output); end += vector.RunLength {
			copy(output[end-remainderCount:end], scalarValues[end-remainderCount:end])
		}
		return nil
	}, nil
}

// areByteMapsEqual reports whether two Maps give the same byte for every pair of 8-bit operands.
func areByteMapsEqual(first, second *elementwise.Map) bool {
	var operand, firstResults, secondResults [256]byte
	for value := range 256 {
		for i := range operand {
			operand[i] = byte(value)
		}
		first.Apply(firstResults[:], identityLUT[:], operand[:])
		second.Apply(secondResults[:], identityLUT[:], operand[:])
		if !bytes.Equal(firstResults[:], secondResults[:]) {
			return false
		}
	}
	return true
}
