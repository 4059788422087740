package devicelog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/option"
)

// coverage orders readings by how much of the tensor's values they hold.
type coverage int

const (
	invalidCoverage coverage = iota
	firstValuesCoverage
	firstStepsCoverage
	fullCoverage
)

func (r *reading) getCoverage(options *Options) coverage {
	switch {
	case r.err != nil:
		return invalidCoverage
	case r.stepLengths[0] < r.fullStepLength:
		return firstValuesCoverage
	case len(r.stepLengths) < options.StepCount || slices.Min(r.stepLengths) < r.fullStepLength:
		return firstStepsCoverage
	}
	return fullCoverage
}

// candidate is a series with its best reading.
type candidate struct {
	*reading
	coverage coverage
	// alternative is another reading of the series that is as plausible, or nil.
	alternative *reading
}

func newCandidate(s *series, options *Options) candidate {
	readings := listReadings(s, options)
	slices.SortStableFunc(readings, func(a, b *reading) int { return cmp.Compare(b.getCoverage(options), a.getCoverage(options)) })
	c := candidate{reading: readings[0], coverage: readings[0].getCoverage(options)}
	if len(readings) > 1 && readings[1].err == nil && (c.coverage != fullCoverage || readings[1].getCoverage(options) == fullCoverage) {
		c.alternative = readings[1]
	}
	return c
}

// compareCandidates orders the more likely holder of the tensor first.
func compareCandidates(a, b candidate) int {
	listCriteria := func(c candidate) []bool {
		isList := c.series.maxRowTokenCount > 1
		return []bool{
			c.coverage == fullCoverage && (isList || c.series.kind != metadataLabel),
			c.series.kind != metadataLabel && isList,
			c.series.kind == outputLabel,
			c.series.kind != metadataLabel,
		}
	}
	criteriaA, criteriaB := listCriteria(a), listCriteria(b)
	for i, holdsForA := range criteriaA {
		if holdsForA != criteriaB[i] {
			if holdsForA {
				return -1
			}
			return 1
		}
	}
	return cmp.Compare(b.series.tokenCount, a.series.tokenCount)
}

// isRivalOf reports whether c may hold the tensor's values, or some of them, in place of chosen.
func (c candidate) isRivalOf(chosen candidate) bool {
	own, other := c.series, chosen.series
	switch {
	case own.kind == metadataLabel && other.kind != metadataLabel:
		return false
	case own.maxRowTokenCount == 1 && (other.maxRowTokenCount > 1 || other.kind == outputLabel && own.kind != outputLabel):
		return false
	case chosen.coverage == fullCoverage:
		// A series labeled as output that does not fit may be the corrupt one.
		isCorruptOutput := own.kind == outputLabel && other.kind != outputLabel && 2*own.tokenCount > other.tokenCount
		return c.coverage == fullCoverage || isCorruptOutput
	}
	// Values that chosen lacks must not be skipped because their lines look different.
	isInterleaved := own.lastLineNumber >= other.firstLineNumber
	mayBeGarbledFirstRow := own.lastLineNumber == other.firstLineNumber-1 && own.maxRowTokenCount+1 == other.maxRowTokenCount
	return mayBeGarbledFirstRow || own.maxRowTokenCount >= other.maxRowTokenCount || isInterleaved && 2*own.maxRowTokenCount >= other.maxRowTokenCount
}

// chooseReading returns the only plausible reading.
func chooseReading(allSeries []*series, options *Options) (*reading, error) {
	var candidates []candidate
	for _, s := range allSeries {
		if s.kind != nonOutputLabel {
			candidates = append(candidates, newCandidate(s, options))
		}
	}
	switch {
	case len(candidates) > 0:
	case options.Prefix != "":
		return nil, fmt.Errorf("%w after %q", ErrNoValues, options.Prefix)
	case len(allSeries) > 0:
		return nil, fmt.Errorf("%w but %s, labeled as inputs or expected values; to read those, set %v to the text before them",
			ErrNoValues, allSeries[0].formatLocation(), option.DumpPrefix)
	default:
		return nil, ErrNoValues
	}
	chosen := slices.MinFunc(candidates, compareCandidates)
	if chosen.err != nil {
		return nil, fmt.Errorf("%s: %w", chosen.series.formatLocation(), chosen.err)
	}
	for _, other := range candidates {
		if other.reading != chosen.reading && other.isRivalOf(chosen) {
			return nil, fmt.Errorf("both %s and %s may hold the values; set %v to the text that precedes them on each line",
				chosen.series.formatLocation(), other.series.formatLocation(), option.DumpPrefix)
		}
	}
	switch {
	case chosen.series.kind == metadataLabel && chosen.coverage < firstStepsCoverage:
		return nil, fmt.Errorf("%w but %s; to read those, set %v to the text before them", ErrNoValues, chosen.series.formatLocation(), option.DumpPrefix)
	case chosen.alternative == nil:
		return chosen.reading, nil
	case chosen.encoding == decimalValues || chosen.alternative.encoding == decimalValues:
		return nil, fmt.Errorf("%s: the numbers may be decimal or hexadecimal; set %s or %s",
			chosen.series.formatLocation(), option.DumpBase.WithValue(10), option.DumpBase.WithValue(16))
	}
	return nil, fmt.Errorf("%s: each number may be one %v value or several; print single bytes", chosen.series.formatLocation(), options.Type)
}
