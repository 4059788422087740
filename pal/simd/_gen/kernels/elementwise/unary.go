package elementwise

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

// newUnaryBody returns the body that calls function, which needs no parameters and overwrites its operand.
func newUnaryBody(function func(k *asm.Function, x asm.Vecs)) func(k mapKernel) mapBody {
	return func(k mapKernel) mapBody {
		return func(in ...asm.Vecs) asm.Vecs {
			function(k.Function, in[0])
			return in[0]
		}
	}
}

// withGate returns the function x * gate(x).
func withGate(gate func(k *asm.Function, x asm.Vecs)) func(k *asm.Function, x asm.Vecs) {
	return func(k *asm.Function, x asm.Vecs) {
		g := k.AllocLike(x)
		k.Copy(g, x)
		gate(k, g)
		k.Op(asm.MulF32, x, x, g)
	}
}

var floatFunctions = []struct {
	name         string
	highPressure bool
	apply        func(k *asm.Function, x asm.Vecs)
}{
	{"square", false, func(k *asm.Function, x asm.Vecs) { k.Op(asm.MulF32, x, x, x) }},
	{"sqrt", false, func(k *asm.Function, x asm.Vecs) { k.Op(asm.SqrtF32, x, x) }},
	{"floor", false, func(k *asm.Function, x asm.Vecs) { k.Op(asm.FloorF32, x, x) }},
	{"ceil", false, func(k *asm.Function, x asm.Vecs) { k.Op(asm.CeilF32, x, x) }},
	{"round", false, func(k *asm.Function, x asm.Vecs) { k.Op(asm.RoundEvenF32, x, x) }},
	{"hardSwish", false, func(k *asm.Function, x asm.Vecs) {
		gate := k.AllocLike(x)
		k.OpF32(asm.AddF32, gate, x, 3)
		k.OpF32(asm.MulF32, gate, gate, 1.0/6)
		vecmath.ClampConst(k, gate, 0, 1)
		k.Op(asm.MulF32, x, x, gate)
	}},
	{"exp", true, vecmath.Exp},
	{"log", true, vecmath.Log},
	{"logistic", true, vecmath.Logistic},
	{"elu", true, func(k *asm.Function, x asm.Vecs) {
		exponential := k.AllocLike(x)
		k.Copy(exponential, x)
		vecmath.Expm1(k, exponential)
		k.Copy(x, vecmath.ReplaceNegatives(k, x, exponential))
	}},
}

func defineUnaryMaps(f *asm.File) {
	if f.IsExtension() {
		return
	}
	for _, function := range floatFunctions {
		for _, format := range floatFormats {
			spec := newUniformSpec(function.name, format, 1)
			spec.highPressure = function.highPressure
			defineMap(f, spec, newUnaryBody(function.apply))
		}
	}
	for i, format := range floatFormats {
		signs := []uint32{vecmath.SignBit, vecmath.SignBit | vecmath.SignBit>>16}[i]
		defineMap(f, newUniformSpec("abs", format.withNativeLanes(), 1), newUnaryBody(func(k *asm.Function, x asm.Vecs) { k.OpU32(asm.And, x, x, ^signs) }))
		defineMap(f, newUniformSpec("neg", format.withNativeLanes(), 1), newUnaryBody(func(k *asm.Function, x asm.Vecs) { k.OpU32(asm.Xor, x, x, signs) }))
	}
	defineMap(f, newUniformSpec("rsqrt", float16AsF32, 1), newUnaryBody(vecmath.Rsqrt))
	if f.RsqrtEstimateBits == 12 {
		defineMap(f, newUniformSpec("rsqrt", float32In32, 1).withHighPressure(), newUnaryBody(vecmath.RsqrtFrom12Bits))
	} else {
		defineMap(f, newUniformSpec("rsqrt", float32In32, 1), newUnaryBody(vecmath.Rsqrt))
	}
	defineMap(f, newUniformSpec("tanh", float32In32, 1).withHighPressure(), newUnaryBody(vecmath.Tanh))
	defineMap(f, newUniformSpec("tanh", float16AsF32, 1).withHighPressure(), newUnaryBody(vecmath.TanhFloat16))
	defineMap(f, newUniformSpec("gelu", float32In32, 1).withHighPressure(), newUnaryBody(withGate(vecmath.NormalCDF)))
	defineMap(f, newUniformSpec("geluTanh", float32In32, 1).withHighPressure(), newUnaryBody(withGate(vecmath.TanhCDF)))
	defineMap(f, newUniformSpec("swish", float32In32, 1).withHighPressure(), newUnaryBody(withGate(vecmath.Logistic)))
	defineMap(f, newUniformSpec("sign", float32In32, 1), newUnaryBody(func(k *asm.Function, x asm.Vecs) {
		emitSign(k, asm.GreaterF32, x)
		k.Op(asm.IntToFloat, x, x)
	}))
	defineMap(f, newUniformSpec("sign", int32In32, 1), newUnaryBody(func(k *asm.Function, x asm.Vecs) { emitSign(k, asm.GreaterI32, x) }))
	defineMap(f, newUniformSpec("abs", int32In32, 1), newUnaryBody(func(k *asm.Function, x asm.Vecs) { k.Op(asm.AbsI32, x, x) }))
	defineMap(f, newUniformSpec("abs", int16In32.withNativeLanes(), 1), newUnaryBody(func(k *asm.Function, x asm.Vecs) { k.Op(asm.AbsI16, x, x) }))
	for i, integer := range []laneFormat{int8In32, int16In32, int32In32, int64In64} {
		subtract := []asm.Instruction{asm.SubI8, asm.SubI16, asm.SubI32, asm.SubI64}[i]
		defineMap(f, newUniformSpec("neg", integer.withNativeLanes(), 1), newUnaryBody(func(k *asm.Function, x asm.Vecs) { k.Op(subtract, x, k.AllocZeros(1), x) }))
	}
	for _, format := range floatFormats {
		defineMap(f, newUniformSpec("clamp", format, 1), func(k mapKernel) mapBody {
			low, high := k.loadParam("low"), k.loadParam("high")
			return newUnaryBody(func(k *asm.Function, x asm.Vecs) { vecmath.Clamp(k, x, low, high) })(k)
		})
		defineMap(f, newUniformSpec("leakyRelu", format, 1), func(k mapKernel) mapBody {
			alpha := k.loadParam("factorA")
			return func(in ...asm.Vecs) asm.Vecs { return emitLeakyRelu(k.Function, in[0], alpha) }
		})
	}
	defineMap(f, newUniformSpec("power", float32In32, 1), func(k mapKernel) mapBody {
		return func(in ...asm.Vecs) asm.Vecs {
			power, factors := k.AllocLike(in[0]), k.AllocReg()
			k.Copy(power, in[0])
			k.LoadInt32(factors, k.paramAddress("shift"))
			k.Repeat(factors, func() { k.Op(asm.MulF32, power, power, in[0]) })
			return power
		}
	})
	defineMap(f, newUniformSpec("fakeQuant", float32In32, 1), func(k mapKernel) mapBody {
		low, high, inverseScale, scale := k.loadParam("low"), k.loadParam("high"), k.loadParam("factorA"), k.loadParam("factorB")
		return newUnaryBody(func(k *asm.Function, x asm.Vecs) {
			vecmath.Clamp(k, x, low, high)
			quantized := k.AllocLike(x)
			k.Op(asm.SubF32, quantized, x, low)
			k.Op(asm.MulF32, quantized, quantized, inverseScale)
			k.OpU32(asm.AddF32, quantized, quantized, math.Float32bits(0.5)-1)
			k.Op(asm.FloorF32, quantized, quantized)
			k.Op(asm.MulF32, x, quantized, scale)
			k.Op(asm.AddF32, x, x, low)
		})(k)
	})
	for i := range 2 {
		// No float16 is too large for sine.
		defineMap(f, newUniformSpec([]string{"sin", "cos"}[i], float16AsF32, 1).withHighPressure(), newUnaryBody(func(k *asm.Function, x asm.Vecs) { vecmath.SinOrCos(k, x, i == 1) }))
		f.DefineKernel([]string{"sinCos[0]", "sinCos[1]"}[i], "(dst, src []float32) int32", func(k *asm.Function) { emitSinOrCos(k, i == 1) })
	}
}

// emitSinOrCos leaves values that are too large for sine as they are, and returns zero if there were none.
func emitSinOrCos(k *asm.Function, cosine bool) {
	dst, src, skipped := k.LoadStream("dst", asm.Bits32), k.LoadStream("src", asm.Bits32), k.AllocZeros(1)
	k.ForEach(k.LoadLen("dst"), 4, []asm.Stream{dst, src}, func(chunk asm.Chunk) {
		y := chunk.Load(src)
		k.Scope(func() { vecmath.SinOrCos(k, y, cosine) })
		vecmath.ClampConst(k, y, -1, 1)
		x, large := chunk.Load(src), chunk.AllocVecs()
		k.OpU32(asm.And, large, x, vecmath.SignBit-1)
		k.Compare(asm.GreaterF32, large, large, k.ConstF32(0x1p17))
		k.IfAny(large, func() {
			k.Scope(func() { k.Copy(skipped, k.ConstU32(1)) })
			k.Blend(large, x, y)
			k.Copy(y, large)
		})
		chunk.Store(dst, y)
	})
	k.SetResult(skipped)
}

// emitSign replaces x by the integer -1, 0 or 1.
func emitSign(k *asm.Function, greater asm.Instruction, x asm.Vecs) {
	zero, positive := k.AllocZeros(1), k.AllocLike(x)
	k.Compare(greater, positive, x, zero)
	k.Compare(greater, x, zero, x)
	k.Op(asm.SubI32, x, x, positive)
}

func emitLeakyRelu(k *asm.Function, x, alpha asm.Vecs) asm.Vecs {
	scaled := alpha
	if len(alpha) != len(x) || len(x) == 1 {
		scaled = k.AllocLike(x)
	}
	k.Op(asm.MulF32, scaled, x, alpha)
	return vecmath.ReplaceNegatives(k, x, scaled)
}
