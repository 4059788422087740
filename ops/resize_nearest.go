package ops

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// ResizeNearestNeighbor resizes feature maps by repeating and dropping pixels.
var ResizeNearestNeighbor = &Operator{
	Code: schema.OpResizeNearestNeighbor, Inputs: 2, Outputs: 1, Types: Copyable,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareResizeNearest,
}

// computeNearestIndices returns, for each of the to positions of a resized axis, which of the from positions it copies.
func computeNearestIndices(n *Node, from, to int) []int {
	options := Options[schema.ResizeNearestNeighborOptions](n)
	fixedPoint := n.Numerics.NearestScaleInQ16 && n.Inputs[0].Type.Size() == 1 && !options.AlignCorners && !options.HalfPixelCenters
	scale, center := float32(from)/float32(to), float32(0)
	if options.AlignCorners && to > 1 {
		scale = float32(from-1) / float32(to-1)
	}
	if options.HalfPixelCenters {
		center = 0.5
	}
	sources := make([]int, to)
	for i := range sources {
		var source int64
		position := (float32(i) + center) * scale
		switch {
		case fixedPoint:
			source = int64(i) * (int64(from)<<16/int64(to) + 1) >> 16
		case options.AlignCorners:
			source = int64(pal.RoundAway(position))
		default:
			source = int64(position)
		}
		sources[i] = int(min(source, int64(from-1)))
	}
	return sources
}

// newNearestRowCopy returns the function that resizes one row of pixels.
func newNearestRowCopy(n *Node, from, to, pixelBytes int) func(dst, src []byte) {
	offsets := computeNearestIndices(n, from, to)
	repeats, regular := to/from, to%from == 0
	for i, source := range offsets {
		regular = regular && source == i/repeats
		offsets[i] *= pixelBytes
	}
	if regular {
		copier := strided.Select(n.ISA).NewCopier(pixelBytes, []strided.Axis{{Count: from, DstStride: repeats * pixelBytes, SrcStride: pixelBytes}, {Count: repeats, DstStride: pixelBytes}})
		return func(dst, src []byte) { copier.Run(dst, 0, src, 0) }
	}
	gather := strided.Select(n.ISA).SelectGather(pixelBytes)
	return func(dst, src []byte) { gather(dst, src, offsets, pixelBytes) }
}

func prepareResizeNearest(n *Node) (Eval, error) {
	in := n.Inputs[0]
	if err := in.CheckRank(4); err != nil {
		return nil, err
	}
	size, err := n.readInts(1, 2)
	if err != nil {
		return nil, err
	}
	height, width, pixelBytes := in.Shape[1], in.Shape[2], in.Type.Bytes(in.Shape[3])
	shape := schema.Shape{in.Shape[0], size[0], size[1], in.Shape[3]}
	if min(height, width, size[0], size[1]) <= 0 || !shape.Valid() {
		return nil, schema.Invalidf("tensor %q of shape %v cannot be resized to %v", in.Name, in.Shape, schema.Shape(size))
	}
	if in.Elements() == 0 {
		return prepareSameElements(n, shape)
	}
	if err := n.Compiler.Reserve(8 * (int64(size[0]) + int64(size[1]))); err != nil {
		return nil, err
	}
	rows, copyRow := computeNearestIndices(n, height, size[0]), newNearestRowCopy(n, width, size[1], pixelBytes)
	inBytes, outBytes := width*pixelBytes, size[1]*pixelBytes
	cycles := float64(size[1]) + float64(outBytes)/copyBytesPerCycle
	return finishDataMovement(n, 0, shape, Parallel(shape[0]*len(rows), cycles, func(f *Frame, _, begin, end int) {
		out, featureMap, y, previous := f.Out[0], begin/len(rows), begin%len(rows), -1
		for i := begin; i < end; i++ {
			row, source := out[i*outBytes:][:outBytes], featureMap*height+rows[y]
			if source == previous {
				copy(row, out[(i-1)*outBytes:])
			} else {
				copyRow(row, f.In[0][source*inBytes:])
			}
			previous, y = source, y+1
			if y == len(rows) {
				featureMap, y = featureMap+1, 0
			}
		}
	}))
}
