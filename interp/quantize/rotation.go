package quantize

import (
	"encoding/binary"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/interp/quantize/internal/weights"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// A Hadamard rotation of the last axis spreads large weights over a block. The same rotation of the input of
// FULLY_CONNECTED, or of the output of EMBEDDING_LOOKUP, undoes it.

// getRotationSize returns the size of the Hadamard matrix of n: the largest allowed power of two that divides the last
// dimension of its weights. It is 1 if they are not rotated.
func (p *plan) getRotationSize(n *node) int {
	if n.config.Rotation == recipe.NoRotation {
		return 1
	}
	shape := p.graph.Tensors[n.weights].Shape
	depth := shape[len(shape)-1]
	size := depth & -depth
	for n.config.MaxRotationSize > 0 && size > n.config.MaxRotationSize {
		size /= 2
	}
	return size
}

// canRotate reports whether AutoAlgorithm may add a rotation to n.
func (n *node) canRotate() bool {
	return n.Code == schema.OpFullyConnected && n.config.Mode == recipe.Dynamic && n.config.Algorithm == recipe.Auto && n.config.Rotation == recipe.NoRotation
}

// chooseRotation returns base, or its version with rotated FULLY_CONNECTED layers if that reduces the noise by half. A dynamic
// layer quantizes each input row with one scale, which the outlier channels of a transformer would otherwise set.
func (q *quantizer) chooseRotation(base *evaluation) (*evaluation, error) {
	// The rotation takes time in proportion to its size, and its matrix must add at most 1% to the file.
	const minSize, maxSize, minGain, maxGrowth = 16, 128, 2, 0.01
	b, err := q.planCandidate(base.candidate)
	if err != nil {
		return nil, err
	}
	baseBytes := float64(base.result.Model.EstimateMarshalBytes())
	c := base.candidate
	c.rotationSize = maxSize
	for float64(schema.Float32.Bytes(c.rotationSize*c.rotationSize)) > maxGrowth*baseBytes {
		c.rotationSize /= 2
	}
	hasRotatableLayer := slices.ContainsFunc(b.plans, func(p *plan) bool {
		return slices.ContainsFunc(p.nodes, func(n *node) bool { return n.form == Dynamic && n.canRotate() })
	})
	if !hasRotatableLayer || c.rotationSize < minSize {
		return base, nil
	}
	rotated, err := q.evaluateCandidate(c, q.countComparisonSamples())
	if err != nil {
		return nil, err
	}
	// Weights that an operator without rotation shares would be stored twice.
	isLarger := float64(rotated.result.Model.EstimateMarshalBytes()) > (1+3*maxGrowth)*baseBytes
	if isLarger || minGain*rotated.computeDistortion() >= base.computeDistortion() {
		return base, nil
	}
	return rotated, nil
}

// rotationKey identifies the rotation of a tensor of the rewritten graph.
type rotationKey struct{ tensor, size int }

// rotateInput returns the rotation of input, the float32 input of n. The consumers of a tensor share it.
func (r *rewriter) rotateInput(n *node, input int) (int, error) {
	key := rotationKey{input, r.getRotationSize(n)}
	if _, ok := r.rotations[key]; !ok {
		r.rotations[key] = r.addVariant(n.Inputs[0], floatParams, "rotated")
		if _, err := r.addRotation(n, input, r.rotations[key]); err != nil {
			return 0, err
		}
	}
	return r.rotations[key], nil
}

// addRotation appends the operators that rotate tensor from into tensor to, and returns the last of them.
func (r *rewriter) addRotation(n *node, from, to int) (*schema.Operator, error) {
	size, source := r.getRotationSize(n), r.out.Tensors[from]
	rank := len(source.Shape)
	// LiteRT's custom operator handles only these ranks.
	if n.config.Rotation == recipe.CustomRotation && (rank == 2 || rank == 3) && source.Shape[rank-1]%size == 0 {
		op := r.addOperator(schema.OpCustom, to, from)
		op.CustomName, op.CustomOptions = ops.HadamardRotation.CustomName, encodeRotationOptions(size)
		return op, nil
	}
	matrix, err := r.addHadamardMatrix(size)
	if err != nil {
		return nil, err
	}
	addShape := func(shape schema.Shape) int {
		dimensions := []int32{}
		for _, dimension := range shape {
			dimensions = append(dimensions, int32(dimension))
		}
		return r.addTensor(&schema.Tensor{Name: source.Name, Type: schema.Int32, Shape: schema.Shape{len(shape)}, Data: schema.BytesOf(dimensions)}, "shape")
	}
	blocks := schema.Tensor{Name: source.Name, Type: schema.Float32, Shape: schema.Shape{source.Shape.Elements() / size, size}}
	var originalShape int
	if slices.Contains(source.ShapeSignature, -1) {
		blocks.ShapeSignature = schema.Shape{-1, size}
		originalShape = r.addTensor(&schema.Tensor{Name: source.Name, Type: schema.Int32, Shape: schema.Shape{rank}}, "shape")
		r.addOperator(schema.OpShape, originalShape, from).Options = &schema.ShapeOptions{OutType: schema.Int32}
	} else {
		originalShape = addShape(source.Shape)
	}
	unrotated, rotated := r.addTensor(new(blocks), "blocks"), r.addTensor(new(blocks), "rotated_blocks")
	r.addOperator(schema.OpReshape, unrotated, from, addShape(schema.Shape{-1, size}))
	r.addOperator(schema.OpFullyConnected, rotated, unrotated, matrix, schema.Absent)
	return r.addOperator(schema.OpReshape, to, rotated, originalShape), nil
}

func (r *rewriter) addHadamardMatrix(size int) (int, error) {
	key := rotationKey{schema.Absent, size}
	if _, ok := r.rotations[key]; !ok {
		if err := memlimit.Check(int64(size) * int64(schema.Float32.Bytes(size))); err != nil {
			return 0, err
		}
		values := make([]float32, size*size)
		for i := range size {
			values[i*size+i] = 1
		}
		weights.RotateHadamard(values, size)
		matrix := &schema.Tensor{Name: "hadamard", Type: schema.Float32, Shape: schema.Shape{size, size}, Data: schema.BytesOf(values)}
		r.rotations[key] = r.addTensor(matrix, "matrix")
	}
	return r.rotations[key], nil
}

// encodeRotationOptions returns the FlexBuffer {"hadamard_size": size, "random_binary_vector": [1, 1, ...]}, with 32-bit fields.
func encodeRotationOptions(size int) []byte {
	const (
		fieldBytes = 4
		// A packed type holds the type in its upper six bits, and the base-2 logarithm of the width in the lower two.
		packedInt, packedMap, packedVector = 1<<2 | 2, 9<<2 | 2, 10<<2 | 2
		sizeKey, vectorKey                 = "hadamard_size\x00", "random_binary_vector\x00"
	)
	buffer := []byte(sizeKey + vectorKey)
	// appendField aligns the buffer, appends a value, and returns the position after it.
	appendField := func(getValue func(position int) int) int {
		buffer = append(buffer, make([]byte, -len(buffer)&(fieldBytes-1))...)
		buffer = binary.LittleEndian.AppendUint32(buffer, uint32(getValue(len(buffer))))
		return len(buffer)
	}
	appendInt := func(value int) int { return appendField(func(int) int { return value }) }
	appendOffset := func(target int) { appendField(func(position int) int { return position - target }) }

	vectorStart := appendInt(size)
	for range size {
		appendInt(1)
	}
	buffer = append(buffer, slices.Repeat([]byte{packedInt}, size)...)
	keysStart := appendInt(2)
	appendOffset(0)
	appendOffset(len(sizeKey))
	appendOffset(keysStart)
	appendInt(fieldBytes)
	mapStart := appendInt(2)
	appendInt(size)
	appendOffset(vectorStart)
	buffer = append(buffer, packedInt, packedVector)
	appendOffset(mapStart)
	return append(buffer, packedMap, fieldBytes)
}
