package ops

import (
	"cmp"

	"github.com/tflrun/tflrun/internal/farmhash"
	"github.com/tflrun/tflrun/schema"
)

// LSHProjection computes locality-sensitive hashes. Each seed gives one bit: the sign of the weighted sum of the fingerprints
// of the input's rows.
var LSHProjection = &Operator{
	Code: schema.OpLSHProjection, Inputs: 2, OptionalInputs: 1, Outputs: 1, Types: Copyable | String, TypedInput: 1,
	Prepare: prepareLSHProjection,
}

// The values of schema.LSHProjectionOptions.Kind.
const (
	// lshSparse packs the bits of each row of seeds into one integer, offset by the row index.
	lshSparse = 1 + iota
	lshDense
)

const lshSeedBytes = 4

func checkLSHOperands(n *Node) error {
	const maxBitCount = 32
	seeds, in, weights := n.Inputs[0], n.Inputs[1], n.Inputs[2]
	if err := cmp.Or(seeds.CheckRank(2), seeds.WantType(Float32), checkSameType(seeds, weights), n.Outputs[0].WantType(Int32)); err != nil {
		return err
	}
	switch kind := Options[schema.LSHProjectionOptions](n).Kind; {
	case kind != lshSparse && kind != lshDense:
		return schema.Invalidf("the projection type has the unknown value %d", kind)
	case seeds.Shape[1] > maxBitCount:
		return schema.Invalidf("tensor %q has %d seeds in a row, expected at most %d", seeds.Name, seeds.Shape[1], maxBitCount)
	case in.Rank() == 0 || in.Shape[0] == 0:
		return schema.Invalidf("tensor %q of shape %v has no rows", in.Name, in.Shape)
	case weights != nil:
		return weights.checkElementCount(in.Shape[0])
	}
	return nil
}

func prepareLSHProjection(n *Node) (Eval, error) {
	if err := checkLSHOperands(n); err != nil {
		return nil, err
	}
	seeds, in := n.Inputs[0], n.Inputs[1]
	rowCount, bitCount, isSparse := in.Shape[0], seeds.Shape[1], Options[schema.LSHProjectionOptions](n).Kind == lshSparse
	outputShape := schema.Shape{seeds.Elements()}
	if isSparse {
		outputShape[0] = seeds.Shape[0]
	}
	keyScratch, canceler := n.ReserveScratch(lshSeedBytes+in.Bytes()/rowCount), newLoopCanceler(50+float64(in.Bytes()/rowCount))
	return func(f *Frame) (err error) {
		data, key := f.In[1], f.Scratch(keyScratch)
		if in.Type == schema.String {
			// TFLite divides the serialized tensor, with its offsets, into equal parts.
			if data, err = packStrings(f, in.Elements(), func(i int) []byte { return readElement(f, 1, schema.String, i) }); err != nil {
				return err
			}
			if _, key, err = f.Runtime.NewString(int64(lshSeedBytes + len(data)/rowCount)); err != nil {
				return err
			}
		}
		out, weights := Out[int32](f, 0), In[float32](f, 2)
		clear(out)
		for seed := range seeds.Elements() {
			copy(key, f.In[0][seed*lshSeedBytes:][:lshSeedBytes])
			score := 0.0
			for row := range rowCount {
				if err := canceler.check(f, seed*rowCount+row); err != nil {
					return err
				}
				copy(key[lshSeedBytes:], data[row*(len(key)-lshSeedBytes):])
				fingerprint := float64(int64(farmhash.Fingerprint64(key)))
				if weights != nil {
					fingerprint = float64(fingerprint * float64(weights[row]))
				}
				score += fingerprint
			}
			switch {
			case !(score > 0):
			case isSparse:
				out[seed/bitCount] |= 1 << (bitCount - 1 - seed%bitCount)
			default:
				out[seed] = 1
			}
		}
		for i := 0; i < len(out) && isSparse; i++ {
			out[i] += int32(i) << (bitCount % 32) // TFLite's shift by 32 has no effect on x86 and ARM64.
		}
		return nil
	}, n.SetShape(0, outputShape)
}
