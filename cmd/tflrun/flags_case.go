package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
)

// caseFlags configure how a case is built from a MODEL and its INPUT arguments.
type caseFlags struct {
	model  *modelFlags
	inputs *inputFlags
	// inputFiles lists the files that readCase has read.
	inputFiles []string
}

func addCaseFlags(cmd *cobra.Command) caseFlags {
	model := addModelFlags(cmd)
	return caseFlags{model: model, inputs: addInputFlags(cmd, model).addResetFlag()}
}

// buildEngineOptions omits the signature, the input shapes and the state options, which each case defines.
func (f *caseFlags) buildEngineOptions() ([]interp.Option, error) {
	engine := *f.model
	engine.signature, engine.shapes = "", nil
	engine.state = stateFlags{}
	return engine.buildOptions()
}

// openModel also returns the model's bytes, which a case keeps.
func (f *caseFlags) openModel(path string) ([]byte, *interp.Model, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%s: the model of a case must be a regular file", path)
	}
	options, err := f.model.buildOptions()
	if err != nil {
		return nil, nil, err
	}
	file, err := interp.ReadModelBytes(path, options...)
	if err != nil {
		return nil, nil, err
	}
	model, err := interp.Compile(file, options...)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, model, nil
}

func (f *caseFlags) readCase(ctx context.Context, c *console, file []byte, model *interp.Model, args []string) (*golden.Case, error) {
	set, err := f.inputs.open(c, model, args)
	if err != nil {
		return nil, err
	}
	defer closeInputs(c, set)
	f.inputFiles = set.Files()
	goldenCase, err := golden.NewCase(ctx, file, model, set)
	if err == nil {
		goldenCase.Manifest.ResetState = f.inputs.resetState
	}
	return goldenCase, err
}
