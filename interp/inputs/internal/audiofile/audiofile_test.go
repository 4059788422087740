package audiofile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

// The format tags of the WAVE specification.
const (
	tagPCM        = 1
	tagADPCM      = 2
	tagFloat      = 3
	tagMuLaw      = 7
	tagExtensible = 0xfffe
)

// encodeChunk pads odd data with one byte, which the size does not count.
func encodeChunk(id string, data []byte) []byte {
	return slices.Concat(binary.LittleEndian.AppendUint32([]byte(id), uint32(len(data))), data, make([]byte, len(data)%2))
}

func encodeFormat(tag, channelCount, bitDepth uint16, sampleRate uint32, extension ...byte) []byte {
	frameBytes := channelCount * bitDepth / 8
	fields := slices.Concat(schema.BytesOf([]uint16{tag, channelCount}), schema.BytesOf([]uint32{sampleRate, sampleRate * uint32(frameBytes)}))
	return encodeChunk("fmt ", slices.Concat(fields, schema.BytesOf([]uint16{frameBytes, bitDepth}), extension))
}

func encodeExtensibleFormat(tag, channelCount, bitDepth uint16) []byte {
	const guidSuffix = "\x00\x00\x00\x00\x10\x00\x80\x00\x00\xaa\x00\x38\x9b\x71"
	return encodeFormat(tagExtensible, channelCount, bitDepth, 8000, append(schema.BytesOf([]uint16{22, bitDepth, 3, 0, tag}), guidSuffix...)...)
}

func encodeWAV(chunks ...[]byte) []byte {
	return encodeChunk("RIFF", append([]byte("WAVE"), slices.Concat(chunks...)...))
}

// encodeWithDataSize returns two int16 samples, 0.5 and -1, under a header that declares dataSize bytes.
func encodeWithDataSize(dataSize uint32) []byte {
	content := encodeWAV(encodeFormat(tagPCM, 1, 16, 8000), encodeChunk("data", []byte{0, 0x40, 0, 0x80}))
	binary.LittleEndian.PutUint32(content[4:], max(dataSize, dataSize+36))
	binary.LittleEndian.PutUint32(content[40:], dataSize)
	return content
}

// describeFile returns a file's samples and one more, or the error.
func describeFile(content []byte) string {
	header, err := ReadHeader(bytes.NewReader(content), int64(len(content)))
	if err != nil {
		return err.Error()
	}
	read, err := NewReader(bytes.NewReader(content), header)
	if err != nil {
		return err.Error()
	}
	samples := slices.Repeat([]float32{9}, int(header.FrameCount)+1)
	if err := read(samples); err != nil {
		return err.Error()
	}
	return fmt.Sprint(samples)
}

func TestFormats(t *testing.T) {
	const expectedSamples = "[0.5 -1 0]"
	encodeMono := func(tag, bitDepth uint16, data []byte) []byte {
		return encodeWAV(encodeFormat(tag, 1, bitDepth, 8000), encodeChunk("data", data))
	}
	list, pcm16 := encodeChunk("LIST", []byte("INFOISFT\x05\x00\x00\x00Lavf\x00")), schema.BytesOf([]int16{1 << 14, -1 << 15})
	for name, c := range map[string]struct {
		content  []byte
		expected string
	}{
		"8 bits":  {encodeMono(tagPCM, 8, []byte{192, 0}), expectedSamples},
		"16 bits": {encodeMono(tagPCM, 16, pcm16), expectedSamples},
		"24 bits": {encodeMono(tagPCM, 24, []byte{0, 0, 0x40, 0, 0, 0x80}), expectedSamples},
		"32 bits": {encodeMono(tagPCM, 32, schema.BytesOf([]int32{1 << 30, -1 << 31})), expectedSamples},
		"float32": {encodeMono(tagFloat, 32, schema.BytesOf([]float32{0.5, -1})), expectedSamples},
		"float64": {encodeMono(tagFloat, 64, schema.BytesOf([]float64{0.5, -1})), expectedSamples},
		"mu-law":  {encodeMono(tagMuLaw, 8, []byte{0x80, 0xff}), fmt.Sprint([]float32{32124.0 / 32768, 0, 0})},
		"extensible stereo float": {
			encodeWAV(encodeExtensibleFormat(tagFloat, 2, 32), encodeChunk("data", schema.BytesOf([]float32{1, 0, -0.5, -1.5}))), expectedSamples,
		},
		"extensible 24 bits":     {encodeWAV(encodeExtensibleFormat(tagPCM, 1, 24), encodeChunk("data", []byte{0, 0, 0xc0})), "[-0.5 0]"},
		"odd chunks around data": {encodeWAV(list, encodeFormat(tagPCM, 1, 8, 8000), list, encodeChunk("data", []byte{192}), list), "[0.5 0]"},
		"pipe from FFmpeg":       {encodeWithDataSize(math.MaxUint32), expectedSamples},
		"pipe from SoX":          {encodeWithDataSize(0x7ffff000), expectedSamples},
		"size never written":     {encodeWithDataSize(0), expectedSamples},
		"truncated":              {encodeWithDataSize(6), "truncated: its header declares 3 samples per channel, but 2 follow"},
		"empty":                  {encodeMono(tagPCM, 16, nil), "holds no audio"},
		"ADPCM":                  {encodeMono(tagADPCM, 4, pcm16), "unsupported format"},
		"NaN":                    {encodeMono(tagFloat, 32, schema.BytesOf([]float32{0, float32(math.NaN())})), "sample 1 of the WAV file is NaN"},
		"unscaled floats":        {encodeMono(tagFloat, 32, schema.BytesOf([]float32{1200})), "must be scaled to -1..1"},
		"low rate":               {encodeWAV(encodeFormat(tagPCM, 1, 16, 1), encodeChunk("data", pcm16)), "sample rate 1 Hz is not between"},
		"many channels":          {encodeWAV(encodeFormat(tagPCM, 257, 8, 8000), encodeChunk("data", make([]byte, 257))), "channel count 257"},
		"MP3":                    {[]byte("ID3\x04 and more bytes"), "cannot decode the WAV file: not a RIFF"},
	} {
		if actual := describeFile(c.content); !strings.Contains(actual, c.expected) {
			t.Errorf("%s: result is %q, expected %q", name, actual, c.expected)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(encodeWithDataSize(4))
	f.Add(encodeWAV(encodeExtensibleFormat(tagFloat, 2, 32), encodeChunk("data", make([]byte, 16))))
	f.Fuzz(func(t *testing.T, content []byte) {
		if actual := describeFile(content); strings.Contains(actual, "cannot read sample") {
			t.Errorf("the header was accepted, but: %s", actual)
		}
	})
}

// A sine below the lower Nyquist frequency must keep its amplitude and phase, and one above it must vanish.
func TestResamplerPassbandAndStopband(t *testing.T) {
	for _, c := range []struct {
		inputRate, outputRate int
		frequency, gain       float64
	}{
		{44100, 16000, 7000, 1}, {44100, 16000, 8000, 0}, {48000, 16000, 440, 1}, {48000, 16000, 15000, 0}, {8000, 44100, 3500, 1},
		{44101, 16000, 7000, 1}, {15999, 16000, 7000, 1}, {MaxSampleRate - 1, MinSampleRate, 400, 1}, {MinSampleRate, 8001, 400, 1},
	} {
		inputIndex := 0
		resampler := NewResampler(c.inputRate, c.outputRate)
		read := resampler.Apply(func(samples []float32) error {
			for i := range samples {
				samples[i] = float32(math.Sin(2 * math.Pi * c.frequency * float64(inputIndex) / float64(c.inputRate)))
				inputIndex++
			}
			return nil
		})
		// The start of the sine rings for the radius of the filter.
		settledIndex := filterRadius * (1 + c.outputRate/c.inputRate)
		actual := make([]float32, settledIndex+min(2000, 200000*c.outputRate/c.inputRate))
		for chunk := range slices.Chunk(actual, 333) {
			if err := read(chunk); err != nil {
				t.Fatal(err)
			}
		}
		for i := settledIndex; i < len(actual); i++ {
			expected := c.gain * math.Sin(2*math.Pi*c.frequency*float64(i)/float64(c.outputRate))
			if math.Abs(float64(actual[i])-expected) > 1e-4 {
				t.Fatalf("%+v: sample %d is %g, expected %g", c, i, actual[i], expected)
			}
		}
		if byteCount := 4*(len(resampler.weights)+resampler.tapCount+inputBlockSize) + blockBytes; byteCount > MaxReaderBytes {
			t.Errorf("%+v: the buffers take %d bytes, more than MaxReaderBytes", c, byteCount)
		}
	}
}
