package pal

import (
	"math"
	"slices"
)

const (
	// linearBits is the bit length of the larger weight, so that one LSB of a rescaled input is worth at most 2^10.
	linearBits = 29
	// maxWeightAdjustment and maxBiasAdjustment limit how far the search moves from the true ratios.
	maxWeightAdjustment, maxBiasAdjustment = 16, 4096
	// tieWindow bounds the distance between the reference's value and any candidate's: one LSB of the rescaled inputs for
	// their rounding, one for the double rounding of the output, and the adjustments on operands of up to 255.
	tieWindow = 2*1024 + 2*255*(maxWeightAdjustment+1) + maxBiasAdjustment
)

// nearTie is a pair of operands whose sum is so close to half-way that the way of rounding matters.
type nearTie struct{ a, b, expected int32 }

// Linearize searches for a LinearAdd that gives the same output as an 8-bit ADD or SUB for all operands from qmin to
// qmin+255, and returns nil if it finds none. Only the few pairs near a rounding tie can differ, so it checks just those.
func (s *AddParams) Linearize(qmin int32) *LinearAdd {
	if s.Linear != nil || s.Squares {
		return s.Linear
	}
	computeRatio := func(t InputRescale) float64 {
		return math.Ldexp(float64(t.Mantissa)*float64(s.Output.Mantissa), t.Shift+t.Exponent-t.FloorShift+s.Output.Exponent-62)
	}
	ratioA, ratioB := computeRatio(s.A), computeRatio(s.B)
	_, exponent := math.Frexp(max(ratioA, ratioB))
	shift := min(linearBits-exponent, 30)
	a, b := int64(math.Round(math.Ldexp(ratioA, shift))), int64(math.Round(math.Ldexp(ratioB, shift)))
	if _, _, isExact := s.getPowerOfTwoWeights(); isExact && s.Output.Rounding != RoundTwice {
		l := s.newLinearAdd(a, b, shift) // both round the exact sum, ties up
		return &l
	}
	if shift < 24 {
		return nil
	}
	ties, ok := s.findNearTies(s.newLinearAdd(a, b, shift), qmin)
	if !ok {
		return nil
	}
	const choices = 2*maxWeightAdjustment + 1
	for i := range int64(choices * choices) {
		adjust := func(k int64) int64 { return (k+maxWeightAdjustment)%choices - maxWeightAdjustment }
		if l := s.newLinearAdd(a+adjust(i%choices), b+adjust(i/choices), shift); l.fitBias(ties, s.Bounds) {
			return &l
		}
	}
	return s.addSubstitutions(s.newLinearAdd(a, b, shift), ties, qmin)
}

// addSubstitutions corrects the ties that l gets wrong, or returns nil if they are many.
func (s *AddParams) addSubstitutions(l LinearAdd, ties []nearTie, qmin int32) *LinearAdd {
	const maxSubstitutionCount = 6
	output := func(a, b int32) int32 { return s.Bounds.Apply(l.Apply(a, b)) }
	find := func(t nearTie) (OperandSubstitution, bool) {
		for i := range int32(1 << 16) {
			if a, b := qmin+i&255, qmin+(t.b-qmin+i>>8)&255; output(a, b) == t.expected && s.Apply(a, b) == t.expected {
				return OperandSubstitution{[2]int32{t.a, t.b}, [2]int32{a, b}}, true
			}
		}
		return OperandSubstitution{}, false
	}
	for _, t := range ties {
		if output(t.a, t.b) == t.expected {
			continue
		}
		substitution, ok := find(t)
		if !ok || len(l.Substitutions) == maxSubstitutionCount {
			return nil
		}
		l.Substitutions = append(l.Substitutions, substitution)
	}
	return &l
}

// findNearTies lists the pairs whose sum lies within tieWindow of a rounding threshold of l. It reports false if there are
// too many.
func (s *AddParams) findNearTies(l LinearAdd, qmin int32) ([]nearTie, bool) {
	const bucketBits, maxVisits = 10, 1024
	mask := int64(1)<<l.Shift - 1
	bucket := func(x int64) int64 { return x & mask >> (l.Shift - bucketBits) }
	// Each bucket chains the values of a, counted from 1, whose products share their leading fraction bits.
	var first [1 << bucketBits]int16
	var next [257]int16
	for i := range int32(256) {
		k := bucket(int64(qmin+i) * l.A)
		next[i+1], first[k] = first[k], int16(i+1)
	}
	var ties []nearTie
	visits := 0
	for b := qmin; b < qmin+256 && visits < maxVisits; b++ {
		rest := int64(b)*l.B + l.Bias
		for k, last := bucket(-rest-tieWindow), bucket(-rest+tieWindow); ; k = (k + 1) % (1 << bucketBits) {
			for i := first[k]; i != 0; i = next[i] {
				visits++
				if a := qmin + int32(i) - 1; (int64(a)*l.A+rest+tieWindow)&mask <= 2*tieWindow {
					ties = append(ties, nearTie{a, b, s.Apply(a, b)})
				}
			}
			if k == last {
				break
			}
		}
	}
	return ties, visits < maxVisits
}

// fitBias adjusts Bias so that every tie gives its expected output, and reports whether that is possible.
func (l *LinearAdd) fitBias(ties []nearTie, bounds Bounds) bool {
	low, high := int64(-maxBiasAdjustment), int64(maxBiasAdjustment)
	for _, t := range ties {
		minBias := int64(t.expected-bounds.ZeroPoint)<<l.Shift - (int64(t.a)*l.A + int64(t.b)*l.B + l.Bias)
		if t.expected > bounds.Min {
			low = max(low, minBias)
		}
		if t.expected < bounds.Max {
			high = min(high, minBias+1<<l.Shift-1)
		}
		if low > high {
			return false
		}
	}
	l.Bias += low
	return true
}

// FloatMultiplier rounds x*Factor + RoundingOffset to even. Only the sum is rounded to float32.
type FloatMultiplier struct {
	Factor, RoundingOffset float32
	// TiesAway gives RoundingOffset, which is then not negative, the sign of x.
	TiesAway bool
}

// Apply scales an x of up to 17 bits.
func (f FloatMultiplier) Apply(x int32) int32 {
	// In float64 the product is exact, and so is its sum with a rounding offset of few bits.
	return RoundEven(float32(float64(x)*float64(f.Factor) + f.getSignedOffset(float64(x))))
}

func (f FloatMultiplier) getSignedOffset(x float64) float64 {
	if f.TiesAway {
		return math.Copysign(float64(f.RoundingOffset), x)
	}
	return float64(f.RoundingOffset)
}

// FindFloatMultiplier searches for a FloatMultiplier that gives the same output as an 8-bit MUL for all operands. Both are
// monotonic, so it is enough that their outputs increase at the same thresholds. They can differ only where a product lies
// within nearThreshold of one.
func (p *MulParams) FindFloatMultiplier() (FloatMultiplier, bool) {
	const largest, nearThreshold = 255 * 255, 0x1p-12
	factor := float32(p.Output.Factor)
	if factor < 0x1p-18 || factor > 256 || p.Output.Rounding == RoundFloat32 {
		return FloatMultiplier{Factor: factor}, factor <= 256 && p.Output.Rounding == RoundFloat32
	}
	nominal := FloatMultiplier{TiesAway: p.Output.Rounding == RoundTwice && p.Output.Exponent < 0}
	if p.Output.Rounding != RoundOnce && p.Output.Exponent < 0 {
		// The first of two roundings moves the thresholds by half of its LSB.
		nominal.RoundingOffset = float32(math.Ldexp(0.5, p.Output.Exponent))
	}
	scale := func(product int32) int32 { return p.Output.Apply(int64(product)) }
	type outputThreshold struct{ product, output int32 }
	thresholds, last := make([]outputThreshold, 0, 255), min(p.Max-p.ZeroPoint, scale(largest)+1)
	for to := max(p.Min-p.ZeroPoint+1, scale(-largest)); to <= last; to++ {
		half := float64(to) - 0.5
		threshold := (half - nominal.getSignedOffset(half)) / p.Output.Factor
		if math.Abs(threshold-math.RoundToEven(threshold))*p.Output.Factor > nearThreshold {
			continue
		}
		at := int32(threshold) - 2
		for scale(at) < to {
			at++
		}
		thresholds = append(thresholds, outputThreshold{at, to})
	}
	for _, ulps := range [...]int32{0, 1, -1, 2, -2} {
		for _, change := range [...]float32{0, 1, -1, 2, -2, 4, -4, 16} {
			f := nominal
			f.Factor = math.Float32frombits(math.Float32bits(factor) + uint32(ulps))
			f.RoundingOffset += change * 0x1p-19
			if f.TiesAway {
				f.RoundingOffset = max(f.RoundingOffset, 0)
			}
			isMisplaced := func(t outputThreshold) bool { return f.Apply(t.product) < t.output || f.Apply(t.product-1) >= t.output }
			if !slices.ContainsFunc(thresholds, isMisplaced) {
				return f, true
			}
		}
	}
	return FloatMultiplier{}, false
}
