package pal

import "math"

// MulAddRule says whether a runtime's compiler contracted a*b + c into a fused multiply-add, as Clang does on ARM64.
type MulAddRule bool

const (
	// MulAddSeparate rounds the product and then the sum.
	MulAddSeparate MulAddRule = false
	// MulAddFused rounds only the sum.
	MulAddFused MulAddRule = true
)

// Apply returns a*b + c.
func (r MulAddRule) Apply(a, b, c float32) float32 {
	if r == MulAddSeparate {
		return float32(a*b) + c
	}
	// The product is exact in float64. Rounding the sum to odd, by its TwoSum error, avoids double rounding.
	product, addend := float64(a)*float64(b), float64(c)
	sum := product + addend
	roundedAddend := sum - product
	residual := (product - (sum - roundedAddend)) + (addend - roundedAddend)
	bits := math.Float64bits(sum)
	if bits&1 == 0 && math.Abs(residual) > 0 {
		if (residual > 0) == (sum > 0) {
			bits++
		} else {
			bits--
		}
	}
	return float32(math.Float64frombits(bits))
}
