package ops

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// NumericVerify subtracts a float reference from a dequantized tensor. The converter inserts it into quantization debug
// models.
var NumericVerify = &Operator{
	Code: schema.OpCustom, CustomName: "NumericVerify", Inputs: 2, Outputs: 1, Types: Quantized | Float16,
	Notes:   "with log_if_failed, a difference beyond the tolerance is an error",
	Prepare: prepareNumericVerify,
}

func prepareNumericVerify(n *Node) (Eval, error) {
	in, reference := n.Inputs[0], n.Inputs[1]
	options, err := schema.ParseAttributes(n.Op.CustomOptions)
	tolerance, toleranceErr := options.Float("tolerance", 0)
	failsOnMismatch, flagErr := options.Bool("log_if_failed", false)
	if err := cmp.Or(err, toleranceErr, flagErr, reference.WantType(Float32), checkSameType(reference, n.Outputs[0]),
		reference.checkElementCount(in.Elements()), n.SetShape(0, slices.Clone(in.Shape))); err != nil {
		return nil, err
	}
	kernels := elementwise.Select(n.ISA)
	dequantize, subtract := kernels.NewCast(schema.Float16, schema.Float32), kernels.NewOperation(pal.Sub, schema.Float32, pal.Unbounded())
	var params pal.QuantizationParams
	if in.Type != schema.Float16 {
		if params, err = in.Coding(); err != nil {
			return nil, err
		}
		dequantize = kernels.NewDequantize(pal.Dequantizer{QuantizationParams: params})
	}
	const minCheckedTolerance = 0.1
	isChecked, maxDifference := failsOnMismatch && tolerance >= minCheckedTolerance, float32(tolerance)*params.Scale
	n.Traits.Stateful = isChecked // The check runs even if the output is unused.
	return func(f *Frame) error {
		dequantize.Apply(f.Out[0], f.In[0])
		subtract.Apply(f.Out[0], f.Out[0], f.In[1])
		if !isChecked {
			return nil
		}
		for i, difference := range Out[float32](f, 0) {
			if max(difference, -difference) > maxDifference {
				return fmt.Errorf("element %d of tensor %q differs from the reference %g by %g, more than the tolerance of %g",
					i, in.Name, In[float32](f, 1)[i], difference, maxDifference)
			}
		}
		return nil
	}, nil
}
