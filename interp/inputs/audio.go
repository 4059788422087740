package inputs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs/internal/audiofile"
	"github.com/tflrun/tflrun/schema"
)

// AudioOptions configures how WAV files become samples. Lengths count audio samples at SampleRate.
type AudioOptions struct {
	// SampleRate is the rate that the model takes, in Hz. It overrides the model's metadata.
	SampleRate int
	// Hop is the distance between the starts of consecutive windows. The default makes them adjacent.
	Hop int
	// Preprocessor, if set, is a model that turns each frame of audio into features. The input then takes the features of
	// as many consecutive frames as fill it. The preprocessor's state is reset at the start of each file.
	Preprocessor *interp.Model
	// PreprocessorFile, if set, is the path of Preprocessor. Set.Files lists it, so that no output replaces it.
	PreprocessorFile string
	// FrameHop is the distance between the starts of consecutive frames. It is required with Preprocessor.
	FrameHop int
}

func (o *AudioOptions) validate() error {
	switch {
	case o.Hop < 0 || o.Hop > math.MaxInt32 || o.FrameHop < 0 || o.FrameHop > math.MaxInt32:
		return fmt.Errorf("%v and %v must be from 1 to %d, not %d and %d", option.Hop, option.FrameHop, math.MaxInt32, o.Hop, o.FrameHop)
	case o.Preprocessor == nil && o.FrameHop != 0:
		return fmt.Errorf("%v requires %v", option.FrameHop, option.Preprocessor)
	case o.Preprocessor != nil && o.FrameHop == 0:
		return fmt.Errorf("%v requires %v, the number of audio samples between frames; micro_speech uses 320, at 16000 Hz",
			option.Preprocessor, option.FrameHop)
	case o.Preprocessor != nil && o.Hop%o.FrameHop != 0:
		return fmt.Errorf("%s is not a multiple of %s", option.Hop.WithValue(o.Hop), option.FrameHop.WithValue(o.FrameHop))
	}
	return nil
}

// AudioWindow is the part of a WAV file that a sample holds, in seconds. End does not count padding.
type AudioWindow struct{ Start, End float64 }

// AudioWindow returns the window of the sample's first input that comes from a WAV file, or nil.
func (s *Sample) AudioWindow() *AudioWindow {
	for _, value := range s.values {
		if value != nil && value.audioWindow != nil {
			return value.audioWindow
		}
	}
	return nil
}

// audioConverter cuts WAV files into the values of one input.
type audioConverter struct {
	// waveform takes the audio: the input itself, or that of the preprocessor.
	waveform *tensorSpec
	// timeAxis is that of waveform.
	timeAxis   int
	sampleRate int
	// preprocessor is nil if the input takes the waveform.
	preprocessor *audioPreprocessor
	// resampler is that of the last file. An input's files are read one after the other.
	resampler *audiofile.Resampler
}

func (b *binder) getAudioConverter(spec *tensorSpec) (c *audioConverter, err error) {
	if c, ok := b.audioConverters[spec]; ok {
		return c, nil
	}
	c = &audioConverter{waveform: spec}
	if b.options.Audio.Preprocessor != nil {
		if c.preprocessor, err = newAudioPreprocessor(spec, b.options); err != nil {
			return nil, err
		}
		c.waveform = c.preprocessor.set.specs[0]
	}
	if c.timeAxis, err = findTimeAxis(c.waveform); err != nil {
		return nil, err
	}
	if c.sampleRate, err = chooseSampleRate(c.waveform, b.options.Audio.SampleRate); err != nil {
		return nil, err
	}
	b.audioConverters[spec] = c
	return c, nil
}

// findTimeAxis returns the only axis that is longer than 1 or, if there is none, the last dynamic one.
func findTimeAxis(spec *tensorSpec) (int, error) {
	timeAxis := slices.IndexFunc(spec.shape, func(size int) bool { return size > 1 })
	for axis := len(spec.shape) - 1; axis >= 0 && timeAxis < 0; axis-- {
		if spec.isDynamic[axis] {
			timeAxis = axis
		}
	}
	isSigned := spec.quantization == nil && (isFloat(spec.elementType) || spec.elementType == schema.Int16)
	if spec.quantization != nil && len(spec.quantization.Scales) == 1 {
		minValue, maxValue := computeRealRange(spec.elementType, spec.quantization)
		isSigned = minValue < 0 && maxValue > 0
	}
	// A dynamic axis between the batch and a static axis counts the frames of a spectrogram.
	hasFrameAxis := timeAxis > 1 && slices.Contains(spec.isDynamic[1:timeAxis], true)
	if timeAxis < 0 || spec.shape.Elements() != spec.shape[timeAxis] || hasFrameAxis || !isSigned {
		return 0, fmt.Errorf("a WAV file does not fit %v, which is not a waveform of one channel; if it takes features, set %v", spec, option.Preprocessor)
	}
	return timeAxis, nil
}

func chooseSampleRate(spec *tensorSpec, requestedRate int) (int, error) {
	metadata, err := spec.readMetadata()
	sampleRate := int64(requestedRate)
	if metadata.Audio != nil {
		sampleRate = cmp.Or(sampleRate, int64(metadata.Audio.SampleRate))
	}
	switch {
	case metadata.Audio != nil && metadata.Audio.ChannelCount > 1:
		return 0, schema.Unsupportedf("%v takes %d audio channels, but a WAV file is read as one", spec, metadata.Audio.ChannelCount)
	case sampleRate == 0 && err != nil:
		return 0, fmt.Errorf("%w; set %v instead", err, option.SampleRate)
	case sampleRate == 0:
		return 0, fmt.Errorf("the model does not specify the sample rate of %v; set %v, such as 16000", spec, option.SampleRate)
	case sampleRate < audiofile.MinSampleRate || sampleRate > audiofile.MaxSampleRate:
		return 0, fmt.Errorf("%v must be from %d to %d Hz, not %d", option.SampleRate, audiofile.MinSampleRate, audiofile.MaxSampleRate, sampleRate)
	}
	return int(sampleRate), nil
}

// windowPlan describes the windows of one file, in audio samples.
type windowPlan struct{ length, hop, count, audioLength int64 }

// countWindows returns how many windows cover totalLength, without one that starts after it.
func countWindows(totalLength, length, hop int64) int64 {
	return min((max(0, totalLength-length)+hop-1)/hop, (totalLength-1)/hop) + 1
}

func (c *audioConverter) planWindows(audioLength int64, hop int) (windowPlan, error) {
	plan := windowPlan{length: int64(c.waveform.shape[c.timeAxis]), hop: int64(hop), audioLength: audioLength}
	if c.preprocessor != nil {
		return c.preprocessor.planWindows(plan), nil
	}
	if c.waveform.isDynamic[c.timeAxis] {
		if hop != 0 {
			return plan, fmt.Errorf("%v takes an entire file, so %v requires a window length; set it with %v", c.waveform, option.Hop, option.InputShape)
		}
		plan.length = audioLength
	}
	plan.hop = cmp.Or(plan.hop, plan.length)
	plan.count = countWindows(audioLength, plan.length, plan.hop)
	return plan, nil
}

func (b *binder) newAudioSource(f file, spec *tensorSpec) (source, error) {
	header, err := readFile(f, func(r io.Reader) (audiofile.Header, error) {
		seeker, ok := r.(io.ReadSeeker)
		if !ok {
			return audiofile.Header{}, errors.ErrUnsupported
		}
		return audiofile.ReadHeader(seeker, f.size)
	})
	if err != nil {
		return source{}, err
	}
	c, err := b.getAudioConverter(spec)
	if err != nil {
		return source{}, err
	}
	plan, err := c.planWindows(header.CountSamples(c.sampleRate), b.options.Audio.Hop)
	if err != nil {
		return source{}, err
	}
	layout := newStackedLayout(spec.shape, int(plan.count))
	elementCount := int64(spec.shape.Elements())
	if c.preprocessor == nil {
		elementCount = plan.length
	}
	// The sliding window, and for each sample a copy and its conversion.
	memory := MemoryUsage{ResidentBytes: audiofile.MaxReaderBytes + 8*elementCount, SampleBytes: 16 * elementCount}
	switch {
	case memory.SampleBytes > b.options.MaxBytes || elementCount > math.MaxInt32:
		return source{}, newLimitError(fmt.Sprintf("a window of %d values", elementCount), memory.SampleBytes, b.options.MaxBytes)
	case plan.count > math.MaxInt32:
		return source{}, fmt.Errorf("the audio has %d windows, more than the maximum of %d", plan.count, math.MaxInt32)
	case c.preprocessor == nil && spec.isDynamic[c.timeAxis]:
		layout = newSingleLayout(slices.Clone(spec.shape))
		layout.shape[c.timeAxis] = int(plan.length)
	}
	newReader := func(r io.Reader) (valueReader, error) { return c.newReader(r, header, plan, layout.shape) }
	return source{file: f, sampleLayout: layout, memory: memory, newReader: newReader}, nil
}

func (c *audioConverter) newReader(r io.Reader, header audiofile.Header, plan windowPlan, shape schema.Shape) (valueReader, error) {
	readAudio, err := audiofile.NewReader(r, header)
	if err != nil {
		return nil, err
	}
	if c.resampler == nil || c.resampler.InputRate() != header.SampleRate {
		c.resampler = audiofile.NewResampler(header.SampleRate, c.sampleRate)
	}
	readAudio = c.resampler.Apply(readAudio)
	var readWindow valueReader
	if c.preprocessor == nil {
		readWindow = newWaveformReader(readAudio, c.waveform, shape, int(plan.hop))
	} else if readWindow, err = c.preprocessor.newReader(readAudio, int(plan.hop)); err != nil {
		return nil, err
	}
	var start int64
	return func() (*lazyValue, error) {
		value, err := readWindow()
		if err != nil {
			return nil, err
		}
		sampleRate := float64(c.sampleRate)
		value.audioWindow = &AudioWindow{float64(start) / sampleRate, float64(min(start+plan.length, plan.audioLength)) / sampleRate}
		start += plan.hop
		return value, nil
	}, nil
}

// newWaveformReader cuts audio into values of the given shape: PCM for an int16 tensor without a scale, and otherwise floats.
func newWaveformReader(readAudio audiofile.ReadFunc, spec *tensorSpec, shape schema.Shape, hop int) valueReader {
	readWindow := newSlidingWindow(readAudio, shape.Elements(), hop)
	elementType := schema.Float32
	if !spec.acceptsRealValues() {
		elementType = schema.Int16
	}
	return func() (*lazyValue, error) {
		window, err := readWindow()
		if err != nil {
			return nil, err
		}
		value, err := newTensorValue(elementType, shape)
		if err != nil {
			return nil, err
		}
		if elementType == schema.Float32 {
			copy(value.data, schema.BytesOf(window))
			return &lazyValue{value: value}, nil
		}
		pcm := schema.View[int16](value.data)
		for i, amplitude := range window {
			pcm[i] = int16(max(math.MinInt16, min(math.RoundToEven(float64(amplitude)*pcm16FullScale), math.MaxInt16)))
		}
		return &lazyValue{value: value}, nil
	}
}

// newSlidingWindow returns the next length elements of a stream at each call, hop after the last ones. They are valid until
// the next call. If hop and length are multiples of some count, so is the length of each read.
func newSlidingWindow[T any](read func([]T) error, length, hop int) func() ([]T, error) {
	window := make([]T, length)
	unreadCount := length
	return func() ([]T, error) {
		for unreadCount > 0 {
			count := min(unreadCount, length)
			if err := read(window[copy(window, window[count:]):]); err != nil {
				return nil, err
			}
			unreadCount -= count
		}
		unreadCount = hop
		return window, nil
	}
}
