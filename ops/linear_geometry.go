package ops

import (
	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal/simd/dwconv"
)

// geometry decomposes an operator into 2-D convolutions: each subconvolution runs for each entry of the batch. Offsets and
// strides count elements.
type geometry struct {
	subconvolutions []subconvolution
	batch           []batchEntry
	// matrixElementCount is the size of each weight matrix that a batch entry can select.
	matrixElementCount int
	// columnPhaseCount is the number of subconvolutions of a transposed 2-D convolution that interleave along an output
	// row. It is 0 for other operators.
	columnPhaseCount int
	// prologue holds the Evals that convert the operands before the convolutions run.
	prologue []Eval
}

// batchEntry locates the operands of one multiplication of a batch.
type batchEntry struct {
	inputOffset, matrixIndex, outputOffset int
}

// subconvolution is one convolution of a geometry.
type subconvolution struct {
	// params lacks the fields that buildParams sets.
	params  conv.Params
	weights weightSlice
	// outputStrides holds the strides of a scattered output, or is nil for a dense one.
	outputStrides *conv.Layout
	// These are added to the offsets of each batch entry.
	inputOffset, outputOffset int
}

// These bound the memory of a subconvolution with its plan, and of a batchEntry.
const subconvolutionBytes, batchEntryBytes = 4 << 10, 24

// newSingleGeometry returns the geometry of one convolution with all of weights.
func newSingleGeometry(params conv.Params, weights *Tensor) geometry {
	return geometry{subconvolutions: []subconvolution{{params: params}}, batch: []batchEntry{{}}, matrixElementCount: weights.Elements()}
}

// firstParams returns the params of the first subconvolution.
func (g *geometry) firstParams() *conv.Params { return &g.subconvolutions[0].params }

func (g *geometry) countMACs() int64 {
	var total int64
	for i := range g.subconvolutions {
		total += g.subconvolutions[i].params.MACs()
	}
	return total * int64(len(g.batch))
}

// buildParams combines the geometry of sub with the current arithmetic.
func (l *linear) buildParams(sub *subconvolution) conv.Params {
	params := sub.params
	params.Arithmetic = l.arithmetic
	params.ThreadCount = l.n.Threads
	params.IsUnbiased = l.biasTensor == nil
	if params.IsDepthwise {
		params.WeightRange = dwconv.ComputeWeightRange(l.weights.data, params.Weights, params.WeightZeroPoint)
	}
	if sub.outputStrides != nil {
		strides, size := sub.outputStrides, params.Output.Size()
		params.OutputLayout = &conv.Layout{
			ImageStride: strides.ImageStride * size, RowStride: strides.RowStride * size, PixelStride: strides.PixelStride * size,
		}
	}
	return params
}
