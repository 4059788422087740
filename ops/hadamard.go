package ops

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// HadamardRotation applies the orthonormal Walsh-Hadamard transform to each block of hadamard_size values. Like LiteRT, it
// does not use the option random_binary_vector.
var HadamardRotation = &Operator{
	Code: schema.OpCustom, CustomName: "aeq.hadamard_rotation", Inputs: 1, Outputs: 1, Types: Float32,
	Notes:   "rank 2 or 3",
	Prepare: prepareHadamardRotation,
}

func prepareHadamardRotation(n *Node) (Eval, error) {
	in := n.Inputs[0]
	options, err := schema.ParseAttributes(n.Op.CustomOptions)
	if err != nil {
		return nil, err
	}
	size, err := options.Int("hadamard_size", 0)
	if err := cmp.Or(err, checkSameType(in, n.Outputs[0]), n.SetShape(0, slices.Clone(in.Shape))); err != nil {
		return nil, err
	}
	if in.Rank() != 2 && in.Rank() != 3 { // LiteRT leaves most values of a higher rank untransformed.
		return nil, schema.Unsupportedf("tensor %q has the shape %v, but needs 2 or 3 dimensions", in.Name, in.Shape)
	}
	if size < 1 || size&(size-1) != 0 || in.Shape[in.Rank()-1]%size != 0 {
		return nil, schema.Invalidf("hadamard_size %d is not a power of two that divides the last dimension of shape %v", size, in.Shape)
	}
	n.Traits.InPlace = []int{0}
	scale := float32(1 / math.Sqrt(float64(size)))
	return Parallel(in.Elements()/size, float64(size*bits.Len(uint(size)))/2, func(f *Frame, _, begin, end int) {
		out := Out[float32](f, 0)[begin*size : end*size]
		copy(out, In[float32](f, 0)[begin*size:])
		for block := range slices.Chunk(out, size) {
			applyWalshHadamard(block, scale)
		}
	}), nil
}

// applyWalshHadamard transforms values, whose length is a power of two, in place, and multiplies the result by scale. Each
// pass computes two butterfly stages, with the same roundings as separate passes.
func applyWalshHadamard(values []float32, scale float32) {
	stride := 1
	for ; 4*stride <= len(values); stride *= 4 {
		for group := values; len(group) > 0; group = group[4*stride:] {
			a, b, c, d := group[:stride], group[stride:][:stride], group[2*stride:][:stride], group[3*stride:][:stride]
			for i := range a {
				sumAB, differenceAB := a[i]+b[i], a[i]-b[i]
				sumCD, differenceCD := c[i]+d[i], c[i]-d[i]
				a[i], c[i] = sumAB+sumCD, sumAB-sumCD
				b[i], d[i] = differenceAB+differenceCD, differenceAB-differenceCD
			}
		}
	}
	if stride < len(values) {
		a, b := values[:stride], values[stride:][:stride]
		for i := range a {
			a[i], b[i] = a[i]+b[i], a[i]-b[i]
		}
	}
	for i := range values {
		values[i] *= scale
	}
}
