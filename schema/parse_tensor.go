package schema

import (
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/schema/internal/flat"
)

func (p *parser) parseTensor(w *wireTensor, t *Tensor) (err error) {
	*t = Tensor{Name: w.Name, Type: w.Type, Shape: w.Shape, Variable: w.Variable}
	t.passthrough = tensorPassthrough{hasRank: w.HasRank, variantTypes: w.VariantTypes}
	if w.Buffer != 0 && !isInRange(w.Buffer, len(p.wire.Buffers)) {
		return Invalidf("buffer index %d is out of range for %d buffers", w.Buffer, len(p.wire.Buffers))
	}
	// Buffer 0 means no data, and a variable is zero-initialized regardless of its buffer.
	if w.Buffer != 0 && !w.Variable && len(p.wire.Buffers[w.Buffer].Data) > 0 {
		t.Data = p.wire.Buffers[w.Buffer].Data
	}
	if w.ExternalBuffer != 0 && !w.Variable {
		if t.Data, err = p.external.resolve(w.ExternalBuffer); err != nil {
			return err
		}
	}
	// Tools that edit a shape may leave the signature stale; only its dynamic dimensions are significant.
	if len(w.ShapeSignature) == len(w.Shape) {
		t.ShapeSignature = w.ShapeSignature
		for i, size := range t.ShapeSignature {
			t.ShapeSignature[i] = t.Shape[i]
			if size < 0 {
				t.ShapeSignature[i] = -1
			}
		}
	}
	if w.Sparsity != nil {
		if t.Sparsity, err = p.parseSparsity(w.Sparsity); err != nil {
			return wrapDecodeError(fmt.Errorf("sparsity: %w", err))
		}
	}
	if size, ok := t.computeDenseBytes(); ok && size < len(t.Data) {
		t.Data = t.Data[:size:size]
	}
	if w.Quantization != nil {
		return p.parseQuantization(w.Quantization, t)
	}
	return nil
}

func (p *parser) parseQuantization(w *wireQuantization, t *Tensor) (err error) {
	if w.Details.Member == 0 && !isQuantized(t, w.Scales) {
		if w.Min != nil || w.Max != nil || w.Scales != nil {
			t.passthrough.quantization = w
		}
		return nil
	}
	q := &Quantization{Axis: w.Axis, Min: w.Min, Max: w.Max}
	t.Quantization = q
	if len(t.Shape) <= 1 {
		q.Axis = 0 // Some converters give a bias the axis of its weights.
	}
	switch w.Details.Member {
	case 0:
		q.Scales = w.Scales
		q.ZeroPoints = expandZeroPoints(w, t)
		if len(q.Scales) == 1 && !isInRange(q.Axis, len(t.Shape)) {
			q.Axis = 0 // TFLite Micro ignores the axis of a per-tensor scale.
		}
	case blockwiseMember:
		q.Blocks, err = p.parseBlockwiseQuantization(w.Details, t)
	case multiAxisMember:
		q.Blocks, err = p.parseMultiAxisQuantization(w.Details, t)
	default:
		err = Unsupportedf("custom quantization is not supported")
	}
	return err
}

// isQuantized distinguishes real scales from the unused ones that converters leave on unquantized tensors, such as
// float tensors and int32 indices.
func isQuantized(t *Tensor, scales []float32) bool {
	switch t.Type {
	case Float16, Float32, Float64, Complex64, Complex128, Bool, String:
		return false
	}
	switch {
	case len(scales) != 1:
		return len(scales) > 1
	case scales[0] == 0:
		return t.isBias()
	}
	return t.Type.Bits() < 32 || math.Abs(float64(scales[0])) <= math.MaxFloat32
}

// expandZeroPoints returns one zero point per scale. To save space, a model for TFLite Micro may store a single zero
// point for all channels, and none for a bias.
func expandZeroPoints(w *wireQuantization, t *Tensor) []int64 {
	switch {
	case len(w.ZeroPoints) == 1 && len(w.Scales) > 1:
		return slices.Repeat(w.ZeroPoints, len(w.Scales))
	case len(w.ZeroPoints) == 0 && t.isBias():
		return make([]int64, len(w.Scales))
	}
	return w.ZeroPoints
}

// ignoreUnusedQuantization moves invalid scales and zero points to the passthrough fields of tensors that nothing
// references. Runtimes check these values only in the operators that use them.
func ignoreUnusedQuantization(graph *Subgraph, wireTensors []wireTensor) {
	unused := map[int]bool{}
	for i, t := range graph.Tensors {
		if t.Quantization != nil && t.Quantization.Blocks == nil && t.validateQuantizationValues() != nil {
			unused[i] = true
		}
	}
	if len(unused) == 0 {
		return
	}
	referenced := slices.Concat(graph.Inputs, graph.Outputs)
	for _, op := range graph.Operators {
		referenced = append(referenced, slices.Concat(op.Inputs, op.Outputs, op.Intermediates)...)
	}
	for _, index := range referenced {
		delete(unused, index)
	}
	for index := range unused {
		graph.Tensors[index].Quantization = nil
		graph.Tensors[index].passthrough.quantization = wireTensors[index].Quantization
	}
}

func (p *parser) parseBlockwiseQuantization(details flat.Union, t *Tensor) (*BlockwiseQuantization, error) {
	var w wireBlockwiseQuantization
	if err := p.decodeQuantizationDetails(details, &w); err != nil {
		return nil, err
	}
	blocks := &BlockwiseQuantization{Scales: w.Scales, ZeroPoints: w.ZeroPoints, Size: w.Size, Shape: w.Shape}
	if len(w.Shape) > 0 {
		blocks.Size = w.Shape[len(w.Shape)-1]
		t.passthrough.blockSize = w.Size
	}
	return blocks, nil
}

// parseMultiAxisQuantization returns the equivalent block shape: 1 along each quantized axis, the block size if there is one
// along the last axis, and the entire extent along any other axis.
func (p *parser) parseMultiAxisQuantization(details flat.Union, t *Tensor) (*BlockwiseQuantization, error) {
	var w wireMultiAxisQuantization
	if err := p.decodeQuantizationDetails(details, &w); err != nil {
		return nil, err
	}
	rank := len(t.Shape)
	if len(w.Axes) == 0 || slices.Min(w.Axes) < 0 || slices.Max(w.Axes) >= rank || w.BlockSize < 0 {
		return nil, Invalidf("quantized axes %.200v with block size %d are invalid for shape %.200v", Shape(w.Axes), w.BlockSize, t.Shape)
	}
	if !slices.IsSorted(w.Axes) {
		return nil, Unsupportedf("quantized axes %.200v are not in ascending order, which is not supported", Shape(w.Axes))
	}
	blockShape := make(Shape, rank)
	for axis, size := range t.Shape {
		blockShape[axis] = max(size, 1)
	}
	for _, axis := range w.Axes {
		blockShape[axis] = 1
	}
	if w.BlockSize > 0 {
		blockShape[rank-1] = w.BlockSize
	}
	t.passthrough.blockSize = w.BlockSize
	t.passthrough.multiAxes = w.Axes
	return &BlockwiseQuantization{Scales: w.Scales, ZeroPoints: w.ZeroPoints, Size: blockShape[rank-1], Shape: blockShape}, nil
}

func (p *parser) decodeQuantizationDetails(details flat.Union, destination any) error {
	complete, err := p.decoder.DecodeUnion(details, destination)
	if err != nil {
		return wrapDecodeError(fmt.Errorf("quantization details: %w", err))
	}
	if !complete {
		return Unsupportedf("the quantization details have a field that is newer than tflrun")
	}
	return nil
}

// resolveDefaultBlockZeroPoints handles block_size quantization whose zero_points field is unset. The field then
// defaults to tensor 0 instead of Absent, and LiteRT's default interpreter ignores it. Tensor 0 counts as the zero
// points only if it is a constant with the shape of the scales.
func resolveDefaultBlockZeroPoints(graph *Subgraph) {
	for _, t := range graph.Tensors {
		if t.Quantization == nil || t.Quantization.Blocks == nil {
			continue
		}
		b := t.Quantization.Blocks
		if b.Shape != nil || b.ZeroPoints != 0 || !isInRange(b.Scales, len(graph.Tensors)) {
			continue
		}
		candidate := graph.Tensors[0]
		if b.Scales == 0 || candidate.Data == nil || len(candidate.Shape) > len(t.Shape)+1 ||
			!slices.Equal(candidate.Shape, graph.Tensors[b.Scales].Shape) {
			b.ZeroPoints = Absent
		}
	}
}

func (p *parser) parseSparsity(w *wireSparsity) (s *Sparsity, err error) {
	s = &Sparsity{TraversalOrder: w.TraversalOrder, BlockMap: w.BlockMap, Dimensions: make([]SparseDimension, len(w.Dimensions))}
	for i, level := range w.Dimensions {
		d := &s.Dimensions[i]
		d.Compressed, d.Size = level.Compressed, level.Size
		if d.Segments, err = p.parseSparseIndices(level.Segments); err != nil {
			return nil, err
		}
		if d.Indices, err = p.parseSparseIndices(level.Indices); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (p *parser) parseSparseIndices(u flat.Union) ([]int, error) {
	switch u.Member {
	case int32Indices:
		return readIndices[int](p.decoder, u)
	case uint16Indices:
		return readIndices[uint16](p.decoder, u)
	case uint8Indices:
		return readIndices[uint8](p.decoder, u)
	}
	return nil, nil
}

type sparseIndex interface{ int | uint16 | uint8 }

func readIndices[T sparseIndex](decoder *flat.Decoder, u flat.Union) ([]int, error) {
	var w wireIndices[T]
	_, err := decoder.DecodeUnion(u, &w)
	return convertIndices[int](w.Values), err
}

func convertIndices[To, From sparseIndex](values []From) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = To(value)
	}
	return converted
}
