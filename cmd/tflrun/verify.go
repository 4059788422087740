package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/atomicfile"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

type verifyCommand struct {
	*console
	caseFlags
	options         golden.Options
	tolerance       float64
	outputs, layers []string
	dumpIntegers    string
	logOptions      inputs.LogOptions
	junitPath       string
	verbose         bool
}

func newVerifyCommand(c *console) *cobra.Command {
	v := &verifyCommand{console: c}
	cmd := &cobra.Command{
		Use:   "verify CASE...",
		Short: "Replay cases, or check another runtime's results",
		Long: `Replay every case in or under the given directories or zip archives, under each profile that it has results for.

With --outputs or --layers, check the results of firmware, an NPU or another runtime for one CASE, or for a MODEL and
its INPUT files. These results are .npy, .npz or .bin files, or the text that a device printed, named output_K
and tensor_INDEX. With --layers, each operator also runs on the inputs that it had on the device.`,
		Example: `  tflrun verify cases --junit report.xml
  tflrun verify case --numerics tflm --outputs uart.log
  tflrun verify model.tflite input.npy --outputs output.bin --layers dump`,
		Args: requireArgCount(1, -1),
		RunE: func(cmd *cobra.Command, args []string) error { return v.run(cmd.Context(), args) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&v.outputs, "outputs", nil, "check the outputs in this `[NAME=]PATH`, a file or a directory; may be repeated")
	flags.StringArrayVar(&v.layers, "layers", nil, "check the layer dumps or layers.tsv in this `[NAME=]PATH`; may be repeated")
	flags.StringVar(&v.dumpIntegers, "dump-integers", "", "interpret the integers of --outputs and --layers in this `mode`, as --integers does")
	flags.IntVar(&v.logOptions.Base, "dump-base", 0, "read the numbers of an ambiguous log in this `base`: 8, 10 or 16")
	flags.StringVar(&v.logOptions.Prefix, "dump-prefix", "", "read only the numbers that follow this `text` in a log")
	flags.IntVar(&v.logOptions.ValuesPerStep, "dump-values", 0, "a log has the first `N` values of each step")
	flags.Float64Var(&v.tolerance, "tolerance", 0, "let floats differ by this `fraction` of a tensor's largest magnitude (default: measured on the model)")
	flags.Uint64Var(&v.options.IntegerTolerance, "int-tolerance", 0, "let integers differ by `N`, and skip checksums")
	flags.BoolVar(&v.options.Strict, "strict", false, "fail on a case that is skipped or only close")
	flags.StringVar(&v.junitPath, "junit", "", "write JUnit XML to this `file`")
	flags.BoolVarP(&v.verbose, "verbose", "v", false, "list every result")
	v.caseFlags = addCaseFlags(cmd)
	numerics, threads := flags.Lookup("numerics"), flags.Lookup("threads")
	numerics.Usage = "check only these `runtimes`:" + formatProfileList() +
		"(default: all that a case has; reference for --outputs and --layers)"
	numerics.DefValue = ""
	threads.Usage = "use `N` threads for each case (default 1, with cases in parallel)"
	return cmd
}

func (v *verifyCommand) run(ctx context.Context, args []string) (err error) {
	if v.junitPath == "-" {
		return errors.New("--junit takes a file, since stdout has the results")
	}
	if err := checkReportPath("junit", v.junitPath); err != nil {
		return err
	}
	if v.inputs.flags.Changed("tolerance") {
		v.options.Tolerance = &v.tolerance
		if !(v.tolerance >= 0) || math.IsInf(v.tolerance, 0) {
			return fmt.Errorf("--tolerance must be finite and not negative, got %v", v.tolerance)
		}
	}
	if v.inputs.flags.Changed("numerics") {
		v.options.Profiles = strings.Split(v.model.numerics, ",")
		v.model.numerics = v.options.Profiles[0]
	}
	v.model.threads = cmp.Or(v.model.threads, 1)
	if v.options.Compile, err = v.buildEngineOptions(); err != nil {
		return err
	}
	var report golden.Report
	if len(v.outputs)+len(v.layers) > 0 {
		report, err = v.checkResults(ctx, args)
	} else {
		report, err = v.replayCases(ctx, args)
	}
	if report == nil {
		return err
	}
	return cmp.Or(v.printReport(report), err, getVerifyError(report))
}

// rejectInputFlags rejects the flags whose settings a case defines itself, and extraFlags.
func (v *verifyCommand) rejectInputFlags(extraFlags ...string) error {
	for _, flag := range slices.Concat(extraFlags, stateFlagNames, []string{"bundle-model", "signature", "shape", "reset-state", "integers", "mean", "std"}) {
		if v.inputs.flags.Changed(flag) {
			return fmt.Errorf("--%s does not apply to a CASE, which is replayed as it was recorded", flag)
		}
	}
	return nil
}

// checkJUnitPath fails if the JUnit report would replace a file of the cases under casePaths, or one of inputFiles.
func (v *verifyCommand) checkJUnitPath(casePaths []string, inputFiles ...string) error {
	if v.junitPath == "" {
		return nil
	}
	caseFiles, err := golden.ListFiles(casePaths)
	if err != nil {
		return err
	}
	return atomicfile.CheckOverwrite([]string{v.junitPath}, slices.Concat(caseFiles, inputFiles))
}

func (v *verifyCommand) replayCases(ctx context.Context, paths []string) (golden.Report, error) {
	if strings.HasSuffix(paths[0], ".tflite") && !isDirectory(paths[0]) {
		return nil, fmt.Errorf("%w: give the directory of a case, or check results for %s with --outputs or --layers", golden.ErrNothingToCheck, paths[0])
	}
	if err := v.rejectInputFlags("dump-integers", "dump-base", "dump-prefix", "dump-values", "header"); err != nil {
		return nil, err
	}
	if err := v.checkJUnitPath(paths); err != nil {
		return nil, err
	}
	v.options.Progress = v.newProgressFunc("case")
	return golden.Verify(ctx, paths, v.options)
}

func (v *verifyCommand) checkResults(ctx context.Context, args []string) (golden.Report, error) {
	if len(v.options.Profiles) > 1 {
		return nil, errors.New("--outputs and --layers are checked under one profile; a mismatch names any other that they match")
	}
	c, err := v.openCase(ctx, args)
	if err != nil {
		return nil, err
	}
	model, err := c.Compile(v.model.numerics, v.options.Compile...)
	if err != nil {
		return nil, err
	}
	options := inputs.Options{Integers: inputs.Integers(v.dumpIntegers), Header: v.inputs.options.Header, Log: v.logOptions, MaxBytes: v.model.limits.Memory}
	// Messages about these files must name the flag that applies to them.
	option.Integers.SetFlag("--dump-integers")
	expected, err := c.ReadResults(ctx, model, v.outputs, v.layers, options)
	useFlagNames()
	if err != nil {
		return nil, err
	}
	var casePaths []string
	if isDirectory(args[0]) {
		casePaths = args[:1]
	}
	if err := v.checkJUnitPath(casePaths, slices.Concat(args[:1], v.inputFiles, expected.Files)...); err != nil {
		return nil, err
	}
	for _, note := range expected.Notes {
		v.notef("%s", note)
	}
	result := c.Check(ctx, model, expected, v.options)
	result.Case = args[0]
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return golden.Report{result}, nil
}

func (v *verifyCommand) openCase(ctx context.Context, args []string) (*golden.Case, error) {
	if !isDirectory(args[0]) {
		file, model, err := v.openModel(args[0])
		if err != nil {
			return nil, err
		}
		return v.readCase(ctx, v.console, file, model, args[1:])
	}
	if len(args) > 1 {
		return nil, errors.New("--outputs and --layers require one CASE, or a MODEL and its INPUT files; repeat the flag for each file")
	}
	if err := v.rejectInputFlags(); err != nil {
		return nil, err
	}
	c, err := golden.Open(args[0])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", args[0], err)
	}
	return c, nil
}

// maxListedResults is how many results of each status are listed without --verbose.
const maxListedResults = 20

func (v *verifyCommand) printReport(report golden.Report) error {
	statuses := []golden.Status{golden.Passed, golden.Close, golden.Skipped, golden.Failed, golden.Errored}
	if v.json {
		document := map[string]any{"results": report}
		for _, status := range statuses {
			document[string(status)] = report.Count(status)
		}
		return cmp.Or(v.printJSON(document), v.saveReport(v.junitPath, report.WriteJUnit))
	}
	var counts []string
	for _, status := range statuses {
		count, listedCount := report.Count(status), 0
		if count > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", count, status))
		}
		if status == golden.Passed && count > maxListedResults && !v.verbose {
			continue
		}
		for _, result := range report {
			if result.Status == status && (listedCount < maxListedResults || v.verbose) {
				listedCount++
				// Of many cases, only the summaries are readable.
				if len(report) == 1 || v.verbose {
					v.printLayerTable(result)
				}
				v.print([]byte(result.String() + "\n"))
			}
		}
		if listedCount < count {
			v.printf("... and %d more %s; --verbose lists all\n", count-listedCount, status)
		}
	}
	cases := slices.CompactFunc(slices.Clone(report), func(a, b golden.Result) bool { return a.Case == b.Case })
	v.printf("%s, %s: %s\n", text.FormatCount(len(cases), "case", "cases"), text.FormatCount(len(report), "check", "checks"), strings.Join(counts, ", "))
	return v.saveReport(v.junitPath, report.WriteJUnit)
}

// getVerifyError chooses the exit status: an invalid file takes precedence over a mismatch, and a mismatch over an
// unsupported model.
func getVerifyError(report golden.Report) error {
	erroredCount, failedCount := report.Count(golden.Errored), report.Count(golden.Failed)
	unsupportedCount := 0
	for _, result := range report {
		if errors.Is(result.Err, schema.ErrUnsupported) {
			unsupportedCount++
		}
	}
	switch {
	case erroredCount > unsupportedCount:
		return fmt.Errorf("%d of %d checks could not be run", erroredCount, len(report))
	case failedCount > 0:
		return newMismatchError("%d of %d checks failed", failedCount, len(report))
	case unsupportedCount > 0:
		return schema.Unsupportedf("%d of %d checks need an unsupported feature or exceed a limit", unsupportedCount, len(report))
	}
	return nil
}
