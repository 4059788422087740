package pal

import "math"

// Sigmoid16 is the int16 logistic or tanh that interpolates in one fixed table. Its result is in Q0.
type Sigmoid16 struct {
	// The input times Multiplier, shifted right with rounding, has the scale 1/12288.
	Multiplier int32
	Shift      int
	// Tanh chooses that function instead of the logistic.
	Tanh bool
}

// NewSigmoid16 returns the function for inputs of the given scale.
func NewSigmoid16(scale float32, isTanh bool) Sigmoid16 {
	if isQ4, ok := isQ3OrQ4(scale, isTanh); ok {
		if isQ4 {
			return Sigmoid16{Multiplier: 6, Tanh: isTanh}
		}
		return Sigmoid16{Multiplier: 3, Tanh: isTanh}
	}
	multiplier, shift := float64(scale)*12288, 0
	for ; multiplier <= math.MaxInt16/2.0 && shift <= 30; shift++ {
		multiplier *= 2
	}
	// With the cap, no product overflows and any input but 0 and ±1 is beyond the table.
	return Sigmoid16{int32(min(multiplier, math.MaxUint16)), shift, isTanh}
}

// Apply returns the function of x.
func (s Sigmoid16) Apply(x int16) int16 {
	scaled := shiftRightUp(int32(x)*s.Multiplier, s.Shift)
	// tanh(x) is 2*logistic(2x) - 1.
	fraction, y, center := 9, int32(math.MaxInt16<<10), int32(1<<24)
	if s.Tanh {
		fraction, y, center = 8, math.MaxUint16<<8, 1<<23
	}
	magnitude := max(scaled, -scaled)
	if i := magnitude >> fraction; i < 255 {
		low, high := int32(LogisticTable[i]), int32(LogisticTable[i+1])
		y = low<<fraction + magnitude&(1<<fraction-1)*(high-low)
	}
	if scaled < 0 {
		y = 2*center - 1 - y
	}
	if s.Tanh {
		return int16(shiftRightUp(y-center, 8))
	}
	return int16(shiftRightUp(y, 10))
}

// NewFixedSigmoid16 is the int16 logistic or tanh that TFLite's optimized kernels compute in Q3.
type FixedSigmoid16 struct {
	// Doubles says that the input is in Q4, and saturates to Q3 first.
	Doubles, Tanh bool
}

// NewFixedSigmoid16 reports false unless the rules use that formula for inputs of the given scale.
func (r ElementwiseRules) NewFixedSigmoid16(scale float32, isTanh bool) (FixedSigmoid16, bool) {
	doubles, ok := isQ3OrQ4(scale, isTanh)
	return FixedSigmoid16{doubles, isTanh}, ok && r.Optimized
}

// isQ3OrQ4 reports whether a scale is one of the powers of two that have a formula of their own.
func isQ3OrQ4(scale float32, isTanh bool) (isQ4, ok bool) {
	exponent, ok := CheckedLog2(scale)
	return exponent == -11, ok && (exponent == -12 || exponent == -11 && isTanh)
}

// Apply returns the function of x.
func (s FixedSigmoid16) Apply(x int16) int16 {
	if s.Doubles {
		x = fixedShiftLeft(x, 1)
	}
	if s.Tanh {
		return FixedTanh(x, 3)
	}
	return FixedLogistic(x, 3)
}

// CheckedLog2 returns the exponent of the power of two nearest to scale, and whether TFLite treats the two as equal.
func CheckedLog2(scale float32) (exponent int, ok bool) {
	log2 := float64(logarithm(float64(scale)) * math.Log2E)
	return int(math.Round(log2)), math.Abs(log2-math.Round(log2)) < 1e-3
}

// LogisticTable holds the values that Sigmoid16 interpolates: 2^16 * logistic(i/24), each adjusted by up to 1. No formula
// gives the adjustments, so these are the values of sigmoid_table_uint16 in TensorFlow Lite's kernels/internal/common.h
// (Copyright The TensorFlow Authors, Apache License 2.0).
var LogisticTable = [256]uint16{
	32768, 33451, 34133, 34813, 35493, 36169, 36843, 37513, 38180, 38841, 39498, 40149, 40794, 41432, 42064, 42688,
	43304, 43912, 44511, 45102, 45683, 46255, 46817, 47369, 47911, 48443, 48964, 49475, 49975, 50464, 50942, 51409,
	51865, 52311, 52745, 53169, 53581, 53983, 54374, 54755, 55125, 55485, 55834, 56174, 56503, 56823, 57133, 57433,
	57724, 58007, 58280, 58544, 58800, 59048, 59288, 59519, 59743, 59959, 60168, 60370, 60565, 60753, 60935, 61110,
	61279, 61441, 61599, 61750, 61896, 62036, 62172, 62302, 62428, 62549, 62666, 62778, 62886, 62990, 63090, 63186,
	63279, 63368, 63454, 63536, 63615, 63691, 63765, 63835, 63903, 63968, 64030, 64090, 64148, 64204, 64257, 64308,
	64357, 64405, 64450, 64494, 64536, 64576, 64614, 64652, 64687, 64721, 64754, 64786, 64816, 64845, 64873, 64900,
	64926, 64950, 64974, 64997, 65019, 65039, 65060, 65079, 65097, 65115, 65132, 65149, 65164, 65179, 65194, 65208,
	65221, 65234, 65246, 65258, 65269, 65280, 65291, 65301, 65310, 65319, 65328, 65337, 65345, 65352, 65360, 65367,
	65374, 65381, 65387, 65393, 65399, 65404, 65410, 65415, 65420, 65425, 65429, 65433, 65438, 65442, 65445, 65449,
	65453, 65456, 65459, 65462, 65465, 65468, 65471, 65474, 65476, 65479, 65481, 65483, 65485, 65488, 65489, 65491,
	65493, 65495, 65497, 65498, 65500, 65501, 65503, 65504, 65505, 65507, 65508, 65509, 65510, 65511, 65512, 65513,
	65514, 65515, 65516, 65517, 65517, 65518, 65519, 65520, 65520, 65521, 65522, 65522, 65523, 65523, 65524, 65524,
	65525, 65525, 65526, 65526, 65526, 65527, 65527, 65528, 65528, 65528, 65529, 65529, 65529, 65529, 65530, 65530,
	65530, 65530, 65531, 65531, 65531, 65531, 65531, 65532, 65532, 65532, 65532, 65532, 65532, 65533, 65533, 65533,
	65533, 65533, 65533, 65533, 65533, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65534, 65535,
}
