// Package option names the options of the libraries in error messages and notes.
//
// A Name formats as the Go identifier that a program sets, such as inputs.Options.Mean. The tflrun command calls
// SetFlag, after which the same messages name the command-line flag instead.
package option

import (
	"fmt"
	"sync"
)

// Name is the qualified Go identifier of an option. Format it with %v or %s.
type Name string

// The options that messages refer to.
const (
	InputShape        Name = "interp.WithInputShape"
	BundleModel       Name = "interp.WithBundleModel"
	MaxMemory         Name = "interp.Limits.Memory"
	Integers          Name = "inputs.Options.Integers"
	Mean              Name = "inputs.Options.Mean"
	Std               Name = "inputs.Options.Std"
	Resize            Name = "inputs.Options.Resize"
	CropFraction      Name = "inputs.Options.CropFraction"
	PadValue          Name = "inputs.Options.PadValue"
	SampleRate        Name = "inputs.Options.Audio.SampleRate"
	Hop               Name = "inputs.Options.Audio.Hop"
	Preprocessor      Name = "inputs.Options.Audio.Preprocessor"
	FrameHop          Name = "inputs.Options.Audio.FrameHop"
	Header            Name = "inputs.Options.Header"
	MaxInputBytes     Name = "inputs.Options.MaxBytes"
	DumpBase          Name = "inputs.Options.Log.Base"
	DumpPrefix        Name = "inputs.Options.Log.Prefix"
	DumpValues        Name = "inputs.Options.Log.ValuesPerStep"
	DrawPath          Name = "run.Options.Draw.Path"
	Force             Name = "golden.Recording.Force"
	ResetState        Name = "golden.Manifest.ResetState"
	TruthFile         Name = "eval.Options.TruthFile"
	TruthOffset       Name = "eval.Options.TruthOffset"
	LabelFile         Name = "eval.Options.LabelFile"
	ReferenceModel    Name = "the reference argument of compare.Run"
	EffectSampleCount Name = "compare.Options.EffectSampleCount"
)

// flags maps a Name to the string of its command-line flag.
var flags sync.Map

// SetFlag makes messages name flag, such as "--mean", in place of the option.
func (n Name) SetFlag(flag string) { flags.Store(n, flag) }

// String returns the flag if one is set, and otherwise the Go identifier.
func (n Name) String() string {
	if flag, ok := flags.Load(n); ok {
		return fmt.Sprint(flag)
	}
	return string(n)
}

// WithValue formats the option with a value: `--integers real` or `inputs.Options.Integers = real`.
func (n Name) WithValue(value any) string {
	if flag, ok := flags.Load(n); ok {
		return fmt.Sprintf("%s %v", flag, value)
	}
	return fmt.Sprintf("%s = %v", string(n), value)
}
