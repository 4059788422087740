package pal

import (
	"math"
	"testing"
)

var float16Formats = []struct {
	name         string
	fractionBits int
	widen        func(uint16) float32
	narrow       func(float32) uint16
}{{"float16", 10, FromFloat16, ToFloat16}, {"bfloat16", 7, FromBFloat16, ToBFloat16}}

// decodeMagnitude is the value of a positive 16-bit float by definition, with infinity read as the next power of two.
func decodeMagnitude(bits uint16, fractionBits int) float64 {
	exponent, significand := int(bits>>fractionBits), int(bits)&(1<<fractionBits-1)
	if exponent > 0 {
		significand += 1 << fractionBits
	}
	bias := 1<<(14-fractionBits) - 1
	return math.Ldexp(float64(significand), max(exponent, 1)-bias-fractionBits)
}

func TestEveryFinite16BitFloatAndMidpoint(t *testing.T) {
	for _, format := range float16Formats {
		infinity := uint16(0x8000 - 1<<format.fractionBits)
		for h := range infinity {
			value := decodeMagnitude(h, format.fractionBits)
			if actual, negative := format.widen(h), format.widen(h|0x8000); float64(actual) != value || negative != -actual {
				t.Fatalf("%s %#x widens to %g and %g, expected ±%g", format.name, h, actual, negative, value)
			}
			middle := float32((value + decodeMagnitude(h+1, format.fractionBits)) / 2)
			for x, expected := range map[float32]uint16{
				float32(value): h, math.Nextafter32(middle, 0): h, middle: h + h&1, math.Nextafter32(middle, math.MaxFloat32): h + 1,
			} {
				if actual, negative := format.narrow(x), format.narrow(-x); actual != expected || negative != expected|0x8000 {
					t.Fatalf("±%g narrows to the %s %#x and %#x, expected %#x", x, format.name, actual, negative, expected)
				}
			}
		}
	}
}

func Test16BitFloatsKeepInfinityAndNaN(t *testing.T) {
	for _, format := range float16Formats {
		roundTrip := func(x float32) float64 { return float64(format.widen(format.narrow(x))) }
		if !math.IsInf(roundTrip(math.MaxFloat32), 1) || !math.IsInf(roundTrip(float32(math.Inf(-1))), -1) {
			t.Errorf("%s loses an infinity", format.name)
		}
		if !math.IsNaN(roundTrip(math.Float32frombits(0x7f800001))) {
			t.Errorf("%s loses a NaN", format.name)
		}
	}
}
