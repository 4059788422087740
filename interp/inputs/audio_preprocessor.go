package inputs

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs/internal/audiofile"
)

// audioPreprocessor computes an input's features with another model, one frame of audio at a time.
type audioPreprocessor struct {
	model *interp.Model
	// set describes the model's only input.
	set    *Set
	output interp.TensorInfo
	// features is the input that takes the outputs of frameCount frames.
	features             *tensorSpec
	frameCount, frameHop int
	convert              converter
}

func newAudioPreprocessor(features *tensorSpec, options Options) (*audioPreprocessor, error) {
	model := options.Audio.Preprocessor.SingleThreaded()
	if len(model.Inputs()) != 1 || len(model.Outputs()) != 1 || model.Outputs()[0].Dynamic || model.Outputs()[0].Type.Size() == 0 {
		return nil, fmt.Errorf("%v must have one input, and one numeric output of a fixed size; it has %d inputs and %d outputs",
			option.Preprocessor, len(model.Inputs()), len(model.Outputs()))
	}
	set, err := newSet(model, true)
	if err != nil {
		return nil, err
	}
	set.specs[0].role = "preprocessor input"
	p := &audioPreprocessor{model: model, set: set, output: model.Outputs()[0], features: features, frameHop: options.Audio.FrameHop}
	frameSize, windowSize := p.output.Shape.Elements(), features.shape.Elements()
	if frameSize == 0 || windowSize == 0 || windowSize%frameSize != 0 {
		return nil, fmt.Errorf("%v gives %d values per frame, which do not divide the %d of %v", option.Preprocessor, frameSize, windowSize, features)
	}
	p.frameCount = windowSize / frameSize
	if hopFrameCount := max(p.frameCount, options.Audio.Hop/p.frameHop); int64(hopFrameCount)*int64(max(p.frameHop, 8*frameSize)) > math.MaxInt32 {
		return nil, fmt.Errorf("%d frames with %s are too long for one window", hopFrameCount, option.FrameHop.WithValue(p.frameHop))
	}
	// Integers without a scale are already quantized for the input, as those of TFLite Micro's preprocessor are.
	p.convert = func(v *tensorValue) (*tensorValue, error) { return v, nil }
	if p.output.Quantization == nil {
		p.convert, err = features.newConverter(p.output.Type, options.Integers)
	}
	return p, err
}

// planWindows takes the plan for frames. As in TFLite Micro, audio after the last complete frame is not used.
func (p *audioPreprocessor) planWindows(frames windowPlan) windowPlan {
	frameHop, frameCount := int64(p.frameHop), int64(p.frameCount)
	plan := windowPlan{length: frames.length + (frameCount-1)*frameHop, hop: cmp.Or(frames.hop, frameCount*frameHop), audioLength: frames.audioLength}
	completeFrameCount := max(0, frames.audioLength-frames.length)/frameHop + 1
	plan.count = countWindows(completeFrameCount, frameCount, plan.hop/frameHop)
	return plan
}

// newReader returns windows of features that are hop audio samples apart.
func (p *audioPreprocessor) newReader(readAudio audiofile.ReadFunc, hop int) (valueReader, error) {
	it, err := p.model.NewInterpreter()
	if err != nil {
		return nil, err
	}
	readFrame := newWaveformReader(readAudio, p.set.specs[0], p.set.specs[0].shape, p.frameHop)
	frameBytes := p.output.Type.Bytes(p.output.Shape.Elements())
	computeFeatures := func(features []byte) error {
		for ; len(features) > 0; features = features[frameBytes:] {
			frame, err := readFrame()
			if err != nil {
				return err
			}
			if err := p.set.writeValue(it.Input(0), frame.value, 0); err != nil {
				return err
			}
			if err := it.Invoke(context.Background()); err != nil {
				return fmt.Errorf("%v: %w", option.Preprocessor, err)
			}
			copy(features, it.Output(0).Bytes())
		}
		return nil
	}
	readWindow := newSlidingWindow(computeFeatures, p.frameCount*frameBytes, hop/p.frameHop*frameBytes)
	return func() (*lazyValue, error) {
		window, err := readWindow()
		if err != nil {
			return nil, err
		}
		value, err := newTensorValue(p.output.Type, p.features.shape)
		if err != nil {
			return nil, err
		}
		value.quantization = p.output.Quantization
		copy(value.data, window)
		return p.convert.applyLazily(value), nil
	}, nil
}
