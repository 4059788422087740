package quantize

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/interp/internal/constants"
	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// plan holds the quantization mode of each operator of a subgraph.
type plan struct {
	*builder
	subgraphIndex int
	graph         *schema.Subgraph
	// isCallee reports that an operator calls the subgraph, whose inputs and outputs must then keep their types.
	isCallee bool
	// calibration and profile are nil if the subgraph has no calibration data.
	calibration *calibration
	profile     *profile
	constants   map[int]*constants.Constant
	// limits is empty unless the ranges come from histograms, and isScoreLogits if they come from all samples.
	limits        map[int]pal.Interval
	isScoreLogits map[int]bool
	consumers     map[int][]*node
	nodes         []*node
}

// node is an operator with its planned quantization mode.
type node struct {
	*schema.Operator
	index int
	rule  ops.QuantizationRule
	// config is what the recipe and the options request, and form what the operator supports.
	config recipe.Config
	// form is empty for an operator that the recipe does not cover.
	form Form
	note string
	// operandPositions are the input positions that a static operator reads as activations.
	operandPositions []int
	// weights and bias are tensor indices, or schema.Absent.
	weights, bias int
}

func (n *node) getInput(position int) int {
	if position < 0 || position >= len(n.Inputs) {
		return schema.Absent
	}
	return n.Inputs[position]
}

// planCandidate chooses the form of every operator.
func (q *quantizer) planCandidate(c candidate) (*builder, error) {
	b := &builder{quantizer: q, candidate: c, builtWeights: map[weightCacheKey]*encodedWeights{}}
	for index, graph := range c.variant.model.Subgraphs {
		b.plans = append(b.plans, &plan{
			builder: b, subgraphIndex: index, graph: graph, calibration: q.findCalibration(index), profile: c.variant.profiles[index],
			constants: constants.Find(graph), consumers: map[int][]*node{},
		})
	}
	for _, p := range b.plans {
		for index, op := range p.graph.Operators {
			n := p.newNode(index, op)
			p.nodes = append(p.nodes, n)
			for _, input := range op.Inputs {
				p.consumers[input] = append(p.consumers[input], n)
			}
			for _, callee := range op.Subgraphs() {
				b.plans[callee].isCallee = true
			}
		}
	}
	for _, p := range b.plans {
		if err := p.chooseForms(); err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (p *plan) chooseForms() error {
	if p.FloatOutputs {
		p.keepFinalConcatenationsFloat()
	}
	if p.calibration != nil {
		p.findScoreLogits()
	}
	if p.profile != nil && p.profile.histograms != nil {
		if err := p.propagateLimits(); err != nil {
			return err
		}
	}
	for _, n := range p.nodes {
		if err := p.chooseForm(n); err != nil {
			return wrapOperatorError(p.subgraphIndex, n.index, n.Operator, err)
		}
	}
	return nil
}

// keepFinalConcatenationsFloat leaves in float each CONCATENATION that reaches an output through layout operators only,
// and those operators.
func (p *plan) keepFinalConcatenationsFloat() {
	producers := map[int]*node{}
	for _, n := range p.nodes {
		if len(n.Outputs) == 1 && len(n.Inputs) > 0 && (isLayoutOperator(n) || n.Code == schema.OpConcatenation) {
			producers[n.Outputs[0]] = n
		}
	}
	isConcatenated := map[int]bool{}
	var visit func(tensor int) bool
	visit = func(tensor int) bool {
		n := producers[tensor]
		if n == nil {
			return isConcatenated[tensor]
		}
		delete(producers, tensor)
		isFinal := n.Code == schema.OpConcatenation
		for _, input := range n.Inputs {
			isFinal = visit(input) || isFinal
		}
		if isFinal && n.config.Mode == recipe.Static {
			n.config = recipe.Config{Mode: recipe.Float}
			n.note = "the operator assembles a float output"
		}
		isConcatenated[tensor] = isFinal
		return isFinal
	}
	for _, index := range p.graph.Outputs {
		visit(index)
	}
}

func (p *plan) newNode(index int, op *schema.Operator) *node {
	n := &node{Operator: op, index: index, rule: p.rules.Lookup(op), weights: schema.Absent, bias: schema.Absent}
	site := location{p.subgraphIndex, index}
	n.config, n.note = p.resolveConfig(site, cmp.Or(p.precisions[site], p.overrides[site]))
	if p.precisions[site] == FloatPrecision {
		n.note = "the target SQNR requires it"
	}
	if p.rotationSize > 0 && n.canRotate() {
		n.config.Rotation, n.config.MaxRotationSize = recipe.DecomposedRotation, p.rotationSize
	}
	n.operandPositions = p.rules.OperandPositions(op)
	w := n.rule.Weights
	if w == nil {
		return n
	}
	n.weights, n.bias = n.getInput(w.Input), n.getInput(w.Bias)
	if n.config.Mode != recipe.Static || !p.isFloat(n.weights) {
		return n
	}
	switch {
	case op.Code == schema.OpEmbeddingLookup:
		// The rows are copied, so the table takes the output's quantization parameters.
		n.rule.Scales = ops.InputsTakeOutputScale
	case op.Code == schema.OpBatchMatMul && p.constants[n.weights] == nil:
	default:
		return n
	}
	// The weights input is quantized like an activation.
	n.operandPositions = append(n.operandPositions, w.Input)
	n.weights = schema.Absent
	return n
}

func (p *plan) isFloat(tensor int) bool {
	return tensor != schema.Absent && p.graph.Tensors[tensor].Type == schema.Float32
}

func (p *plan) chooseForm(n *node) error {
	if !p.isCoveredByRecipe(n) {
		return nil
	}
	n.form = Float
	mode := n.config.Mode
	switch {
	case mode == recipe.Float:
		return nil
	case n.rule.Scales == ops.NotQuantized:
		n.note = "the operator has no quantized kernel"
		return nil
	case mode == recipe.Static && p.calibration == nil:
		n.note = p.explainMissingCalibration()
		return nil
	case mode != recipe.Static && (n.weights == schema.Absent || !p.isFloat(n.Outputs[0])):
		n.note = "the operator has no weights"
		return nil
	}
	if err := p.measureConstants(n); err != nil {
		return err
	}
	n.note = p.checkWeightSupport(n)
	if n.note == "" && mode == recipe.Static {
		n.note = p.checkStaticSupport(n)
	}
	if n.note != "" {
		return nil
	}
	n.form = Form(mode)
	if p.needsMean(n) {
		n.rule.Scales = ops.FreeScales
		n.note = "the operator is written as MEAN, whose output can have a finer scale than its input"
	}
	if mode == recipe.Dynamic {
		n.note = p.checkDynamicSupport(n)
		if n.note != "" {
			n.form = WeightOnly
		}
	}
	return nil
}

// isCoveredByRecipe reports whether the recipe applies to n, in which case n is listed in Result.Layers.
func (p *plan) isCoveredByRecipe(n *node) bool {
	switch {
	case len(n.Outputs) == 0:
		return false
	case !p.recipe.IsStatic():
		return p.isFloat(n.Outputs[0]) && (n.weights != schema.Absent || slices.Contains(uncoveredWeightOperators, n.Code))
	case n.Code == schema.OpQuantize || n.Code == schema.OpDequantize || n.Code == schema.OpDensify || readsOnlyShape(n):
		return false
	}
	return slices.ContainsFunc(n.Inputs, p.isFloat) || slices.ContainsFunc(n.Outputs, p.isFloat)
}

// uncoveredWeightOperators lists the operators whose weights no recipe covers. They are reported as float.
var uncoveredWeightOperators = []schema.OpCode{
	schema.OpLSTM, schema.OpUnidirectionalSequenceLSTM, schema.OpBidirectionalSequenceLSTM, schema.OpSVDF,
	schema.OpRNN, schema.OpUnidirectionalSequenceRNN, schema.OpBidirectionalSequenceRNN, schema.OpConv3D, schema.OpConv3DTranspose,
}

func readsOnlyShape(n *node) bool { return n.Code == schema.OpShape || n.Code == schema.OpRank }

func (p *plan) explainMissingCalibration() string {
	key := p.findSignatureKey(p.subgraphIndex)
	if key != "" {
		return fmt.Sprintf("signature %q has no calibration data", key)
	}
	if p.isCallee {
		return "the subgraph is called by another operator"
	}
	return "the subgraph has no calibration data"
}

func (p *plan) measureConstants(n *node) error {
	for _, index := range n.Inputs {
		_, measured := p.variant.constantStats[location{p.subgraphIndex, index}]
		c := p.constants[index]
		if c != nil && c.IsFloat() && !measured {
			values, err := c.LoadValues(p.ctx)
			if err != nil {
				return err
			}
			p.variant.constantStats[location{p.subgraphIndex, index}] = ranges.NewCalculator().ComputeStats(values)
		}
	}
	return p.ctx.Err()
}

// getStats returns the statistics of a float constant or of a calibrated activation.
func (p *plan) getStats(tensor int) ranges.Stats {
	if stats, ok := p.variant.constantStats[location{p.subgraphIndex, tensor}]; ok {
		return stats
	}
	return p.profile.stats[tensor]
}

// getScaleAxis returns the axis of the per-channel weight scales of n, or schema.Absent for a per-tensor scale.
func (p *plan) getScaleAxis(n *node) int {
	// Every runtime requires a per-tensor scale for integer BATCH_MATMUL, and TFLite Micro for int4 FULLY_CONNECTED.
	isMicroInt4 := n.Code == schema.OpFullyConnected && n.config.WeightType == schema.Int4 && n.config.ActivationType == schema.Int8
	if n.config.PerTensor || n.config.Mode == recipe.Static && (n.Code == schema.OpBatchMatMul || isMicroInt4) {
		return schema.Absent
	}
	return p.rules.ChannelAxis(n.Operator, p.graph.Tensors[n.weights])
}

// countOutputChannels returns the number of an operator's output channels.
func (p *plan) countOutputChannels(n *node) int {
	weights := p.graph.Tensors[n.weights]
	return weights.Shape[p.rules.ChannelAxis(n.Operator, weights)]
}
