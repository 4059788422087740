package fft

import (
	"math"
	"math/bits"
)

// LaneCount is the number of transforms that run in parallel, one per lane, so that no shuffles are needed.
const LaneCount = 16

// Point is one complex point of each of those transforms.
type Point struct {
	re, im [LaneCount]float32
}

// realBin says how a bin of a real transform follows from two points of the complex one of half its length.
type realBin struct {
	point, mirror             int
	direct, mirrored, crossed float32
}

// Plan is a prepared transform of a power of two of complex points.
type Plan struct {
	kernels  *Kernels
	length   int
	twiddles []complex64
	bins     []realBin
}

// PlanBytesPerPoint bounds the memory that a Fourier takes for each point.
const PlanBytesPerPoint = 40

// NewPlan prepares a transform.
func (t *Kernels) NewPlan(length int) *Plan {
	f := &Plan{kernels: t, length: length, twiddles: make([]complex64, length/2), bins: make([]realBin, length+1)}
	reversed := func(i int) int { return int(bits.Reverse(uint(i%length)) >> (bits.LeadingZeros(uint(length)) + 1)) }
	for k := range f.bins {
		sin, cos := math.Sincos(math.Pi * float64(k) / float64(length))
		f.bins[k] = realBin{reversed(k), reversed(length - k), float32(1-sin) / 2, float32(1+sin) / 2, float32(cos) / 2}
		if k%2 == 0 && k/2 < len(f.twiddles) {
			f.twiddles[k/2] = complex(float32(cos), float32(-sin))
		}
	}
	return f
}

// Transform works in place, and leaves each result at the index whose bits are those of its own in reverse.
func (f *Plan) Transform(points []Point) {
	for half := f.length / 2; half > 0; half /= 2 {
		f.kernels.butterflies(points[:f.length], f.twiddles, half, f.length/2/half)
	}
}

// TransformReal takes pairs of real samples as points, which it overwrites, and fills dst with len(points)+1 bins.
func (f *Plan) TransformReal(dst, points []Point) {
	f.Transform(points)
	f.kernels.realBins(dst[:len(f.bins)], points[:f.length], f.bins)
}

func butterfliesPortable(points []Point, twiddles []complex64, half, stride int) {
	for first := 0; first < len(points); first += 2 * half {
		for j := range half {
			a, b, w := &points[first+j], &points[first+j+half], twiddles[j*stride]
			for lane := range LaneCount {
				re, im := a.re[lane]-b.re[lane], a.im[lane]-b.im[lane]
				a.re[lane] += b.re[lane]
				a.im[lane] += b.im[lane]
				b.re[lane] = float32(re*real(w)) - float32(im*imag(w))
				b.im[lane] = float32(re*imag(w)) + float32(im*real(w))
			}
		}
	}
}

func realBinsPortable(dst, points []Point, bins []realBin) {
	for k, bin := range bins {
		z, y := &points[bin.point], &points[bin.mirror]
		for i := range LaneCount {
			dst[k].re[i] = float32(z.re[i]*bin.direct) + float32(y.re[i]*bin.mirrored) + float32((z.im[i]+y.im[i])*bin.crossed)
			dst[k].im[i] = float32(z.im[i]*bin.direct) - float32(y.im[i]*bin.mirrored) + float32((y.re[i]-z.re[i])*bin.crossed)
		}
	}
}

// ComputeMagnitudes fills dst with the absolute values of src, to within two units in the last place.
func (t *Kernels) ComputeMagnitudes(dst []float32, src []complex64) {
	vectorLength := len(dst) / LaneCount * LaneCount
	t.magnitudes(dst[:vectorLength], src[:vectorLength])
	magnitudesPortable(dst[vectorLength:], src[vectorLength:])
}

func magnitudesPortable(dst []float32, src []complex64) {
	for i := range dst {
		re, im := float64(real(src[i])), float64(imag(src[i]))
		dst[i] = float32(math.Sqrt(re*re + im*im))
	}
}
