package schema

import "slices"

// BlockIndexer finds the block scale or zero point of each element of a tensor with blockwise quantization.
type BlockIndexer struct {
	shape, blockShape Shape
	// strides holds the distance between the parameters of adjacent blocks along each axis. It is 0 if they are broadcast.
	strides []int
}

// NewBlockIndexer returns the indexer into the block scales or zero points of t, which have the shape parameterShape. They
// hold a value for each block, or with block_shape, may be broadcast along any axis.
func (t *Tensor) NewBlockIndexer(parameterShape Shape) (BlockIndexer, error) {
	blockShape, err := t.getBlockShape()
	if err != nil {
		return BlockIndexer{}, err
	}
	// The rank is compared first, so that many tensors cannot each iterate over one very long shape.
	if len(parameterShape) > len(t.Shape)+1 {
		return BlockIndexer{}, Invalidf("the block parameters have rank %d, but the quantized tensor has rank %d", len(parameterShape), len(t.Shape))
	}
	blockCounts := make(Shape, len(t.Shape))
	for axis, size := range t.Shape {
		blockCounts[axis] = size/blockShape[axis] + min(size%blockShape[axis], 1)
	}
	isBroadcast := len(t.Quantization.Blocks.Shape) > 0 &&
		slices.EqualFunc(parameterShape, blockCounts, func(size, count int) bool { return size == 1 || size == count })
	if !isBroadcast {
		if parameterShape.Elements() != blockCounts.Elements() {
			return BlockIndexer{}, Invalidf("the block parameters have shape %.200v, but there are %.200v blocks", parameterShape, blockCounts)
		}
		parameterShape = blockCounts
	}
	x := BlockIndexer{shape: t.Shape, blockShape: blockShape, strides: make([]int, len(t.Shape))}
	stride := 1
	for axis, size := range slices.Backward(parameterShape) {
		if size > 1 {
			x.strides[axis] = stride
		}
		stride *= size
	}
	return x, nil
}

// getBlockShape returns the extent of a block along each axis of t, for either encoding.
func (t *Tensor) getBlockShape() (Shape, error) {
	b, rank := t.Quantization.Blocks, len(t.Shape)
	if len(b.Shape) > 0 {
		if len(b.Shape) != rank || slices.Min(b.Shape) <= 0 || b.Shape[rank-1] != b.Size {
			return nil, Invalidf("block shape %.200v with block size %d is invalid for shape %.200v", b.Shape, b.Size, t.Shape)
		}
		return b.Shape, nil
	}
	if b.Size <= 0 || rank == 0 || t.Shape[rank-1]%b.Size != 0 {
		return nil, Invalidf("blocks of %d do not divide the last axis of shape %.200v", b.Size, t.Shape)
	}
	return append(slices.Repeat(Shape{1}, rank-1), b.Size), nil
}

// BlockSize returns the extent of a block along axis. The last block may be partial.
func (x BlockIndexer) BlockSize(axis int) int { return x.blockShape[axis] }

// Stride returns the distance between the parameters of adjacent blocks along axis.
func (x BlockIndexer) Stride(axis int) int { return x.strides[axis] }

// FindIndex returns the index of the parameter for the element with the given row-major index.
func (x BlockIndexer) FindIndex(element int) int {
	index := 0
	for axis, size := range slices.Backward(x.shape) {
		index += element % size / x.blockShape[axis] * x.strides[axis]
		element /= size
	}
	return index
}

// validateBlocks checks that the block scales and zero points of t are dense constants of graph that cover every block.
func (t *Tensor) validateBlocks(graph *Subgraph) error {
	b := t.Quantization.Blocks
	err := t.validateBlockParameters(graph, "scales", b.Scales)
	if err == nil && b.ZeroPoints != Absent {
		err = t.validateBlockParameters(graph, "zero points", b.ZeroPoints)
	}
	return err
}

func (t *Tensor) validateBlockParameters(graph *Subgraph, role string, index int) error {
	if !isInRange(index, len(graph.Tensors)) {
		return Invalidf("the block %s are tensor %d of %d", role, index, len(graph.Tensors))
	}
	parameters := graph.Tensors[index]
	if _, err := t.NewBlockIndexer(parameters.Shape); err != nil {
		return Invalidf("the block %s, tensor %d: %v", role, index, err)
	}
	if parameters.Data == nil || parameters.Sparsity != nil {
		return Unsupportedf("the block %s, tensor %d, are not a dense constant, which is not supported", role, index)
	}
	return nil
}
