package ops

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/pal/simd/vector"
	"github.com/tflrun/tflrun/schema"
)

// EmbeddingLookup gathers rows of an embedding table, and dequantizes them if the output is float.
var EmbeddingLookup = &Operator{
	Code: schema.OpEmbeddingLookup, Inputs: 2, Outputs: 1, Types: movableTypes | subByteIntegers, TypedInput: 1,
	Notes: "hybrid from int8, int4 and int2, with a scale for the table or each row; blockwise",
	Quantization: QuantizationRule{
		Scales: OutputTakesInputScale, Operands: []int{}, Weights: &WeightRule{Input: 1, Bias: schema.Absent},
	},
	Prepare: prepareEmbeddingLookup,
}

func prepareEmbeddingLookup(n *Node) (Eval, error) {
	table, out := n.Inputs[1], n.Outputs[0]
	if err := n.Inputs[0].CheckRank(1); err != nil {
		return nil, err
	}
	if table.Rank() < 2 {
		return nil, schema.Invalidf("the table %q has the shape %v, but needs 2 or more dimensions", table.Name, table.Shape)
	}
	if table.Type == schema.Float32 && n.hasFloat16Output() {
		return prepareInFloat32(n, prepareEmbeddingLookup)
	}
	if table.Type != out.Type {
		return prepareHybridLookup(n)
	}
	q := table.Quantization
	if q != nil && len(q.Scales) != 1 {
		return nil, schema.Unsupportedf("the table %q has several scales, so the output must be float", table.Name)
	}
	return prepareGatherAlong(n, 1, 0, 0, 0)
}

// readEmbeddingScales returns the number of adjacent values of a row that share a scale, and a function that returns each
// group's scale.
func readEmbeddingScales(table *Tensor) (int, func(group int) float32, error) {
	q, width := table.Quantization, table.Shape[1:].Elements()
	switch {
	case q == nil:
		return 0, nil, schema.Invalidf("the %v table %q has no quantization parameters", table.Type, table.Name)
	case table.hasNonzeroZeroPoint():
		return 0, nil, schema.Unsupportedf("the table %q must have zero points of 0", table.Name)
	case q.Blocks == nil && len(q.Scales) == 1:
		return width, func(int) float32 { return q.Scales[0] }, nil
	case q.Blocks == nil && q.Axis == 0:
		return width, func(row int) float32 { return q.Scales[row] }, nil
	case q.Blocks == nil:
		return 0, nil, schema.Unsupportedf("the table %q has scales along axis %d, not for each row", table.Name, q.Axis)
	}
	scales := table.BlockScales.Data
	if table.BlockScales.Type == schema.Float32 {
		return q.Blocks.Size, func(i int) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(scales[4*i:])) }, nil
	}
	return q.Blocks.Size, func(i int) float32 { return pal.FromFloat16(binary.LittleEndian.Uint16(scales[2*i:])) }, nil
}

func prepareHybridLookup(n *Node) (Eval, error) {
	table, count := n.Inputs[1], n.Inputs[0].Elements()
	if err := n.Outputs[0].WantType(Float32 | Float16); err != nil {
		return nil, err
	}
	if err := n.SetShape(0, slices.Concat(schema.Shape{count}, table.Shape[1:])); err != nil {
		return nil, err
	}
	if table.isBlockwise() && (!table.hasContiguousBlocks() || !(Int8 | Int4 | Int2).Has(table.Type) || !(Float32 | Float16).Has(table.BlockScales.Type)) {
		return prepareBlockwiseLookup(n)
	}
	if err := table.WantType(Int8 | Uint8 | Int4 | Int2); err != nil {
		return nil, err
	}
	groupSize, getScale, err := readEmbeddingScales(table)
	if err != nil {
		return nil, err
	}
	rows, err := n.prepareSliceOffsets(0, count, table.Shape[:1], 1)
	if err != nil {
		return nil, err
	}
	width := table.Shape[1:].Elements()
	if width == 0 {
		return rows.compute, nil
	}
	h := &hybridLookup{
		kernels: vector.Select(n.ISA), tableType: table.Type, width: width, groupSize: groupSize, groupCount: width / groupSize, getScale: getScale,
		rows: rows.offsets, rowsPerBatch: 1, outBytes: n.Outputs[0].Type.Bytes(width),
	}
	isByteAligned := width%8*table.Type.Bits()%8 == 0
	if isByteAligned {
		h.rowsPerBatch, h.rowBytes = partitionRows(count, width).blockRowCount, table.Type.Bytes(width)
	}
	h.scales = newWorkerArray[float32](n, h.rowsPerBatch*h.groupCount)
	if h.rowsPerBatch > 1 {
		h.gather, h.gathered = strided.Select(n.ISA).SelectGather(h.rowBytes), n.ReserveWorkerScratch(h.rowsPerBatch*h.rowBytes)
	}
	if table.Type.Size() == 0 {
		h.unpacked = newWorkerArray[int8](n, h.rowsPerBatch*width)
	}
	if n.Outputs[0].Type == schema.Float16 {
		h.narrow, h.floats = elementwise.Select(n.ISA).NewCast(schema.Float32, schema.Float16), n.ReserveWorkerScratch(4*h.rowsPerBatch*width)
	}
	return sequenceEvals(rows.compute, Parallel(count, 10+float64(width)/4, h.run)), nil
}

// hybridLookup gathers and dequantizes rows. Short rows are processed in batches, to amortize the calls.
type hybridLookup struct {
	kernels                                    *vector.Kernels
	tableType                                  schema.Type
	width, groupSize, groupCount, rowsPerBatch int
	rowBytes, outBytes                         int
	getScale                                   func(group int) float32
	gather                                     func(dst, src []byte, offsets []int, run int)
	// narrow is nil for a float32 output.
	narrow *elementwise.Map

	rows             intScratch
	gathered, floats Region
	scales           workerArray[float32]
	unpacked         workerArray[int8]
}

func (h *hybridLookup) run(f *Frame, worker, begin, end int) {
	for ; begin < end; begin += h.rowsPerBatch {
		rows := h.rows.get(f)[begin:min(begin+h.rowsPerBatch, end)]
		scales := h.scales.get(f, worker)[:0]
		for _, row := range rows {
			for g := range h.groupCount {
				scales = append(scales, h.getScale(row*h.groupCount+g))
			}
		}
		out := f.Out[0][begin*h.outBytes:][:len(rows)*h.outBytes]
		floats := out
		if h.narrow != nil {
			floats = f.WorkerScratch(h.floats, worker)
		}
		h.kernels.ScaleInt8s(schema.View[float32](floats), h.loadRows(f, worker, rows), scales, h.groupSize)
		if h.narrow != nil {
			h.narrow.Apply(out, floats)
		}
	}
}

// loadRows returns the quantized values of the given rows. It overwrites rows.
func (h *hybridLookup) loadRows(f *Frame, worker int, rows []int) []int8 {
	quantized, first := f.In[1], rows[0]*h.width
	if len(rows) > 1 {
		for i := range rows {
			rows[i] *= h.rowBytes
		}
		quantized, first = f.WorkerScratch(h.gathered, worker), 0
		h.gather(quantized, f.In[1], rows, h.rowBytes)
	}
	if h.tableType.Size() == 1 {
		return schema.View[int8](quantized)[first:] // early converters labeled int8 tables uint8
	}
	values := h.unpacked.get(f, worker)[:len(rows)*h.width]
	h.kernels.Unpack(values, quantized, h.tableType, first)
	return values
}
