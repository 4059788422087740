// Package audiofile reads a WAV file as one channel of float samples, at any sample rate.
package audiofile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	wav "github.com/tphakala/go-wav"
	"github.com/tphakala/go-wav/pcm"
)

// The limits of a file's sample rate, and of the rate to which it is converted, in Hz.
const (
	MinSampleRate = 1000
	MaxSampleRate = 768000
)

const (
	maxChannelCount = 256
	// A program that writes to a pipe cannot correct the header, so it declares about 2 GiB or 4 GiB of data. SoX and
	// eSpeak declare the least, 0x7ffff000 rounded down to a frame.
	minPlaceholderBytes = 0x7fff0000
	// blockBytes bounds the data that is decoded at once.
	blockBytes = 32 << 10
)

// packagePrefixes removes the names of the decoder's packages from its messages.
var packagePrefixes = strings.NewReplacer("go-wav/internal/riff: ", "", "go-wav/pcm: ", "", "go-wav: ", "")

// HasSignature reports whether the first 12 bytes of a file identify WAV.
func HasSignature(prefix []byte) bool { return wav.Sniff(prefix) }

// Header describes a WAV file.
type Header struct {
	SampleRate int
	// FrameCount is the number of samples in each channel.
	FrameCount int64
	info       wav.StreamInfo
}

// ReadHeader validates the header of a file of fileSize bytes.
func ReadHeader(r io.ReadSeeker, fileSize int64) (Header, error) {
	decoder, err := pcm.NewDecoder(r)
	if err == nil {
		_, err = decoder.SeekToFrame(0) // This discards what the decoder has read ahead.
	}
	if err != nil {
		return Header{}, errors.New("cannot decode the WAV file: " + packagePrefixes.Replace(err.Error()))
	}
	dataOffset, err := r.Seek(0, io.SeekCurrent)
	if err != nil {
		return Header{}, err
	}
	info := decoder.Info()
	if info.SampleRate < MinSampleRate || info.SampleRate > MaxSampleRate {
		return Header{}, fmt.Errorf("sample rate %d Hz is not between %d and %d Hz", info.SampleRate, MinSampleRate, MaxSampleRate)
	}
	if info.Channels > maxChannelCount {
		return Header{}, fmt.Errorf("channel count %d exceeds the limit of %d", info.Channels, maxChannelCount)
	}
	frameBytes := int64(info.Channels * info.SourceBitDepth / 8)
	storedCount, declaredCount := (fileSize-dataOffset)/frameBytes, int64(info.TotalFrames)
	header := Header{SampleRate: info.SampleRate, FrameCount: storedCount, info: info}
	isPlaceholder := info.Container == wav.ContainerRIFF && declaredCount >= minPlaceholderBytes/frameBytes
	switch {
	case !info.DataSizeKnown:
	case declaredCount <= storedCount:
		header.FrameCount = declaredCount
	case !isPlaceholder:
		return Header{}, fmt.Errorf("the WAV file is truncated: its header declares %d samples per channel, but %d follow", declaredCount, storedCount)
	}
	if header.FrameCount == 0 {
		return Header{}, errors.New("the WAV file holds no audio")
	}
	return header, nil
}

// CountSamples returns the length of the audio at sampleRate.
func (h Header) CountSamples(sampleRate int) int64 {
	seconds, remainder := h.FrameCount/int64(h.SampleRate), h.FrameCount%int64(h.SampleRate)
	return seconds*int64(sampleRate) + (remainder*int64(sampleRate)+int64(h.SampleRate)-1)/int64(h.SampleRate)
}

// ReadFunc fills samples with the next part of a signal, which continues with zeros after its end.
type ReadFunc func(samples []float32) error

// monoReader averages the channels of a file, and scales integers to -1..1.
type monoReader struct {
	decoder    *pcm.Decoder
	header     Header
	frameIndex int64
	block      []byte
	// decodeSample reads the start of its argument.
	decodeSample func([]byte) float64
}

// NewReader reads the file that header describes, from its start, at its own sample rate.
func NewReader(r io.Reader, header Header) (ReadFunc, error) {
	decoder, err := pcm.NewDecoder(r)
	if err != nil || decoder.Info() != header.info {
		return nil, errors.New("the WAV header changed while the file was being read")
	}
	m := &monoReader{decoder: decoder, header: header, block: make([]byte, blockBytes), decodeSample: selectSampleDecoder(header.info)}
	return m.read, nil
}

// selectSampleDecoder relies on the decoder, which expands A-law and mu-law, and rejects other bit depths.
func selectSampleDecoder(info wav.StreamInfo) func([]byte) float64 {
	order := binary.LittleEndian
	switch {
	case info.BitDepth == 8:
		return func(b []byte) float64 { return (float64(b[0]) - 128) / (1 << 7) }
	case info.BitDepth == 16:
		return func(b []byte) float64 { return float64(int16(order.Uint16(b))) / (1 << 15) }
	case info.BitDepth == 24:
		return func(b []byte) float64 { return float64(int32(int8(b[2]))<<16|int32(order.Uint16(b))) / (1 << 23) }
	case info.BitDepth == 64:
		return func(b []byte) float64 { return math.Float64frombits(order.Uint64(b)) }
	case info.Format == wav.SampleFormatFloat:
		return func(b []byte) float64 { return float64(math.Float32frombits(order.Uint32(b))) }
	}
	return func(b []byte) float64 { return float64(int32(order.Uint32(b))) / (1 << 31) }
}

// MaxAmplitude is 24 dB above full scale. Float audio may exceed 1, but unscaled PCM exceeds this even when it is quiet.
const MaxAmplitude = 16

func (m *monoReader) read(samples []float32) error {
	info := m.header.info
	sampleBytes, frameBytes := info.BytesPerSample(), info.BytesPerFrame()
	for len(samples) > 0 && m.frameIndex < m.header.FrameCount {
		frameCount := int(min(int64(min(len(samples), blockBytes/frameBytes)), m.header.FrameCount-m.frameIndex))
		if _, err := io.ReadFull(m.decoder, m.block[:frameCount*frameBytes]); err != nil {
			// The error must not match io.EOF, which ends a set of samples.
			return fmt.Errorf("cannot read sample %d of the WAV file: %s", m.frameIndex, err.Error())
		}
		for i := range frameCount {
			var sum float64
			for offset := i * frameBytes; offset < (i+1)*frameBytes; offset += sampleBytes {
				sum += m.decodeSample(m.block[offset:])
			}
			mean := sum / float64(info.Channels)
			if !(math.Abs(mean) <= MaxAmplitude) {
				return fmt.Errorf("sample %d of the WAV file is %g, but float audio must be scaled to -1..1", m.frameIndex+int64(i), mean)
			}
			samples[i] = float32(mean)
		}
		samples = samples[frameCount:]
		m.frameIndex += int64(frameCount)
	}
	clear(samples)
	return nil
}
