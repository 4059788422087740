package ops

import (
	"cmp"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/resize"
	"github.com/tflrun/tflrun/schema"
)

// ResizeBilinear resizes feature maps by interpolating the four nearest pixels.
var ResizeBilinear = &Operator{
	Code: schema.OpResizeBilinear, Inputs: 2, Outputs: 1, Types: Float32 | Quantized, Prepare: prepareResizeBilinear,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
}

// bilinearResize is a prepared resize. A work item is a tile of output rows, which share horizontally interpolated source
// rows.
type bilinearResize struct {
	*resize.Bilinear
	rows                     []pal.BilinearTap
	inHeight, totalRowCount  int
	tileRowCount             int
	srcRowBytes, dstRowBytes int
	interpolatedRows         [2]workerArray[int32]
}

func prepareResizeBilinear(n *Node) (Eval, error) {
	in, out, options := n.Inputs[0], n.Outputs[0], Options[schema.ResizeBilinearOptions](n)
	if err := cmp.Or(in.CheckRank(4), checkSameType(in, out)); err != nil {
		return nil, err
	}
	if options.AlignCorners && options.HalfPixelCenters {
		return nil, schema.Invalidf("align_corners and half_pixel_centers cannot both be set")
	}
	size, err := n.readInts(1, 2)
	if err != nil {
		return nil, err
	}
	height, width, channels := size[0], size[1], in.Shape[3]
	if min(height, width, in.Shape[1], in.Shape[2]) < 1 {
		return nil, schema.Invalidf("a feature map of %d x %d cannot be resized to %d x %d", in.Shape[1], in.Shape[2], height, width)
	}
	if height == in.Shape[1] && width == in.Shape[2] {
		return prepareSameElements(n, schema.Shape{in.Shape[0], height, width, channels})
	}
	const bytesPerTap = 56
	if err := cmp.Or(
		n.SetShape(0, schema.Shape{in.Shape[0], height, width, channels}), n.Compiler.Reserve(bytesPerTap*(int64(height)+int64(width))),
	); err != nil {
		return nil, err
	}

	rule := n.Numerics.Reduce.SelectBilinearRule(in.Type, n.Inputs[1].isStatic())
	rows := rule.ComputeTaps(n.Numerics.Reduce.MulAdd, in.Shape[1], height, options.AlignCorners, options.HalfPixelCenters)
	columns := rule.ComputeTaps(n.Numerics.Reduce.MulAdd, in.Shape[2], width, options.AlignCorners, options.HalfPixelCenters)
	if in.Type == schema.Uint8 && pal.IsExactInFloat(rows) && pal.IsExactInFloat(columns) {
		rule = pal.BilinearQ11
	}
	r := &bilinearResize{
		Bilinear: resize.Select(n.ISA).NewBilinear(rule, in.Type, columns, channels), rows: rows, inHeight: in.Shape[1], totalRowCount: in.Shape[0] * height,
		tileRowCount: 1, srcRowBytes: in.Shape[2] * channels * in.Type.Size(), dstRowBytes: width * channels * in.Type.Size(),
	}
	rowCycles := float64(width) * float64(channels/16+1) * 6
	if rule.IsNonSeparable() {
		return Parallel(r.totalRowCount, rowCycles, r.blendRows), nil
	}
	const sourceRowsPerTile, maxTileRowCount = 4, 64
	r.tileRowCount = min(sourceRowsPerTile*(height/in.Shape[1]+1), maxTileRowCount)
	if n.Threads > 1 {
		const minTilesPerThread = 4
		r.tileRowCount = min(r.tileRowCount, max(r.totalRowCount/(minTilesPerThread*n.Threads), 1))
	}
	r.interpolatedRows = [2]workerArray[int32]{newWorkerArray[int32](n, width*channels), newWorkerArray[int32](n, width*channels)}
	return Parallel(intmath.DivideRoundUp(r.totalRowCount, r.tileRowCount), float64(r.tileRowCount)*rowCycles/2, r.interpolateRows), nil
}

// getRowTap returns the tap of an output row. Rows are numbered across the batch.
func (r *bilinearResize) getRowTap(row int) pal.BilinearTap {
	tap, first := r.rows[row%len(r.rows)], row/len(r.rows)*r.inHeight
	tap.Low += first
	tap.High += first
	return tap
}

func (r *bilinearResize) blendRows(f *Frame, _, begin, end int) {
	for row := begin; row < end; row++ {
		tap := r.getRowTap(row)
		r.Blend(f.Out[0][row*r.dstRowBytes:], f.In[0][tap.Low*r.srcRowBytes:], f.In[0][tap.High*r.srcRowBytes:], tap.Fraction)
	}
}

func (r *bilinearResize) interpolateRows(f *Frame, worker, begin, end int) {
	// The two rows of a tap are equal or adjacent, so even rows can take one buffer and odd rows the other.
	bufferedRows := [2]int{-1, -1}
	interpolateSourceRow := func(source int) []int32 {
		buffer := r.interpolatedRows[source&1].get(f, worker)
		if bufferedRows[source&1] != source {
			bufferedRows[source&1] = source
			r.InterpolateHorizontally(buffer, f.In[0][source*r.srcRowBytes:])
		}
		return buffer
	}
	for row := begin * r.tileRowCount; row < min(end*r.tileRowCount, r.totalRowCount); row++ {
		tap := r.getRowTap(row)
		r.InterpolateVertically(f.Out[0][row*r.dstRowBytes:], interpolateSourceRow(tap.Low), interpolateSourceRow(tap.High), tap)
	}
}
