package winograd

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// The float32 transforms subtract inputs, so an infinite or huge input can give NaN where the direct convolution gives a
// number or an infinity. Every output that is not finite is therefore computed again from its window and the original weights.

// Window holds the byte offsets of the first two inputs in the first row of an output's window.
type Window struct{ FirstColumn, SecondColumn int32 }

// directRow is the indirection buffer of a gathered window.
var directRow = []gemm.RowOffsets{{}}

// windowBytes returns the size of a gathered window, or of the original weights of one output channel.
func (s *Shape) windowBytes() int { return tapCount * s.depthBytes() }

// recomputeNonFinite replaces the accumulators of each output that is not finite in some channel of the panel.
func (b *Block) recomputeNonFinite(accumulators, src, directWeights, scratch []byte, outputs Outputs, panel int) {
	group, _, channelCount := b.plan.shape.locatePanel(panel)
	src = src[group*b.plan.shape.depthBytes():]
	for i, pixel := range outputs.Pixels {
		window := outputs.Windows[i]
		// A NaN input makes the direct result NaN too. Testing one input keeps an image of NaNs fast.
		center := gemm.ViewElements[float32](src, int(window.SecondColumn)+b.input.RowBytes, 1)[0]
		if math.IsNaN(float64(center)) {
			continue
		}
		results := accumulators[pixel.Src:]
		if slices.ContainsFunc(schema.View[float32](results)[:channelCount], isNonFinite) {
			b.gatherWindow(scratch, src, window)
			b.plan.direct.Multiply(results, scratch, directWeights, directRow, 0, 0)
		}
	}
}

func isNonFinite(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }

func (b *Block) gatherWindow(dst, src []byte, window Window) {
	depthBytes := b.plan.shape.depthBytes()
	columnOffsets := [3]int{int(window.FirstColumn), int(window.SecondColumn), int(window.FirstColumn) + b.input.PixelBytes}
	for tap := range tapCount {
		copy(dst[tap*depthBytes:][:depthBytes], src[tap/3*b.input.RowBytes+columnOffsets[tap%3]:])
	}
}
