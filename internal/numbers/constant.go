package numbers

import (
	"cmp"
	"context"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// ReadConstant returns a dense copy of the raw values of the valid constant t, converted to its ExportType.
func ReadConstant(t *schema.Tensor) (List, error) {
	exportType := ExportType(t.Type, false)
	count := t.Shape.Elements()
	data := t.Data
	if !IsNumeric(exportType) {
		return List{}, schema.Unsupportedf("tensor %q has the non-numeric type %v", t.Name, t.Type)
	}
	if t.Sparsity != nil {
		var err error
		if data, err = ExpandConstant(context.Background(), t, t.Type); err != nil {
			return List{}, err
		}
	}
	buffer, err := allocateAligned(exportType.Bytes(count))
	if err != nil {
		return List{}, err
	}
	list := NewList(exportType, buffer)
	switch {
	case exportType == t.Type:
		copy(list.Data, data)
	case t.Type == schema.BFloat16:
		for i := range count {
			copy(list.Data[4*i+2:], data[2*i:][:2])
		}
	default:
		pal.Unpack(schema.View[int8](list.Data), data, t.Type, 0)
	}
	return list, nil
}

// ExpandConstant returns the dense data of the valid constant t as type to, by running DENSIFY and DEQUANTIZE on it. t
// must be sparse, or be a 16-bit float tensor with to equal to float32.
func ExpandConstant(ctx context.Context, t *schema.Tensor, to schema.Type) ([]byte, error) {
	graph := &schema.Subgraph{Tensors: []*schema.Tensor{{Name: t.Name, Type: t.Type, Shape: t.Shape, Data: t.Data, Sparsity: t.Sparsity}}}
	appendOperator := func(code schema.OpCode, result schema.Type) {
		last := len(graph.Tensors) - 1
		graph.Tensors = append(graph.Tensors, &schema.Tensor{Type: result, Shape: t.Shape})
		graph.Outputs = []int{last + 1}
		graph.Operators = append(graph.Operators, &schema.Operator{Code: code, Inputs: []int{last}, Outputs: graph.Outputs})
	}
	if t.Sparsity != nil {
		appendOperator(schema.OpDensify, t.Type)
	}
	if t.Type != to {
		appendOperator(schema.OpDequantize, to)
	}
	model, err := interp.CompileModel(&schema.Model{Subgraphs: []*schema.Subgraph{graph}})
	if err != nil {
		return nil, err
	}
	it, err := model.NewInterpreter()
	if err != nil {
		return nil, err
	}
	defer it.Close()
	err = it.Invoke(ctx)
	return it.Output(0).Bytes(), err
}

// ChannelLayout maps the flat index of a tensor element to its index along the channel axis.
type ChannelLayout struct{ Count, stride int }

// NewChannelLayout returns the layout of the channels along axis of shape.
func NewChannelLayout(shape schema.Shape, axis int) ChannelLayout {
	return ChannelLayout{Count: shape[axis], stride: shape[axis+1:].Elements()}
}

// ChannelIndex returns the channel of an element.
func (c ChannelLayout) ChannelIndex(element int) int { return element / c.stride % c.Count }

// DequantizeConstant returns the values of the valid constant t of graph as float32, dequantized if t is quantized.
func DequantizeConstant(graph *schema.Subgraph, t *schema.Tensor) ([]float32, error) {
	rawValues, err := ReadConstant(t)
	if err != nil {
		return nil, err
	}
	getParams, err := readElementParams(graph, t)
	if err != nil {
		return nil, err
	}
	buffer, err := allocateAligned(schema.Float32.Bytes(rawValues.Len()))
	if err != nil {
		return nil, err
	}
	values := schema.View[float32](buffer)
	for i := range values {
		scale, zeroPoint := getParams(i)
		values[i] = float32((rawValues.Float(i) - zeroPoint) * scale)
	}
	return values, nil
}

// readElementParams returns a function that returns the scale and zero point of an element of t. An unquantized tensor has
// a scale of 1.
func readElementParams(graph *schema.Subgraph, t *schema.Tensor) (func(element int) (scale, zeroPoint float64), error) {
	q := t.Quantization
	if q == nil {
		return func(int) (float64, float64) { return 1, 0 }, nil
	}
	if q.Blocks == nil {
		channels := ChannelLayout{Count: 1, stride: 1}
		if len(q.Scales) > 1 {
			channels = NewChannelLayout(t.Shape, q.Axis)
		}
		return func(element int) (float64, float64) {
			channel := channels.ChannelIndex(element)
			return float64(q.Scales[channel]), float64(q.ZeroPoints[channel])
		}, nil
	}
	getScale, scalesErr := readBlockParameters(graph, t, q.Blocks.Scales)
	getZeroPoint, zeroPointsErr := readBlockParameters(graph, t, q.Blocks.ZeroPoints)
	return func(element int) (float64, float64) { return getScale(element), getZeroPoint(element) }, cmp.Or(scalesErr, zeroPointsErr)
}

// readBlockParameters returns a function that returns the entry for an element of t in its block scales or zero points,
// the tensor at index. It returns 0 if index is schema.Absent.
func readBlockParameters(graph *schema.Subgraph, t *schema.Tensor, index int) (func(element int) float64, error) {
	if index == schema.Absent {
		return func(int) float64 { return 0 }, nil
	}
	values, valuesErr := ReadConstant(graph.Tensors[index])
	indexer, indexerErr := t.NewBlockIndexer(graph.Tensors[index].Shape)
	return func(element int) float64 { return values.Float(indexer.FindIndex(element)) }, cmp.Or(valuesErr, indexerErr)
}
