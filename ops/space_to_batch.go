package ops

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// SpaceToDepth turns square blocks of pixels into channels.
var SpaceToDepth = &Operator{
	Code: schema.OpSpaceToDepth, Inputs: 1, Outputs: 1, Types: Copyable,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Only8Bits: true},
	Prepare:      prepareSpaceToDepth,
}

// DepthToSpace turns channels into square blocks of pixels.
var DepthToSpace = &Operator{
	Code: schema.OpDepthToSpace, Inputs: 1, Outputs: 1, Types: Copyable,
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Only8Bits: true},
	Prepare:      prepareDepthToSpace,
}

// SpaceToBatchND pads a tensor, and makes a batch entry of each position within a block.
var SpaceToBatchND = &Operator{
	Code: schema.OpSpaceToBatchND, Inputs: 3, Outputs: 1, Types: Copyable, Notes: "up to 4 spatial axes",
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareSpaceToBatch,
}

// BatchToSpaceND is the inverse of SpaceToBatchND.
var BatchToSpaceND = &Operator{
	Code: schema.OpBatchToSpaceND, Inputs: 3, Outputs: 1, Types: Copyable, Notes: "up to 4 spatial axes",
	Quantization: QuantizationRule{Scales: OutputTakesInputScale, Operands: []int{0}},
	Prepare:      prepareBatchToSpace,
}

func newBlockShapeError(t *Tensor, block ...int) error {
	return schema.Invalidf("tensor %q of shape %v does not divide into blocks of %v", t.Name, t.Shape, schema.Shape(block))
}

func prepareSpaceToDepth(n *Node) (Eval, error) {
	in, k := n.Inputs[0], Options[schema.SpaceToDepthOptions](n).BlockSize
	s := in.Shape
	if len(s) != 4 || k <= 0 || s[1]%k != 0 || s[2]%k != 0 || !(schema.Shape{k, k, s[3]}).Valid() {
		return nil, newBlockShapeError(in, k, k)
	}
	axes := buildPermutedAxes(schema.Shape{s[0], s[1] / k, k, s[2] / k, k, s[3]}, 0, 1, 3, 2, 4, 5)
	return prepareCopy(n, schema.Shape{s[0], s[1] / k, s[2] / k, k * k * s[3]}, 0, axes)
}

func prepareDepthToSpace(n *Node) (Eval, error) {
	in, k := n.Inputs[0], Options[schema.DepthToSpaceOptions](n).BlockSize
	s := in.Shape
	if len(s) != 4 || k <= 0 || s[3]%k != 0 || s[3]/k%k != 0 {
		return nil, newBlockShapeError(in, k, k)
	}
	shape := schema.Shape{s[0], toDimension(int64(s[1]) * int64(k)), toDimension(int64(s[2]) * int64(k)), s[3] / k / k}
	return prepareCopy(n, shape, 0, buildPermutedAxes(schema.Shape{s[0], s[1], s[2], k, k, shape[3]}, 0, 1, 3, 2, 4, 5))
}

// spaceBlocks relates a tensor to its batched form. Along each spatial axis, the position p of the padded tensor lies
// in the batched one at p / block, in the group of batch entries that p % block selects.
type spaceBlocks struct {
	block          schema.Shape
	paddings       [][2]int
	space, batched schema.Shape
}

func readSpaceBlocks(n *Node) (*spaceBlocks, error) {
	block, err := n.readShape(1)
	if err != nil {
		return nil, err
	}
	in := n.Inputs[0]
	if len(block) >= in.Rank() || !block.Valid() || block.Elements() == 0 {
		return nil, newBlockShapeError(in, block...)
	}
	// Each spatial axis triples the number of regions.
	if len(block) > 4 {
		return nil, schema.Unsupportedf("at most 4 spatial axes are supported, not %d", len(block))
	}
	paddings, err := n.readPaddings(2, len(block))
	return &spaceBlocks{block, paddings, slices.Clone(in.Shape), slices.Clone(in.Shape)}, err
}

// computeInteriorRanges returns the range of padded positions that the unpadded tensor takes along each spatial axis.
func (s *spaceBlocks) computeInteriorRanges() [][2]int64 {
	ranges := make([][2]int64, len(s.block))
	for i, m := range s.paddings {
		ranges[i] = [2]int64{int64(m[0]), int64(m[0]) + int64(s.space[i+1])}
	}
	return ranges
}

// buildRegions returns the regions that copy the given ranges of padded positions from the tensor to its batched form.
func (s *spaceBlocks) buildRegions(ranges [][2]int64) []copyRegion {
	spaceStrides, batchedStrides := computeStrides(s.space), computeStrides(s.batched)
	regions := []copyRegion{{axes: []strided.Axis{
		{Count: s.space[0], DstStride: batchedStrides[0], SrcStride: spaceStrides[0]}, {Count: spaceStrides[len(s.block)], DstStride: 1, SrcStride: 1},
	}}}
	for i, groups := range computeStrides(s.block) {
		block := int64(s.block[i])
		across := strided.Axis{DstStride: batchedStrides[i+1], SrcStride: s.block[i] * spaceStrides[i+1]}
		within := strided.Axis{DstStride: groups * s.space[0] * batchedStrides[0], SrcStride: spaceStrides[i+1]}
		var grown []copyRegion
		// A range consists of the end of a block, complete blocks, and the start of a block.
		for p, end := ranges[i][0], ranges[i][1]; p < end; p += int64(across.Count) * int64(within.Count) {
			across.Count, within.Count = 1, int(min(end-p, block-p%block))
			if within.Count == s.block[i] {
				across.Count = int((end - p) / block)
			}
			for _, b := range regions {
				b.dst += int(p/block)*across.DstStride + int(p%block)*within.DstStride
				b.src += (int(p) - s.paddings[i][0]) * within.SrcStride
				b.axes = append(slices.Clone(b.axes), across, within)
				grown = append(grown, b)
			}
		}
		regions = grown
	}
	return regions
}

// buildPaddingRegions returns the regions that write zero to the padding of the batched form.
func (s *spaceBlocks) buildPaddingRegions(zero []byte) []copyRegion {
	ranges := make([][2]int64, len(s.block))
	for i, block := range s.block {
		ranges[i][1] = int64(block) * int64(s.batched[i+1])
	}
	var regions []copyRegion
	for i, interior := range s.computeInteriorRanges() {
		for _, ranges[i] = range [][2]int64{{0, interior[0]}, {interior[1], ranges[i][1]}} {
			regions = append(regions, s.buildRegions(ranges)...)
		}
		ranges[i] = interior
	}
	for i := range regions {
		regions[i].literal, regions[i].src = zero, 0
		for k := range regions[i].axes {
			regions[i].axes[k].SrcStride = 0
		}
	}
	return regions
}

func prepareSpaceToBatch(n *Node) (Eval, error) {
	s, err := readSpaceBlocks(n)
	if err != nil {
		return nil, err
	}
	for i, block := range s.block {
		padded := int64(s.paddings[i][0]) + int64(s.space[i+1]) + int64(s.paddings[i][1])
		if padded%int64(block) != 0 {
			return nil, newBlockShapeError(n.Inputs[0], s.block...)
		}
		s.batched[i+1] = toDimension(padded / int64(block))
	}
	s.batched[0] *= s.block.Elements()
	if !append(schema.Shape{s.space[0]}, s.block...).Valid() {
		return nil, newBlockShapeError(n.Inputs[0], s.block...)
	}
	if err := n.SetShape(0, s.batched); err != nil {
		return nil, err
	}
	return prepareCopies(n, append(s.buildRegions(s.computeInteriorRanges()), s.buildPaddingRegions(encodeZero(n.Outputs[0]))...)...)
}

func prepareBatchToSpace(n *Node) (Eval, error) {
	s, err := readSpaceBlocks(n)
	if err != nil {
		return nil, err
	}
	if s.batched[0]%s.block.Elements() != 0 {
		return nil, newBlockShapeError(n.Inputs[0], s.block...)
	}
	s.space[0] /= s.block.Elements()
	for i, block := range s.block {
		s.space[i+1] = toDimension(int64(block)*int64(s.batched[i+1]) - int64(s.paddings[i][0]) - int64(s.paddings[i][1]))
	}
	if err := n.SetShape(0, s.space); err != nil {
		return nil, err
	}
	regions := s.buildRegions(s.computeInteriorRanges())
	for i, b := range regions {
		regions[i].dst, regions[i].src = b.src, b.dst
		for k, a := range b.axes {
			b.axes[k].DstStride, b.axes[k].SrcStride = a.SrcStride, a.DstStride
		}
	}
	return prepareCopies(n, regions...)
}
