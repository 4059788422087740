package quantize

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/interp/internal/constants"
	"github.com/tflrun/tflrun/interp/quantize/internal/linalg"
	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/interp/quantize/internal/weights"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// weightCacheKey identifies quantized weights by their source and by how they are quantized.
type weightCacheKey struct {
	buffer       constants.Buffer
	shape        string
	format       weights.Format
	estimator    weights.Estimator
	rotationSize int
}

// encodedWeights is the content of a quantized weight tensor.
type encodedWeights struct {
	params weights.Params
	data   []byte
}

// weightsKey identifies a tensor of quantized weights in a subgraph.
type weightsKey struct {
	tensor, axis int
	scales       string
	data         *byte
}

// layerWeights holds the quantized weights of one operator.
type layerWeights struct {
	encodedWeights
	shape  schema.Shape
	format weights.Format
	// values is what data encodes. It is nil if data comes from a cache.
	values []float32
	// biasOffsets is nil unless the weights were fitted to this operator, and it has a bias.
	biasOffsets []float32
	// isFixed restricts a fit to the bias.
	isFixed bool
}

// maxRecoveryError is ai-edge-quantizer's tolerance for recipe.Recovery.
const maxRecoveryError = 1e-4

// chooseEstimator returns the estimator for weights that are not fitted to data.
func chooseEstimator(config recipe.Config) weights.Estimator {
	switch {
	case config.Algorithm == recipe.OCTAV:
		return weights.OCTAV
	case config.Algorithm == recipe.Recovery:
		return weights.Spacing
	case config.Algorithm == recipe.MSE:
		return weights.RMS
	case config.Algorithm != recipe.MinMax && config.WeightType == schema.Int2:
		return weights.Search
	}
	// Clipping shrinks a layer's outputs. Unless a fit corrects that, it costs a deep network more than finer steps gain.
	return weights.MinMax
}

// quantizeWeights quantizes the float weights of n. op is its operator in the rewritten graph, with the final inputs.
func (r *rewriter) quantizeWeights(n *node, op *schema.Operator) (w *layerWeights, err error) {
	source, config := r.graph.Tensors[n.weights], n.config
	w = &layerWeights{shape: source.Shape}
	w.format = weights.Format{Type: config.WeightType, Axis: r.getScaleAxis(n), BlockSize: config.BlockSize, IsAsymmetric: config.AsymmetricWeights}
	if config.BlockSize > 0 && w.shape[1]%config.BlockSize != 0 {
		return nil, fmt.Errorf("block size %d does not divide the last dimension, %d, of weights %q: choose another block size, or skip the layer",
			config.BlockSize, w.shape[1], source.Name)
	}
	key := weightCacheKey{
		buffer: r.constants[n.weights].GetBuffer(), shape: fmt.Sprint(w.shape), format: w.format,
		estimator: chooseEstimator(config), rotationSize: r.getRotationSize(n),
	}
	cached := r.builtWeights[key]
	canFit := r.canFit(n)
	if cached == nil && !canFit {
		cached = r.weightCache[key]
	}
	if cached != nil {
		r.builtWeights[key] = cached
		w.encodedWeights = *cached
		return w, nil
	}
	if w.values, err = r.loadWeights(n); err != nil {
		return nil, err
	}
	isFitted := false
	if canFit {
		if isFitted, err = r.fitWeights(n, op.Inputs[0], w); err != nil {
			return nil, err
		}
	}
	if config.WeightType == schema.Float16 {
		w.data = weights.EncodeFloats(w.values, schema.Float16)
	} else {
		if !isFitted {
			w.params = weights.ChooseParams(w.values, w.shape, w.format, key.estimator, r.Workers)
		}
		if config.Algorithm == recipe.Recovery {
			if maxError := weights.ComputeMaxError(w.values, w.shape, w.format, w.params); maxError > maxRecoveryError {
				return nil, fmt.Errorf("weights %q are not dequantized %v values: dequantized_weight_recovery changes them by up to %.3g, above the tolerance of %g",
					source.Name, config.WeightType, maxError, maxRecoveryError)
			}
		}
		if w.data, err = weights.Encode(w.values, w.shape, w.format, w.params, r.Workers); err != nil {
			return nil, err
		}
	}
	r.builtWeights[key] = new(w.encodedWeights)
	if !isFitted {
		r.weightCache[key] = r.builtWeights[key]
	}
	return w, nil
}

// loadWeights returns the read-only float weights of n, after any rotation.
func (r *rewriter) loadWeights(n *node) ([]float32, error) {
	values, err := r.constants[n.weights].LoadValues(r.ctx)
	if size := r.getRotationSize(n); err == nil && size > 1 {
		values = slices.Clone(values)
		weights.RotateHadamard(values, size)
	}
	return values, err
}

// addWeights returns the index of a tensor that holds w, the weights of n.
func (r *rewriter) addWeights(n *node, w *layerWeights) (int, error) {
	scales := w.params.Scales
	key := weightsKey{n.weights, w.format.Axis, string(schema.BytesOf(scales)), &w.data[0]}
	if index, ok := r.quantizedWeights[key]; ok {
		return index, nil
	}
	source := r.graph.Tensors[n.weights]
	var q *schema.Quantization
	switch blockSize := w.format.BlockSize; {
	case blockSize > 0:
		if ranges.ComputeMaxAbs(ranges.NewCalculator().ComputeRange(scales)) > maxFloat16 {
			return 0, fmt.Errorf("weights %q need a block scale that exceeds the float16 range", source.Name)
		}
		tensor := &schema.Tensor{Name: source.Name, Type: schema.Float16, Shape: schema.Shape{w.shape[0], w.shape[1] / blockSize}, Data: weights.EncodeFloats(scales, schema.Float16)}
		q = &schema.Quantization{Blocks: &schema.BlockwiseQuantization{Scales: r.addTensor(tensor, "scales"), ZeroPoints: schema.Absent, Size: blockSize}}
	case !w.format.IsFloat():
		q = newSymmetricQuantization(scales, max(w.format.Axis, 0))
		for i, zeroPoint := range w.params.ZeroPoints {
			q.ZeroPoints[i] = int64(zeroPoint)
		}
	}
	r.quantizedWeights[key] = r.addConstant(n.weights, cloneWithType(source, w.format.Type, q, w.data))
	return r.quantizedWeights[key], nil
}

func newSymmetricQuantization(scales []float32, axis int) *schema.Quantization {
	return &schema.Quantization{Scales: scales, ZeroPoints: make([]int64, len(scales)), Axis: axis}
}

// replaceWeights quantizes the weights of an operator whose activations stay float32.
func (r *rewriter) replaceWeights(n *node, op *schema.Operator) (err error) {
	if n.Code == schema.OpFullyConnected && r.getRotationSize(n) > 1 {
		if op.Inputs[0], err = r.rotateInput(n, op.Inputs[0]); err != nil {
			return err
		}
	}
	if n.form == Dynamic && n.config.BlockSize == 0 && allowsFitting(n.config) {
		op.Options = withAsymmetricInputs(op.Options)
	}
	w, err := r.quantizeWeights(n, op)
	if err != nil {
		return err
	}
	if n.form == Dynamic && n.Code == schema.OpDepthwiseConv2D && n.config.PerTensor {
		// LiteRT's hybrid kernel reads one scale per channel, even if the tensor has only one.
		w.format.Axis = n.rule.Weights.ChannelAxis
		w.params.Scales = slices.Repeat(w.params.Scales, r.countOutputChannels(n))
	}
	if n.form == WeightOnly {
		op.Inputs[n.rule.Weights.Input], err = r.addExpandedWeights(n, w)
	} else {
		op.Inputs[n.rule.Weights.Input], err = r.addWeights(n, w)
	}
	switch {
	case err != nil:
	case w.biasOffsets != nil:
		err = r.replaceFloatBias(n, op, w)
	case n.form == Dynamic && n.bias != schema.Absent && len(r.constants[n.bias].Expansion) > 0:
		// XNNPACK rejects a float16 bias with integer weights.
		op.Inputs[n.rule.Weights.Bias], err = r.convertOperand(n.bias, floatParams)
	}
	return err
}

// addExpandedWeights returns the index of a float32 tensor with the values of w, the weights of n.
func (r *rewriter) addExpandedWeights(n *node, w *layerWeights) (int, error) {
	index, err := r.addWeights(n, w)
	if err != nil || w.format.Type == schema.Float32 {
		return index, err
	}
	if _, ok := r.dequantizedWeights[index]; !ok {
		r.dequantizedWeights[index] = r.addVariant(n.weights, floatParams, "dequantized")
		r.addConversion(index, r.dequantizedWeights[index])
	}
	return r.dequantizedWeights[index], nil
}

// replaceFloatBias gives op, the operator of n, a float32 bias with the correction for its weights w.
func (r *rewriter) replaceFloatBias(n *node, op *schema.Operator, w *layerWeights) error {
	bias, err := r.loadBias(n, w)
	if err != nil {
		return err
	}
	if params, isQuantized := r.getRequiredLogitParams(n); isQuantized {
		roundLogitsUp(bias, params)
	}
	op.Inputs[n.rule.Weights.Bias] = r.addConstant(n.bias, cloneWithType(r.graph.Tensors[n.bias], schema.Float32, nil, schema.BytesOf(bias)))
	return nil
}

// withAsymmetricInputs makes LiteRT's builtin kernels quantize each input row as XNNPACK always does. That is more accurate,
// and weights that are fitted to the rounding errors of one runtime then suit the others.
func withAsymmetricInputs(options any) any {
	switch o := options.(type) {
	case *schema.FullyConnectedOptions:
		asymmetric := *o
		asymmetric.AsymmetricInputs = true
		return &asymmetric
	case *schema.BatchMatMulOptions:
		asymmetric := *o
		asymmetric.AsymmetricInputs = true
		return &asymmetric
	}
	return options
}

// loadBias returns a copy of the bias of n, with the correction for its weights w.
func (r *rewriter) loadBias(n *node, w *layerWeights) ([]float32, error) {
	bias, err := r.constants[n.bias].LoadValues(r.ctx)
	bias = slices.Clone(bias)
	if err == nil && w.biasOffsets != nil {
		linalg.Add(bias, w.biasOffsets)
	}
	return bias, err
}

// quantizeLinear quantizes the weights and bias of a statically quantized operator, and returns the parameters of its
// output.
func (r *rewriter) quantizeLinear(
	n *node, op *schema.Operator, input, output pal.QuantizationParams, layer *Layer,
) (_ pal.QuantizationParams, err error) {
	w := &layerWeights{}
	source := r.constants[n.weights]
	if !source.IsFloat() {
		w.params.Scales = source.Source.Quantization.Scales
	} else if w, err = r.quantizeWeights(n, op); err != nil {
		return floatParams, err
	}
	if n.bias != schema.Absent {
		if err := r.quantizeBias(n, op, w, input, output, layer); err != nil {
			return floatParams, err
		}
	}
	output.Scale = max(output.Scale, input.Scale*slices.Max(w.params.Scales)/maxRescaleFactor)
	index := source.SourceIndex
	if source.IsFloat() {
		index, err = r.addWeights(n, w)
	}
	op.Inputs[n.rule.Weights.Input] = index
	return output, err
}
