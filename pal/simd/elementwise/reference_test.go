package elementwise

import (
	"math"
	"math/big"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// scalar is one element of any type. An integer also has its value in float.
type scalar struct {
	integer          int64
	float, imaginary float64
}

// reference computes one output element from one element of each operand, without any code of this package.
type reference func(operands []scalar) scalar

func fromInt[T pal.Integer](x T) scalar { return scalar{integer: int64(x), float: float64(x)} }
func fromFloat[T pal.Float](x T) scalar { return scalar{float: float64(x)} }

func fromBool(x bool) scalar {
	if x {
		return fromInt(int64(1))
	}
	return scalar{}
}

func decodeScalar(t schema.Type, data []byte) scalar {
	data = data[:t.Size()]
	switch t {
	case schema.Float32:
		return fromFloat(schema.View[float32](data)[0])
	case schema.Float64:
		return fromFloat(schema.View[float64](data)[0])
	case schema.Float16:
		return fromFloat(pal.FromFloat16(schema.View[uint16](data)[0]))
	case schema.BFloat16:
		return fromFloat(pal.FromBFloat16(schema.View[uint16](data)[0]))
	case schema.Complex64:
		parts := schema.View[float32](data)
		return scalar{float: float64(parts[0]), imaginary: float64(parts[1])}
	}
	var x [1]int64
	copy(schema.BytesOf(x[:]), data)
	return fromInt(wrapInteger(t, x[0]))
}

// wrapInteger returns x modulo the range of t.
func wrapInteger(t schema.Type, x int64) int64 {
	unusedBits := 64 - 8*t.Size()
	if minimum, _, _ := t.Range(); minimum < 0 {
		return x << unusedBits >> unusedBits
	}
	return int64(uint64(x) << unusedBits >> unusedBits)
}

func encodeScalar(t schema.Type, data []byte, x scalar) {
	encoded := schema.BytesOf([]int64{x.integer})
	switch t {
	case schema.Float32, schema.Complex64:
		encoded = schema.BytesOf([]float32{float32(x.float), float32(x.imaginary)})
	case schema.Float64:
		encoded = schema.BytesOf([]float64{x.float})
	case schema.Float16:
		encoded = schema.BytesOf([]uint16{pal.ToFloat16(float32(x.float))})
	case schema.BFloat16:
		encoded = schema.BytesOf([]uint16{pal.ToBFloat16(float32(x.float))})
	}
	copy(data[:t.Size()], encoded)
}

func wrapUnary[T pal.Integer](f func(T) T) reference {
	return func(x []scalar) scalar { return fromInt(f(T(x[0].integer))) }
}

func wrapBinary(f func(a, b int32) int32) reference {
	return func(x []scalar) scalar { return fromInt(f(int32(x[0].integer), int32(x[1].integer))) }
}

func wrapFloat(f func(float32) float32) reference {
	return func(x []scalar) scalar { return fromFloat(f(float32(x[0].float))) }
}

func wrapQuantizer(q pal.Quantizer) reference {
	return func(x []scalar) scalar { return fromInt(q.Apply(float32(x[0].float))) }
}

func newChannelQuantizeReference(t schema.Type) reference {
	qmin, qmax, _ := t.Range()
	return func(x []scalar) scalar {
		rounded := math.Round(float64(float32(x[0].float) / float32(x[1].float)))
		if math.IsNaN(rounded) {
			return fromInt(qmin)
		}
		return fromInt(int64(min(max(rounded+x[2].float, float64(qmin)), float64(qmax))))
	}
}

func dequantizeChannelReference(x []scalar) scalar {
	return fromFloat(x[1].float * (x[0].float - x[2].float))
}

func compareScalars[T int64 | float64](relation pal.Relation, a, b T) scalar {
	return fromBool(map[pal.Relation]bool{
		pal.Equal: a == b, pal.NotEqual: a != b, pal.Greater: a > b, pal.GreaterEqual: a >= b, pal.Less: a < b, pal.LessEqual: a <= b,
	}[relation])
}

func newComparisonReference(relation pal.Relation, t schema.Type) reference {
	if isFloat(t) {
		return func(x []scalar) scalar { return compareScalars(relation, x[0].float, x[1].float) }
	}
	return func(x []scalar) scalar { return compareScalars(relation, x[0].integer, x[1].integer) }
}

func newRescaledComparisonReference(relation pal.Relation, a, b pal.InputRescale) reference {
	return func(x []scalar) scalar {
		return compareScalars(relation, int64(a.Apply(int32(x[0].integer))), int64(b.Apply(int32(x[1].integer))))
	}
}

func newSignReference(f pal.Function) reference {
	return func(x []scalar) scalar {
		switch {
		case f == pal.FnSign:
			return fromInt(fromBool(x[0].float > 0).integer - fromBool(x[0].float < 0).integer)
		case f == pal.FnNeg || x[0].float < 0:
			return scalar{integer: -x[0].integer, float: -x[0].float}
		}
		return x[0]
	}
}

func newLeakyReluReference(alpha float32) reference {
	return func(x []scalar) scalar {
		return fromFloat(computeFloatOperation(pal.Prelu, x[0].float, float64(alpha)))
	}
}

func newPowerReference(exponent int) reference {
	return wrapFloat(func(x float32) float32 {
		product := float32(1)
		for range exponent {
			product *= x
		}
		return product
	})
}

func newOperationReference(op pal.Operation, t schema.Type, limits pal.Interval) reference {
	return func(x []scalar) scalar {
		if isFloat(t) {
			return fromFloat(limits.Clamp(float32(computeFloatOperation(op, x[0].float, x[1].float))))
		}
		result := wrapInteger(t, computeIntegerOperation(op, x[0].integer, x[1].integer, 8*t.Size()))
		switch {
		case float32(result) < limits.Min:
			return fromInt(int64(limits.Min))
		case float32(result) > limits.Max:
			return fromInt(int64(limits.Max))
		}
		return fromInt(result)
	}
}

// computeFloatOperation takes float32 values. Rounding its result to float32 equals the float32 operation, because
// float64 has more than twice the precision.
func computeFloatOperation(op pal.Operation, a, b float64) float64 {
	switch op {
	case pal.Add:
		return a + b
	case pal.Sub:
		return a - b
	case pal.Mul:
		return a * b
	case pal.Div:
		return a / b
	case pal.Maximum:
		return max(a, b)
	case pal.Minimum:
		return min(a, b)
	case pal.SquaredDifference:
		return float64(float32(a-b)) * float64(float32(a-b))
	case pal.FloorDiv:
		return math.Floor(a / b)
	case pal.FloorMod:
		remainder := math.Mod(a, b)
		if remainder != 0 && remainder < 0 != (b < 0) {
			remainder += b
		}
		return remainder
	}
	if a < 0 { // PRELU
		return a * b
	}
	return a
}

func computeIntegerOperation(op pal.Operation, a, b int64, bitCount int) int64 {
	switch op {
	case pal.Add:
		return a + b
	case pal.Sub:
		return a - b
	case pal.Mul:
		return a * b
	case pal.Div:
		return a / b
	case pal.Maximum:
		return max(a, b)
	case pal.Minimum:
		return min(a, b)
	case pal.SquaredDifference:
		return (a - b) * (a - b)
	case pal.Pow:
		return int64(new(big.Int).Exp(new(big.Int).SetUint64(uint64(a)), big.NewInt(max(b, 0)), new(big.Int).Lsh(big.NewInt(1), 64)).Uint64())
	case pal.FloorDiv:
		return a/b - fromBool(a%b != 0 && a < 0 != (b < 0)).integer
	case pal.FloorMod:
		return a - b*computeIntegerOperation(pal.FloorDiv, a, b, bitCount)
	case pal.And:
		return a & b
	case pal.Or:
		return a | b
	case pal.Xor:
		return a ^ b
	}
	return a >> min(max(b, 0), int64(bitCount-1))
}

func multiplyComplexReference(x []scalar) scalar {
	multiply := func(a, b float64) float64 { return float64(float32(a * b)) }
	return scalar{
		float:     multiply(x[0].float, x[1].float) - multiply(x[0].imaginary, x[1].imaginary),
		imaginary: multiply(x[0].float, x[1].imaginary) + multiply(x[0].imaginary, x[1].float),
	}
}

func newCastReference(from, to schema.Type) reference {
	fromInteger := !isFloat(from) && from != schema.Complex64
	minimum, maximum, _ := to.Range()
	return func(operands []scalar) scalar {
		x := operands[0]
		switch {
		case to == schema.Bool:
			return fromBool(x.float != 0)
		case fromInteger:
			return scalar{integer: x.integer, float: float64(float32(x.integer))}
		case isFloat(to) || to == schema.Complex64:
			return fromFloat(x.float)
		case math.IsNaN(x.float):
			return scalar{}
		case x.float >= float64(maximum):
			return fromInt(maximum)
		}
		return fromInt(int64(max(x.float, float64(minimum))))
	}
}
