package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// EmbeddingLookupSparse combines weighted rows of a table, for each row of a sparse tensor of row IDs.
var EmbeddingLookupSparse = &Operator{
	Code: schema.OpEmbeddingLookupSparse, Inputs: 5, Outputs: 1, Types: Float32, TypedInput: sparseLookupTable,
	Prepare: prepareEmbeddingLookupSparse,
}

// The inputs of EMBEDDING_LOOKUP_SPARSE.
const (
	sparseLookupIDs = iota
	sparseLookupCoordinates
	sparseLookupDenseShape
	sparseLookupWeights
	sparseLookupTable
)

// The values of schema.EmbeddingLookupSparseOptions.Combiner.
const (
	combinerSum = iota
	combinerMean
	combinerSqrtN
)

func prepareEmbeddingLookupSparse(n *Node) (Eval, error) {
	coordinates, weights, table := n.Inputs[sparseLookupCoordinates], n.Inputs[sparseLookupWeights], n.Inputs[sparseLookupTable]
	combiner, idCount := Options[schema.EmbeddingLookupSparseOptions](n).Combiner, n.Inputs[sparseLookupIDs].Elements()
	denseShape, err := n.readShape(sparseLookupDenseShape)
	if err := cmp.Or(err, checkSameType(table, weights, n.Outputs[0]), weights.checkElementCount(idCount), coordinates.WantType(Int32)); err != nil {
		return nil, err
	}
	switch {
	case combiner > combinerSqrtN:
		return nil, schema.Invalidf("the combiner has the unknown value %d", combiner)
	case table.Rank() < 2:
		return nil, schema.Invalidf("tensor %q has the shape %v, but needs at least 2 dimensions", table.Name, table.Shape)
	case len(denseShape) == 0 || !slices.Equal(coordinates.Shape, schema.Shape{idCount, len(denseShape)}):
		return nil, schema.Invalidf("tensor %q of shape %v does not hold %d coordinates in the shape %v", coordinates.Name, coordinates.Shape, idCount, denseShape)
	}
	bucketShape, rowLength := denseShape[:len(denseShape)-1], table.Shape[1:].Elements()
	if err := n.SetShape(0, slices.Concat(bucketShape, table.Shape[1:])); err != nil {
		return nil, err
	}
	rows, rowErr := n.prepareSliceOffsets(sparseLookupIDs, idCount, table.Shape[:1], rowLength)
	buckets, bucketErr := n.preparePrefixOffsets(sparseLookupCoordinates, idCount, len(denseShape), bucketShape, rowLength)
	canceler := newLoopCanceler(10 + float64(rowLength))
	return sequenceEvals(rows.compute, buckets.compute, clearOutput, func(f *Frame) error {
		rowOffsets, bucketOffsets := rows.offsets.get(f), buckets.offsets.get(f)
		var weightSum, squaredWeightSum float32
		for i, weight := range In[float32](f, sparseLookupWeights) {
			if err := canceler.check(f, i); err != nil {
				return err
			}
			bucket := Out[float32](f, 0)[bucketOffsets[i]:][:rowLength]
			for k, value := range In[float32](f, sparseLookupTable)[rowOffsets[i]:][:rowLength] {
				bucket[k] += value * weight
			}
			weightSum += weight
			squaredWeightSum += weight * weight
			if i+1 == idCount || bucketOffsets[i+1] != bucketOffsets[i] {
				normalizeBucket(bucket, combiner, weightSum, squaredWeightSum)
				weightSum, squaredWeightSum = 0, 0
			}
		}
		return nil
	}), cmp.Or(rowErr, bucketErr)
}

func normalizeBucket(bucket []float32, combiner uint8, weightSum, squaredWeightSum float32) {
	divisor := weightSum
	switch combiner {
	case combinerSum:
		return
	case combinerSqrtN:
		divisor = float32(math.Sqrt(float64(squaredWeightSum)))
	}
	for k := range bucket {
		bucket[k] /= divisor
	}
}
