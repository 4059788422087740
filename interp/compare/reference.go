package compare

import (
	"context"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/equalize"
	"github.com/tflrun/tflrun/schema"
)

// resolveReference returns the model whose tensors the candidate's are compared with: given, or the dequantized candidate
// if given is nil.
//
// Cross-layer equalization rescales the channels of intermediate tensors. If the quantizer recorded one in candidate, the
// result is given with the same rescaling, and p.original is set to given.
func (p *plan) resolveReference(ctx context.Context, candidate, given *interp.Model) (reference *interp.Model, err error) {
	if given == nil {
		if p.dequantized, err = dequantizeModel(candidate, p.Limits.Memory); err != nil {
			return nil, err
		}
		if p.dequantized.convertedTensorCount == 0 {
			return nil, fmt.Errorf("the model has no quantized tensor; specify a model to compare it with in %v", option.ReferenceModel)
		}
		if reference, err = compileLike(p.dequantized.Model, candidate, p.Limits); err != nil {
			return nil, dequantizeError{err}
		}
		return reference, nil
	}
	equalized, err := equalize.Reapply(ctx, given.Schema(), candidate.Schema())
	if err != nil {
		p.notes = append(p.notes, "The model's channels were rescaled by cross-layer equalization, but it was not quantized from this reference, so only the outputs are comparable.")
		return given, ctx.Err()
	}
	if equalized == given.Schema() {
		return given, nil
	}
	p.original = given
	p.notes = append(p.notes, "The model's channels were rescaled by cross-layer equalization, so its layers are compared with the reference rescaled in the same way.")
	return compileLike(equalized, given, p.Limits)
}

// compileLike compiles parsed with the options, the signature and the input shapes of original.
func compileLike(parsed *schema.Model, original *interp.Model, limits interp.Limits) (*interp.Model, error) {
	var shapes []schema.Shape
	for _, input := range original.Inputs() {
		shapes = append(shapes, input.Shape)
	}
	options := slices.Concat(copyCompileOptions(original, limits), original.StateOptions(), []interp.Option{
		interp.WithInputShapes(shapes...), interp.WithThreads(original.Threads()), interp.WithOperators(original.OperatorDefinitions()...),
	})
	signatureIndex := slices.IndexFunc(parsed.Signatures, func(signature schema.Signature) bool { return signature.Subgraph == original.Subgraph() })
	if signatureIndex >= 0 {
		options = append(options, interp.WithSignature(parsed.Signatures[signatureIndex].Key))
	}
	return interp.CompileModel(parsed, options...)
}

// copyCompileOptions returns options that select limits, and the numerics profile and instruction set of model.
func copyCompileOptions(model *interp.Model, limits interp.Limits) []interp.Option {
	return []interp.Option{interp.WithNumerics(model.Numerics()), interp.WithISA(model.ISA()), interp.WithLimits(limits)}
}
