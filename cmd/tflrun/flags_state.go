package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
)

// stateFlagNames lists the flags of stateFlags.
var stateFlagNames = []string{"feedback", "init-signature", "init-input"}

// stateFlags configure the state that passes between invocations and signatures.
type stateFlags struct {
	feedback      []string
	initSignature string
	initArgs      []string

	// initSample holds the inputs of the initializing signature, and initFiles their files, once readInitInputs has run.
	initSample *inputs.Sample
	initFiles  []string
}

func (f *stateFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.feedback, "feedback", nil,
		"bind `OUTPUT=INPUT`, so that the output is the input's value in the next step; * matches any text, as in 'kv_*=kv_*'; may be repeated")
	flags.StringVar(&f.initSignature, "init-signature", "", "first run the signature with this `key`, and again after each reset of the state")
	flags.StringArrayVar(&f.initArgs, "init-input", nil, "read an input of --init-signature from this `[NAME=]INPUT`; may be repeated")
}

func (f *stateFlags) buildOptions() ([]interp.Option, error) {
	var options []interp.Option
	for _, spec := range f.feedback {
		output, input, ok := strings.Cut(spec, "=")
		if !ok {
			return nil, fmt.Errorf("--feedback %q does not have the form OUTPUT=INPUT", spec)
		}
		options = append(options, interp.WithFeedback(output, input))
	}
	switch {
	case f.initSignature != "":
		options = append(options, interp.WithInitializer(f.initSignature, func(it *interp.Interpreter) error { return f.initSample.Fill(it) }))
	case len(f.initArgs) > 0:
		return nil, errors.New("--init-input needs --init-signature")
	}
	return options, nil
}

// readInitInputs must run before a model that was compiled with buildOptions is invoked.
func (f *stateFlags) readInitInputs(model *interp.Model, options inputs.Options) error {
	if f.initSignature == "" || f.initSample != nil {
		return nil
	}
	signature, err := model.Signature(f.initSignature)
	if err != nil {
		return err
	}
	options = inputs.Options{Integers: options.Integers, Header: options.Header, AllowEmpty: options.AllowEmpty}
	set, err := inputs.Open(signature, f.initArgs, options)
	if err != nil {
		return fmt.Errorf("--init-input: %w", err)
	}
	defer set.Close()
	if set.Len() != 1 {
		return fmt.Errorf("--init-input holds %d steps, but --init-signature runs once", set.Len())
	}
	f.initFiles = set.Files()
	f.initSample, err = set.Next()
	return err
}
