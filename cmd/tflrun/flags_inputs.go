package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
)

// inputFlags holds the flags that configure how a command reads its INPUT arguments.
type inputFlags struct {
	// options may be adjusted before open, for instance to split batches.
	options inputs.Options
	// resetState is set by addResetFlag's flag.
	resetState bool

	model *modelFlags
	flags *pflag.FlagSet
	steps int
	seed  uint64
}

// fileFlagNames lists the flags of addInputFlags, which do not apply to random inputs.
var fileFlagNames = []string{
	"integers", "header", "mean", "std", "resize", "crop-fraction", "pad-value",
	"sample-rate", "hop", "preprocessor", "frame-hop",
}

// addInputFlags registers the flags for reading files on cmd.
func addInputFlags(cmd *cobra.Command, model *modelFlags) *inputFlags {
	f := &inputFlags{model: model, flags: cmd.Flags()}
	f.flags.StringVar((*string)(&f.options.Integers), "integers", "",
		"interpret input integers by this `mode`: stored (already quantized), real (quantize them), shift (uint8 to int8 by 128) or bits")
	f.flags.StringVar((*string)(&f.options.Header), "header", "", "whether the first row of each table is a header: `yes|no` (default: detect it)")
	f.flags.Float32SliceVar(&f.options.Mean, "mean", nil, "subtract these `values` from an image's pixels, 0 to 255: one, or R,G,B")
	f.flags.Float32SliceVar(&f.options.Std, "std", nil, "then divide by these `values`")
	f.flags.Lookup("mean").DefValue, f.flags.Lookup("std").DefValue = "", ""
	f.flags.StringVar((*string)(&f.options.Resize), "resize", "", "fit an image to the input by this `mode`: stretch (the default), crop or letterbox")
	f.flags.Float64Var(&f.options.CropFraction, "crop-fraction", 0, "with --resize crop, keep this `fraction` of the crop's width and height, such as 0.875")
	f.flags.Uint8Var(&f.options.PadValue, "pad-value", 0, "with --resize letterbox, pad with this pixel `value`, such as 114")
	audio := &f.options.Audio
	f.flags.IntVar(&audio.SampleRate, "sample-rate", 0, "resample a WAV file to this `rate` in Hz (default: from the model's metadata)")
	f.flags.IntVar(&audio.Hop, "hop", 0, "start a window of a WAV file every `N` audio samples (default: the window's length)")
	f.flags.StringVar(&audio.PreprocessorFile, "preprocessor", "", "turn each frame of a WAV file into features with this `model`")
	f.flags.IntVar(&audio.FrameHop, "frame-hop", 0, "with --preprocessor, start a frame every `N` audio samples")
	registerFlagCompletion(cmd, "resize", func() []string { return []string{"stretch", "crop", "letterbox"} })
	registerFlagCompletion(cmd, "integers", func() []string { return []string{"stored", "real", "shift", "bits"} })
	registerFlagCompletion(cmd, "header", func() []string { return []string{"yes", "no"} })
	return f
}

// addRandomFlags makes open generate seeded random inputs if there is no INPUT. --steps defaults to defaultCount.
func (f *inputFlags) addRandomFlags(defaultCount int) *inputFlags {
	f.flags.IntVar(&f.steps, "steps", defaultCount, "without INPUT, make `N` steps of random inputs")
	f.flags.Uint64Var(&f.seed, "seed", 0, "without INPUT, seed the random inputs with `N`")
	return f
}

// addResetFlag adds --reset-state. The command must then call Reset before each sample if resetState is set.
func (f *inputFlags) addResetFlag() *inputFlags {
	f.flags.BoolVar(&f.resetState, "reset-state", false, "reset the model's variables and feedback before each step")
	return f
}

// open validates the INPUT arguments and reports on stderr how they are read. The caller must defer closeInputs.
func (f *inputFlags) open(c *console, model *interp.Model, args []string) (*inputs.Set, error) {
	if err := f.model.state.readInitInputs(model, f.options); err != nil {
		return nil, err
	}
	set, err := f.openSet(model, args)
	if err != nil {
		return nil, err
	}
	bindings := set.Bindings()
	if len(bindings) == 0 && len(model.Inputs()) > 0 {
		c.notef("no INPUT given: using random values, seed %d", f.seed)
	}
	if len(bindings) > 1 {
		for index, b := range bindings {
			if len(b.Files) > 0 {
				c.notef("input %d, %s: %s", index, b.Input, describeFiles(b))
			}
		}
	}
	for _, note := range set.Notes() {
		c.notef("%s", note)
	}
	if model.Stateful() && !f.resetState && f.flags.Lookup("reset-state") != nil {
		c.notef("the model is stateful: its state carries over between steps, unless you give --reset-state")
	}
	return set, nil
}

func (f *inputFlags) openSet(model *interp.Model, args []string) (*inputs.Set, error) {
	if len(args) == 0 && f.flags.Lookup("steps") != nil {
		if index := slices.IndexFunc(fileFlagNames, f.flags.Changed); index >= 0 {
			return nil, fmt.Errorf("--%s applies to an INPUT, but none is given", fileFlagNames[index])
		}
		return inputs.Random(model, f.steps, f.seed)
	}
	if f.flags.Changed("steps") || f.flags.Changed("seed") {
		return nil, errors.New("--steps and --seed make random inputs, so they cannot be combined with an INPUT")
	}
	options := f.options
	options.FixedShapes = len(f.model.shapes) > 0
	options.MaxBytes = f.model.limits.Memory
	if path := options.Audio.PreprocessorFile; path != "" {
		// The flags for shapes, signatures and feedback describe the main model.
		preprocessor, err := interp.Open(path, interp.WithNumerics(model.Numerics()), interp.WithISA(model.ISA()), interp.WithLimits(f.model.limits))
		if err != nil {
			return nil, fmt.Errorf("--preprocessor: %w", err)
		}
		options.Audio.Preprocessor = preprocessor
	}
	return inputs.Open(model, args, options)
}

func describeFiles(b inputs.Binding) string {
	switch {
	case b.Repeated:
		return b.Files[0] + ", at every step"
	case len(b.Files) > 1:
		return fmt.Sprintf("%s and %d more", b.Files[0], len(b.Files)-1)
	}
	return b.Files[0]
}

// closeInputs closes a set, and reports any values that were clipped.
func closeInputs(c *console, set *inputs.Set) {
	set.Close()
	for _, message := range set.DescribeClipping() {
		c.notef("%s", message)
	}
}
