package elementwise

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

// defineConversionMaps emits the microkernels that quantize, dequantize and requantize.
func defineConversionMaps(f *asm.File) {
	if f.IsExtension() {
		return
	}
	for _, q := range quantizedFormats {
		fromFloat := mapSpec{name: "quantize", variant: []laneFormat{q}, dst: q, operands: []laneFormat{float32In32}}
		if q.Bytes == 1 {
			fromFloat.dst = narrowedBytes
		}
		quantize := func(kernelName string, quantized quantizeMethod) {
			fromFloat.name = kernelName
			defineMap(f, fromFloat, func(k mapKernel) mapBody { return k.prepareQuantize(q, quantized) })
		}
		quantize("quantize", emitCorrectedDivision)
		quantize("quantizeEven", emitMultiplyTiesEven)
		if q.Bytes == 1 {
			quantize("quantizeSplit", emitSplitMultiply)
		}
		defineMap(f, mapSpec{name: "channelQuantize", variant: []laneFormat{q}, dst: q, operands: []laneFormat{float32In32, float32In32, int32In32}, highPressure: true},
			func(k mapKernel) mapBody {
				low, high := k.loadParam("low"), k.loadParam("high")
				return func(in ...asm.Vecs) asm.Vecs {
					k.Op(asm.DivF32, in[0], in[0], in[1])
					k.clampNaNToLow(in[0], low, high)
					k.RoundToInt(in[0])
					k.Op(asm.AddI32, in[0], in[0], in[2])
					return in[0]
				}
			})
		defineMap(f, newUniformSpec("dequantize", q, 1).withResult(float32In32), func(k mapKernel) mapBody {
			scale, zero, offset := k.loadParam("factorA"), k.loadParam("zeroPointA"), k.loadParam("factorB")
			return func(in ...asm.Vecs) asm.Vecs {
				k.Op(asm.AddF32, in[0], k.dequantize(in[0], scale, zero), offset)
				return in[0]
			}
		})
		defineMap(f, newUniformSpec("dequantizeFused", q, 1).withResult(float32In32), func(k mapKernel) mapBody {
			scale, offset := k.loadParam("factorA"), k.loadParam("factorB")
			return func(in ...asm.Vecs) asm.Vecs {
				k.Op(asm.IntToFloat, in[0], in[0])
				vecmath.MulAddInPlace(k.Function, in[0], scale, offset)
				return in[0]
			}
		})
		defineMap(f, mapSpec{name: "channelDequantize", variant: []laneFormat{q}, dst: float32In32, operands: []laneFormat{q, float32In32, int32In32}},
			func(k mapKernel) mapBody {
				return func(in ...asm.Vecs) asm.Vecs { return k.dequantize(in[0], in[1], in[2]) }
			})
	}
	defineMap(f, mapSpec{name: "quantizeNarrow", variant: []laneFormat{int8In32}, dst: int8In32, operands: []laneFormat{float32In32}},
		func(k mapKernel) mapBody {
			return k.prepareQuantize(int16In32, emitCorrectedDivision) // which clamps both ends itself
		})
	integers := append([]laneFormat{int32In32}, quantizedFormats...)
	for _, from := range integers {
		for _, to := range integers {
			if from.Bytes != to.Bytes || from == int16In32 {
				defineMap(f, mapSpec{name: "requantize", variant: []laneFormat{from, to}, dst: to, operands: []laneFormat{from}},
					mapKernel.prepareRequantize)
			}
		}
	}
	defineMap(f, mapSpec{name: "signedRequantize", variant: []laneFormat{int16In32, int16In32}, dst: int16In32, operands: []laneFormat{int16In32}},
		mapKernel.prepareSignedRequantize)
	defineMap(f, newUniformSpec("potAdd", int16In32.withNativeLanes(), 2), mapKernel.preparePOTAdd)
	for _, q := range []laneFormat{int8In32, uint8In32} {
		defineMap(f, newUniformSpec("exactAdd", q, 2), func(k mapKernel) mapBody {
			factorA, factorB, bias, clampOutput := k.loadParam("factorA"), k.loadParam("factorB"), k.newLazyParam("zeroPointA"), k.prepareOutputClamp()
			return func(in ...asm.Vecs) asm.Vecs {
				x, y := in[0], in[1]
				k.Op(asm.IntToFloat, x, x)
				k.Op(asm.IntToFloat, y, y)
				k.Op(asm.MulF32, x, x, factorA)
				k.Op(asm.MulAddF32, x, y, factorB)
				k.applyParam(asm.AddF32, x, bias)
				k.RoundToInt(x)
				return clampOutput(x)
			}
		})
	}
	defineMap(f, newUniformSpec("quantizedSqrt", int16In32, 1), func(k mapKernel) mapBody {
		scale, zero, divisor, clampOutput := k.loadParam("factorA"), k.loadParam("zeroPointA"), k.loadParam("factorB"), k.prepareOutputClamp()
		return func(in ...asm.Vecs) asm.Vecs {
			x := k.dequantize(in[0], scale, zero)
			k.Op(asm.SqrtF32, x, x)
			k.Op(asm.DivF32, x, x, divisor)
			k.TruncateToInt(x)
			return clampOutput(x)
		}
	})
}

// quantizeMethod sets quantized to the rounded quotient of x, which it may clobber, and the scale, given a Map's two
// factors.
type quantizeMethod func(k *asm.Function, quantized, x, factorA, factorB asm.Vecs)

func emitMultiplyTiesEven(k *asm.Function, quantized, x, factor, _ asm.Vecs) {
	k.Op(asm.MulF32, quantized, x, factor)
	k.Op(asm.FloatToIntEven, quantized, quantized)
}

// emitCorrectedDivision corrects a product by its remainder, which gives the correctly rounded quotient.
func emitCorrectedDivision(k *asm.Function, quantized, x, inverse, negatedDivisor asm.Vecs) {
	k.Op(asm.MulF32, quantized, x, inverse)
	k.Op(asm.MulAddF32, x, quantized, negatedDivisor)
	k.Op(asm.MulAddF32, quantized, x, inverse)
	k.RoundToInt(quantized)
}

// emitSplitMultiply multiplies by a reciprocal that is split into a large and a small part.
func emitSplitMultiply(k *asm.Function, quantized, x, large, small asm.Vecs) {
	k.Op(asm.MulF32, quantized, x, small)
	k.Op(asm.MulAddF32, quantized, x, large)
	k.RoundToInt(quantized)
}

// prepareQuantize returns the body of pal.Quantizer.
func (k mapKernel) prepareQuantize(to laneFormat, count quantizeMethod) mapBody {
	factorA, factorB, zero, low, high := k.loadParam("factorA"), k.loadParam("factorB"), k.loadParam("zeroPointOut"), k.loadParam("low"), k.loadParam("high")
	return func(in ...asm.Vecs) asm.Vecs {
		x, quantized := in[0], k.AllocLike(in[0])
		if to.Bytes == 1 && !k.Has(asm.SaturatingConversion) {
			k.Op(asm.MinF32, x, high, x) // what is NaN or far too low converts to the lowest integer anyway
		} else {
			k.clampNaNToLow(x, low, high)
		}
		count(k.Function, quantized, x, factorA, factorB)
		if to.Bytes > 1 {
			k.Op(asm.AddI32, quantized, quantized, zero)
			return quantized
		}
		int16s := k.Pack(quantized, 4, true)
		k.Op(asm.AddSatI16, int16s, int16s, zero)
		bytes := k.Pack(int16s, 2, to.Signed)
		k.RestoreOrder(bytes, 4)
		return bytes
	}
}

func (k mapKernel) clampNaNToLow(x, low, high asm.Vecs) {
	k.Op(asm.MinF32, x, high, x)
	k.Op(asm.MaxNumberF32, x, x, low)
}

func (k mapKernel) dequantize(x, scale, zero asm.Vecs) asm.Vecs {
	k.Op(asm.SubI32, x, x, zero)
	k.Op(asm.IntToFloat, x, x)
	k.Op(asm.MulF32, x, x, scale)
	return x
}

func (k mapKernel) prepareRequantize() mapBody {
	k.InitFixedPoint()
	zero, clampOutput := k.loadParam("zeroPointA"), k.prepareOutputClamp()
	return func(in ...asm.Vecs) asm.Vecs {
		k.Op(asm.SubI32, in[0], in[0], zero)
		k.scaleFixedPoint("scaleA", in[0])
		return clampOutput(in[0])
	}
}

func (k mapKernel) prepareSignedRequantize() mapBody {
	k.InitFixedPoint()
	zero, positiveSign, negativeSign, clampOutput := k.newLazyParam("zeroPointA"), k.newLazyParam("factorA"), k.newLazyParam("factorB"), k.prepareOutputClamp()
	return func(in ...asm.Vecs) asm.Vecs {
		x, below := in[0], k.AllocLike(in[0])
		k.applyParam(asm.SubI32, x, zero)
		negative := k.AllocLike(x)
		k.Shift(asm.ShiftRightI32, negative, x, 31)
		k.Scope(func() { k.Op(asm.MulI32, below, x, negativeSign()) })
		k.applyParam(asm.MulI32, x, positiveSign)
		return clampOutput(k.scaleBySign(negative, x, below))
	}
}

// preparePOTAdd scales each operand by its factor in Q15, unless that is zero, and rounds ties away from zero.
func (k mapKernel) preparePOTAdd() mapBody {
	factors, low, high := []asm.Vecs{k.loadParam("factorA"), k.loadParam("factorB")}, k.loadParam("low"), k.loadParam("high")
	scales := []asm.Reg{k.ExtractLane0(factors[0]), k.ExtractLane0(factors[1])}
	return func(in ...asm.Vecs) asm.Vecs {
		for i, x := range in {
			k.If(scales[i], asm.NotEqual, 0, func() {
				negative := k.AllocLike(x)
				k.Shift(asm.ShiftRightI16, negative, x, 15)
				k.Op(asm.AddSatI16, x, x, negative)
				k.Op(asm.MulQ15, x, x, factors[i])
			})
		}
		k.Switch(k.paramAddress("variant"),
			asm.Case("combineAdd", func() { k.Op(asm.AddSatI16, in[0], in[0], in[1]) }),
			asm.Case("combineSubtract", func() { k.Op(asm.SubSatI16, in[0], in[0], in[1]) }))
		k.Op(asm.MaxI16, in[0], in[0], low)
		k.Op(asm.MinI16, in[0], in[0], high)
		return in[0]
	}
}
