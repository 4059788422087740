package vecmath

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

func replicate16(value int) uint32 { return uint32(uint16(value)) * 0x10001 }

// OpI16 is Op with a 16-bit constant as the second source.
func OpI16(k *asm.Function, in asm.Instruction, dst, x asm.Vecs, value int) {
	k.OpU32(in, dst, x, replicate16(value))
}

// Sigmoid selects the function that FixedSigmoids applies to one register.
type Sigmoid struct {
	IsTanh bool
	// Format is the address of the constants for the input format. If it is nil, the input is Q3.12.
	Format *asm.Mem
}

// expFactors holds exp(-1/4), exp(-1/2) and so on to exp(-16), in Q0.15.
var expFactors = []int{25520, 19875, 12055, 4435, 600, 11, 0}

// exponentBits returns the number of integer bits in the exponential's argument, if Format is nil.
func (s Sigmoid) exponentBits() int {
	if s.IsTanh {
		return 4
	}
	return 3
}

// FixedSigmoids applies pal.FixedLogistic or pal.FixedTanh to each register of x. Their long dependency chains are
// interleaved. It needs 3*len(x) + 3 free registers.
func FixedSigmoids(k *asm.Function, x asm.Vecs, functions ...Sigmoid) {
	k.Scope(func() {
		y := evalExpOfNegatedAbs(k, x, functions)
		divideTwoByOnePlus(k, y)
		// Multiplying by the sign of x makes the functions odd, and exact at zero.
		OpI16(k, asm.MinI16, x, x, 1)
		OpI16(k, asm.MaxI16, x, x, -1)
		for i, f := range functions {
			sign, y := x[i:i+1], y[i:i+1]
			if f.IsTanh {
				OpI16(k, asm.SubI16, y, y, 1<<13)
				k.Op(asm.AddSatI16, y, y, y)
			}
			k.Op(asm.AddSatI16, y, y, y)
			if f.IsTanh {
				k.Op(asm.MulI16, sign, y, sign)
				continue
			}
			k.Op(asm.MulI16, y, y, sign)
			k.Shift(asm.ShiftLeftI16, sign, sign, 14)
			k.Scope(func() { k.Op(asm.SubSatI16, sign, k.ConstU32(replicate16(1<<14)), sign) })
			k.Op(asm.AddI16, sign, sign, y)
		}
	})
}

// evalExpOfNegatedAbs returns exp(-|x|) in Q0.15, as package pal computes it, wherever x is not zero.
func evalExpOfNegatedAbs(k *asm.Function, x asm.Vecs, functions []Sigmoid) asm.Vecs {
	y := k.AllocLike(x)
	// A Taylor series covers -|x| modulo 1/4.
	k.Op(asm.AbsI16, y, x)
	for i, f := range functions {
		k.Scope(func() {
			if f.Format == nil {
				OpI16(k, asm.MulI16, y[i:i+1], y[i:i+1], -1<<f.exponentBits())
			} else {
				k.Op(asm.MulI16, y[i:i+1], y[i:i+1], k.Splat(f.Format.Field("expInputFormat_factor")))
			}
		})
	}
	OpI16(k, asm.And, y, y, 1<<13-1)
	OpI16(k, asm.SubI16, y, y, 1<<12)
	evalExpNearMinusEighth(k, y)
	k.Scope(func() {
		// Each bit of |x|-1 from 1/4 upward selects one of expFactors.
		quarters := k.AllocLike(x)
		k.Op(asm.AbsI16, quarters, x)
		OpI16(k, asm.SubI16, quarters, quarters, 1)
		for power, factor := range expFactors {
			for i, f := range functions {
				k.Scope(func() {
					bit := 13 - f.exponentBits() + power
					switch {
					case f.Format != nil:
						multiplyWhere(k, y[i], quarters[i], k.Splat(f.Format.Field("expInputFormat_powers").Plus(4*power)), factor)
					case bit < 15:
						multiplyWhere(k, y[i], quarters[i], k.ConstU32(replicate16(1<<bit)), factor)
					}
				})
			}
		}
	})
	return y
}

// evalExpNearMinusEighth replaces x with exp(x - 1/8), by a Taylor series of degree 4.
func evalExpNearMinusEighth(k *asm.Function, x asm.Vecs) {
	const expMinusEighth, oneThird = 28918, 10923
	k.Scope(func() {
		square, highTerms := k.AllocLike(x), k.AllocLike(x)
		k.Op(asm.MulQ15, square, x, x)
		k.Op(asm.MulQ15, highTerms, square, square)
		OpI16(k, asm.MulQ15, highTerms, highTerms, 1<<13)
		for i := range x {
			k.Scope(func() {
				cube := k.AllocVecs(1)
				k.Op(asm.MulQ15, cube, square[i:i+1], x[i:i+1])
				k.Op(asm.AddI16, highTerms[i:i+1], highTerms[i:i+1], cube)
			})
		}
		OpI16(k, asm.MulQ15, highTerms, highTerms, oneThird)
		k.Op(asm.AddI16, highTerms, highTerms, square)
		k.Op(asm.AverageU16, highTerms, highTerms, k.AllocZeros(1))
		k.Op(asm.AddI16, x, x, highTerms)
	})
	OpI16(k, asm.MulQ15, x, x, expMinusEighth)
	OpI16(k, asm.AddSatI16, x, x, expMinusEighth)
}

// multiplyWhere multiplies y, which is not negative, by the Q0.15 factor in the lanes where x&bits is not zero. It clobbers
// bits.
func multiplyWhere(k *asm.Function, y, x asm.Vec, bits asm.Vecs, factor int) {
	product := k.ConstU32(replicate16(factor))
	if k.Has(asm.LaneMasks) {
		k.Masks.OpIfAnyBit(asm.MulQ15, y, product[0], x, bits[0])
		return
	}
	k.Op(asm.MulQ15, product, product, asm.Vecs{y})
	k.Op(asm.And, bits, bits, asm.Vecs{x})
	k.Op(asm.EqualI16, bits, bits, k.AllocZeros(1))
	k.Op(asm.And, bits, bits, asm.Vecs{y})
	k.Op(asm.MaxI16, asm.Vecs{y}, bits, product)
}

// divideTwoByOnePlus replaces y with 2 / (1+y) in Q2.13, by three Newton-Raphson iterations.
func divideTwoByOnePlus(k *asm.Function, y asm.Vecs) {
	k.Scope(func() {
		halfDenominator, correction := k.AllocLike(y), k.AllocLike(y)
		OpI16(k, asm.AverageU16, halfDenominator, y, 1<<15-1)
		OpI16(k, asm.MulQ15, y, halfDenominator, -15420)
		OpI16(k, asm.AddI16, y, y, 23130)
		one := k.ConstU32(replicate16(1 << 13))
		for range 3 {
			k.Op(asm.MulQ15, correction, halfDenominator, y)
			k.Op(asm.SubI16, correction, one, correction)
			k.Op(asm.MulQ15, correction, correction, y)
			k.Shift(asm.ShiftLeftI16, correction, correction, 2)
			k.Op(asm.AddI16, y, y, correction)
		}
	})
}
