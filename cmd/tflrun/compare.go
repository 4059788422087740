package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/atomicfile"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/compare"
	"github.com/tflrun/tflrun/schema"
)

type compareCommand struct {
	*console
	model  *modelFlags
	inputs *inputFlags

	floatPath, againstPath, againstNumerics string
	csvPath, htmlPath, junitPath            string
	worstCount, effectSampleCount           int
	layers                                  bool
	thresholds                              compare.Thresholds
}

func newCompareCommand(c *console) *cobra.Command {
	m := &compareCommand{console: c}
	cmd := &cobra.Command{
		Use:   "compare QUANT INPUT... [--float FLOAT]",
		Short: "Find where a quantized model loses accuracy",
		Long: `Run a quantized model and its float original over a data set, and show which layers harm the outputs most, why,
and which flags of quantize would fix them.

Without --float, the reference is the quantized graph itself in float, so the error of the weights is not included.`,
		Example: `  tflrun compare int8.tflite photos/ --float float.tflite --html report.html
  tflrun compare int8.tflite samples.npy --min-sqnr 20 --min-top1 98%
  tflrun compare int8.tflite samples.npy --numerics tflm --against-numerics xnnpack`,
		Args: requireArgCount(2, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := m.checkFlags(); err != nil {
				return err
			}
			if m.effectSampleCount == 0 && cmd.Flags().Changed("effect-steps") {
				m.effectSampleCount = -1 // The library's 0 is its default.
			}
			return m.run(cmd.Context(), args[0], args[1:])
		},
	}
	m.model = addModelFlags(cmd)
	m.inputs = addInputFlags(cmd, m.model).addResetFlag()
	m.inputs.options.SplitBatches = true
	flags := cmd.Flags()
	flags.StringVar(&m.floatPath, "float", "", "compare with this float `model`")
	flags.StringVar(&m.againstPath, "against", "", "compare with this `model`, which may be quantized too")
	flags.StringVar(&m.againstNumerics, "against-numerics", "", "use the rounding of this `runtime` for the reference; without another model, QUANT is its own reference")
	flags.IntVar(&m.worstCount, "worst", 5, "explain the `N` worst layers")
	flags.IntVar(&m.effectSampleCount, "effect-steps", 0, "measure each layer's effect on the outputs on `N` steps; 0 ranks layers by their own error (default up to 32)")
	flags.BoolVar(&m.layers, "layers", false, "list every layer")
	flags.StringVar(&m.csvPath, "csv", "", "write every metric to this `file`, or - for stdout")
	flags.StringVar(&m.htmlPath, "html", "", "write an HTML report to this `file`, or - for stdout")
	flags.StringVar(&m.junitPath, "junit", "", "write the threshold checks as JUnit XML to this `file`, or - for stdout")
	flags.Var(thresholdFlag{&m.thresholds.MinSQNR, false}, "min-sqnr", "exit with status 1 if the SQNR of an output, or of a channel group of one, is below this many `dB`")
	flags.Var(thresholdFlag{&m.thresholds.MinOwnSQNR, false}, "min-own-sqnr", "exit with status 1 if a layer's own (local) SQNR is below this many `dB`")
	flags.Var(thresholdFlag{&m.thresholds.MinCosine, true}, "min-cosine", "exit with status 1 if an output's cosine is below this `value`")
	flags.Var(thresholdFlag{&m.thresholds.MaxError, false}, "max-error", "exit with status 1 if an output's absolute error exceeds this `value`")
	flags.Var(thresholdFlag{&m.thresholds.MinTop1, true}, "min-top1", "exit with status 1 if top-1 agreement is below this `fraction`, such as 0.98 or 98%")
	cmd.MarkFlagsMutuallyExclusive("float", "against")
	registerFlagCompletion(cmd, "against-numerics", interp.NumericsProfiles)
	return cmd
}

// thresholdFlag sets an optional threshold. A fraction is at most 1, or 100%.
type thresholdFlag struct {
	limit      **float64
	isFraction bool
}

func (thresholdFlag) String() string { return "" }
func (thresholdFlag) Type() string   { return "number" }

func (t thresholdFlag) Set(text string) error {
	number, isPercent := strings.CutSuffix(text, "%")
	limit, err := strconv.ParseFloat(number, 64)
	if isPercent {
		limit /= 100
	}
	switch {
	case err != nil || math.IsNaN(limit) || isPercent && !t.isFraction:
		return errors.New("expected a number")
	case t.isFraction && limit > 1:
		return errors.New("expected at most 1, or a percentage such as 98%")
	}
	*t.limit = &limit
	return nil
}

// openReference opens the model to compare with, which is nil for the dequantized candidate, and returns its name for reports.
func (m *compareCommand) openReference(candidate *interp.Model, candidatePath string) (model *interp.Model, name string, err error) {
	path := cmp.Or(m.floatPath, m.againstPath)
	numerics := interp.WithNumerics(cmp.Or(m.againstNumerics, m.model.numerics))
	switch {
	case path != "":
		model, err = m.model.openModel(path, numerics, m.model.selectBundleModel(path, candidatePath))
		if err == nil && m.floatPath != "" && isQuantized(model) && !isQuantized(candidate) {
			err = fmt.Errorf("%s is quantized and the first model is not: swap the two, or use --against in place of --float", path)
		}
		return model, path, err
	case m.againstNumerics == "":
		return nil, "the dequantized model", nil
	}
	model, err = m.model.compileModel(candidate.Schema(), numerics)
	return model, "the same model under " + m.againstNumerics + " numerics", err
}

func isQuantized(model *interp.Model) bool {
	tensors := model.Schema().Subgraphs[model.Subgraph()].Tensors
	return slices.ContainsFunc(tensors, func(t *schema.Tensor) bool {
		_, _, integer := t.Type.Range()
		return integer && t.Quantization != nil
	})
}

func (m *compareCommand) run(ctx context.Context, path string, args []string) error {
	candidate, err := m.model.openModel(path, m.model.selectBundleModel(path, cmp.Or(m.floatPath, m.againstPath)))
	if err != nil {
		return err
	}
	reference, referenceName, err := m.openReference(candidate, path)
	if err != nil {
		return err
	}
	set, err := m.inputs.open(m.console, candidate, args)
	if err != nil {
		return err
	}
	defer closeInputs(m.console, set)
	reportPaths := slices.DeleteFunc(m.listReportPaths(), func(path string) bool { return path == "-" })
	if err := atomicfile.CheckOverwrite(reportPaths, append([]string{path, m.floatPath, m.againstPath}, set.Files()...)); err != nil {
		return err
	}
	r, err := compare.Run(ctx, candidate, reference, set, compare.Options{
		WorkerCount: m.model.threads, ResetState: m.inputs.resetState, Histograms: m.htmlPath != "", Limits: m.model.limits,
		EffectSampleCount: m.effectSampleCount, Progress: m.newProgressFunc("step"),
	})
	if err != nil {
		return err
	}
	missed := r.CheckThresholds(m.thresholds)
	// The results are printed first, so that a failure to write a file does not lose them.
	if err := m.printReport(r, missed); err != nil {
		return err
	}
	writeHTML := func(w io.Writer) error { return r.WriteHTML(w, path, referenceName) }
	writeJUnit := func(w io.Writer) error { return r.WriteJUnit(w, path, m.thresholds) }
	if err := cmp.Or(m.saveReport(m.csvPath, r.WriteCSV), m.saveReport(m.htmlPath, writeHTML), m.saveReport(m.junitPath, writeJUnit)); err != nil {
		return err
	}
	return newThresholdError(missed)
}

// newThresholdError returns nil if missed, the messages of the missed thresholds, is empty.
func newThresholdError(missed []string) error {
	switch len(missed) {
	case 0:
		return nil
	case 1:
		return newMismatchError("missed a threshold: %s", missed[0])
	}
	return newMismatchError("missed %d thresholds; the first: %s", len(missed), missed[0])
}

func (m *compareCommand) listReportPaths() []string {
	return []string{m.csvPath, m.htmlPath, m.junitPath}
}

// checkFlags validates the flags before any model is loaded.
func (m *compareCommand) checkFlags() error {
	switch {
	case m.worstCount < 0:
		return fmt.Errorf("--worst must not be negative, got %d", m.worstCount)
	case m.effectSampleCount < 0:
		return fmt.Errorf("--effect-steps must not be negative, got %d", m.effectSampleCount)
	case m.json && slices.Contains(m.listReportPaths(), "-"),
		isSamePath(m.csvPath, m.htmlPath), isSamePath(m.csvPath, m.junitPath), isSamePath(m.htmlPath, m.junitPath):
		return errors.New("--json, --csv, --html and --junit cannot write to the same destination")
	}
	return cmp.Or(checkReportPath("csv", m.csvPath), checkReportPath("html", m.htmlPath), checkReportPath("junit", m.junitPath))
}
