package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp/golden"
)

type goldenCommand struct {
	*console
	caseFlags
	recording golden.Recording
	directory string
	noEdges   bool
	cuts      []string
}

func newGoldenCommand(c *console) *cobra.Command {
	g := &goldenCommand{console: c}
	cmd := &cobra.Command{
		Use:   "golden MODEL [INPUT...] -o CASE",
		Short: "Record a conformance case",
		Long: `Record a model's outputs and layer checksums, with the numerics of the runtime that --numerics names.

Without INPUT the inputs are seeded random values followed by edge values, or those that CASE already has.
Recording another profile into the same CASE adds its directory and keeps the others.

In place of MODEL, an existing case, or a directory or zip file of cases, is recorded again with its own inputs.`,
		Example: `  tflrun golden model.tflite -o case
  tflrun golden model.tflite -o case --numerics tflm --layers --format c,raw
  tflrun golden model.tflite frames.npy -o frames --requantization --cut 3
  tflrun golden model.tflite -o kernels --numerics tflm --cut all --format c
  tflrun golden CONV_2D.zip -o kernels --numerics tflm --format c`,
		Args: requireArgCount(1, -1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if g.directory == "" {
				return newUsageError(cmd, errors.New("-o is required: it names the case's directory"))
			}
			if cmd.Flags().Changed("c-prefix") && !slices.Contains(g.recording.Formats, golden.FormatC) {
				return errors.New("--c-prefix applies to the C header, so it requires --format c")
			}
			if err := g.parseCuts(); err != nil {
				return newUsageError(cmd, err)
			}
			if isCasePath(args[0]) {
				return g.exportCases(cmd.Context(), args[0], args[1:])
			}
			return g.run(cmd.Context(), args[0], args[1:])
		},
	}
	flags := cmd.Flags()
	r := &g.recording
	flags.SortFlags = false
	flags.StringVarP(&g.directory, "output", "o", "", "write the case to the directory `CASE`")
	flags.BoolVar(&r.Force, "force", false, "replace the profile's results or, if the model or inputs differ, the entire case")
	flags.BoolVar(&r.Layers, "layers", false, "add every operator's outputs")
	flags.BoolVar(&r.Requantization, "requantization", false, "add each layer's multipliers, shifts and activation range")
	flags.StringSliceVar(&r.Formats, "format", nil, "also write the arrays in these `formats`: "+strings.Join(golden.Formats(), ", "))
	flags.StringVar(&r.Prefix, "c-prefix", "golden", "start the identifiers in the C header with this `prefix`")
	flags.StringSliceVar(&g.cuts, "cut", nil, "also extract each operator with one of these `indices`, or all, as a separate case")
	flags.BoolVar(&g.noEdges, "no-edges", false, "without INPUT, use only random values and no edge values")
	g.caseFlags = addCaseFlags(cmd)
	g.inputs.addRandomFlags(8)
	registerFlagCompletion(cmd, "format", golden.Formats)
	return cmd
}

func (g *goldenCommand) parseCuts() error {
	for _, cut := range g.cuts {
		if cut == "all" {
			g.recording.ExtractAll = true
			continue
		}
		index, err := strconv.Atoi(strings.TrimSpace(cut))
		if err != nil {
			return fmt.Errorf("--cut takes operator indices or all, not %q", cut)
		}
		g.recording.ExtractOperators = append(g.recording.ExtractOperators, index)
	}
	return nil
}

func (g *goldenCommand) buildRecording() (r golden.Recording, err error) {
	r = g.recording
	r.Profile = g.model.numerics
	r.Version = version
	r.Compile, err = g.buildEngineOptions()
	return r, err
}

// printNotes starts each note with prefix.
func (g *goldenCommand) printNotes(prefix string, recorded *golden.RecordResult) {
	for _, note := range recorded.Notes {
		g.notef("%s%s", prefix, note)
	}
	if len(recorded.Removed) > 0 {
		g.notef("%sremoved the results of %s, which belonged to the replaced case", prefix, strings.Join(recorded.Removed, ", "))
	}
}

func (g *goldenCommand) run(ctx context.Context, path string, args []string) error {
	c, err := g.buildCase(ctx, path, args)
	if err != nil {
		return err
	}
	r, err := g.buildRecording()
	if err != nil {
		return err
	}
	r.InputFiles = slices.Concat(g.inputFiles, g.model.state.initFiles)
	// A case stores its model unchanged, so rewriting the case's own model file loses nothing.
	if !isSameFile(path, filepath.Join(g.directory, "model.tflite")) {
		r.InputFiles = append(r.InputFiles, path)
	}
	r.Progress = g.newProgressFunc("step")
	recorded, err := c.Record(ctx, g.directory, r)
	if err != nil {
		return err
	}
	g.printNotes("", recorded)
	if g.json {
		return g.printJSON(map[string]any{
			"case": g.directory, "profile": r.Profile, "steps": c.Manifest.Steps, "seed": c.Manifest.Seed,
			"kept": append([]string{}, recorded.Kept...), "removed": append([]string{}, recorded.Removed...),
		})
	}
	keptSuffix := ""
	if len(recorded.Kept) > 0 {
		keptSuffix = ", beside " + strings.Join(recorded.Kept, ", ")
	}
	g.printf("%s: recorded %s of %s%s\n", g.directory, text.FormatCount(c.Manifest.Steps, "step", "steps"), r.Profile, keptSuffix)
	return nil
}

func (g *goldenCommand) buildCase(ctx context.Context, path string, args []string) (*golden.Case, error) {
	file, model, err := g.openModel(path)
	if err != nil {
		return nil, err
	}
	if len(args) > 0 && g.noEdges {
		return nil, errors.New("--no-edges applies to random inputs, so it cannot be combined with an INPUT")
	}
	if len(args) > 0 {
		return g.readCase(ctx, g.console, file, model, args)
	}
	if existing := g.findReusableCase(file); existing != nil {
		g.notef("no INPUT given: using the inputs of %s", g.directory)
		return existing, nil
	}
	// Opening the set checks the flags and prints how the inputs are generated.
	set, err := g.inputs.open(g.console, model, nil)
	if err != nil {
		return nil, err
	}
	set.Close()
	c, err := golden.RandomCase(ctx, file, model, g.inputs.steps, g.inputs.seed, !g.noEdges)
	if err == nil {
		c.Manifest.ResetState = g.inputs.resetState
	}
	return c, err
}

// caseInputFlags lists the flags that affect the inputs of a new case.
var caseInputFlags = append([]string{"steps", "seed", "no-edges", "shape", "signature", "reset-state", "integers", "header", "mean", "std"}, stateFlagNames...)

// findReusableCase returns the case in the output directory if it has this model file and no flag requests other inputs.
func (g *goldenCommand) findReusableCase(file []byte) *golden.Case {
	if slices.ContainsFunc(caseInputFlags, g.inputs.flags.Changed) {
		return nil
	}
	existing, err := golden.Open(g.directory)
	if err == nil && bytes.Equal(existing.Model, file) && existing.Manifest.Steps > 0 && len(existing.Profiles()) > 0 {
		return existing
	}
	return nil
}

// isCasePath reports whether path is a directory or a zip file, as opposed to a model.
func isCasePath(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (info.IsDir() || strings.EqualFold(filepath.Ext(path), ".zip"))
}

// exportCases records the cases at source again.
func (g *goldenCommand) exportCases(ctx context.Context, source string, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%s holds cases with their own inputs, so INPUT does not apply", source)
	}
	if index := slices.IndexFunc(caseInputFlags, g.inputs.flags.Changed); index >= 0 {
		return fmt.Errorf("%s holds cases with their own inputs, so --%s does not apply", source, caseInputFlags[index])
	}
	r, err := g.buildRecording()
	if err != nil {
		return err
	}
	r.Progress = g.newProgressFunc("case")
	results, err := golden.Export(ctx, source, g.directory, r)
	directories := []string{}
	skippedCases := []string{}
	for _, result := range results {
		if result.Err != nil {
			g.notef("skipped %v", result.Err)
			skippedCases = append(skippedCases, result.Source)
		} else {
			g.printNotes(result.Directory+": ", result.Recorded)
			directories = append(directories, result.Directory)
		}
	}
	switch {
	case errors.Is(err, golden.ErrMismatch):
		return newMismatchError("%w; tflrun verify shows the differences", err)
	case err != nil:
		return err
	case g.json:
		return g.printJSON(map[string]any{"profile": r.Profile, "cases": directories, "skipped": skippedCases})
	}
	g.printf("%s: recorded %s of %s, and skipped %d\n", g.directory, text.FormatCount(len(directories), "case", "cases"), r.Profile, len(skippedCases))
	return nil
}
