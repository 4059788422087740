package pal

import (
	"math"
	"math/bits"
)

// The fixed-point softmax holds logits in Q5, exponentials in Q0 and their sum in Q12.
const (
	logitIntegerBits = 5
	sumIntegerBits   = 12
)

// SoftmaxTable has an entry for each distance of an 8-bit logit below the largest.
type SoftmaxTable = [256]int32

// populateSoftmaxTable fills a table with entry(logit) for each logit in Q5, and with outOfRangeEntry where the logit does
// not fit.
func populateSoftmaxTable(scale, beta float32, outOfRangeEntry int32, entry func(logit int32) int32) *SoftmaxTable {
	const one = 1 << (31 - logitIntegerBits)
	m := Decompose(min(float64(beta)*float64(scale)*one, math.MaxInt32))
	radius := (1<<logitIntegerBits - 1) * one >> m.LeftShift()
	table := new(SoftmaxTable)
	for distance := range table {
		table[distance] = outOfRangeEntry
		if distance <= radius {
			table[distance] = entry(m.Scale(int32(-distance)))
		}
	}
	return table
}

// NewFixedPointExpTable returns the exponentials of the reference SOFTMAX in Q0, for a beta that is not negative.
func NewFixedPointExpTable(scale, beta float32) *SoftmaxTable {
	return populateSoftmaxTable(scale, beta, 0, func(logit int32) int32 { return fixedExp(logit, logitIntegerBits) })
}

// RescaleExponential returns what an exponential in Q0 adds to the sum of its row.
func RescaleExponential(exponential int32) int32 {
	return int32((uint32(exponential) + 1<<(sumIntegerBits-1)) >> sumIntegerBits)
}

// MaxSoftmaxDepth is the longest row whose sum always fits 32 bits.
const MaxSoftmaxDepth = 1<<sumIntegerBits - 1

// truncateSum returns the leading 31 bits of a sum, and how many it dropped.
func truncateSum(sum int64) (short int32, dropped int) {
	dropped = max(bits.Len64(uint64(sum))-31, 0)
	return int32(sum >> dropped), dropped
}

// NormalizeSoftmaxSum splits the sum of a row's exponentials into a normalized mantissa and an exponent. The multiplier with
// that exponent and the mantissa ReciprocalOfNormalized(normal) converts the exponentials to probabilities of outputBits
// bits.
func NormalizeSoftmaxSum(sum int64, outputBits int) (normal int32, exponent int) {
	length := bits.Len64(uint64(sum))
	return int32(uint64(sum) << (64 - length) >> 33), outputBits + 1 - sumIntegerBits - length
}

// NewFixedPointLogitTable returns the logits of the reference LOG_SOFTMAX in Q5. All below -16 give the same output.
func NewFixedPointLogitTable(scale float32) *SoftmaxTable {
	const floor = -16 << (31 - logitIntegerBits)
	return populateSoftmaxTable(scale, 1, floor, func(logit int32) int32 { return max(logit, floor) })
}

// ComputeLogSoftmaxMultiplier returns the multiplier from a row's Q5 logits to the output scale 1/16.
func ComputeLogSoftmaxMultiplier(sum int64) RowMultiplier {
	const saturationLimit = 16<<(31-logitIntegerBits) - 1
	short, dropped := truncateSum(sum)
	logSum := min(fixedLog(short, sumIntegerBits+dropped), saturationLimit)
	return RowMultiplier{Bias: -logSum, Mantissa: math.MaxInt32, RightShift: 31 - logitIntegerBits - 4}
}

// fixedLog returns the logarithm in Q5 of an x of at least one. It splits x into an odd power of the fourth root of
// two and a rest near one, whose logarithm is a ratio of polynomials.
func fixedLog(x int32, integerBits int) int32 {
	const (
		workBits       = logitIntegerBits + 1
		quarter        = 1 << (29 - workBits)
		ln2            = 1488522236
		rootHalf       = 1518500250
		fourthRootHalf = 1805811301
	)
	headroom := func(v int32) int { return bits.LeadingZeros32(uint32(v)) - 1 }
	power := func(shift int) int32 { return fixedShiftLeft(int32(integerBits-shift), 31-workBits) }

	inputHeadroom, scaled := headroom(x), headroom(fixedMul(x, rootHalf))
	rest := min(fixedShiftLeft(fixedMul(x<<inputHeadroom, rootHalf), 1), fixedShiftLeft(x, scaled))
	exponent := max(power(inputHeadroom+1)+quarter, power(scaled)-quarter)

	middle, difference := int32((int64(rest)+fourthRootHalf+1)/2), 2*(rest-fourthRootHalf)
	square := fixedMul(difference, difference)
	numerator := fixedMul(difference, rest) + fixedMul(fixedMul(difference, square), 117049297)
	excess := fixedMul(middle, 1057819769+difference+fixedMul(127690142, square)) + fixedMul(638450708, difference)
	return fixedShiftLeft(fixedMul(exponent, ln2)+fixedMul(ShiftRightAway(numerator, workBits), fixedOneOverOnePlus(excess)), 1)
}

// NewFloatExpTable returns the bits of the float32 exponentials of the optimized SOFTMAX and LOG_SOFTMAX.
func NewFloatExpTable(scale, beta float32) *SoftmaxTable {
	step, table := max(-scale*beta, -math.MaxFloat32), new(SoftmaxTable)
	for distance := range table {
		table[distance] = int32(math.Float32bits(float32(Exp(float64(float32(step * float32(distance)))))))
	}
	return table
}

// NewUint16ExpTable returns the exponentials of the optimized SOFTMAX on ARM64, in units of 1/65535.
func NewUint16ExpTable(scale, beta float32) *SoftmaxTable {
	table := NewFloatExpTable(scale, beta)
	for distance, exponential := range table {
		table[distance] = RoundAway(math.Float32frombits(uint32(exponential)) * math.MaxUint16)
	}
	return table
}

// ComputeUint16SoftmaxMultiplier returns the multiplier from the entries of NewUint16ExpTable, which add up to sum, to
// outputs.
func ComputeUint16SoftmaxMultiplier(sum int64, outputScale float32) RowMultiplier {
	const saturatingFactor = 1 << 10
	return NewRowMultiplier(Decompose(float64(min(1/float32(float32(sum)*outputScale), saturatingFactor))), 0)
}

// ComputeFloatSoftmaxAffine returns the optimized kernel's mapping from float32 exponentials to outputs.
func ComputeFloatSoftmaxAffine(sum, outputScale float32) RowAffine {
	return RowAffine{Factor: min(1/float32(sum*outputScale), math.MaxFloat32)}
}

// ComputeFloatLogSoftmaxAffine returns the optimized kernel's mapping from quantized logits, the largest being maxLogit, to
// outputs.
func (r ReduceRules) ComputeFloatLogSoftmaxAffine(sum float32, maxLogit int32, inputScale, outputScale float32) RowAffine {
	inputScale = min(inputScale, 0x1p100)
	logSum := float32(logarithm(float64(sum)))
	return RowAffine{Factor: inputScale / outputScale, Offset: -r.MulAdd.Apply(inputScale, float32(maxLogit), logSum) / outputScale}
}

// Softmax16 is the int16 SOFTMAX. It scales each logit's distance below the largest, adds Softmax16Top, and looks
// that up in Exponentials, which covers the last 10 units.
type Softmax16 struct {
	Exponentials, reciprocals *Int16LUT
	logit                     QuantizedMultiplier
	rounding                  Rounding
}

// Softmax16MaxInput is the input of Softmax16.Exponentials for the largest logit.
const Softmax16MaxInput = math.MaxInt16

// NewSoftmax16 returns the formula for a beta that is not negative.
func (r ReduceRules) NewSoftmax16(scale, beta float32) Softmax16 {
	step, tables := float64(scale*beta), populateSoftmax16Tables[float64]
	if r.Float64Beta {
		step = float64(scale) * float64(beta)
	}
	if r.Float32Tables {
		tables = populateSoftmax16Tables[float32]
	}
	s := Softmax16{logit: Decompose(min(step/(10.0/65535), 0x1p160)), rounding: r.Rounding}
	if r.Rounding == RoundOnce && s.logit.Exponent > 30 {
		s.logit = QuantizedMultiplier{math.MaxInt32, 30} // single rounding saturates its multipliers
	}
	s.Exponentials, s.reciprocals = tables()
	return s
}

//nolint:unconvert // The conversions forbid fused multiply-add.
func populateSoftmax16Tables[F Float]() (exponentials, reciprocals *Int16LUT) {
	steps := F(65535)
	outputRange := F(2/steps*math.MaxInt16) - F(2/steps*math.MinInt16)
	return populateInt16LUT(multiplyThenAdd[F], func(x F) F { return F(Exp(float64(x))) }, F(10/steps*-steps), 0, outputRange),
		populateInt16LUT(multiplyThenAdd[F], func(x F) F { return 1 / (1 + x) }, 0, F(1/steps*steps), outputRange)
}

// MaxLogitDifference returns the largest difference from the maximum whose scaling fits 32 bits in the runtime. Beyond it
// the runtime wraps around, and can give a small logit a large probability.
func (s *Softmax16) MaxLogitDifference() int64 {
	if s.rounding == RoundOnce && s.logit.Exponent > 0 {
		return 1 << (62 - s.logit.Exponent) / int64(s.logit.Mantissa)
	}
	return 1 << 31 >> s.logit.LeftShift()
}

// NeedsWraparound reports whether ScaleLogit must replace the multiplier of ComputeLogitMultiplier, whose left shift would overflow.
func (s *Softmax16) NeedsWraparound() bool { return s.logit.Exponent > 15 }

// ScaleLogit returns the input of Exponentials for a logit minus its row's maximum, if NeedsWraparound. It wraps around in
// 32 bits as the runtimes do: double rounding before the multiplication, and single rounding after it.
func (s *Softmax16) ScaleLogit(difference int32) int16 {
	var scaled int32
	if s.rounding == RoundOnce {
		scaled = int32((int64(difference)*int64(s.logit.Mantissa)>>(30-s.logit.Exponent) + 1) >> 1)
	} else {
		scaled = doublingHighMul(difference<<(s.logit.Exponent&31), s.logit.Mantissa) // x86 masks the shift count
	}
	return saturateFixed[int16](int64(scaled + Softmax16MaxInput))
}

// SelectLogitRounding returns the rounding of ComputeLogitMultiplier. Without a right shift the roundings are equal, and
// RoundTwice needs one bit less of headroom.
func (s *Softmax16) SelectLogitRounding() Rounding {
	if s.logit.Exponent >= 0 {
		return RoundTwice
	}
	return s.rounding
}

// ComputeLogitMultiplier returns the multiplier for a row whose largest logit is maxLogit.
func (s *Softmax16) ComputeLogitMultiplier(maxLogit int32) RowMultiplier {
	return NewRowMultiplier(s.logit, -maxLogit)
}

// ComputeOutputMultiplier returns the multiplier from a row's exponentials, which add up to sum, to outputs.
func (s *Softmax16) ComputeOutputMultiplier(sum int64) RowMultiplier {
	width := bits.Len64(uint64(sum))
	fraction := (sum<<17>>(width-1) + 1) >> 1 // the sum's leading bits, from 1 to 2 in Q16
	reciprocal := s.reciprocals.Apply(saturateFixed[int16](fraction - 3<<15))
	// Both factors are shifted left, so that the high half of their product holds all of its bits.
	scale := NewRowMultiplier(QuantizedMultiplier{int32(reciprocal) << 16, 1 - width}, 0)
	scale.LeftShift = 15
	return scale
}

// ComputeL2NormMultiplier returns the multiplier of an 8-bit L2_NORMALIZATION to the output scale 1/128, from the sum of a
// row's squares. TFLite's uint8 kernel multiplies by 128 first, and its int8 kernel merges that into the shift.
func ComputeL2NormMultiplier(squares int64, multipliesFirst bool) RowMultiplier {
	const outputBits = 7
	extraShift := 0
	for ; squares > math.MaxInt32; squares /= 4 {
		extraShift++
	}
	m := inverseSqrt(int32(squares))
	m.Exponent -= extraShift
	if multipliesFirst {
		scale := NewRowMultiplier(m, 0)
		scale.LeftShift += outputBits
		return scale
	}
	m.Exponent += outputBits
	return NewRowMultiplier(m, 0)
}
