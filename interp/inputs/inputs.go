// Package inputs reads the files that a model runs on: .npy and .npz arrays, raw bytes, CSV tables, images, WAV
// audio, and directories of these. It validates them against the model first, and then streams them one sample at a time.
package inputs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp"
)

// Options configures how files are read. The zero value rejects every ambiguous file.
type Options struct {
	// Integers selects the interpretation of integers, such as uint8 values for an int8 input.
	Integers Integers
	// Header says whether tables start with a header row.
	Header Header
	// Log selects the reading of an ambiguous text file of results.
	Log LogOptions
	// Mean and Std normalize an image's pixel values, 0 to 255, to (value - mean) / std. Each has one entry, or one per
	// channel. They override the model's metadata.
	Mean, Std []float32
	// Resize selects how an image is adapted to an input of another aspect ratio.
	Resize ResizeMode
	// CropFraction shrinks the width and the height of the region that ResizeCrop takes, such as to 0.875. The default is 1.
	CropFraction float64
	// PadValue is the pixel value with which ResizeLetterbox pads, before normalization.
	PadValue uint8
	// Audio says how WAV files are resampled and cut into windows.
	Audio AudioOptions
	// FixedShapes keeps the shapes that the model was compiled for, as if it had no dynamic dimension.
	FixedShapes bool
	// SplitBatches reads N items along a dynamic batch dimension as N samples, instead of resizing the input.
	SplitBatches bool
	// AllowEmpty accepts files that hold no samples.
	AllowEmpty bool
	// MaxBytes bounds the memory of one input of one sample, and of decoding one image. The default is 2 GiB.
	// Errors about it wrap interp.ErrLimit.
	MaxBytes int64
}

// resolve validates the options and assigns their defaults.
func (o *Options) resolve() error {
	if !slices.Contains([]Integers{"", IntegersStored, IntegersReal, IntegersShift, IntegersBits}, o.Integers) {
		return fmt.Errorf("%v must be stored, real, shift or bits, not %q", option.Integers, o.Integers)
	}
	if !slices.Contains([]Header{"", HeaderYes, HeaderNo}, o.Header) {
		return fmt.Errorf("%v must be yes or no, not %q", option.Header, o.Header)
	}
	o.MaxBytes = min(cmp.Or(o.MaxBytes, 2<<30), math.MaxInt/2)
	return cmp.Or(o.validateResizeMode(), o.Audio.validate())
}

// Set is a sequence of samples, each with a value for every input. Its methods are safe for concurrent use.
type Set struct {
	specs       []*tensorSpec
	bindings    []Binding
	paths       []string
	notes       []string
	memory      MemoryUsage
	sampleCount int
	isStacked   bool
	isSplit     bool
	clipping    []clippingCounter

	// mutex guards the remaining fields.
	mutex     sync.Mutex
	streams   []valueStream
	nextIndex int
	err       error
}

// Binding lists the files from which an input is read.
type Binding struct {
	Input string
	// Files is empty for an input with feedback that has no initial value.
	Files []string
	// Repeated reports a single value that every sample uses.
	Repeated bool
}

func newSet(model *interp.Model, fixedShapes bool) (*Set, error) {
	specs, err := newInputSpecs(model, fixedShapes)
	return &Set{specs: specs, clipping: make([]clippingCounter, len(specs))}, err
}

// Open validates the files that args name against a model's inputs. An argument is a path, or name=path.
// To feed both a quantized model and its float original, open the files for the quantized one.
func Open(model *interp.Model, args []string, options Options) (*Set, error) {
	if err := options.resolve(); err != nil {
		return nil, err
	}
	s, err := newSet(model, options.FixedShapes)
	if err != nil {
		return nil, err
	}
	b := newBinder(s.specs, options)
	if len(args) == 1 && !model.Stateful() {
		b.maxBatchSize = computeMaxBatchSize(model, options.MaxBytes)
	}
	if err := b.bindArguments(args); err != nil {
		return nil, err
	}
	if len(b.imageConverters) == 0 && (options.Mean != nil || options.Std != nil) {
		return nil, fmt.Errorf("%v and %v apply to images, but no input file is an image", option.Mean, option.Std)
	}
	if len(b.imageConverters) == 0 && options.Resize != "" {
		return nil, fmt.Errorf("%v applies to images, but no input file is an image", option.Resize)
	}
	if len(b.audioConverters) == 0 && options.Audio != (AudioOptions{}) {
		return nil, fmt.Errorf("%v, %v and %v apply to audio, but no input file is a WAV file", option.SampleRate, option.Hop, option.Preprocessor)
	}
	if options.Audio.PreprocessorFile != "" {
		b.paths = append(b.paths, options.Audio.PreprocessorFile)
	}
	if len(b.skippedPaths) > 0 {
		b.addNote("skipped, as no input of the model: %s", quoteNames(b.skippedPaths))
	}
	s.notes = b.notes
	s.paths = b.paths
	s.isSplit = b.didSplitBatch
	s.memory.ResidentBytes = b.pipeBytes
	if err := s.addSources(b.sources); err != nil {
		return nil, err
	}
	if s.sampleCount == 0 && !options.AllowEmpty {
		return nil, errors.New("the input files hold no samples")
	}
	return s, nil
}

// addSources creates a stream for each input. All inputs must have the same sample count, except those with a single
// value and no sample axis.
func (s *Set) addSources(sourcesByInput [][]source) error {
	s.sampleCount = 1
	var stackedSpec *tensorSpec
	for index, spec := range s.specs {
		sources := sourcesByInput[index]
		if spec.hasFeedback {
			if err := s.addInitialValue(spec, sources); err != nil {
				return err
			}
			continue
		}
		sampleCount := countSamples(sources)
		isSingleValue := len(sources) == 1 && !sources[0].isStacked
		switch {
		case isSingleValue:
		case sampleCount > math.MaxInt32:
			return fmt.Errorf("%v has %d samples, more than the maximum of %d", spec, sampleCount, math.MaxInt32)
		case stackedSpec != nil && int(sampleCount) != s.sampleCount:
			return fmt.Errorf("%v has %d samples, but %v has %d", stackedSpec, s.sampleCount, spec, sampleCount)
		default:
			stackedSpec = spec
			s.sampleCount = int(sampleCount)
			s.isStacked = true
		}
		binding := Binding{Input: spec.names[0], Repeated: isSingleValue}
		for _, source := range sources {
			binding.Files = append(binding.Files, source.name)
		}
		s.bindings = append(s.bindings, binding)
		s.streams = append(s.streams, &fileStream{sources: sources})
		s.memory.addInput(sources)
	}
	for i := range s.bindings {
		s.bindings[i].Repeated = s.bindings[i].Repeated && s.sampleCount > 1
	}
	return nil
}

// Len returns the number of samples.
func (s *Set) Len() int { return s.sampleCount }

// Stacked reports whether the inputs have a leading sample axis. Outputs should then have one too, even if Len is 1.
func (s *Set) Stacked() bool { return s.isStacked }

// IsSplitBatch reports that the samples are the items of a batch that is too large to run at once. Concatenating each
// output's samples along its first axis, of size 1, gives the output of the batch.
func (s *Set) IsSplitBatch() bool { return s.isSplit }

// Bindings lists the files of each input, in graph order. It is empty for a Random set.
func (s *Set) Bindings() []Binding { return s.bindings }

// Files returns the path of every file that the set reads, after directories are expanded. It is empty for a Random set.
func (s *Set) Files() []string { return s.paths }

// Notes returns messages for the user about how the files are interpreted.
func (s *Set) Notes() []string { return s.notes }

// Next reads the next sample. It returns io.EOF after the last one. After an error, every call returns that error.
func (s *Set) Next() (*Sample, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.err == nil && s.nextIndex == s.sampleCount {
		s.err = io.EOF
	}
	if s.err != nil {
		return nil, s.err
	}
	sample := &Sample{Index: s.nextIndex, set: s, values: make([]*lazyValue, len(s.streams)), fileNames: make([]string, len(s.streams))}
	for i, stream := range s.streams {
		if stream == nil {
			continue
		}
		value, fileName, err := stream.readNext()
		if err != nil {
			s.err = prefixFileName(fileName, err)
			return nil, s.err
		}
		sample.values[i] = value
		sample.fileNames[i] = fileName
		if sample.File == "" && s.bindings != nil && len(s.bindings[i].Files) > 1 {
			sample.File = fileName
		}
	}
	s.nextIndex++
	return sample, nil
}

// Close ends the set and closes its files. Samples that Next has returned stay usable.
func (s *Set) Close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.err = cmp.Or(s.err, io.EOF)
	for _, stream := range s.streams {
		if stream != nil {
			stream.close()
		}
	}
}
