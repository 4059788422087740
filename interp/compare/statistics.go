package compare

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/classes"
	"github.com/tflrun/tflrun/interp/internal/quality"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// topK is the k of the top-5 agreement.
const topK = 5

// measurements holds the accumulators of all probes. The slices are indexed by probe.
type measurements struct {
	errorStats  []errorStats
	effectStats []effectStats
	// outputs has nil for a probe that is not an output.
	outputs []*quality.Accumulator
	// histograms is nil unless Options.Histograms is set.
	histograms []histogramBuilder
}

func (p *plan) newMeasurements() measurements {
	m := measurements{
		errorStats:  slices.Repeat([]errorStats{newErrorStats()}, len(p.probes)),
		effectStats: make([]effectStats, len(p.probes)),
		outputs:     make([]*quality.Accumulator, len(p.probes)),
	}
	for i, probe := range p.probes {
		if probe.layout != nil {
			m.outputs[i] = probe.layout.NewAccumulator()
		}
	}
	if p.Histograms {
		m.histograms = make([]histogramBuilder, len(p.probes))
	}
	return m
}

// moveFrom adds other to m, and resets other.
func (m *measurements) moveFrom(other *measurements) {
	for i := range other.errorStats {
		m.errorStats[i].merge(&other.errorStats[i])
		other.errorStats[i] = newErrorStats()
		m.effectStats[i].moveFrom(&other.effectStats[i])
		if other.outputs[i] != nil {
			m.outputs[i].MoveFrom(other.outputs[i])
		}
	}
	for i := range other.histograms {
		m.histograms[i].moveCountsFrom(&other.histograms[i])
	}
}

// errorStats accumulates the statistics of one probe. An element that is not finite in either model is counted in
// anomalies, and excluded from the sums.
type errorStats struct {
	valueCount int64
	// expected describes the reference's values, and actual the candidate's.
	expected, actual rangeStats
	difference       distanceStats
	anomalies        AnomalyCounts
	local            localErrorStats
	// rowCount is the number of rows of class scores. top1Count and top5Count count those in which the models agree.
	rowCount, top1Count, top5Count int64
}

// localErrorStats holds the sums of squared errors of an isolated operator.
type localErrorStats struct {
	valueCount int64
	totalError float64
	// quantizationError is the error of quantizing the expected output, which no kernel can avoid.
	quantizationError float64
	// clippingError is the part of quantizationError that is due to saturation.
	clippingError float64
}

func newErrorStats() errorStats {
	return errorStats{expected: newRangeStats(), actual: newRangeStats()}
}

func (s *errorStats) merge(other *errorStats) {
	s.valueCount += other.valueCount
	s.expected.merge(other.expected)
	s.actual.merge(other.actual)
	s.difference.merge(other.difference)
	s.anomalies.NaNCount += other.anomalies.NaNCount
	s.anomalies.ReferenceNaNCount += other.anomalies.ReferenceNaNCount
	s.anomalies.NonFiniteMismatchCount += other.anomalies.NonFiniteMismatchCount
	s.anomalies.ShapeMismatchCount += other.anomalies.ShapeMismatchCount
	s.local.valueCount += other.local.valueCount
	s.local.totalError += other.local.totalError
	s.local.quantizationError += other.local.quantizationError
	s.local.clippingError += other.local.clippingError
	s.rowCount += other.rowCount
	s.top1Count += other.top1Count
	s.top5Count += other.top5Count
}

// addClassScores counts whether the top class of expected is in the top 1 and top 5 of actual.
func (s *errorStats) addClassScores(expected, actual []float32) {
	rank := classes.ComputeRank(actual, classes.FindTopClass(expected))
	s.rowCount++
	if rank == 0 {
		s.top1Count++
	}
	if rank < topK {
		s.top5Count++
	}
}

func isFinite(x float64) bool { return math.Abs(x) <= math.MaxFloat64 }

// measureDifference returns the difference statistics of the elements that are finite in both slices, and those
// elements. It counts the other elements in anomalies.
func (w *worker) measureDifference(expected, actual []float32, anomalies *AnomalyCounts) (difference distanceStats, finiteExpected, finiteActual []float32) {
	difference = w.calculator.measureDistance(expected, actual)
	if isFinite(difference.SumSquares) {
		return difference, expected, actual
	}
	w.finiteExpected = w.finiteExpected[:0]
	w.finiteActual = w.finiteActual[:0]
	for i := range expected {
		expectedValue, actualValue := float64(expected[i]), float64(actual[i])
		if isFinite(expectedValue) && isFinite(actualValue) {
			w.finiteExpected = append(w.finiteExpected, expected[i])
			w.finiteActual = append(w.finiteActual, actual[i])
			continue
		}
		if math.IsNaN(expectedValue) {
			anomalies.ReferenceNaNCount++
		}
		if math.IsNaN(actualValue) {
			anomalies.NaNCount++
		}
		if expectedValue != actualValue && (!math.IsNaN(expectedValue) || !math.IsNaN(actualValue)) {
			anomalies.NonFiniteMismatchCount++
		}
	}
	return w.calculator.measureDistance(w.finiteExpected, w.finiteActual), w.finiteExpected, w.finiteActual
}

// accumulateTotalError adds one sample to the statistics of probe. expected is the reference's values, and actual the
// candidate's.
func (w *worker) accumulateTotalError(probe *probe, expected, actual []float32) {
	s := &w.chunk.errorStats[probe.index]
	if len(expected) != len(actual) {
		s.anomalies.ShapeMismatchCount++
		return
	}
	for offset := 0; probe.classCount > 0 && offset+probe.classCount <= len(expected); offset += probe.classCount {
		s.addClassScores(expected[offset:][:probe.classCount], actual[offset:][:probe.classCount])
	}
	if probe.layout != nil {
		w.chunk.outputs[probe.index].Add(expected, actual)
	}
	difference, expected, actual := w.measureDifference(expected, actual, &s.anomalies)
	clipMin, clipMax := probe.quantizer.getClipThresholds()
	s.valueCount += int64(len(expected))
	s.difference.merge(difference)
	s.expected.merge(w.calculator.measureRange(expected, clipMin, clipMax))
	s.actual.merge(w.calculator.measureRange(actual, clipMin, clipMax))
	if w.chunk.histograms != nil {
		w.chunk.histograms[probe.index].addValues(expected, actual, w.sampleIndex)
	}
}

// accumulateLocalError adds one sample to the local error of probe. actual is the output of its isolated producer.
func (w *worker) accumulateLocalError(probe *probe, expected, actual []float32) error {
	if len(expected) != len(actual) {
		return nil
	}
	effectExpected := expected
	if significant := probe.significantRange; significant != pal.Unbounded() {
		if err := resizeBuffer(&w.clampedBuffer, len(expected)); err != nil {
			return err
		}
		for i, value := range expected {
			w.clampedBuffer[i] = min(max(value, significant.Min), significant.Max)
		}
		expected = w.clampedBuffer
	}
	if probe.effectRange == probe.significantRange {
		effectExpected = expected
	}
	measuresEffect := w.effects.includesSample(w.sampleIndex)
	if measuresEffect {
		if err := storeDifference(&w.localErrors[probe.index].total, effectExpected, actual); err != nil {
			return err
		}
	}
	s := &w.chunk.errorStats[probe.index].local
	difference, expected, _ := w.measureDifference(expected, actual, &AnomalyCounts{})
	s.valueCount += int64(len(expected))
	s.totalError += difference.SumSquares
	if probe.quantizer == nil || difference.SumSquares == 0 {
		return nil
	}
	if err := resizeBuffer(&w.quantizedBuffer, len(expected)); err != nil {
		return err
	}
	if err := resizeBuffer(&w.roundTripBuffer, len(expected)); err != nil {
		return err
	}
	quantized := schema.BytesOf(w.quantizedBuffer)[:len(expected)*probe.quantizer.Type.Size()]
	probe.quantizer.quantize.Apply(quantized, schema.BytesOf(expected))
	probe.quantizer.dequantize.Apply(schema.BytesOf(w.roundTripBuffer), quantized)
	s.quantizationError += w.calculator.measureDistance(expected, w.roundTripBuffer).SumSquares
	clipMin, clipMax := probe.quantizer.getClipThresholds()
	s.clippingError += w.calculator.measureRange(expected, clipMin, clipMax).ClippingError
	if measuresEffect && len(effectExpected) == len(expected) {
		return storeDifference(&w.localErrors[probe.index].rounding, effectExpected, w.roundTripBuffer)
	}
	return nil
}
