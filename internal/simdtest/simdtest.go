// Package simdtest runs seeded random tests of microkernels on every instruction set, with guard pages around the buffers.
package simdtest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/testfiles/guard"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// Case is one seeded random test case on one instruction set.
type Case struct {
	*testing.T
	*rand.Rand
	ISA *simd.ISA
}

// Run calls check with the same count seeds on every supported instruction set.
func Run(t *testing.T, count int, check func(tc Case)) {
	if testing.Short() {
		count = intmath.DivideRoundUp(count, 4)
	}
	for _, isa := range simd.Supported() {
		t.Run(isa.Name, func(t *testing.T) {
			for seed := 0; seed < count && !t.Failed(); seed++ {
				t.Run(fmt.Sprint(seed), func(t *testing.T) { check(Case{t, rand.New(rand.NewPCG(uint64(seed), 1)), isa}) })
			}
		})
	}
}

// IntBetween returns a number from low to high inclusive.
func (tc Case) IntBetween(low, high int) int { return low + tc.IntN(high-low+1) }

// Choose returns one of choices at random.
func Choose[T any](tc Case, choices ...T) T { return choices[tc.IntN(len(choices))] }

// NewGuarded returns zeroed elements next to a guard page.
func NewGuarded[T schema.Element](tc Case, count int) []T {
	var element T
	size := count * int(unsafe.Sizeof(element))
	return schema.View[T](guard.New(tc.T, size).SliceAtGuardPage(size, tc.IntN(4) > 0))
}

// RandomInts returns guarded values in [low, high], with the two extremes more frequent.
func RandomInts[T int8 | uint8 | int16 | int32](tc Case, count int, low, high int64) []T {
	values := NewGuarded[T](tc, count)
	for i := range values {
		values[i] = T(low + tc.Int64N(high-low+1))
		if tc.IntN(8) == 0 {
			values[i] = T(Choose(tc, low, high))
		}
	}
	return values
}

// RandomScaler returns a multiplier whose factor is near 2^exponent, often one that causes rounding ties.
func RandomScaler(tc Case, rounding pal.Rounding, exponent int) pal.Scaler {
	return pal.NewScaler(rounding, math.Ldexp(Choose(tc, 0.5, 0.75, 0.5+tc.Float64()/2, 0.5+tc.Float64()/2), exponent))
}

// AllRoundings lists every pal.Rounding.
var AllRoundings = []pal.Rounding{
	pal.RoundTwice, pal.RoundTwiceUp, pal.RoundWide, pal.RoundFloat32, pal.RoundFloat64, pal.RoundOnce, pal.RoundPreShift,
}

// AssertEqual fails the test at the first element of actual that differs from expected.
func AssertEqual[T comparable](tc Case, actual, expected []T) {
	tc.Helper()
	for i := range expected {
		if actual[i] != expected[i] {
			tc.Fatalf("element %d of %d is %v, expected %v", i, len(expected), actual[i], expected[i])
		}
	}
}

// RandomFloats returns guarded values that are uniform in [-limit, limit).
func RandomFloats(tc Case, count int, limit float32) []float32 {
	values := NewGuarded[float32](tc, count)
	for i := range values {
		values[i] = (2*tc.Float32() - 1) * limit
	}
	return values
}

// ElementAt returns element i of an array of type t: its integer value, or the bits of a float32.
func ElementAt(values []byte, t schema.Type, i int) int32 {
	switch t {
	case schema.Int8:
		return int32(int8(values[i]))
	case schema.Uint8:
		return int32(values[i])
	case schema.Int16:
		return int32(schema.View[int16](values)[i])
	}
	return schema.View[int32](values)[i]
}

// RandomValues returns guarded values. Floats are small integers, whose sums are exact in any order.
func RandomValues[T simd.Number](tc Case, count int) []T {
	values := NewGuarded[T](tc, count)
	for i := range values {
		if T(1)/2 != 0 {
			values[i] = T(tc.IntBetween(-100, 100))
		} else {
			values[i] = T(tc.Int64())
		}
	}
	return values
}
