package imagefile

import (
	"image"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/preprocess"
)

// plane is one component of an image, with one byte per sample.
type plane struct {
	samples   []byte
	rowStride int
	size      image.Point
}

func newPlane(samples []byte, rowStride int, size image.Point) plane {
	return plane{samples: samples, rowStride: rowStride, size: size}
}

func (p plane) getRow(y int) []byte { return p.samples[y*p.rowStride:][:p.size.X] }

// getNearestRows returns the two rows between which row y of a plane of twice the height lies, the nearer one first.
func (p plane) getNearestRows(y int) (near, far []byte) {
	farY := y/2 - 1 + 2*(y%2)
	return p.getRow(y / 2), p.getRow(max(0, min(farY, p.size.Y-1)))
}

// computeSubsampledSize returns the size of a plane that has one sample per factor.X by factor.Y pixels.
func computeSubsampledSize(size, factor image.Point) image.Point {
	return image.Pt(intmath.DivideRoundUp(size.X, factor.X), intmath.DivideRoundUp(size.Y, factor.Y))
}

// newJPEGUpsampler enlarges a plane by factor as libjpeg-turbo does: with a triangle filter ("fancy upsampling") for
// the factors and widths where it has one, and otherwise by replication. It returns the first width pixels of each row.
func newJPEGUpsampler(p plane, factor image.Point, width int) channelReader {
	switch {
	case factor == image.Pt(1, 1):
		return p.getRow
	case factor == image.Pt(2, 1) && p.size.X > 2:
		output, rounding := make([]byte, 2*p.size.X), &preprocess.ChromaRounding{8, 4}
		return func(y int) []byte {
			getKernels().UpsampleChroma(output, p.getRow(y), p.getRow(y), rounding)
			return output[:width]
		}
	case factor == image.Pt(2, 2) && p.size.X > 2:
		return newBilinearUpsampler(p, &preprocess.ChromaRounding{7, 8}, width)
	case factor == image.Pt(1, 2):
		return newVerticalUpsampler(p)
	}
	output := make([]byte, factor.X*p.size.X)
	return func(y int) []byte {
		for x, sample := range p.getRow(y / factor.Y) {
			for i := range factor.X {
				output[x*factor.X+i] = sample
			}
		}
		return output[:width]
	}
}

// newBilinearUpsampler doubles a plane's width and height, and returns the first width pixels of each row.
func newBilinearUpsampler(p plane, rounding *preprocess.ChromaRounding, width int) channelReader {
	output := make([]byte, 2*p.size.X)
	return func(y int) []byte {
		near, far := p.getNearestRows(y)
		getKernels().UpsampleChroma(output, near, far, rounding)
		return output[:width]
	}
}

// newVerticalUpsampler doubles a plane's height, with weights 3 and 1.
func newVerticalUpsampler(p plane) channelReader {
	output := make([]byte, p.size.X)
	return func(y int) []byte {
		near, far := p.getNearestRows(y)
		for x := range output {
			output[x] = byte((3*int(near[x]) + int(far[x]) + 1 + y%2) >> 2)
		}
		return output
	}
}
