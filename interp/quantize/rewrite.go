package quantize

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// rewriter builds the quantized version of one subgraph. A float tensor can have several variants, one for each set of
// quantization parameters. The variant at the graph's interface, or else the one that the producer writes, keeps the
// tensor's index and name. The other variants are appended as new tensors.
type rewriter struct {
	*plan
	floatInputs, floatOutputs bool

	// out is the graph under construction.
	out *schema.Subgraph
	// operatorMap holds the index in out of each operator of the float graph, or schema.Absent once it is removed.
	operatorMap []int
	// producerParams holds the parameters with which each activation is produced. A missing entry means float32.
	producerParams map[int]pal.QuantizationParams
	// consumerParams holds the parameters that all consumers of a tensor require, or floatParams if they do not agree.
	consumerParams map[int]pal.QuantizationParams
	// activationVariants and constantVariants map each variant that exists so far to its tensor in out.
	activationVariants, constantVariants map[tensorVariant]int
	// replacements maps each float constant to its first quantized variant.
	replacements map[int]int
	// quantizedWeights deduplicates weight tensors, and dequantizedWeights maps those to their DEQUANTIZE outputs.
	quantizedWeights   map[weightsKey]int
	dequantizedWeights map[int]int
	// rotations holds the rotated activations and the Hadamard matrices.
	rotations map[rotationKey]int
	// origins maps each added variant of a tensor to its index in the float graph.
	origins map[int]int
	// tracker is nil unless weights are fitted.
	tracker       *activationTracker
	nameCounts    map[string]int
	isGraphOutput map[int]bool
	// hasIntegerTensors reports that an input, or an operator so far, has been quantized to integers.
	hasIntegerTensors bool

	layers []Layer
	notes  []string
}

// tensorVariant identifies a tensor of the float graph with one set of quantization parameters.
type tensorVariant struct {
	tensor int
	params pal.QuantizationParams
}

func newRewriter(p *plan) *rewriter {
	out := *p.graph
	out.Tensors = slices.Clone(out.Tensors)
	out.Operators = nil
	hasFixedInterface := p.calibration == nil || p.isCallee || p.hasFloatInterface
	r := &rewriter{
		plan:               p,
		floatInputs:        p.FloatInputs || hasFixedInterface,
		floatOutputs:       p.FloatOutputs || hasFixedInterface,
		out:                &out,
		producerParams:     map[int]pal.QuantizationParams{},
		consumerParams:     map[int]pal.QuantizationParams{},
		activationVariants: map[tensorVariant]int{},
		constantVariants:   map[tensorVariant]int{},
		replacements:       map[int]int{},
		quantizedWeights:   map[weightsKey]int{},
		dequantizedWeights: map[int]int{},
		rotations:          map[rotationKey]int{},
		origins:            map[int]int{},
		nameCounts:         map[string]int{},
		isGraphOutput:      map[int]bool{},
	}
	for _, t := range out.Tensors {
		r.nameCounts[t.Name] = 1
	}
	for _, index := range out.Outputs {
		r.isGraphOutput[index] = true
	}
	return r
}

func (r *rewriter) rewrite() (err error) {
	r.propagateConsumerParams()
	for _, index := range r.graph.Inputs {
		config := r.getInterfaceConfig(recipe.Input, index)
		if r.isFloat(index) && !r.floatInputs && config.Mode == recipe.Static && r.canQuantizeInterface(index, "input") {
			r.producerParams[index] = r.chooseOutputParams(config, index)
			r.out.Tensors[index] = cloneWithParams(r.graph.Tensors[index], r.producerParams[index])
			r.hasIntegerTensors = true
		}
		r.activationVariants[tensorVariant{index, r.producerParams[index]}] = index
	}
	if r.fitsWeights && r.calibration != nil {
		if r.tracker, err = newActivationTracker(r); err != nil {
			return err
		}
	}
	for _, n := range r.nodes {
		layer := Layer{Subgraph: r.subgraphIndex, Index: n.index, Operator: n.Name(), Form: n.form, Precision: FloatPrecision, Note: n.note}
		if n.form != Float {
			layer.Precision = getPrecision(n.config)
		}
		if err := r.emitOperator(n, &layer); err != nil {
			return wrapOperatorError(r.subgraphIndex, n.index, n.Operator, err)
		}
		if n.form != "" {
			layer.Name = r.graph.Tensors[n.Outputs[0]].Name
			r.layers = append(r.layers, layer)
			r.hasIntegerTensors = r.hasIntegerTensors || !n.hasFloatWeights()
		}
	}
	r.tracker = nil
	return r.ctx.Err()
}

// getInterfaceConfig returns the recipe's configuration for an input or output of the graph.
func (r *rewriter) getInterfaceConfig(operation string, index int) recipe.Config {
	config, _ := r.recipe.Resolve(operation, formatScope(r.graph, []int{index}))
	return config
}

// canQuantizeInterface reports whether a float input or output of the graph can be quantized, and adds a note if not.
func (r *rewriter) canQuantizeInterface(index int, role string) bool {
	if r.constants[index] == nil && !r.graph.Tensors[index].Variable && r.getStats(index).IsBounded() {
		return true
	}
	r.notes = append(r.notes, fmt.Sprintf("%s %q stays float32: the tensor has no finite calibrated range", role, r.graph.Tensors[index].Name))
	return false
}

// emitOperator appends the operator of n to r.out, with the conversions that its inputs and outputs need.
func (r *rewriter) emitOperator(n *node, layer *Layer) (err error) {
	op := *n.Operator
	op.Inputs, op.Outputs = slices.Clone(op.Inputs), slices.Clone(op.Outputs)
	var output pal.QuantizationParams
	switch n.form {
	case Static:
		output, err = r.quantizeStatic(n, &op, layer)
	case Dynamic, WeightOnly:
		r.convertInputsToFloat(&op)
		err = r.replaceWeights(n, &op)
	default:
		if readsOnlyShape(n) && len(op.Inputs) == 1 && r.producerParams[op.Inputs[0]] != floatParams {
			op.Inputs[0] = r.convertActivation(op.Inputs[0], r.producerParams[op.Inputs[0]])
		} else {
			r.convertInputsToFloat(&op)
			err = r.fitFloatLayer(n, &op)
		}
	}
	if err != nil {
		return err
	}
	r.operatorMap = append(r.operatorMap, len(r.out.Operators))
	r.out.Operators = append(r.out.Operators, &op)
	last, err := r.addEpilogue(n, &op)
	if err != nil {
		return err
	}
	for position, index := range n.Outputs {
		if r.isFloat(index) {
			last.Outputs[position] = r.addOutput(index, output)
		}
	}
	if n.form == Static || n.form == Dynamic {
		op.Version = max(op.Version, r.computeMinVersion(&op))
	}
	return nil
}

// addEpilogue appends the operators that must follow op, the operator of n, and returns the one that writes the output of n.
func (r *rewriter) addEpilogue(n *node, op *schema.Operator) (*schema.Operator, error) {
	if n.form != Dynamic && n.form != WeightOnly {
		return op, nil
	}
	output := op.Outputs[0]
	if n.Code == schema.OpEmbeddingLookup && r.getRotationSize(n) > 1 {
		op.Outputs[0] = r.addTensor(cloneWithParams(r.out.Tensors[output], floatParams), "rotated")
		return r.addRotation(n, op.Outputs[0], output)
	}
	// LiteRT's builtin blockwise kernel ignores a fused activation.
	options, isFullyConnected := op.Options.(*schema.FullyConnectedOptions)
	code, hasActivation := activationOpCodes[op.Activation()]
	if n.form != Dynamic || n.config.BlockSize == 0 || !isFullyConnected || !hasActivation {
		return op, nil
	}
	unfused := *options
	unfused.Activation = schema.ActivationNone
	op.Options = &unfused
	op.Outputs[0] = r.addTensor(cloneWithParams(r.out.Tensors[output], floatParams), "linear")
	return r.addOperator(code, output, op.Outputs[0]), nil
}

var activationOpCodes = map[schema.Activation]schema.OpCode{
	schema.ActivationRelu: schema.OpRelu, schema.ActivationReluN1To1: schema.OpReluN1To1, schema.ActivationRelu6: schema.OpRelu6,
}

func (r *rewriter) convertInputsToFloat(op *schema.Operator) {
	for position, index := range op.Inputs {
		if r.isFloat(index) {
			op.Inputs[position] = r.convertActivation(index, floatParams)
		}
	}
}

// addOutput returns the variant of tensor index that the most recent operator writes with params. If the tensor is a
// graph output with different parameters, addOutput also appends the conversion.
func (r *rewriter) addOutput(index int, params pal.QuantizationParams) int {
	source := r.graph.Tensors[index]
	interfaceParams := params
	if r.isGraphOutput[index] {
		config := r.getInterfaceConfig(recipe.Output, index)
		switch {
		case r.floatOutputs || config.Mode != recipe.Static:
			interfaceParams = floatParams
		case params.Type != config.ActivationType && r.canQuantizeInterface(index, "output"):
			interfaceParams = r.computeCalibratedParams(config, index)
		}
	}
	if interfaceParams != floatParams {
		r.out.Tensors[index] = cloneWithParams(source, interfaceParams)
	}
	r.producerParams[index] = params
	r.activationVariants[tensorVariant{index, interfaceParams}] = index
	if interfaceParams == params {
		return index
	}
	inner := r.addVariant(index, params, params.Type.String())
	r.activationVariants[tensorVariant{index, params}] = inner
	r.addConversion(inner, index)
	return inner
}

// convertActivation returns the variant of activation index with params, and appends a QUANTIZE or DEQUANTIZE operator
// if that variant does not exist yet.
func (r *rewriter) convertActivation(index int, params pal.QuantizationParams) int {
	if variant, ok := r.activationVariants[tensorVariant{index, params}]; ok {
		return variant
	}
	from, ok := r.activationVariants[tensorVariant{index, r.producerParams[index]}]
	if !ok {
		from = index
	}
	if params == r.producerParams[index] {
		return from
	}
	to := r.addVariant(index, params, params.Type.String())
	r.activationVariants[tensorVariant{index, params}] = to
	r.addConversion(from, to)
	return to
}

// convertOperand is like convertActivation, but also accepts a constant, which it converts immediately.
func (r *rewriter) convertOperand(index int, params pal.QuantizationParams) (int, error) {
	constant := r.constants[index]
	if constant == nil {
		return r.convertActivation(index, params), nil
	}
	if variant, ok := r.constantVariants[tensorVariant{index, params}]; ok {
		return variant, nil
	}
	values, err := constant.LoadValues(r.ctx)
	if err != nil {
		return 0, err
	}
	if err := memlimit.Check(2 * int64(params.Type.Bytes(len(values)))); err != nil {
		return 0, err
	}
	t := cloneWithParams(r.graph.Tensors[index], params)
	t.Data = append([]byte{}, encodeConstant(values, params)...)
	r.constantVariants[tensorVariant{index, params}] = r.addConstant(index, t)
	return r.constantVariants[tensorVariant{index, params}], nil
}

// addTensor appends t to r.out and returns its index. It makes t's name unique by appending suffix and, if necessary,
// a counter.
func (r *rewriter) addTensor(t *schema.Tensor, suffix string) int {
	base := t.Name + "_" + suffix
	for t.Name = base; r.nameCounts[t.Name] > 0; r.nameCounts[base]++ {
		t.Name = fmt.Sprintf("%s_%d", base, r.nameCounts[base])
	}
	r.nameCounts[t.Name] = 1
	r.out.Tensors = append(r.out.Tensors, t)
	return len(r.out.Tensors) - 1
}

// addVariant appends an activation that holds tensor origin of the float graph with params, and returns its index.
func (r *rewriter) addVariant(origin int, params pal.QuantizationParams, suffix string) int {
	index := r.addTensor(cloneWithParams(r.graph.Tensors[origin], params), suffix)
	r.origins[index] = origin
	return index
}

// getOrigin returns the tensor of the float graph of which a tensor of r.out is a variant, or else that tensor itself.
func (r *rewriter) getOrigin(index int) int {
	if origin, ok := r.origins[index]; ok {
		return origin
	}
	return index
}

// addConstant appends t, a quantized variant of the constant with index original, and returns its index.
func (r *rewriter) addConstant(original int, t *schema.Tensor) int {
	index := r.addTensor(t, t.Type.String())
	if _, ok := r.replacements[original]; !ok {
		r.replacements[original] = index
	}
	return index
}

func (r *rewriter) addConversion(from, to int) {
	code := schema.OpQuantize
	if r.out.Tensors[to].Type == schema.Float32 {
		code = schema.OpDequantize
	}
	op := r.addOperator(code, to, from)
	op.Version = r.computeMinVersion(op)
}

// addOperator appends an operator with default options.
func (r *rewriter) addOperator(code schema.OpCode, output int, inputs ...int) *schema.Operator {
	op := &schema.Operator{Code: code, Version: 1, Inputs: inputs, Outputs: []int{output}, Options: code.NewOptions()}
	r.out.Operators = append(r.out.Operators, op)
	return op
}
