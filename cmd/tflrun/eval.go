package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/atomicfile"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp/eval"
)

// maxListedClasses is the number of classes that the report lists without --classes.
const maxListedClasses = 20

type evalCommand struct {
	*console
	model  *modelFlags
	inputs *inputFlags

	options              eval.Options
	thresholds           eval.Thresholds
	floatPath, junitPath string
	listsAllClasses      bool
}

func newEvalCommand(c *console) *cobra.Command {
	e := &evalCommand{console: c}
	cmd := &cobra.Command{
		Use:   "eval MODEL INPUT... [--truth FILE]",
		Short: "Measure a classifier's top-1 and top-5 accuracy",
		Long: `Run a classifier over a data set, and compare its top classes with the true ones, overall and by class.

Without --truth, the directory of each file names its class.`,
		Example: `  tflrun eval int8.tflite photos/ --float float.tflite --max-top1-drop 1%
  tflrun eval int8.tflite images.npy --truth labels.npy --min-top1 90% --junit accuracy.xml`,
		Args: requireArgCount(2, -1),
		RunE: func(cmd *cobra.Command, args []string) error { return e.run(cmd.Context(), args[0], args[1:]) },
	}
	e.model = addModelFlags(cmd)
	e.inputs = addInputFlags(cmd, e.model).addResetFlag()
	e.inputs.options.SplitBatches = true
	flags := cmd.Flags()
	flags.StringVar(&e.options.TruthFile, "truth", "", "read the true classes from this `file`: .npy, or text with a class, or a file and its class, on each line")
	flags.IntVar(&e.options.TruthOffset, "truth-offset", 0, "add `N` to the truth's class numbers, such as 1 if the model's class 0 is the background")
	flags.StringVar(&e.options.LabelFile, "labels", "", "read the model's class labels from this `file` (default: those that it embeds)")
	flags.StringVar(&e.floatPath, "float", "", "also evaluate this float `model`")
	flags.BoolVar(&e.listsAllClasses, "classes", false, fmt.Sprintf("list every class, not only the %d worst", maxListedClasses))
	flags.StringVar(&e.junitPath, "junit", "", "write the threshold checks as JUnit XML to this `file`")
	flags.Var(thresholdFlag{&e.thresholds.MinTop1, true}, "min-top1", "exit with status 1 if top-1 accuracy is below this `fraction`, such as 0.9 or 90%")
	flags.Var(thresholdFlag{&e.thresholds.MinTop5, true}, "min-top5", "exit with status 1 if top-5 accuracy is below this `fraction`")
	flags.Var(thresholdFlag{&e.thresholds.MaxTop1Drop, true}, "max-top1-drop", "exit with status 1 if top-1 accuracy is more than this `fraction` below that of --float")
	return cmd
}

func (e *evalCommand) run(ctx context.Context, path string, args []string) error {
	switch {
	case e.thresholds.MaxTop1Drop != nil && e.floatPath == "":
		return errors.New("--max-top1-drop requires --float")
	case e.junitPath == "-":
		return errors.New("--junit takes a file, since stdout has the results")
	}
	if err := checkReportPath("junit", e.junitPath); err != nil {
		return err
	}
	model, err := e.model.openModel(path, e.model.selectBundleModel(path, e.floatPath))
	if err == nil && e.floatPath != "" {
		e.options.Reference, err = e.model.openModel(e.floatPath, e.model.selectBundleModel(e.floatPath, path))
	}
	if err != nil {
		return err
	}
	set, err := e.inputs.open(e.console, model, args)
	if err != nil {
		return err
	}
	defer closeInputs(e.console, set)
	inputFiles := append([]string{path, e.floatPath, e.options.TruthFile, e.options.LabelFile}, set.Files()...)
	if err := atomicfile.CheckOverwrite([]string{e.junitPath}, inputFiles); err != nil {
		return err
	}
	e.options.WorkerCount = e.model.threads
	e.options.ResetState = e.inputs.resetState
	e.options.Progress = e.newProgressFunc("step")
	report, err := eval.Run(ctx, model, set, e.options)
	if err != nil {
		return err
	}
	for _, note := range report.Notes {
		e.notef("%s", note)
	}
	missed := report.CheckThresholds(e.thresholds)
	if e.json {
		err = e.printJSON(struct {
			*eval.Report
			Missed []string `json:"missed_thresholds"`
		}{report, missed})
	} else {
		e.printReport(report)
	}
	writeJUnit := func(w io.Writer) error { return report.WriteJUnit(w, path, e.thresholds) }
	return cmp.Or(err, e.saveReport(e.junitPath, writeJUnit), newThresholdError(missed))
}

func formatAccuracyCells(result eval.Result) []any {
	cells := []any{result.ItemCount, formatPercent(result.Top1), formatPercent(result.Top5)}
	if result.Reference != nil {
		cells = append(cells, formatPercent(result.Reference.Top1), formatPercent(result.Reference.Top5))
	}
	return cells
}

func (e *evalCommand) printReport(report *eval.Report) {
	e.printf("Top-1 accuracy %.2f%%, top-5 %.2f%%, over %s.\n", 100*report.Top1, 100*report.Top5, text.FormatCount(report.ItemCount, "sample", "samples"))
	rows := [][]any{nil, {"class", "samples", "top-1", "top-5"}}
	if reference := report.Reference; reference != nil {
		e.printf("The float model: top-1 %.2f%%, top-5 %.2f%%. Top-1 changes by %+.2f points.\n",
			100*reference.Top1, 100*reference.Top5, 100*(report.Top1-reference.Top1))
		rows[1] = append(rows[1], "float top-1", "float top-5")
	}
	classes := report.Classes
	if len(classes) > maxListedClasses && !e.listsAllClasses {
		classes = slices.SortedStableFunc(slices.Values(classes), func(a, b eval.ClassResult) int { return cmp.Compare(a.Top1, b.Top1) })[:maxListedClasses]
	}
	for _, class := range classes {
		name := fmt.Sprintf("%d %s", class.Index, truncateName(class.Label, maxNameWidth))
		rows = append(rows, append([]any{name}, formatAccuracyCells(class.Result)...))
	}
	e.printColumns("<>>>>>", rows)
	if len(classes) < len(report.Classes) {
		e.printf("These are the worst of %d classes; --classes lists all.\n", len(report.Classes))
	}
}
