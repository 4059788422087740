package pal

import (
	"math"
	"unsafe"
)

// FFTSample is a Q15, Q31 or floating-point number.
type FFTSample interface{ int16 | int32 | float32 }

// Complex is a complex number. Fixed-point sums wrap around.
type Complex[T FFTSample] struct{ Re, Im T }

func (a Complex[T]) add(b Complex[T]) Complex[T]      { return Complex[T]{a.Re + b.Re, a.Im + b.Im} }
func (a Complex[T]) subtract(b Complex[T]) Complex[T] { return Complex[T]{a.Re - b.Re, a.Im - b.Im} }
func (a Complex[T]) conjugate() Complex[T]            { return Complex[T]{a.Re, -a.Im} }

// In these functions T(1)/2 != 0 tests for a floating-point type, which the compiler resolves in each instantiation.

// sumProducts returns a*b + c*d, with one rounding in fixed point.
func sumProducts[T FFTSample](a, b, c, d T) T {
	if T(1)/2 != 0 {
		return T(float32(a*b) + float32(c*d))
	}
	return T((int64(a)*int64(b) + int64(c)*int64(d) + 1<<(8*unsafe.Sizeof(a)-2)) >> (8*unsafe.Sizeof(a) - 1))
}

// multiplyReal and multiplyImaginary return the parts of a * b. One function for both would be too large to be inlined.
func multiplyReal[T FFTSample](a, b Complex[T]) T      { return sumProducts(a.Re, b.Re, a.Im, -b.Im) }
func multiplyImaginary[T FFTSample](a, b Complex[T]) T { return sumProducts(a.Re, b.Im, a.Im, b.Re) }

// scaleDown divides a fixed-point x by 2^shift, so that a butterfly cannot overflow. It returns a floating-point x unchanged.
func scaleDown[T FFTSample](x T, shift uintptr) T {
	if T(1)/2 != 0 {
		return x
	}
	fractionBits := 8*unsafe.Sizeof(x) - 1
	return T((int64(x)*(1<<(fractionBits-shift)-1) + 1<<(fractionBits-1)) >> fractionBits)
}

// computeHalfSum returns (a + sign*b) / 2. A fixed-point sum wraps around at 32 bits, and its half is rounded down.
func computeHalfSum[T FFTSample](a, sign, b T) T {
	if T(1)/2 != 0 {
		return (a + sign*b) / 2
	}
	return T((int32(a) + int32(sign)*int32(b)) >> 1)
}

// RealFFT is the transform of real values or its inverse, with the roundings of KISS FFT. The result is divided by the
// length, except in the floating-point forward transform.
type RealFFT[T FFTSample] struct {
	// twiddles holds exp(-2*pi*i*k/length) for each k below length, or its conjugate if isInverse is set.
	twiddles  []Complex[T]
	isInverse bool
}

// NewRealFFT returns the transform of a length that is a power of two, and at least 4.
func NewRealFFT[T FFTSample](length int, isInverse bool) *RealFFT[T] {
	convert := func(x float64) T {
		if T(1)/2 != 0 {
			return T(x)
		}
		return T(math.Round(x * float64(int64(1)<<(8*unsafe.Sizeof(T(0))-1)-1)))
	}
	twiddles := make([]Complex[T], length)
	for i := range twiddles {
		sin, cos := math.Sincos(-2 * math.Pi * float64(i) / float64(length))
		twiddles[i] = Complex[T]{convert(cos), convert(sin)}
		if isInverse {
			twiddles[i] = twiddles[i].conjugate()
		}
	}
	return &RealFFT[T]{twiddles, isInverse}
}

// Transform fills length/2+1 bins from length/2 pairs of consecutive values. t must not be an inverse transform.
func (t *RealFFT[T]) Transform(bins, pairs []Complex[T]) {
	half := len(t.twiddles) / 2
	t.decimate(bins[:half], pairs, 1)
	mean := Complex[T]{scaleDown(bins[0].Re, 1), scaleDown(bins[0].Im, 1)}
	bins[0], bins[half] = Complex[T]{Re: mean.Re + mean.Im}, Complex[T]{Re: mean.Re - mean.Im}
	for k := 1; k <= half/2; k++ {
		even, odd := t.splitBins(bins, k)
		bins[k] = Complex[T]{computeHalfSum(even.Re, 1, odd.Re), computeHalfSum(even.Im, 1, odd.Im)}
		bins[half-k] = Complex[T]{computeHalfSum(even.Re, -1, odd.Re), computeHalfSum(odd.Im, -1, even.Im)}
	}
}

// TransformInverse fills length/2 pairs of consecutive values from length/2+1 bins. scratch has the length of pairs.
func (t *RealFFT[T]) TransformInverse(pairs, bins, scratch []Complex[T]) {
	half := len(t.twiddles) / 2
	scratch[0] = Complex[T]{scaleDown(bins[0].Re+bins[half].Re, 1), scaleDown(bins[0].Re-bins[half].Re, 1)}
	for k := 1; k <= half/2; k++ {
		even, odd := t.splitBins(bins, k)
		scratch[k] = even.add(odd)
		scratch[half-k] = even.subtract(odd).conjugate()
	}
	t.decimate(pairs, scratch, 1)
	if T(1)/2 != 0 {
		for i, pair := range pairs {
			pairs[i] = Complex[T]{pair.Re / T(2*half), pair.Im / T(2*half)}
		}
	}
}

// splitBins returns the contributions of the even and the odd samples to bins k and length/2-k.
func (t *RealFFT[T]) splitBins(bins []Complex[T], k int) (even, odd Complex[T]) {
	half := len(t.twiddles) / 2
	low := Complex[T]{scaleDown(bins[k].Re, 1), scaleDown(bins[k].Im, 1)}
	high := Complex[T]{scaleDown(bins[half-k].Re, 1), scaleDown(-bins[half-k].Im, 1)}
	difference, twiddle := low.subtract(high), t.twiddles[k+half/2]
	return low.add(high), Complex[T]{multiplyReal(difference, twiddle), multiplyImaginary(difference, twiddle)}
}

// decimate transforms every stride-th point of src, as four interleaved parts while there are more than two points.
func (t *RealFFT[T]) decimate(dst, src []Complex[T], stride int) {
	n := len(dst) / 4
	switch len(dst) {
	case 2:
		a := Complex[T]{scaleDown(src[0].Re, 1), scaleDown(src[0].Im, 1)}
		b := Complex[T]{scaleDown(src[stride].Re, 1), scaleDown(src[stride].Im, 1)}
		dst[0], dst[1] = a.add(b), a.subtract(b)
		return
	case 4:
		dst[0], dst[1], dst[2], dst[3] = src[0], src[stride], src[2*stride], src[3*stride]
	default:
		for part := range 4 {
			t.decimate(dst[part*n:][:n], src[part*stride:], 4*stride)
		}
	}
	first, second, third, fourth := dst[:n], dst[n:][:n], dst[2*n:][:n], dst[3*n:][:n]
	for k := range first {
		a := Complex[T]{scaleDown(first[k].Re, 2), scaleDown(first[k].Im, 2)}
		b := Complex[T]{scaleDown(second[k].Re, 2), scaleDown(second[k].Im, 2)}
		c := Complex[T]{scaleDown(third[k].Re, 2), scaleDown(third[k].Im, 2)}
		d := Complex[T]{scaleDown(fourth[k].Re, 2), scaleDown(fourth[k].Im, 2)}
		if k > 0 { // The first twiddle factor does not change a value that has been scaled down.
			twiddle := t.twiddles[2*k*stride]
			b = Complex[T]{multiplyReal(b, twiddle), multiplyImaginary(b, twiddle)}
			twiddle = t.twiddles[4*k*stride]
			c = Complex[T]{multiplyReal(c, twiddle), multiplyImaginary(c, twiddle)}
			twiddle = t.twiddles[6*k*stride]
			d = Complex[T]{multiplyReal(d, twiddle), multiplyImaginary(d, twiddle)}
		}
		even, odd, sum, rotated := a.add(c), a.subtract(c), b.add(d), Complex[T]{b.Im - d.Im, d.Re - b.Re}
		if t.isInverse {
			rotated = Complex[T]{-rotated.Re, -rotated.Im}
		}
		first[k], second[k], third[k], fourth[k] = even.add(sum), odd.add(rotated), even.subtract(sum), odd.subtract(rotated)
	}
}
