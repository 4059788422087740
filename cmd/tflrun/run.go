package main

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/run"
)

type runCommand struct {
	*console
	model  *modelFlags
	inputs *inputFlags

	options   run.Options
	labelFile string
	topCount  int
	// topRequested reports that --top was given, which makes any output with the shape of class scores a classifier.
	topRequested bool
	// minScoreRequested reports that --min-score was given, which requires a detector.
	minScoreRequested bool
}

func newRunCommand(c *console) *cobra.Command {
	r := &runCommand{console: c}
	cmd := &cobra.Command{
		Use:   "run MODEL [INPUT...]",
		Short: "Run a model (the default command)",
		Long: `Run a model and summarize its outputs, or save them with -o.

An INPUT is a .npy, .npz, .bin, .csv or .wav file, an image, or a directory of these. Write NAME=INPUT to choose
which of the model's inputs it is for. A file with one more leading axis holds several samples (steps).`,
		Example: `  tflrun model.tflite input.npy
  tflrun model.tflite photo.jpg --mean 127.5 --std 127.5 --labels labels.txt
  tflrun detector.tflite street.jpg --resize letterbox --draw boxes.png
  tflrun yamnet.tflite speech.wav --top 1
  tflrun model.tflite ids=ids.npy mask=mask.npy -o out --dequantize
  tflrun model.tflite frames.npy --numerics tflm --dump tensors`,
		Args: requireArgCount(1, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r.topRequested = cmd.Flags().Changed("top")
			r.minScoreRequested = cmd.Flags().Changed("min-score")
			return r.run(cmd.Context(), args[0], args[1:])
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&r.options.OutputDirectory, "output", "o", "", "write output K to `DIR`/output_K.npy")
	flags.StringVar(&r.options.DumpDirectory, "dump", "", "write every operator's outputs to `DIR`/tensor_INDEX.npy")
	flags.BoolVar(&r.options.Dequantize, "dequantize", false, "write quantized tensors as float32, in files and JSON")
	flags.StringVar(&r.labelFile, "labels", "", "read class labels from this `file`, one per line (default: those that the model embeds)")
	flags.IntVar(&r.topCount, "top", 5, "show the top `N` classes")
	flags.Float32Var(&r.options.Draw.MinScore, "min-score", 0.5, "show and draw the detections with at least this `score`")
	flags.StringVar(&r.options.Draw.Path, "draw", "", "draw the detections on the image, and write it to this `path`: a .png or .jpg file, or a directory")
	r.model = addModelFlags(cmd)
	r.inputs = addInputFlags(cmd, r.model).addResetFlag().addRandomFlags(1)
	r.inputs.options.AllowEmpty = true
	return cmd
}

// runReport prints a run as a stream, so that its results need not fit in memory.
type runReport interface {
	// appendSample is a run.Options.Format.
	appendSample(buffer []byte, sample *inputs.Sample, it *interp.Interpreter) ([]byte, error)
	// printSuccess ends the report of a run that wrote files.
	printSuccess(files []string)
	// printFailure ends a report of which a part has been printed.
	printFailure(err error)
}

func (r *runCommand) run(ctx context.Context, modelPath string, args []string) error {
	if r.topCount < 0 {
		return fmt.Errorf("--top must not be negative, got %d", r.topCount)
	}
	if math.IsNaN(float64(r.options.Draw.MinScore)) {
		return errors.New("--min-score must be a number, not NaN")
	}
	model, err := r.model.openModel(modelPath, interp.WithDisposableInputs())
	if err != nil {
		return err
	}
	set, err := r.inputs.open(r.console, model, args)
	if err != nil {
		return err
	}
	defer closeInputs(r.console, set)
	report, err := r.newReport(model, set)
	if err != nil {
		return err
	}
	options := r.options
	options.WorkerCount = r.model.threads
	options.ResetState = r.inputs.resetState
	options.InputFiles = append([]string{modelPath, r.labelFile}, r.model.state.initFiles...)
	options.Format = report.appendSample
	options.Writer = r.console
	options.Progress = r.newProgressFunc("step")
	files, err := run.Run(ctx, model, set, options)
	if err == nil {
		report.printSuccess(files)
	} else if r.hasPrinted {
		report.printFailure(err)
	}
	return err
}

func (r *runCommand) newReport(model *interp.Model, set *inputs.Set) (runReport, error) {
	described, notes, err := run.DescribeOutputs(model, r.labelFile)
	for _, note := range notes {
		r.notef("%s", note)
	}
	if err != nil {
		return nil, err
	}
	r.options.Draw.Decoder, err = run.NewDetectionDecoder(described)
	if err != nil && r.minScoreRequested {
		return nil, fmt.Errorf("--min-score: %w", err)
	}
	outputs := make([]outputFormatter, len(described))
	for i, output := range described {
		outputs[i].Output = output
		if output.IsClassifier || r.topRequested && output.ClassCount > 1 {
			outputs[i].topCount = r.topCount
		}
	}
	if r.json {
		return &jsonReport{runCommand: r, model: model, set: set, outputs: outputs}, nil
	}
	return &textReport{runCommand: r, set: set, outputs: outputs}, nil
}
