package devicelog

import (
	"math"
	"strconv"
	"strings"
)

// Precision is the rounding of printed floats. The zero value means no rounding.
//
// It describes a whole text, because a format such as %g drops trailing zeros: the 0.5 beside 0.123456 has six digits.
type Precision struct {
	// Resolution is the unit of the finest digit of any number, such as 1e-4.
	Resolution float64
	// SignificantDigitCount is the maximum over all numbers.
	SignificantDigitCount int
}

// GetMaxError returns the largest difference between a value and its printed form, which parses as printed.
func (p Precision) GetMaxError(printed float64) float64 {
	unit := p.Resolution
	if unit > 0 && printed != 0 && !math.IsInf(printed, 0) && !math.IsNaN(printed) {
		// The margin keeps a power of ten in its own decade.
		exponent := int(math.Floor(math.Log10(math.Abs(printed)) + 1e-12))
		unit = max(unit, math.Pow10(exponent+1-p.SignificantDigitCount))
	}
	return unit / 2
}

// digitCounter derives a Precision from decimal numbers.
type digitCounter struct {
	hasFloatSyntax                      bool
	decimalCount, significantDigitCount int
}

func (c *digitCounter) add(token string) {
	mantissa, exponentText, hasExponent := strings.Cut(strings.TrimSuffix(strings.ToLower(token), "f"), "e")
	integerPart, fraction, hasPoint := strings.Cut(strings.TrimLeft(mantissa, "+-"), ".")
	if !hasPoint && !hasOnly(integerPart, isDigit) {
		return // NaN or an infinity.
	}
	exponent, _ := strconv.ParseInt(exponentText, 10, 16) // Without an exponent, this is 0.
	significantDigitCount := len(strings.TrimLeft(integerPart, "0")) + len(fraction)
	if significantDigitCount == len(fraction) {
		significantDigitCount = len(strings.TrimLeft(fraction, "0"))
	}
	c.hasFloatSyntax = c.hasFloatSyntax || hasPoint || hasExponent
	c.decimalCount = max(c.decimalCount, len(fraction)-int(exponent))
	c.significantDigitCount = max(c.significantDigitCount, significantDigitCount)
}

func (c *digitCounter) getPrecision() Precision {
	if !c.hasFloatSyntax {
		return Precision{}
	}
	const maxDecimalCount = 300 // This keeps the resolution above zero.
	return Precision{Resolution: math.Pow10(-min(c.decimalCount, maxDecimalCount)), SignificantDigitCount: c.significantDigitCount}
}
