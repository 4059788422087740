package pal

// RowMultiplier is a fixed-point multiplier that is cheap to derive, for operators that need a new one for every row.
type RowMultiplier struct {
	Bias, LeftShift, Mantissa, RightShift int32
}

// NewRowMultiplier returns the RowMultiplier that adds bias and then computes m.Scale.
func NewRowMultiplier(m QuantizedMultiplier, bias int32) RowMultiplier {
	if m.RightShift() > 31 {
		return RowMultiplier{}
	}
	return RowMultiplier{bias, int32(m.LeftShift()), m.Mantissa, int32(m.RightShift())}
}

// Apply scales x. The bias and the left shift must not make it overflow.
func (s RowMultiplier) Apply(x int32) int32 {
	return ShiftRightAway(doublingHighMul((x+s.Bias)<<s.LeftShift, s.Mantissa), int(s.RightShift))
}

// ApplyOnce is Apply under RoundOnce. Without a RightShift, one more bit of left shift must not overflow either.
func (s RowMultiplier) ApplyOnce(x int32) int32 {
	return QuantizedMultiplier{s.Mantissa, -int(s.RightShift)}.scaleOnce((x + s.Bias) << s.LeftShift)
}

// RowAffine is the counterpart of RowMultiplier in float32.
type RowAffine struct {
	Center, Factor, Offset float32
}

// Apply returns (x - Center) * Factor + Offset.
func (a RowAffine) Apply(mulAdd MulAddRule, x float32) float32 {
	return mulAdd.Apply(x-a.Center, a.Factor, a.Offset)
}

// FloatRounding is the rounding of a float32 to an integer. Its value is added to the magnitude before truncation.
type FloatRounding float32

const (
	// TiesEven rounds to nearest, and ties to even.
	TiesEven FloatRounding = 0
	// TiesAway rounds to nearest, and ties away from zero.
	TiesAway FloatRounding = 0.5 - 0x1p-25
	// TiesPlusHalf is TiesAway, except that the largest float below one half becomes one.
	TiesPlusHalf FloatRounding = 0.5
)

// Round returns the integer for x, saturated.
func (t FloatRounding) Round(x float32) int32 {
	switch {
	case t == TiesEven:
		return RoundEven(x)
	case x < 0:
		return Truncate(float64(x - float32(t)))
	}
	return Truncate(float64(x + float32(t)))
}
