// Package constants finds the constant tensors of a graph, including those that operators expand, and reads their values.
package constants

import (
	"context"
	"slices"
	"unsafe"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/schema"
)

// Constant is a tensor whose values are in the file, directly or as the input of DENSIFY and DEQUANTIZE operators.
type Constant struct {
	// Source is the tensor that holds the data, and SourceIndex is its index.
	Source      *schema.Tensor
	SourceIndex int
	// Expansion lists the operators between Source and this tensor, in execution order.
	Expansion []schema.OpCode
}

// Find returns a graph's constants by tensor index.
func Find(graph *schema.Subgraph) map[int]*Constant {
	constants := map[int]*Constant{}
	for index, t := range graph.Tensors {
		if t.Data != nil && !t.Variable {
			constants[index] = &Constant{Source: t, SourceIndex: index}
		}
	}
	for _, index := range graph.Inputs {
		delete(constants, index)
	}
	for _, op := range graph.Operators {
		if op.Code != schema.OpDequantize && op.Code != schema.OpDensify || len(op.Inputs) != 1 || len(op.Outputs) != 1 {
			continue
		}
		from := constants[op.Inputs[0]]
		if from != nil && !slices.Contains(from.Expansion, op.Code) && slices.Equal(from.Source.Shape, graph.Tensors[op.Outputs[0]].Shape) {
			constants[op.Outputs[0]] = &Constant{
				Source: from.Source, SourceIndex: from.SourceIndex, Expansion: append(slices.Clone(from.Expansion), op.Code),
			}
		}
	}
	return constants
}

// IsFloat reports whether the source tensor has a floating-point type.
func (c *Constant) IsFloat() bool {
	return c.Source.Type == schema.Float32 || c.Source.Type == schema.Float16 || c.Source.Type == schema.BFloat16
}

// LoadValues returns a float constant as dense, read-only float32 values. The result is not cached, so that only one
// expanded constant is in memory at a time.
func (c *Constant) LoadValues(ctx context.Context) ([]float32, error) {
	if c.Source.Type == schema.Float32 && c.Source.Sparsity == nil || c.Source.Shape.Elements() == 0 {
		return viewAlignedFloats(c.Source.Data), nil
	}
	data, err := numbers.ExpandConstant(ctx, c.Source, schema.Float32)
	return schema.View[float32](data), err
}

// viewAlignedFloats reinterprets data as float32 values, and copies it only if it is misaligned.
func viewAlignedFloats(data []byte) []float32 {
	if uintptr(unsafe.Pointer(unsafe.SliceData(data)))%4 == 0 {
		return schema.View[float32](data)
	}
	values := make([]float32, len(data)/4)
	copy(schema.BytesOf(values), data)
	return values
}

// Buffer identifies the stored data of a constant. Tensors of any subgraph that share their data have equal Buffers.
type Buffer struct {
	start     *byte
	sizeBytes int
	dtype     schema.Type
	sparsity  *schema.Sparsity
}

// GetBuffer returns the identity of the constant's data.
func (c *Constant) GetBuffer() Buffer {
	return Buffer{start: unsafe.SliceData(c.Source.Data), sizeBytes: len(c.Source.Data), dtype: c.Source.Type, sparsity: c.Source.Sparsity}
}

// CountBufferUses returns how many operator inputs of all subgraphs read each buffer, directly or after its expansion.
func CountBufferUses(model *schema.Model) map[Buffer]int {
	useCounts := map[Buffer]int{}
	for _, graph := range model.Subgraphs {
		found := Find(graph)
		for _, op := range graph.Operators {
			isExpansion := len(op.Outputs) == 1 && found[op.Outputs[0]] != nil
			for _, index := range op.Inputs {
				if c := found[index]; c != nil && !isExpansion {
					useCounts[c.GetBuffer()]++
				}
			}
		}
	}
	return useCounts
}
