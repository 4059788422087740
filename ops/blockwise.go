package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// blockwiseTypes holds the element types of blockwise quantization.
const blockwiseTypes = subByteIntegers | Quantized

// isBlockwise reports whether the tensor has blockwise quantization.
func (t *Tensor) isBlockwise() bool { return t.Quantization != nil && t.Quantization.Blocks != nil }

// hasContiguousBlocks reports whether a blockwise tensor is a sequence of full blocks along its last axis, each with a
// separate scale and no zero point. The microkernels need that layout.
func (t *Tensor) hasContiguousBlocks() bool {
	b := t.Quantization.Blocks
	if t.Rank() == 0 || t.Shape[t.Rank()-1]%b.Size != 0 || t.hasBlockZeroPoints() {
		return false
	}
	return t.BlockScales.Shape.Elements()*b.Size == t.Elements() && (b.Shape == nil || b.Shape.Elements() == b.Size)
}

// hasBlockZeroPoints reports whether any block of a blockwise tensor has a zero point other than 0.
func (t *Tensor) hasBlockZeroPoints() bool {
	return t.BlockZeroPoints != nil && slices.ContainsFunc(t.BlockZeroPoints.Data, func(b byte) bool { return b != 0 })
}

// blockParameters holds the scales or the zero points of a blockwise tensor.
type blockParameters struct {
	schema.BlockIndexer
	values []float32
}

func newBlockParameters(n *Node, t *Tensor, source *schema.Tensor) (p blockParameters, err error) {
	const numericTypes = Float32 | Float16 | BFloat16 | Quantized | Int32 | Int64
	if err := (&Tensor{Tensor: *source}).WantType(numericTypes); err != nil {
		return p, err
	}
	if p.BlockIndexer, err = t.NewBlockIndexer(source.Shape); err != nil {
		return p, err
	}
	if source.Type == schema.Float32 {
		p.values = schema.View[float32](source.Data)
		return p, nil
	}
	if err := n.Compiler.Reserve(4 * int64(source.Shape.Elements())); err != nil {
		return p, err
	}
	p.values = make([]float32, source.Shape.Elements())
	elementwise.Select(n.ISA).NewCast(source.Type, schema.Float32).Apply(schema.BytesOf(p.values), source.Data)
	return p, nil
}

// blockReader reads the lines of a blockwise tensor along one axis, for any block shape.
type blockReader struct {
	elementType        schema.Type
	scales, zeroPoints blockParameters
	// A line has lineLength elements, which are elementStride apart, in blocks of blockSize.
	axis, lineLength, elementStride, blockSize int
}

func newBlockReader(n *Node, t *Tensor, axis int) (r *blockReader, err error) {
	r = &blockReader{elementType: t.Type, axis: axis, lineLength: t.Shape[axis], elementStride: t.Shape[axis+1:].Elements()}
	if err := t.WantType(blockwiseTypes); err != nil {
		return nil, err
	}
	if r.scales, err = newBlockParameters(n, t, t.BlockScales); err != nil {
		return nil, err
	}
	r.blockSize = min(r.scales.BlockSize(axis), r.lineLength)
	if t.BlockZeroPoints != nil {
		r.zeroPoints, err = newBlockParameters(n, t, t.BlockZeroPoints)
	}
	return r, err
}

// lineParameters holds the scale or zero point of each block of a line.
type lineParameters struct {
	values []float32
	stride int
}

func (p lineParameters) get(block int) float32 {
	if p.values == nil {
		return 0
	}
	return p.values[block*p.stride]
}

// findParameters returns the scales and zero points of the line that starts at firstElement.
func (r *blockReader) findParameters(firstElement int) (scales, zeroPoints lineParameters) {
	scales = lineParameters{r.scales.values[r.scales.FindIndex(firstElement):], r.scales.Stride(r.axis)}
	if r.zeroPoints.values != nil {
		zeroPoints = lineParameters{r.zeroPoints.values[r.zeroPoints.FindIndex(firstElement):], r.zeroPoints.Stride(r.axis)}
	}
	return scales, zeroPoints
}

// loadLine fills dst with the quantized values of the line of data that starts at firstElement.
func (r *blockReader) loadLine(dst []float32, data []byte, firstElement int) {
	switch r.elementType {
	case schema.Int8:
		loadStrided(dst, schema.View[int8](data)[firstElement:], r.elementStride)
	case schema.Uint8:
		loadStrided(dst, data[firstElement:], r.elementStride)
	case schema.Int16:
		loadStrided(dst, schema.View[int16](data)[firstElement:], r.elementStride)
	default:
		bits := r.elementType.Bits()
		minValue, _, _ := r.elementType.Range()
		signBit, mask := int32(-minValue), int32(1)<<bits-1
		bitOffset, bitStride := uint64(firstElement)*uint64(bits), uint64(r.elementStride)*uint64(bits)
		for i := range dst {
			dst[i] = float32(int32(data[bitOffset/8]>>(bitOffset%8))&mask ^ signBit - signBit)
			bitOffset += bitStride
		}
	}
}

func loadStrided[T int8 | uint8 | int16](dst []float32, src []T, stride int) {
	for i := range dst {
		dst[i] = float32(src[i*stride])
	}
}

// dequantizeLines fills dst with the dequantized elements of data from firstElement on. The lines must lie along the last
// axis, and dst must hold full lines.
func (r *blockReader) dequantizeLines(dst []float32, data []byte, firstElement int) {
	for offset := 0; offset < len(dst); offset += r.lineLength {
		line := dst[offset:][:r.lineLength]
		r.loadLine(line, data, firstElement+offset)
		scales, zeroPoints := r.findParameters(firstElement + offset)
		for block := 0; len(line) > 0; block++ {
			scale, zeroPoint, size := scales.get(block), zeroPoints.get(block), min(r.blockSize, len(line))
			for i, value := range line[:size] {
				line[i] = scale * (value - zeroPoint)
			}
			line = line[size:]
		}
	}
}

func prepareBlockwiseDequantize(n *Node) (Eval, error) {
	in := n.Inputs[0]
	blocks, err := newRowBlocks(n)
	if err != nil {
		return nil, err
	}
	r, err := newBlockReader(n, in, in.Rank()-1)
	if err != nil {
		return nil, err
	}
	if in.hasContiguousBlocks() {
		blockCount, kernel := len(r.scales.values), elementwise.Select(n.ISA).NewChannelDequantize(getUnpackedType(in.Type))
		shape := schema.Shape{blockCount, r.blockSize}
		scales := elementwise.Operand{Shape: schema.Shape{blockCount, 1}, Data: schema.BytesOf(r.scales.values)}
		zeroPoint := elementwise.Operand{Shape: schema.Shape{1, 1}, Data: make([]byte, 4)}
		return withUnpackedOperands(n, newBroadcastEval(n, kernel, shape, elementwise.Operand{Shape: shape}, scales, zeroPoint)), nil
	}
	return Parallel(blocks.rowCount, 50+3*float64(blocks.width), func(f *Frame, _, begin, end int) {
		r.dequantizeLines(Out[float32](f, 0)[begin*blocks.width:end*blocks.width], f.In[0], begin*blocks.width)
	}), nil
}

// prepareBlockwiseLookup prepares an EMBEDDING_LOOKUP whose output shape is set, for any block shape.
func prepareBlockwiseLookup(n *Node) (Eval, error) {
	if n.hasFloat16Output() {
		return prepareInFloat32(n, prepareBlockwiseLookup)
	}
	table, rowCount := n.Inputs[1], n.Inputs[0].Elements()
	r, err := newBlockReader(n, table, table.Rank()-1)
	if err != nil {
		return nil, err
	}
	rows, err := n.prepareSliceOffsets(0, rowCount, table.Shape[:1], 1)
	if err != nil {
		return nil, err
	}
	width := table.Shape[1:].Elements()
	return sequenceEvals(rows.compute, Parallel(rowCount, 50+3*float64(width), func(f *Frame, _, begin, end int) {
		for i := begin; i < end; i++ {
			r.dequantizeLines(Out[float32](f, 0)[i*width:][:width], f.In[1], rows.offsets.get(f)[i]*width)
		}
	})), nil
}
