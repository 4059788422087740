package elementwise

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

func generateRules(tc simdtest.Case) pal.ElementwiseRules {
	return simdtest.Choose(tc, pal.Profiles()...).Elementwise
}

func generateAddCase(tc simdtest.Case) mapCase {
	typ := simdtest.Choose(tc, quantizedTypes...)
	a, b, out := generateParams(tc, typ), generateParams(tc, typ), generateParams(tc, typ)
	if tc.IntN(3) == 0 {
		power := func() float32 {
			return float32(math.Ldexp(1, simdtest.Choose(tc, -9, -9, tc.IntBetween(-12, -8), tc.IntBetween(-50, 3))))
		}
		a.Scale, b.Scale, out.Scale = power(), power(), power()
	}
	s := generateRules(tc).NewAddParams(a, b, out, pal.AddOptions{Subtracts: tc.IntN(2) == 0, Activation: generateActivation(tc), POTScale: true})
	if vector, ok := generateRules(tc).VectorizeAdd(s, typ, schema.Shape{16}, schema.Shape{simdtest.Choose(tc, 1, 16)}); ok {
		s = vector.AddParams
	}
	if tc.IntN(4) == 0 {
		s = generateRules(tc).NewSquaredDifferenceParams(a, b, out)
	}
	return newBinaryCase(typ, typ, wrapBinary(s.Apply),
		func(k *Kernels) *Map { return k.NewQuantizedAdd(s, typ) })
}

func generateMulCase(tc simdtest.Case) mapCase {
	typ, other := simdtest.Choose(tc, quantizedTypes...), simdtest.Choose(tc, quantizedTypes...)
	if typ != schema.Int16 {
		other = typ
	}
	a, b, out := generateParams(tc, typ), generateParams(tc, typ), generateParams(tc, typ)
	switch tc.IntN(3) {
	case 0:
		q := pal.ElementwiseRules{Rounding: simdtest.Choose(tc, pal.RoundTwice, pal.RoundOnce)}.NewDivParams(a, b, out, generateActivation(tc))
		c := newBinaryCase(typ, typ, wrapBinary(q.Apply),
			func(k *Kernels) *Map { return k.NewQuantizedDiv(q, typ) })
		c.restrictDomain = func(operand int, values []byte) {
			for i := 0; operand == 1 && i < len(values); i += typ.Size() {
				if values[i] == byte(b.ZeroPoint) {
					values[i]++
				}
			}
		}
		return c
	case 1:
		if typ == schema.Int16 {
			other = simdtest.Choose(tc, typ, schema.Int8)
		}
		p := generateRules(tc).NewPreluParams(a, generateParams(tc, other), out)
		return mapCase{
			build:     func(k *Kernels) *Map { return k.NewQuantizedPrelu(p, typ, other) },
			reference: wrapBinary(p.Apply), dst: typ, operands: []schema.Type{typ, other},
		}
	}
	p := generateRules(tc).NewMulParams(a, b, generateParams(tc, other), generateActivation(tc))
	return newBinaryCase(other, typ, wrapBinary(p.Apply),
		func(k *Kernels) *Map { return k.NewQuantizedMul(p, typ, other) })
}

func generateRequantizeCase(tc simdtest.Case) mapCase {
	types := append([]schema.Type{schema.Int32}, quantizedTypes...)
	in, out := generateParams(tc, simdtest.Choose(tc, types...)), generateParams(tc, simdtest.Choose(tc, types...))
	r := generateRules(tc).NewRequantizeParams(in, out)
	if tc.IntN(4) == 0 {
		in, out = generateParams(tc, schema.Int16), generateParams(tc, schema.Int16)
		r = simdtest.Choose(tc, generateRules(tc).NewAbsParams(in, out), pal.NewNegParams(in, out), generateRules(tc).NewLeakyReluParams(in, out, float32(tc.NormFloat64())))
	}
	return newUnaryCase(out.Type, in.Type, wrapUnary(r.Apply),
		func(k *Kernels) *Map { return k.NewRequantize(r, in.Type, out.Type) })
}

func generateQuantizeCase(tc simdtest.Case) mapCase {
	c := generateParams(tc, simdtest.Choose(tc, quantizedTypes...))
	c.Scale = simdtest.Choose(tc, c.Scale, c.Scale, math.Nextafter32(0.125, 0))
	q, d := generateRules(tc).NewQuantizer(c), generateRules(tc).NewDequantizer(c)
	int4Quantizer := pal.ElementwiseRules{}.NewQuantizer(pal.QuantizationParams{Type: simdtest.Choose(tc, schema.Int4, schema.Uint4), Scale: c.Scale, ZeroPoint: int32(tc.IntN(8))})
	smallZeroPoints := func(operand int, values []byte) {
		for i := 0; operand == 2 && i < len(values)/4; i++ {
			schema.View[int32](values)[i] %= 128
		}
	}
	return simdtest.Choose(tc,
		newUnaryCase(c.Type, schema.Float32, wrapQuantizer(q),
			func(k *Kernels) *Map { return k.NewQuantize(q, c.Type) }),
		newUnaryCase(schema.Int8, schema.Float32, wrapQuantizer(int4Quantizer),
			func(k *Kernels) *Map { return k.NewQuantize(int4Quantizer, schema.Int8) }),
		newUnaryCase(schema.Float32, c.Type, func(x []scalar) scalar { return fromFloat(d.Apply(int32(x[0].integer))) },
			func(k *Kernels) *Map { return k.NewDequantize(d) }),
		mapCase{
			build:     func(k *Kernels) *Map { return k.NewChannelQuantize(c.Type) },
			reference: newChannelQuantizeReference(c.Type), dst: c.Type,
			operands: []schema.Type{schema.Float32, schema.Float32, schema.Int32}, restrictDomain: smallZeroPoints,
		},
		mapCase{
			build:     func(k *Kernels) *Map { return k.NewChannelDequantize(c.Type) },
			reference: dequantizeChannelReference, dst: schema.Float32,
			operands: []schema.Type{c.Type, schema.Float32, schema.Int32}, restrictDomain: smallZeroPoints,
		})
}

func generateLUTCase(tc simdtest.Case) mapCase {
	in, out := generateParams(tc, schema.Int16), generateParams(tc, schema.Int16)
	int16LUT := (*pal.Int16LUT)(simdtest.RandomInts[int16](tc, len(pal.Int16LUT{}), math.MinInt16, math.MaxInt16))
	sigmoid := pal.NewSigmoid16(in.Scale/float32(simdtest.Choose(tc, 1, 128)), tc.IntN(2) == 0)
	fixed := pal.FixedSigmoid16{Doubles: tc.IntN(2) == 0, Tanh: sigmoid.Tanh}
	bytes := generateParams(tc, simdtest.Choose(tc, schema.Int8, schema.Uint8))
	requantize := simdtest.Choose(tc, pal.ElementwiseRules{}.NewReluParams(bytes, bytes, pal.Interval{Max: 6}), generateRules(tc).NewAbsParams(bytes, bytes))
	table := pal.QuantizedFunction(requantize.Apply).PopulateLUT(bytes.Type)
	return simdtest.Choose(tc,
		newUnaryCase(schema.Int16, schema.Int16, wrapUnary(int16LUT.Apply),
			func(k *Kernels) *Map { return k.NewInt16Lookup(int16LUT) }),
		newUnaryCase(schema.Int16, schema.Int16, wrapUnary(sigmoid.Apply),
			func(k *Kernels) *Map { return k.NewSigmoid16(sigmoid) }),
		newUnaryCase(schema.Int16, schema.Int16, wrapUnary(fixed.Apply),
			func(k *Kernels) *Map { return k.NewFixedSigmoid16(fixed) }),
		newUnaryCase(schema.Int16, schema.Int16, wrapUnary(pal.ElementwiseRules{}.NewQuantizedFunction(pal.FnSqrt, in, out)),
			func(k *Kernels) *Map { return k.NewInt16Sqrt(in, out) }),
		newUnaryCase(bytes.Type, bytes.Type, wrapUnary(requantize.Apply),
			func(k *Kernels) *Map { return k.NewLookup(table) }))
}

func generateSelectCase(tc simdtest.Case) mapCase {
	typ := simdtest.Choose(tc, schema.Int8, schema.Int16, schema.Int32, schema.Int64)
	return mapCase{
		build:     func(k *Kernels) *Map { return k.NewSelect(typ.Size()) },
		reference: func(x []scalar) scalar { return x[2-x[0].integer] }, dst: typ, operands: []schema.Type{schema.Bool, typ, typ},
	}
}

func generateComparisonCase(tc simdtest.Case) mapCase {
	relation := pal.Relation(tc.IntN(int(pal.RelationCount)))
	unquantized, typ := simdtest.Choose(tc, castTypes...), simdtest.Choose(tc, quantizedTypes...)
	a, b := generateRules(tc).NewComparisonRescales(generateParams(tc, typ), generateParams(tc, typ))
	return simdtest.Choose(tc,
		newBinaryCase(schema.Bool, unquantized, newComparisonReference(relation, unquantized),
			func(k *Kernels) *Map { return k.NewComparison(relation, unquantized) }),
		newBinaryCase(schema.Bool, typ, newRescaledComparisonReference(relation, a, b),
			func(k *Kernels) *Map { return k.NewQuantizedComparison(relation, a, b, typ) }))
}

func generateExactFunctionCase(tc simdtest.Case) mapCase {
	f, signed := pal.Function(tc.IntBetween(int(pal.FnAbs), int(pal.FnRound))), pal.Function(tc.IntBetween(int(pal.FnAbs), int(pal.FnSign)))
	if f == pal.FnRsqrt {
		f = pal.FnSqrt
	}
	typ := simdtest.Choose(tc, schema.Float32, schema.Float16)
	limits, alpha, exponent := generateActivation(tc), float32(tc.NormFloat64()), tc.IntBetween(1, 8)
	grid := pal.NewFakeQuant(pal.Interval{Min: -tc.Float32(), Max: 4 * tc.Float32()}, tc.IntBetween(2, 16))
	number := simdtest.Choose(tc, schema.Int8, schema.Int16, schema.Int32, schema.Int64, schema.Float64)
	unquantized := newUnaryCase(number, number, newSignReference(signed),
		func(k *Kernels) *Map { return k.NewSignFunction(signed, number) })
	function := newUnaryCase(typ, typ, wrapFloat(f.Apply),
		func(k *Kernels) *Map { return k.NewFunction(f, typ) })
	return simdtest.Choose(tc, function, function, function, function, function,
		unquantized, unquantized, unquantized,
		newUnaryCase(typ, typ, wrapFloat(limits.Clamp),
			func(k *Kernels) *Map { return k.NewClamp(limits, typ) }),
		newUnaryCase(typ, typ, newLeakyReluReference(alpha),
			func(k *Kernels) *Map { return k.NewLeakyRelu(alpha, typ) }),
		newUnaryCase(schema.Float32, schema.Float32, newPowerReference(exponent),
			func(k *Kernels) *Map { return k.NewPower(exponent) }),
		newUnaryCase(schema.Float32, schema.Float32, wrapFloat(grid.Apply),
			func(k *Kernels) *Map { return k.NewFakeQuant(grid) }))
}

var castTypes = []schema.Type{
	schema.Float32, schema.Float16, schema.BFloat16, schema.Bool,
	schema.Int8, schema.Uint8, schema.Int16, schema.Uint16, schema.Int32, schema.Uint32, schema.Int64,
}

func generateOperationCase(tc simdtest.Case) mapCase {
	op, typ, limits := pal.Operation(tc.IntN(int(pal.OperationCount))), simdtest.Choose(tc, castTypes...), pal.Unbounded()
	if op <= pal.Div {
		limits = generateActivation(tc)
	}
	// Most combinations have no assembly, so they are usually generated again.
	m := Select(simd.Best()).NewOperation(op, typ, limits)
	if m == nil || (op == pal.Pow || op == pal.Xor) && isFloat(typ) || op == pal.Atan2 || m.assemblyName == "" && tc.IntN(10) > 0 {
		return generateOperationCase(tc)
	}
	c := newBinaryCase(typ, typ, newOperationReference(op, typ, limits),
		func(k *Kernels) *Map { return k.NewOperation(op, typ, limits) })
	// Whether a NaN in the first operand of a maximum comes out depends on the CPU, and kernels refuse zero divisors.
	unordered, divides := isFloat(typ) && (op == pal.Maximum || op == pal.Minimum), !isFloat(typ)
	c.restrictDomain = func(operand int, values []byte) {
		for element := range slices.Chunk(values, typ.Size()) {
			x := decodeScalar(typ, element).float
			if unordered && operand == 0 && math.IsNaN(x) || divides && operand == 1 && x == 0 {
				copy(element, []byte{1, 0, 0, 0})
			}
		}
	}
	return c
}

func generateComplexMulCase(simdtest.Case) mapCase {
	return newBinaryCase(schema.Complex64, schema.Complex64, multiplyComplexReference,
		func(k *Kernels) *Map { return k.NewOperation(pal.Mul, schema.Complex64, pal.Unbounded()) })
}

func generateCastCase(tc simdtest.Case) mapCase {
	from, to := simdtest.Choose(tc, castTypes...), simdtest.Choose(tc, castTypes...)
	if tc.IntN(6) == 0 {
		from, to = simdtest.Choose(tc, schema.Float64, schema.Complex64), schema.Float32
	}
	if tc.IntN(2) == 0 {
		from, to = to, from
	}
	return newUnaryCase(to, from, newCastReference(from, to),
		func(k *Kernels) *Map { return k.NewCast(from, to) })
}
