package main

import "github.com/tflrun/tflrun/internal/option"

// useFlagNames makes the messages of the libraries name this command's flags in place of Go identifiers.
func useFlagNames() {
	for name, flag := range map[option.Name]string{
		option.InputShape:        "--shape",
		option.BundleModel:       "--bundle-model",
		option.MaxMemory:         "--max-memory",
		option.Integers:          "--integers",
		option.Mean:              "--mean",
		option.Std:               "--std",
		option.Resize:            "--resize",
		option.CropFraction:      "--crop-fraction",
		option.PadValue:          "--pad-value",
		option.SampleRate:        "--sample-rate",
		option.Hop:               "--hop",
		option.Preprocessor:      "--preprocessor",
		option.FrameHop:          "--frame-hop",
		option.Header:            "--header",
		option.MaxInputBytes:     "--max-memory",
		option.DumpBase:          "--dump-base",
		option.DumpPrefix:        "--dump-prefix",
		option.DumpValues:        "--dump-values",
		option.DrawPath:          "--draw",
		option.Force:             "--force",
		option.ResetState:        "--reset-state",
		option.TruthFile:         "--truth",
		option.TruthOffset:       "--truth-offset",
		option.LabelFile:         "--labels",
		option.ReferenceModel:    "--float",
		option.EffectSampleCount: "--effect-steps",
	} {
		name.SetFlag(flag)
	}
}
