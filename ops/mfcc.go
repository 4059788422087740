package ops

import (
	"cmp"
	"math"

	"github.com/tflrun/tflrun/schema"
)

// Mfcc computes mel-frequency cepstral coefficients from a spectrogram of squared magnitudes and its sample rate.
var Mfcc = &Operator{Code: schema.OpCustom, CustomName: "Mfcc", Inputs: 2, Outputs: 1, Types: Float32, Prepare: prepareMfcc}

// melBin divides the magnitude of one spectrogram bin between two adjacent triangular filters.
type melBin struct {
	// upperFilter is the index of the filter that gets 1 - lowerWeight. It may equal the filter count.
	upperFilter int
	lowerWeight float64
}

func convertHertzToMel(frequency float64) float64 { return 1127 * math.Log1p(frequency/700) }

// buildMelBins returns the weights of the bins from firstBin to lastBin, for filters that are evenly spaced on the mel scale
// between two frequencies.
func buildMelBins(firstBin, lastBin, filterCount int, hertzPerBin, lowerLimit, upperLimit float64) (bins []melBin) {
	lowestMel := convertHertzToMel(lowerLimit)
	spacing := (convertHertzToMel(upperLimit) - lowestMel) / float64(filterCount+1)
	getCenter := func(filter int) float64 { return lowestMel + spacing*float64(filter+1) }
	filter := 0
	for bin := firstBin; bin <= lastBin; bin++ {
		mel := convertHertzToMel(float64(bin) * hertzPerBin)
		for filter < filterCount && getCenter(filter) < mel {
			filter++
		}
		bins = append(bins, melBin{upperFilter: filter, lowerWeight: (getCenter(filter) - mel) / spacing})
	}
	return bins
}

// buildDCTMatrix returns the first rowCount rows of the DCT-II of the given length, each scaled by sqrt(2/length).
func buildDCTMatrix(rowCount, length int) []float64 {
	matrix := make([]float64, 0, rowCount*length)
	for row := range rowCount {
		for column := range length {
			matrix = append(matrix, math.Sqrt(2/float64(length))*math.Cos(float64(row)*math.Pi/float64(length)*(float64(column)+0.5)))
		}
	}
	return matrix
}

// mfcc is a prepared Mfcc.
type mfcc struct {
	firstBin int
	bins     []melBin
	dct      []float64
}

func prepareMfcc(n *Node) (Eval, error) {
	const maxFilterCount = 1 << 20
	in, s := n.Inputs[0], newSignalNode(n)
	filterCount := s.readOption("filterbank_channel_count", 1, maxFilterCount)
	coefficientCount := s.readOption("dct_coefficient_count", 1, filterCount)
	lowerLimit, lowerErr := s.options.Float("lower_frequency_limit", 0)
	upperLimit, upperErr := s.options.Float("upper_frequency_limit", 0)
	sampleRate, rateErr := n.readScalarInt(1)
	if err := cmp.Or(s.err, lowerErr, upperErr, rateErr, in.CheckRank(3)); err != nil {
		return nil, err
	}
	lowerLimit, upperLimit = math.Trunc(lowerLimit), math.Trunc(upperLimit) // LiteRT reads them as integers.
	binCount := in.Shape[2]
	switch {
	case sampleRate <= 0 || binCount < 2:
		return nil, schema.Invalidf("the sample rate is %d and the bin count %d, expected at least 1 and 2", sampleRate, binCount)
	case !(lowerLimit >= 0 && lowerLimit < upperLimit):
		return nil, schema.Invalidf("lower_frequency_limit %g is not from 0 to below upper_frequency_limit %g", lowerLimit, upperLimit)
	}
	s.setOutput(0, Float32, in.Shape[0], in.Shape[1], coefficientCount)
	const bytesPerBin = 32
	if err := cmp.Or(s.err, n.Compiler.Reserve(bytesPerBin*int64(binCount)+8*int64(filterCount)*int64(coefficientCount))); err != nil {
		return nil, err
	}
	hertzPerBin := 0.5 * float64(sampleRate) / float64(binCount-1)
	if upperLimit/hertzPerBin >= float64(binCount) {
		return clearOutput, nil // LiteRT's result if the filters extend beyond the last bin
	}
	m := &mfcc{firstBin: int(1.5 + lowerLimit/hertzPerBin), dct: buildDCTMatrix(coefficientCount, filterCount)}
	m.bins = buildMelBins(m.firstBin, int(upperLimit/hertzPerBin), filterCount, hertzPerBin, lowerLimit, upperLimit)
	energies := newWorkerArray[float64](n, filterCount+2)
	return Parallel(in.Shape[:2].Elements(), 10*float64(binCount)+float64(filterCount)*float64(40+4*coefficientCount), func(f *Frame, worker, begin, end int) {
		for frame := begin; frame < end; frame++ {
			m.computeFrame(Out[float32](f, 0)[frame*coefficientCount:][:coefficientCount], In[float32](f, 0)[frame*binCount:], energies.get(f, worker))
		}
	}), nil
}

// computeFrame needs an element of paddedEnergies for each filter, and an unused one at each end.
func (m *mfcc) computeFrame(coefficients, power []float32, paddedEnergies []float64) {
	const minEnergy = 1e-12
	clear(paddedEnergies)
	for i, bin := range m.bins {
		magnitude := math.Sqrt(float64(power[m.firstBin+i]))
		paddedEnergies[bin.upperFilter] += magnitude * bin.lowerWeight
		paddedEnergies[bin.upperFilter+1] += magnitude * (1 - bin.lowerWeight)
	}
	energies := paddedEnergies[1 : len(paddedEnergies)-1]
	for i, energy := range energies {
		energies[i] = math.Log(max(energy, minEnergy))
	}
	for row := range coefficients {
		sum := 0.0
		for i, weight := range m.dct[row*len(energies):][:len(energies)] {
			sum += weight * energies[i]
		}
		coefficients[row] = float32(sum)
	}
}
