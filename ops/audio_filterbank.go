package ops

import (
	"cmp"
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The custom operators of TFLite Micro's audio front end that turn a spectrum into features.
var (
	SignalFilterBank = &Operator{
		Code: schema.OpCustom, CustomName: "SignalFilterBank", Inputs: 6, Outputs: 1, Types: Uint32, Prepare: prepareFilterBank,
	}
	SignalFilterBankSquareRoot = &Operator{
		Code: schema.OpCustom, CustomName: "SignalFilterBankSquareRoot", Inputs: 2, Outputs: 1, Types: Uint64, Prepare: prepareFilterBankSquareRoot,
	}
	SignalFilterBankSpectralSubtraction = &Operator{
		Code: schema.OpCustom, CustomName: "SignalFilterBankSpectralSubtraction", Inputs: 1, Outputs: 2, Types: Uint32,
		Stateful: true, Prepare: prepareSpectralSubtraction,
	}
	SignalPCAN = &Operator{
		Code: schema.OpCustom, CustomName: "SignalPCAN", Inputs: 3, Outputs: 1, Types: Uint32, Prepare: preparePCAN,
	}
	SignalFilterBankLog = &Operator{
		Code: schema.OpCustom, CustomName: "SignalFilterBankLog", Inputs: 1, Outputs: 1, Types: Uint32, Prepare: prepareFilterBankLog,
	}
)

// The inputs of SignalFilterBank after the energies. The last three describe bands of bins. The triangular filter of a
// channel rises over one band and falls over the next.
const (
	filterBankWeights = 1 + iota
	filterBankUnweights
	bandBins
	bandWeights
	bandWidths
)

func prepareFilterBank(n *Node) (Eval, error) {
	s := newSignalNode(n)
	channels, bins := s.readOption("num_channels", 0, math.MaxInt16), s.checkVector(0, Uint32)
	weights := min(s.checkVector(filterBankWeights, Int16), s.checkVector(filterBankUnweights, Int16))
	for input := bandBins; input <= bandWidths; input++ {
		s.checkVectorLength(input, Int16, channels+1)
	}
	s.setOutput(0, Uint64, channels)
	return func(f *Frame) error {
		energies, out := In[uint32](f, 0), Out[uint64](f, 0)
		falling, rising := In[int16](f, filterBankWeights), In[int16](f, filterBankUnweights)
		var carriedSum uint64
		for band, width := range In[int16](f, bandWidths) {
			bin, weight := int(In[int16](f, bandBins)[band]), int(In[int16](f, bandWeights)[band])
			if min(bin, weight, int(width)) < 0 || bin+int(width) > bins || weight+int(width) > weights {
				return schema.Invalidf("band %d lies outside the %d bins or the %d weights", band, bins, weights)
			}
			sum := carriedSum
			carriedSum = 0
			for i, energy := range energies[bin:][:width] {
				sum += uint64(falling[weight+i]) * uint64(energy)
				carriedSum += uint64(rising[weight+i]) * uint64(energy)
			}
			if band > 0 {
				out[band-1] = sum
			}
		}
		return nil
	}, s.err
}

func prepareFilterBankSquareRoot(n *Node) (Eval, error) {
	s, shifts := &signalNode{Node: n}, n.Inputs[1]
	s.setOutput(0, Uint32, s.checkVector(0, Uint64))
	return func(f *Frame) error {
		shift, out := In[int32](f, 1)[0], Out[uint32](f, 0)
		if shift < 0 || shift > 31 {
			return schema.Invalidf("tensor %q holds the shift %d, which is not from 0 to 31", shifts.Name, shift)
		}
		for i, x := range In[uint64](f, 0) {
			out[i] = pal.SqrtRounded(x) >> shift
		}
		return nil
	}, cmp.Or(s.err, shifts.WantType(Int32), shifts.checkSingleElement())
}

func prepareSpectralSubtraction(n *Node) (Eval, error) {
	s := newSignalNode(n)
	gain := func(name string) uint32 { return uint32(s.readOption(name, 0, math.MaxInt32)) }
	r := pal.SpectralSubtraction{
		MinSignalRemaining: gain("min_signal_remaining"), GainBits: s.readOption("spectral_subtraction_bits", 0, 63), NoiseBits: s.readOption("smoothing_bits", 0, 31),
	}
	for i, prefix := range []string{"", "alternate_"} {
		r.Gains[i].New, r.Gains[i].Old = gain(prefix+"smoothing"), gain(prefix+"one_minus_smoothing")
	}
	shape := schema.Shape{s.readOption("num_channels", 0, math.MaxInt32)}
	s.checkVectorLength(0, Uint32, shape[0])
	s.setOutput(0, Uint32, shape...)
	s.setOutput(1, Uint32, shape...)
	if s.err == nil {
		r.Clamp, s.err = s.options.Bool("clamping", false)
	}
	if s.err != nil {
		return nil, s.err
	}
	state, err := newNodeState[struct{}](n, n.Outputs[1].Bytes())
	return func(f *Frame) error {
		_, estimates, err := state.get(f)
		if err != nil {
			return err
		}
		out, noise := Out[uint32](f, 0), schema.View[uint32](estimates)
		for i, x := range In[uint32](f, 0) {
			out[i], noise[i] = r.Apply(i, x, noise[i])
		}
		copy(f.Out[1], estimates)
		return nil
	}, err
}

func preparePCAN(n *Node) (Eval, error) {
	s := newSignalNode(n)
	shift, channels := s.readOption("snr_shift", 0, 63), s.checkVector(0, Uint32)
	s.checkVectorLength(1, Uint32, channels)
	s.checkVectorLength(2, Int16, len(pal.PCANGainTable{}))
	s.setOutput(0, Uint32, channels)
	return func(f *Frame) error {
		noise, table, out := In[uint32](f, 1), (*pal.PCANGainTable)(In[int16](f, 2)), Out[uint32](f, 0)
		for i, x := range In[uint32](f, 0) {
			out[i] = pal.ShrinkPCAN(uint32(uint64(x) * uint64(uint32(table.Lookup(noise[i]))) >> shift))
		}
		return nil
	}, s.err
}

func prepareFilterBankLog(n *Node) (Eval, error) {
	s, table := newSignalNode(n), pal.NewLogTable()
	shift, multiple := s.readOption("input_correction_bits", 0, 31), uint32(s.readOption("output_scale", 0, math.MaxInt32))
	s.setOutput(0, Int16, s.checkVector(0, Uint32))
	return func(f *Frame) error {
		out := Out[int16](f, 0)
		for i, x := range In[uint32](f, 0) {
			out[i] = table.ComputeScaledLog(x<<shift, multiple)
		}
		return nil
	}, s.err
}
