package compare

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/quantrules"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// graph is the entry subgraph of a model, with the results of a def-use analysis.
type graph struct {
	*schema.Subgraph
	model *interp.Model
	rules quantrules.Rules
	// properties is indexed by tensor.
	properties []tensorProperties
	// macs counts the multiply-accumulates of one invocation.
	macs int64
	// memoryErr is the error of the most recent readConstant call that exceeded the process memory limit. Run returns
	// it, because pairing and diagnosis would otherwise depend on the available memory.
	memoryErr error
}

type tensorProperties struct {
	// shape is the result of shape inference.
	shape schema.Shape
	// producer is an operator index, or schema.Absent for graph inputs and stored constants.
	producer int
	// isConstant is also set for a tensor that is computed from constants only, such as dequantized weights.
	isConstant bool
	// source is the index of the tensor that this one derives from through QUANTIZE and DEQUANTIZE operators only. It
	// is the tensor's index if no such operator produces it.
	source int
	// consumers lists the operators that read this tensor or any tensor whose source it is.
	consumers []int
}

func newGraph(model *interp.Model) (*graph, error) {
	operators, err := model.Operators()
	if err != nil {
		return nil, err
	}
	g := &graph{Subgraph: model.Schema().Subgraphs[model.Subgraph()], model: model, rules: quantrules.New(model.OperatorDefinitions())}
	for index, tensor := range g.Tensors {
		g.properties = append(g.properties, tensorProperties{shape: tensor.Shape, producer: schema.Absent, isConstant: tensor.Data != nil, source: index})
	}
	inferredTensors := model.Inputs()
	for _, op := range operators {
		g.macs += op.MACs
		if op.Subgraph == model.Subgraph() && op.Index != schema.Absent {
			inferredTensors = append(inferredTensors, op.Outputs...)
		}
	}
	for _, info := range inferredTensors {
		g.properties[info.Index].shape = info.Shape
	}
	for index, op := range g.Operators {
		activationPositions := g.findActivationInputs(op)
		for _, position := range activationPositions {
			source := &g.properties[g.getSource(op.Inputs[position])]
			source.consumers = append(source.consumers, index)
		}
		for _, output := range op.Outputs {
			properties := &g.properties[output]
			properties.producer = index
			properties.isConstant = len(activationPositions) == 0 && len(op.Inputs) > 0 && len(op.Subgraphs()) == 0
			if isConversion(op) {
				properties.source = g.getSource(op.Inputs[0])
			}
		}
	}
	return g, nil
}

// isConversion reports whether op is a QUANTIZE or DEQUANTIZE operator with one input and one output.
func isConversion(op *schema.Operator) bool {
	return (op.Code == schema.OpQuantize || op.Code == schema.OpDequantize) && len(op.Inputs) == 1 && len(op.Outputs) == 1
}

// findActivationInputs returns the positions in op.Inputs of the inputs that are present and not constant.
func (g *graph) findActivationInputs(op *schema.Operator) (positions []int) {
	for position, tensor := range op.Inputs {
		if tensor != schema.Absent && !g.properties[tensor].isConstant {
			positions = append(positions, position)
		}
	}
	return positions
}

// getProducer returns the operator that writes tensor, or nil.
func (g *graph) getProducer(tensor int) *schema.Operator {
	index := g.properties[tensor].producer
	if index == schema.Absent {
		return nil
	}
	return g.Operators[index]
}

// getSource returns the index of the tensor that tensor derives from through conversions only.
func (g *graph) getSource(tensor int) int { return g.properties[tensor].source }

// getConsumers returns the indices of the operators that read tensor, or any tensor with the same source.
func (g *graph) getConsumers(tensor int) []int { return g.properties[g.getSource(tensor)].consumers }

// listMovedCopies returns the source tensor source, and every tensor that holds its values after operators that only
// move or select them, and so keep their quantization.
func (g *graph) listMovedCopies(source int) []int {
	copies := []int{source}
	for i := 0; i < len(copies); i++ {
		for _, consumer := range g.getConsumers(copies[i]) {
			op := g.Operators[consumer]
			rule := g.rules.Lookup(op).Scales
			if rule != ops.OutputTakesInputScale && rule != ops.InputsTakeOutputScale || op.Code == schema.OpAveragePool2D {
				continue
			}
			for _, output := range op.Outputs {
				if !slices.Contains(copies, output) {
					copies = append(copies, output)
				}
			}
		}
	}
	return copies
}

// isFloatOrQuantized is false for tensors such as indices, conditions and resource handles.
func (g *graph) isFloatOrQuantized(tensor int) bool {
	isFloat := slices.Contains([]schema.Type{schema.Float16, schema.BFloat16, schema.Float32, schema.Float64}, g.Tensors[tensor].Type)
	return isFloat || g.Tensors[tensor].Quantization != nil && g.isConvertibleToFloat(tensor)
}

func (g *graph) isConvertibleToFloat(tensor int) bool {
	elementType := g.Tensors[tensor].Type
	return elementType.Size() > 0 && numbers.IsNumeric(elementType) && elementType != schema.Complex64 && elementType != schema.Complex128
}

// listLayers returns the indices of the non-constant float or quantized operator outputs, in execution order.
func (g *graph) listLayers() (tensors []int) {
	for _, op := range g.Operators {
		for _, output := range op.Outputs {
			if g.isFloatOrQuantized(output) && !g.properties[output].isConstant {
				tensors = append(tensors, output)
			}
		}
	}
	return tensors
}

// findWeights returns the stored constant that is the source of the weights of op, or nil. op may be nil.
func (g *graph) findWeights(op *schema.Operator) *schema.Tensor {
	if op == nil {
		return nil
	}
	rule := g.rules.Lookup(op).Weights
	if rule == nil || quantrules.Input(g.Subgraph, op, rule.Input) == nil {
		return nil
	}
	weights := g.Tensors[g.getSource(op.Inputs[rule.Input])]
	if len(weights.Data) == 0 || len(weights.Shape) < 2 {
		return nil
	}
	return weights
}

// readConstant returns the dequantized values of tensor, or nil if it is not a numeric constant or if it sets
// g.memoryErr. Only one goroutine may call it.
func (g *graph) readConstant(tensor *schema.Tensor) []float32 {
	if tensor.Data == nil {
		return nil
	}
	if err := memlimit.Check(getFloat32Bytes(tensor.Shape)); err != nil {
		g.memoryErr = fmt.Errorf("dequantizing tensor %q: %w", tensor.Name, err)
		return nil
	}
	values, err := numbers.DequantizeConstant(g.Subgraph, tensor)
	if err != nil {
		return nil
	}
	return values
}

func getFloat32Bytes(shape schema.Shape) int64 { return 4 * int64(shape.Elements()) }

// computeRepresentableRange returns the dequantized values of the minimum and maximum of the tensor's integer type.
// ok is false unless the tensor has per-tensor quantization.
func computeRepresentableRange(tensor *schema.Tensor) (rangeMin, rangeMax float64, ok bool) {
	quantizedMin, quantizedMax, isInteger := tensor.Type.Range()
	if !isInteger || tensor.Quantization == nil || len(tensor.Quantization.Scales) != 1 {
		return 0, 0, false
	}
	params := getQuantizationParams(tensor)
	return params.DequantizeFloat64(float64(quantizedMin)), params.DequantizeFloat64(float64(quantizedMax)), true
}

// getQuantizationParams requires a tensor with per-tensor quantization.
func getQuantizationParams(tensor *schema.Tensor) pal.QuantizationParams {
	return pal.QuantizationParams{Type: tensor.Type, Scale: tensor.Quantization.Scales[0], ZeroPoint: int32(tensor.Quantization.ZeroPoints[0])}
}
