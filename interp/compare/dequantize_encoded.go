package compare

import (
	"context"
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/extract"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// This file converts the weights whose values do not follow from their tensor alone.

// convertDecodedWeights turns each quantized output of the TFLM_DECODE operator op into a float constant. op writes to a
// new tensor instead, which nothing reads.
func (m *dequantizedModel) convertDecodedWeights(original, converted *schema.Subgraph, op *schema.Operator) error {
	model, err := interp.CompileModel(extract.BuildModel(m.Model, original, op, nil))
	if err != nil {
		return err
	}
	it, err := model.NewInterpreter()
	if err != nil {
		return err
	}
	defer it.Close()
	if err := it.Invoke(context.Background()); err != nil {
		return err
	}
	op.Outputs = slices.Clone(op.Outputs)
	for position, index := range op.Outputs {
		decoded := *original.Tensors[index]
		if decoded.Quantization == nil {
			continue
		}
		decoded.Data = it.Output(position).Bytes()
		if converted.Tensors[index], err = m.convertTensor(original, &decoded); err != nil {
			return err
		}
		op.Outputs[position] = len(converted.Tensors)
		converted.Tensors = append(converted.Tensors, original.Tensors[index])
	}
	return nil
}

// applyQuantSpec gives the FULLY_CONNECTED operator op float weights that include the zero point of its quant_spec.
func (m *dequantizedModel) applyQuantSpec(original, converted *schema.Subgraph, op *schema.Operator, spec []byte) error {
	zeroPoint, _, err := ops.ParseQuantSpec(spec)
	if err != nil {
		return err
	}
	index := op.Inputs[1]
	if converted.Tensors[index], err = m.convertTensor(original, original.Tensors[index]); err != nil {
		return err
	}
	scales, weights := original.Tensors[index].Quantization.Scales, schema.View[float32](converted.Tensors[index].Data)
	for i := range weights {
		weights[i] -= zeroPoint * scales[i/(len(weights)/len(scales))]
	}
	return nil
}
