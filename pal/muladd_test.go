package pal

import (
	"math/big"
	"math/rand/v2"
	"testing"
)

func TestFusedMulAddRoundsOnce(t *testing.T) {
	check := func(a, b, c float32) {
		exact := new(big.Float).SetPrec(256).Mul(big.NewFloat(float64(a)), big.NewFloat(float64(b)))
		expected, _ := exact.Add(exact, big.NewFloat(float64(c))).Float32()
		if actual := MulAddFused.Apply(a, b, c); actual != expected {
			t.Errorf("%x * %x + %x = %x, expected %x", a, b, c, actual, expected)
		}
	}
	// These products lie halfway between two float32 values, and a float64 sum would lose the addend that breaks the tie.
	for _, a := range []float32{1 + 0x1p-12, 1 + 0x3p-12, -1 - 0x1p-12} {
		check(a, 1+0x1p-12, 0x1p-80)
		check(a, 1+0x1p-12, -0x1p-80)
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		check(float32(rng.NormFloat64()), float32(rng.NormFloat64()), float32(rng.NormFloat64()))
	}
}
