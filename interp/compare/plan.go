package compare

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/classes"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/internal/quality"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// plan lists the tensors and operators to measure. All workers share it.
type plan struct {
	Options
	candidate, reference *graph
	// dequantized is nil unless the reference is the candidate converted to float.
	dequantized *dequantizedModel
	// original is nil unless the reference is an equalized copy of it. It then provides the expected outputs, since
	// equalization moves the limit of a RELU6.
	original *interp.Model
	notes    []string
	isa      *simd.ISA
	// matches is indexed by candidate tensor.
	matches []tensorMatch

	probes []*probe
	// probesByTensor is indexed by candidate tensor, and isReferenceProbed by reference tensor.
	probesByTensor    []*probe
	isReferenceProbed []bool
	// isolatedPairs is indexed by candidate operator, and isolatedReferences by reference operator. An element is nil
	// if the operator does not run in isolation.
	isolatedPairs      []*isolatedPair
	isolatedReferences []*isolatedOperator
	effects            effectPlan
	// tensorBytes estimates the tensor memory of one worker. It determines the chunk size, so it must not depend on the
	// machine.
	tensorBytes int64
}

// probe is a candidate tensor whose error against a reference tensor is measured.
type probe struct {
	tensorMatch
	candidateTensor int
	// index is the probe's index in plan.probes and in the slices of measurements.
	index int
	// quantizer is nil unless the tensor has per-tensor quantization.
	quantizer *tensorQuantizer
	// significantRange bounds the expected values in the local error, since the consumers cannot tell others from its limits.
	// effectRange does so in the effect.
	significantRange, effectRange pal.Interval
	// classCount is the length of each row of a classification output, and 0 for other tensors.
	classCount int
	// layout is nil unless the tensor is an output.
	layout *quality.Layout
}

// tensorQuantizer converts between floats and the quantized values of one tensor.
type tensorQuantizer struct {
	pal.QuantizationParams
	// rangeMin and rangeMax are the dequantized limits of the integer type.
	rangeMin, rangeMax   float64
	quantize, dequantize *elementwise.Map
}

// newTensorQuantizer returns nil unless tensor has per-tensor quantization.
func newTensorQuantizer(isa *simd.ISA, tensor *schema.Tensor) *tensorQuantizer {
	rangeMin, rangeMax, ok := computeRepresentableRange(tensor)
	if !ok || !ops.Quantized.Has(tensor.Type) {
		return nil
	}
	params := getQuantizationParams(tensor)
	kernels := elementwise.Select(isa)
	return &tensorQuantizer{
		QuantizationParams: params,
		rangeMin:           rangeMin,
		rangeMax:           rangeMax,
		quantize:           kernels.NewQuantize(pal.ElementwiseRules{}.NewQuantizer(params), tensor.Type),
		dequantize:         kernels.NewDequantize(pal.Dequantizer{QuantizationParams: params}),
	}
}

// getClipThresholds returns the values beyond which quantization saturates. q is nil for an unquantized tensor.
func (q *tensorQuantizer) getClipThresholds() (minValue, maxValue float32) {
	if q == nil {
		return -math.MaxFloat32, math.MaxFloat32
	}
	halfScale := float64(q.Scale) / 2
	return float32(q.rangeMin - halfScale), float32(q.rangeMax + halfScale)
}

func newPlan(ctx context.Context, candidate, reference *interp.Model, options Options) (p *plan, err error) {
	p = &plan{Options: options}
	if reference, err = p.resolveReference(ctx, candidate, reference); err != nil {
		return nil, err
	}
	if !haveCompatibleShapes(candidate.Inputs(), reference.Inputs()) {
		return nil, fmt.Errorf("the input shapes differ: %s in the model, and %s in the reference",
			formatShapes(candidate.Inputs()), formatShapes(reference.Inputs()))
	}
	if p.isa, err = simd.Lookup(candidate.ISA()); err != nil {
		return nil, err
	}
	if p.candidate, err = newGraph(candidate); err != nil {
		return nil, err
	}
	if p.reference, err = newGraph(reference); err != nil {
		return nil, err
	}
	p.matches = pairTensors(p.candidate, p.reference, p.dequantized != nil || p.candidate.Subgraph == p.reference.Subgraph)
	p.addProbes()
	if !slices.ContainsFunc(p.candidate.Outputs, p.isProbed) {
		return nil, fmt.Errorf("no output can be paired: the output shapes are %s in the model, and %s in the reference",
			formatShapes(candidate.Outputs()), formatShapes(reference.Outputs()))
	}
	if err := p.describeOutputs(); err != nil {
		return nil, err
	}
	p.addIsolatedPairs()
	return p, nil
}

func (p *plan) isProbed(candidateTensor int) bool { return p.probesByTensor[candidateTensor] != nil }

func formatShapes(tensors []interp.TensorInfo) string {
	shapes := make([]string, len(tensors))
	for i, tensor := range tensors {
		shapes[i] = tensor.Shape.String()
	}
	return strings.Join(shapes, " ")
}

// haveCompatibleShapes reports whether two models can accept the same samples.
func haveCompatibleShapes(candidateInputs, referenceInputs []interp.TensorInfo) bool {
	if len(candidateInputs) != len(referenceInputs) {
		return false
	}
	for referencePosition, candidatePosition := range inputs.MatchInputs(candidateInputs, referenceInputs) {
		candidate := candidateInputs[candidatePosition]
		reference := referenceInputs[referencePosition]
		if !areEqualOnStaticAxes(candidate.Shape, candidate.ShapeSignature, reference.Shape, reference.ShapeSignature) {
			return false
		}
	}
	return true
}

// areEqualOnStaticAxes reports whether two shapes have the same rank, and the same size on each axis that is dynamic in
// neither shape signature.
func areEqualOnStaticAxes(shapeA, signatureA, shapeB, signatureB schema.Shape) bool {
	if len(shapeA) != len(shapeB) {
		return false
	}
	isDynamic := func(signature schema.Shape, axis int) bool { return axis < len(signature) && signature[axis] < 0 }
	for axis := range shapeA {
		if shapeA[axis] != shapeB[axis] && !isDynamic(signatureA, axis) && !isDynamic(signatureB, axis) {
			return false
		}
	}
	return true
}

// bytesPerProbedValue is five float32 copies: the saved reference value, one in each model, and one each in the
// isolated producer and consumer.
const bytesPerProbedValue = 20

// effectBytesPerProbedValue is three more copies: two local errors, and the value in the model that they are injected into.
const effectBytesPerProbedValue = 12

// addProbes creates a probe for each paired input, layer and output, and sets tensorBytes.
func (p *plan) addProbes() {
	candidate := p.candidate
	p.probesByTensor = make([]*probe, len(candidate.Tensors))
	p.isReferenceProbed = make([]bool, len(p.reference.Tensors))
	// A worker can read only graph inputs and operator outputs.
	isObservable := func(g *graph, tensor int) bool {
		return g.isConvertibleToFloat(tensor) && (g.getProducer(tensor) != nil || slices.Contains(g.Inputs, tensor))
	}
	p.tensorBytes = 1 // Run divides by it.
	for _, input := range candidate.model.Inputs() {
		p.tensorBytes += int64(input.Type.Bytes(input.Shape.Elements()))
	}
	probedInputs := slices.DeleteFunc(slices.Clone(candidate.Inputs), func(input int) bool { return !candidate.isFloatOrQuantized(input) })
	for _, tensor := range slices.Concat(probedInputs, candidate.listLayers(), candidate.Outputs) {
		match := p.matches[tensor]
		if p.isProbed(tensor) || match.method == "" || !isObservable(candidate, tensor) || !isObservable(p.reference, match.referenceTensor) {
			continue
		}
		significantRange, effectRange := candidate.findSignificantRanges(tensor)
		p.probesByTensor[tensor] = &probe{
			tensorMatch:      match,
			candidateTensor:  tensor,
			index:            len(p.probes),
			quantizer:        newTensorQuantizer(p.isa, candidate.Tensors[tensor]),
			significantRange: significantRange,
			effectRange:      effectRange,
		}
		p.probes = append(p.probes, p.probesByTensor[tensor])
		p.isReferenceProbed[match.referenceTensor] = true
		p.tensorBytes += bytesPerProbedValue * int64(candidate.properties[tensor].shape.Elements())
	}
}

// describeOutputs sets the layout of each output's probe, and marks those that hold class scores.
func (p *plan) describeOutputs() error {
	candidate := p.candidate
	layouts, err := quality.NewLayouts(candidate.model)
	if err != nil {
		return err
	}
	for position, output := range candidate.model.Outputs() {
		if !p.isProbed(output.Index) {
			continue
		}
		p.probesByTensor[output.Index].layout = layouts[position]
		// An output with the shape of an input is taken to be a reconstruction, as in an autoencoder.
		hasInputShape := slices.ContainsFunc(candidate.model.Inputs(), func(input interp.TensorInfo) bool { return slices.Equal(input.Shape, output.Shape) })
		isClassification := classes.IsProbabilityTensor(candidate.Subgraph, output.Index) || !hasInputShape
		classCount := classes.Count(output)
		if classCount > 1 && candidate.isFloatOrQuantized(output.Index) && isClassification {
			p.probesByTensor[output.Index].classCount = classCount
		}
	}
	return nil
}
