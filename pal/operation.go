package pal

import (
	"cmp"
	"math"
)

// Operation is a binary function of unquantized numbers.
type Operation uint8

// The operations. Integers wrap around, and an integer divisor of zero gives zero: kernels reject it beforehand.
const (
	Add Operation = iota
	Sub
	Mul
	Div
	Maximum
	Minimum
	SquaredDifference
	// Prelu multiplies its first operand by the second if it is negative.
	Prelu
	Pow
	Atan2
	FloorDiv
	FloorMod
	And
	Or
	Xor
	RightShift
	// OperationCount is the number of operations.
	OperationCount
)

// Integer is a Go type of integer tensors.
type Integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

// Float is a Go type of floating-point tensors.
type Float interface{ float32 | float64 }

func selectCommonOperation[T Integer | Float](op Operation) func(a, b T) T {
	switch op {
	case Add:
		return func(a, b T) T { return a + b }
	case Sub:
		return func(a, b T) T { return a - b }
	case Mul:
		return func(a, b T) T { return a * b }
	case Maximum:
		return func(a, b T) T { return max(a, b) }
	case Minimum:
		return func(a, b T) T { return min(a, b) }
	case SquaredDifference:
		return func(a, b T) T { return (a - b) * (a - b) }
	}
	return nil
}

// SelectFloatOperation returns an operation on floats, or nil if there is none.
func SelectFloatOperation[T Float](op Operation) func(a, b T) T {
	switch op {
	case Div:
		return func(a, b T) T { return a / b }
	case Prelu:
		return prelu[T]
	case Pow:
		return func(a, b T) T { return T(powFloat(float64(a), float64(b))) }
	case Atan2:
		return func(a, b T) T { return T(math.Atan2(float64(a), float64(b))) }
	case FloorDiv:
		return func(a, b T) T { return T(math.Floor(float64(a) / float64(b))) }
	case FloorMod:
		return func(a, b T) T { return adjustRemainderSign(T(fmod(float64(a), float64(b))), b) }
	}
	return selectCommonOperation[T](op)
}

// powFloat is math.Pow, and quicker at a cost in the last bits that float32 does not show.
func powFloat(base, exponent float64) float64 {
	if base > 0 && base != 1 && base <= math.MaxFloat32 {
		return math.Exp(exponent * math.Log(base))
	}
	return math.Pow(base, exponent)
}

func prelu[T Float](x, multiplier T) T {
	if x < 0 {
		return x * multiplier
	}
	return x
}

// fmod is math.Mod, and quicker where the values came from float32 and the quotient is small.
func fmod(a, b float64) float64 {
	if quotient := math.Trunc(a / b); math.Abs(quotient) < 1<<24 && math.Abs(b) <= math.MaxFloat32 {
		return a - quotient*b // exact, fused or not
	}
	return math.Mod(a, b)
}

// adjustRemainderSign turns the remainder of a division that truncates into that of one that floors.
func adjustRemainderSign[T Float](remainder, divisor T) T {
	if remainder != 0 && remainder < 0 != (divisor < 0) {
		return remainder + divisor
	}
	return remainder
}

// SelectIntegerOperation returns an operation on integers of the given width, or nil if there is none.
func SelectIntegerOperation[T Integer](op Operation, bits int) func(a, b T) T {
	switch op {
	case Div:
		return divideOrZero[T]
	case Pow:
		return powInteger[T]
	case FloorDiv:
		return floorDivide[T]
	case FloorMod:
		return FloorModulo[T]
	case And:
		return func(a, b T) T { return a & b }
	case Or:
		return func(a, b T) T { return a | b }
	case Xor:
		return func(a, b T) T { return a ^ b }
	case RightShift:
		return func(a, b T) T { return a >> min(max(b, 0), T(bits-1)) }
	}
	return selectCommonOperation[T](op)
}

func divideOrZero[T Integer](a, b T) T {
	if b == 0 {
		return 0
	}
	return a / b
}

func floorDivide[T Integer](a, b T) T {
	q := divideOrZero(a, b)
	// The signs differ at random, so a branch on them would be slow.
	var down T
	if a^b < 0 {
		down = 1
	}
	if q*b == a {
		down = 0
	}
	return q - down
}

// FloorModulo returns the remainder with the sign of b, or a if b is zero.
func FloorModulo[T Integer](a, b T) T {
	if b == 0 {
		return a
	}
	var up T
	rest := a % b
	if rest^b < 0 {
		up = b
	}
	if rest == 0 {
		up = 0
	}
	return rest + up
}

func powInteger[T Integer](base, exponent T) T {
	result := T(1)
	for ; exponent > 0; exponent >>= 1 {
		if exponent&1 != 0 {
			result *= base
		}
		base *= base
	}
	return result
}

// Relation is a comparison of two values.
type Relation uint8

// The relations. Only NotEqual holds for NaN.
const (
	Equal Relation = iota
	NotEqual
	Greater
	GreaterEqual
	Less
	LessEqual
	// RelationCount is the number of relations.
	RelationCount
)

// SelectComparison returns the test of a relation.
func SelectComparison[T cmp.Ordered](r Relation) func(a, b T) bool {
	switch r {
	case Equal:
		return func(a, b T) bool { return a == b }
	case NotEqual:
		return func(a, b T) bool { return a != b }
	case Greater:
		return func(a, b T) bool { return a > b }
	case GreaterEqual:
		return func(a, b T) bool { return a >= b }
	case Less:
		return func(a, b T) bool { return a < b }
	}
	return func(a, b T) bool { return a <= b }
}
