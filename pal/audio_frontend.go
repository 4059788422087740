package pal

import (
	"math"
	"math/bits"
)

// This file has the integer formulas of TFLite Micro's audio front end. They wrap around where its own do.

// CountHeadroomBits returns how far values can be shifted left. As in TFLite Micro, -32768 hides the values up to it.
func CountHeadroomBits(values []int16) int {
	var peak int16
	for _, x := range values {
		if x > peak {
			peak = x
		} else if -int32(x) > int32(peak) {
			peak = -x
		}
	}
	if peak <= 0 {
		return 0
	}
	return 15 - bits.Len16(uint16(peak))
}

// SqrtRounded returns the integer nearest to the square root of x. That of a 32-bit x saturates at 16 bits.
func SqrtRounded(x uint64) uint32 {
	limit := uint64(math.MaxUint32)
	if x <= limit {
		limit = math.MaxUint16
	}
	root := min(uint64(math.Sqrt(float64(x))), limit)
	if root*root > x {
		root-- // x was rounded up to a square
	}
	if x-root*root > root && root < limit {
		root++
	}
	return uint32(root)
}

// SpectralSubtraction subtracts a running noise estimate from each channel.
type SpectralSubtraction struct {
	// Gains holds the smoothing coefficients of the new value and of the old estimate: first for even channels, then for odd
	// ones.
	Gains [2]struct{ New, Old uint32 }
	// MinSignalRemaining is the fraction of a value that always remains.
	MinSignalRemaining uint32
	// GainBits is the number of fraction bits in Gains and MinSignalRemaining, and NoiseBits that in an estimate.
	GainBits, NoiseBits int
	// Clamp keeps an estimate from exceeding the value.
	Clamp bool
}

// Apply returns what remains of x, and the channel's next estimate.
func (r *SpectralSubtraction) Apply(channel int, x, noise uint32) (rest, next uint32) {
	gain, fine := r.Gains[channel&1], x<<r.NoiseBits
	next = uint32((uint64(fine)*uint64(gain.New) + uint64(noise)*uint64(gain.Old)) >> r.GainBits)
	if r.Clamp {
		next = min(next, fine)
	}
	return max((fine-min(next, fine))>>r.NoiseBits, uint32(uint64(x)*uint64(r.MinSignalRemaining)>>r.GainBits)), next
}

// PCANGainTable has the gains for a noise of 0 to 2, then four entries for each octave, of which three define a parabola.
type PCANGainTable [125]int16

// Lookup returns the gain of per-channel energy normalization at a level of noise.
func (t *PCANGainTable) Lookup(noise uint32) int16 {
	if noise <= 2 {
		return t[noise]
	}
	octave := bits.Len32(noise)
	terms, x := t[4*octave-6:], int32(noise<<(33-octave)>>22)
	multiplier := int32(terms[2])*x>>5 + int32(terms[1])<<5
	return terms[0] + roundQ15(multiplier*x)
}

// ShrinkPCAN takes a signal-to-noise ratio in Q12 to Q6: a quarter of its square up to 2, and then itself less one.
func ShrinkPCAN(ratio uint32) uint32 {
	if ratio < 2<<12 {
		return ratio * ratio >> 20
	}
	return ratio>>6 - 1<<6
}

// LogTable holds, in Q16, how far log2(1+x) lies above x at each 128th.
type LogTable [129]int32

// NewLogTable computes the table.
func NewLogTable() *LogTable {
	t := new(LogTable)
	for i := range t {
		x := float64(i) / 128
		t[i] = int32(math.Round((logarithm(1+x)/math.Ln2 - x) * 0x1p16))
	}
	return t
}

// ComputeScaledLog returns a multiple of the natural logarithm of x, saturated, or 0 for an x of 0.
func (t *LogTable) ComputeScaledLog(x, multiple uint32) int16 {
	const ln2, half = 45426, 1 << 15
	if x <= 1 {
		return 0
	}
	octave := bits.Len32(x) - 1
	fraction := int32(x << (32 - octave) >> 16)
	left, right := t[fraction>>9], t[fraction>>9+1]
	log2 := int32(octave)<<16 + fraction + left + (right-left)*(fraction&511)>>16
	natural := uint32((uint64(log2)*ln2 + half) >> 16)
	return int16(min((multiple*natural+half)>>16, math.MaxInt16))
}

func roundQ15(x int32) int16 { return int16((x + 1<<14) >> 15) }
