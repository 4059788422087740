package inputs_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/tphakala/go-wav/pcm"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

// compileAudioIdentity returns an identity model with YAMNet's metadata, which declares mono audio at 16 kHz.
func compileAudioIdentity(t *testing.T, input schema.Tensor) *interp.Model {
	model := testfiles.NewIdentityModel(input)
	model.Metadata = must(interp.ReadModel(shared.Path(t, "corpus", "yamnet_int8", "model.tflite"))).Metadata
	return must(interp.CompileModel(model))
}

func TestPCMArrayIsScaledOrRejected(t *testing.T) {
	model := compileAudioIdentity(t, newFloatInput(2))
	samples := []int16{16384, -32768}
	for _, c := range []struct {
		path     string
		integers inputs.Integers
		expected string
	}{
		{testfiles.WriteNPY(t, "x.npy", shape{2}, samples), "", "[2] [0.5 -1]"},
		{testfiles.WriteNPY(t, "x.npy", shape{2}, samples), inputs.IntegersReal, "[2] [16384 -32768]"},
		{testfiles.WriteNPY(t, "x.npy", shape{2}, []float64{0.25, -1.5}), "", "[2] [0.25 -1.5]"},
		{testfiles.WriteNPY(t, "x.npy", shape{2}, []int32{3, 900}), "", "error: ...full scale of int32 values is unknown..."},
		{testfiles.WriteNPY(t, "x.npy", shape{2}, []float32{3, 900}), "", "error: ...value 900 at index 1 is out of range...-1 to 1..."},
		{testfiles.WriteFile(t, "x.csv", []byte("3,900")), "", "error: ...takes audio from -1 to 1..."},
		{testfiles.WriteFile(t, "x.raw", schema.BytesOf(slices.Repeat([]int16{5, -7}, 2))), "", "error: ...value NaN at index 0..."},
	} {
		checkPattern(t, describeSet(model, inputs.Options{Integers: c.integers}, c.path), c.expected)
	}
	quantized := compileAudioIdentity(t, newInput(schema.Int8, testfiles.NewQuantization(1.0/128, 0), 2))
	checkPattern(t, describeSet(quantized, inputs.Options{}, testfiles.WriteNPY(t, "x.npy", shape{2}, samples)), "[2] [64 -128]")
}

// writeWAV writes mono 16-bit audio.
func writeWAV(t *testing.T, name string, sampleRate int, samples ...int16) string {
	var content bytes.Buffer
	must(0, pcm.EncodeInterleaved(&content, pcm.Config{SampleRate: sampleRate, BitDepth: 16, Channels: 1}, schema.BytesOf(samples)))
	return testfiles.WriteFile(t, name, content.Bytes())
}

func TestWAVWindows(t *testing.T) {
	path := writeWAV(t, "no extension", 8000, 1, 2, 3, 4, 5, 6, 7)
	newPCMInput := func(dimensions ...int) schema.Tensor { return newInput(schema.Int16, nil, dimensions...) }
	for _, c := range []struct {
		input    schema.Tensor
		hop      int
		expected string
	}{
		{newPCMInput(3), 0, "{[3] [1 2 3]; [3] [4 5 6]; [3] [7 0 0]}"},
		{newPCMInput(-1, 3, 1), 2, "{[1,3,1] [1 2 3]; [1,3,1] [3 4 5]; [1,3,1] [5 6 7]}"},
		{newPCMInput(2), 5, "{[2] [1 2]; [2] [6 7]}"},
		{newPCMInput(2), 7, "{[2] [1 2]}"},
		{newPCMInput(1, 8), 0, "{[1,8] [1 2 3 4 5 6 7 0]}"},
		{newPCMInput(-1, -1), 0, "[1,7] [1 2 3 4 5 6 7]"},
		{newFloatInput(7), 0, "{[7] [3.0517578e-05 6.1035156e-05 ...]}"},
		{newInput(schema.Int8, testfiles.NewQuantization(1.0/32768, 10), 7), 0, "{[7] [11 12 13 14 15 16 17]}"},
		{newPCMInput(-1), 2, "error: ...requires a window length..."},
		{newPCMInput(3), -1, "error: ...must be from 1 to..."},
		{newFloatInput(1, 49, 40), 0, "error: ...not a waveform...Preprocessor"},
		{newFloatInput(1, -1, 40), 0, "error: ...not a waveform..."},
		{newInput(schema.Int8, testfiles.NewQuantization(0.1, -128), 1, 1960), 0, "error: ...not a waveform..."},
	} {
		options := inputs.Options{Audio: inputs.AudioOptions{SampleRate: 8000, Hop: c.hop}}
		checkPattern(t, describeSet(compileIdentity(c.input), options, path), c.expected)
	}
	model := compileIdentity(newFloatInput(3))
	checkPattern(t, describeSet(model, inputs.Options{}, path), "error: ...does not specify the sample rate...")
	checkPattern(t, describeSet(model, inputs.Options{Audio: inputs.AudioOptions{SampleRate: 16}}, path), "error: ...from 1000 to 768000 Hz, not 16")
	array := testfiles.WriteFile(t, "x.npy", encodeRange(t, 3))
	checkPattern(t, describeSet(model, inputs.Options{Audio: inputs.AudioOptions{Hop: 1}}, array), "error: ...no input file is a WAV file")
	limited := inputs.Options{MaxBytes: 100, Audio: inputs.AudioOptions{SampleRate: 8000}}
	checkPattern(t, describeSet(compileIdentity(newFloatInput(-1)), limited, path), "error: ...a window of 7 values...exceeds the memory limit...")
}

func TestWAVIsResampledToTheMetadataRate(t *testing.T) {
	model := compileAudioIdentity(t, newFloatInput(400))
	// Both files hold 50 ms of the constant 0.5.
	paths := []string{writeWAV(t, "a.wav", 44100, slices.Repeat([]int16{1 << 14}, 2205)...), writeWAV(t, "b.wav", 8000, slices.Repeat([]int16{1 << 14}, 400)...)}
	set, it := must(inputs.Open(model, paths, inputs.Options{})), must(model.NewInterpreter())
	defer set.Close()
	if set.Len() != 4 {
		t.Fatalf("the set has %d samples, expected 4", set.Len())
	}
	for i := range set.Len() {
		sample := must(set.Next())
		must(0, sample.Fill(it))
		expected := inputs.AudioWindow{Start: float64(i%2) / 40, End: float64(i%2+1) / 40}
		if amplitude := must(it.Input(0).Floats(nil))[200]; *sample.AudioWindow() != expected || math.Abs(float64(amplitude)-0.5) > 1e-4 {
			t.Errorf("sample %d covers %v with amplitude %g, expected %v and 0.5", i, *sample.AudioWindow(), amplitude, expected)
		}
	}
}

func TestPreprocessorFeedsFeatures(t *testing.T) {
	path := writeWAV(t, "a.wav", 8000, 1, 2, 3, 4, 5, 6, 7, 8)
	// The features of a frame are its three samples, so the file has the complete frames 123, 345 and 567.
	preprocessor := compileIdentity(newInput(schema.Int16, nil, 1, 3))
	for _, c := range []struct {
		featureCount, hop, frameHop int
		expected                    string
	}{
		{9, 0, 2, "{[9] [1 2 3 3 4 5 5 6 7]}"},
		{6, 0, 2, "{[6] [1 2 3 3 4 5]; [6] [5 6 7 7 8 0]}"},
		{6, 2, 2, "{[6] [1 2 3 3 4 5]; [6] [3 4 5 5 6 7]}"},
		{3, 4, 2, "{[3] [1 2 3]; [3] [5 6 7]}"},
		{7, 0, 2, "error: ...3 values per frame, which do not divide the 7..."},
		{6, 3, 2, "error: ...Hop = 3 is not a multiple of..."},
		{6, 0, 0, "error: ...Preprocessor requires...FrameHop..."},
	} {
		options := inputs.Options{Audio: inputs.AudioOptions{SampleRate: 8000, Hop: c.hop, Preprocessor: preprocessor, FrameHop: c.frameHop}}
		checkPattern(t, describeSet(compileIdentity(newFloatInput(c.featureCount)), options, path), c.expected)
	}
}
