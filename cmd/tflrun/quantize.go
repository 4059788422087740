package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/atomicfile"
	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/quantize"
)

type quantizeCommand struct {
	*console
	model      *modelFlags
	inputs     *inputFlags
	options    quantize.Options
	outputPath string
	floatIO    bool
	// calibrationFlags has each --signature and --calibrate, in the order given.
	calibrationFlags []calibrationFlag
}

// calibrationFlag is one occurrence of --signature or --calibrate, with the number of positional arguments before it.
type calibrationFlag struct {
	isSignature       bool
	value             string
	precedingArgCount int
}

// calibrationGroup is the INPUT arguments of one signature.
type calibrationGroup struct {
	signature string
	args      []string
}

func newQuantizeCommand(c *console) *cobra.Command {
	q := &quantizeCommand{console: c}
	cmd := &cobra.Command{
		Use:   "quantize FLOAT --recipe R -o OUT [--calibrate INPUT...]",
		Short: "Quantize a float model",
		Long: "Quantize a float model after training, and write it as a .tflite file.\n\nRecipes:\n  " +
			strings.Join(quantize.Recipes(), "\n  ") + "\n\nThe other recipe names and the JSON recipes of ai-edge-quantizer work too.\n" +
			"The static recipes require --calibrate, with representative inputs, and the others gain accuracy from it.",
		Example: "  tflrun quantize float.tflite --recipe static_wi8_ai8 -o int8.tflite --calibrate images/\n" +
			"  tflrun quantize float.tflite --recipe dynamic_wi4_afp32 --block-size 32 -o int4.tflite",
		Args: requireArgCount(1, -1),
		RunE: q.run,
	}
	q.model = addModelFlags(cmd)
	q.inputs = addInputFlags(cmd, q.model).addResetFlag()
	q.inputs.options.SplitBatches = true
	flags := cmd.Flags()
	recordFlag := func(isSignature bool) func(string) error {
		return func(value string) error {
			q.calibrationFlags = append(q.calibrationFlags, calibrationFlag{isSignature, value, flags.NArg()})
			return nil
		}
	}
	flags.StringVar((*string)(&q.options.Recipe), "recipe", "", "use the recipe with this `name`, or the one in this .json file")
	flags.StringVar((*string)(&q.options.Algorithm), "algorithm", "", "scale and round weights with this `method`: "+strings.Join(quantize.Algorithms(), ", ")+" (default: auto)")
	flags.StringVarP(&q.outputPath, "output", "o", "", "write the quantized model to this `file`")
	flags.Func("calibrate", "calibrate and measure the model on this `INPUT`, and on the arguments that follow it", recordFlag(false))
	signature := flags.Lookup("signature")
	signature.Value = callbackFlag(recordFlag(true))
	signature.Usage = "the --calibrate that follows is for the signature with this `key`; may be repeated"
	flags.StringVar((*string)(&q.options.Ranges), "ranges", "", "choose the ranges of activations with this `method`: "+strings.Join(quantize.RangeEstimators(), ", ")+" (default: best)")
	flags.BoolVar(&q.options.PerTensor, "per-tensor", false, "give weights one scale, not one for each channel")
	flags.IntVar(&q.options.BlockSize, "block-size", 0, "give each block of `N` weights a scale; a multiple of 32")
	flags.BoolVar(&q.floatIO, "float-io", false, "keep the inputs and outputs in float")
	flags.BoolVar(&q.options.FloatInputs, "float-inputs", false, "keep the inputs in float")
	flags.BoolVar(&q.options.FloatOutputs, "float-outputs", false, "keep the outputs in float, and a CONCATENATION that forms one")
	flags.StringArrayVar(&q.options.SkipNames, "skip", nil, "leave in float the `layer` with this operator index, name or regular expression; may be repeated")
	flags.StringSliceVar(&q.options.SkipOperators, "skip-op", nil, "leave these `operators` in float, such as SOFTMAX,ADD")
	flags.Func("precision", "quantize a layer, selected as for --skip, to int2, int4, int8, int16, float16 or float (`LAYER=TYPE`); may be repeated", q.addPrecision)
	flags.Float64Var(&q.options.MinSQNR, "min-sqnr", 0, "choose each layer's precision so that every output reaches this SQNR in `dB`")
	flags.Int64Var(&q.options.MaxSize, "max-size", 0, "choose each layer's precision so that the file has at most this many `bytes`")
	flags.BoolVar(&q.options.SkipQualityCheck, "no-quality-check", false, "write the model even if an output is destroyed")
	registerFlagCompletion(cmd, "recipe", quantize.Recipes)
	registerFlagCompletion(cmd, "algorithm", quantize.Algorithms)
	registerFlagCompletion(cmd, "ranges", quantize.RangeEstimators)
	return cmd
}

// addPrecision parses a value of --precision. The layer's name may contain an equals sign.
func (q *quantizeCommand) addPrecision(value string) error {
	layer, precision, ok := strings.CutLast(value, "=")
	if !ok || layer == "" {
		return errors.New("expected LAYER=TYPE, such as 3=int16")
	}
	q.options.Precisions = append(q.options.Precisions, quantize.LayerPrecision{Layer: layer, Precision: quantize.Precision(precision)})
	return nil
}

// readRecipeFile loads the recipe if --recipe names a file, and returns the paths that it read.
func (q *quantizeCommand) readRecipeFile() (paths []string, err error) {
	const maxRecipeBytes = 16 << 20
	path := string(q.options.Recipe)
	if !strings.EqualFold(filepath.Ext(path), ".json") {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	q.options.RecipeJSON, err = io.ReadAll(io.LimitReader(file, maxRecipeBytes+1))
	if len(q.options.RecipeJSON) > maxRecipeBytes {
		return nil, fmt.Errorf("%s: the recipe exceeds %d bytes", path, maxRecipeBytes)
	}
	return []string{path}, err
}

// callbackFlag is a flag that calls a function with each value.
type callbackFlag func(string) error

func (f callbackFlag) Set(value string) error { return f(value) }
func (callbackFlag) String() string           { return "" }
func (callbackFlag) Type() string             { return "string" }

// groupCalibrationArgs assigns each INPUT to the --signature before it. The first argument is the model.
func (q *quantizeCommand) groupCalibrationArgs(args []string) ([]calibrationGroup, error) {
	groups := []calibrationGroup{{}}
	nextArgIndex := 1
	afterCalibrate := false
	// The extra element assigns the arguments that follow the last flag.
	for _, flag := range append(q.calibrationFlags, calibrationFlag{precedingArgCount: len(args)}) {
		last := &groups[len(groups)-1]
		if flag.precedingArgCount > nextArgIndex {
			if !afterCalibrate {
				return nil, fmt.Errorf("%s follows no --calibrate", args[nextArgIndex])
			}
			last.args = append(last.args, args[nextArgIndex:flag.precedingArgCount]...)
			nextArgIndex = flag.precedingArgCount
		}
		afterCalibrate = !flag.isSignature
		if flag.isSignature {
			groups = append(groups, calibrationGroup{signature: flag.value})
		} else if flag.value != "" {
			last.args = append(last.args, flag.value)
		}
	}
	// A single --signature may also come last.
	if len(groups) == 2 && len(groups[1].args) == 0 {
		groups[0].args, groups[1].args = nil, groups[0].args
	}
	if len(groups[0].args) == 0 {
		groups = groups[1:]
	}
	for _, group := range groups {
		if len(group.args) == 0 {
			return nil, fmt.Errorf("--signature %s has no --calibrate", group.signature)
		}
	}
	return groups, nil
}

func (q *quantizeCommand) checkFlags(cmd *cobra.Command, groups []calibrationGroup) error {
	switch {
	case q.options.Recipe == "":
		return fmt.Errorf("--recipe is required: %s", strings.Join(quantize.Recipes(), ", "))
	case isDirectory(q.outputPath):
		return fmt.Errorf("%s is a directory: -o takes the file to write", q.outputPath)
	case q.outputPath == "":
		return errors.New("-o is required: it names the file to write")
	case cmd.Flags().Changed("block-size") && q.options.BlockSize == 0:
		return errors.New("--block-size must be a positive multiple of 32, got 0")
	case cmd.Flags().Changed("min-sqnr") && q.options.MinSQNR == 0, cmd.Flags().Changed("max-size") && q.options.MaxSize == 0:
		return errors.New("--min-sqnr and --max-size must be positive, got 0")
	}
	if err := q.options.Check(); err != nil {
		return err
	}
	if len(groups) > 0 {
		return nil
	}
	if q.options.NeedsCalibration() {
		return fmt.Errorf("%s with these options needs calibration data: give --calibrate INPUT", q.options.Recipe)
	}
	for _, name := range []string{"shape", "mean", "std", "integers", "header", "reset-state", "numerics", "isa"} {
		if cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is for calibration, and requires --calibrate", name)
		}
	}
	return nil
}

func (q *quantizeCommand) run(cmd *cobra.Command, args []string) error {
	recipeFiles, err := q.readRecipeFile()
	if err != nil {
		return err
	}
	groups, err := q.groupCalibrationArgs(args)
	if err == nil {
		err = q.checkFlags(cmd, groups)
	}
	if err != nil {
		return newUsageError(cmd, err)
	}
	parsed, err := interp.ReadModel(args[0], interp.WithBundleModel(q.model.bundleModel))
	if err != nil {
		return err
	}
	options := q.options
	options.FloatInputs = options.FloatInputs || q.floatIO
	options.FloatOutputs = options.FloatOutputs || q.floatIO
	options.ResetState = q.inputs.resetState
	options.Workers = q.model.threads
	options.Compile = []interp.Option{interp.WithLimits(q.model.limits)}
	options.Progress = q.newProgressFunc("calibration step")
	inputFiles := append(recipeFiles, args[0])
	for _, group := range groups {
		model, err := q.model.compileModel(parsed, interp.WithSignature(group.signature))
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		set, err := q.inputs.open(q.console, model, group.args)
		if err != nil {
			return err
		}
		defer closeInputs(q.console, set)
		inputFiles = append(inputFiles, set.Files()...)
		options.Calibration = append(options.Calibration, quantize.FromFiles(model, set))
	}
	if err := atomicfile.CheckOverwrite([]string{q.outputPath}, inputFiles); err != nil {
		return err
	}
	result, err := quantize.Quantize(cmd.Context(), parsed, options)
	if qualityErr, ok := errors.AsType[*quantize.QualityError](err); ok {
		return q.reportQualityError(qualityErr)
	}
	if err != nil {
		return err
	}
	if err := memlimit.Check(result.Model.EstimateMarshalBytes()); err != nil {
		return err
	}
	data, err := result.Model.Marshal()
	if err != nil {
		return err
	}
	if err := cmd.Context().Err(); err != nil {
		return err
	}
	if err := atomicfile.WriteFile(q.outputPath, data); err != nil {
		return err
	}
	return q.printReport(args[0], result, len(data))
}
