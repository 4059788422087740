package interp_test

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/stress"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// These tests run the golden cases that real runtimes recorded. TFLRUN_NUMERICS, TFLRUN_ISA and TFLRUN_THREADS each restrict
// them to a comma-separated list.

func TestOperators(t *testing.T) {
	archives, err := filepath.Glob("../testdata/ops/*.zip")
	if err != nil || len(archives) == 0 {
		t.Fatal("no cases found:", err)
	}
	for _, name := range archives {
		t.Run(strings.TrimSuffix(filepath.Base(name), ".zip"), func(t *testing.T) {
			archive := must(zip.OpenReader(name))
			defer func() { _ = archive.Close() }()
			runGoldenCases(t, archive, true)
		})
	}
}

func TestCorpus(t *testing.T) {
	runGoldenCases(t, os.DirFS(shared.Path(t, "corpus")), false)
}

func TestDigits(t *testing.T) { runGoldenCases(t, os.DirFS("../testdata/digits"), false) }

func TestCases(t *testing.T) {
	dir := os.Getenv("TFLRUN_CASES")
	if dir == "" {
		t.Skip("TFLRUN_CASES is not set")
	}
	runGoldenCases(t, os.DirFS(dir), false)
}

func getEnvList(variable string, defaults ...string) []string {
	if list := os.Getenv(variable); list != "" {
		return strings.Split(list, ",")
	}
	return defaults
}

// runGoldenCases runs every case in files. With isStrict, a result that is close but not equal fails too.
func runGoldenCases(t *testing.T, files fs.FS, isStrict bool) {
	dirs := must(golden.Find(files))
	if len(dirs) == 0 {
		t.Fatal("no cases found")
	}
	for _, dir := range dirs {
		t.Run(dir, func(t *testing.T) {
			c := must(golden.Read(files, dir))
			var checkedOutputs [][]*npy.Array
			for _, profile := range getEnvList("TFLRUN_NUMERICS", interp.NumericsProfiles()...) {
				if expected := must(c.ReadExpected(profile)); expected != nil {
					threadCounts := []string{"1", "2"}
					if slices.ContainsFunc(checkedOutputs, func(outputs []*npy.Array) bool { return reflect.DeepEqual(outputs, expected.Outputs) }) {
						threadCounts = threadCounts[:1] // most profiles share their kernel with an earlier one
					}
					checkedOutputs = append(checkedOutputs, expected.Outputs)
					if err := (&goldenCase{c, expected, isStrict}).checkAllConfigurations(profile, threadCounts); err != nil {
						t.Errorf("%s %v", profile, err)
					}
				}
			}
		})
	}
}

type goldenCase struct {
	*golden.Case
	expected *golden.Expected
	isStrict bool
}

// checkAllConfigurations returns the first failure on any instruction set and number of threads, or with disposable inputs.
func (r *goldenCase) checkAllConfigurations(profile string, threadCounts []string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	isas := getEnvList("TFLRUN_ISA", interp.ISAs()...)
	for _, isa := range isas {
		// The portable kernels take seconds on a large model, so the smaller ones cover their other profiles.
		const largeModelBytes = 512 << 10
		if isa == "portable" && len(isas) > 1 && len(r.Model) > largeModelBytes && profile != "reference" {
			continue
		}
		isaThreadCounts := threadCounts
		if isa == "portable" && len(isas) > 1 {
			isaThreadCounts = threadCounts[len(threadCounts)-1:] // it takes most of the time, and the other sets cover both counts
		}
		for _, threads := range getEnvList("TFLRUN_THREADS", isaThreadCounts...) {
			var count int
			must(fmt.Sscan(threads, &count))
			model, err := r.Compile(profile, interp.WithISA(isa), interp.WithThreads(count))
			if err == nil {
				err = r.checkModel(model, true)
			}
			if err != nil {
				return fmt.Errorf("on %s, %s threads: %w", isa, threads, err)
			}
		}
	}
	model, err := r.Compile(profile, interp.WithDisposableInputs())
	if err == nil {
		err = r.checkModel(model, false)
	}
	if err != nil {
		return fmt.Errorf("with disposable inputs: %w", err)
	}
	return nil
}

// checkModel compares the outputs with golden.Case.Check, and adds the invariants of every model: inputs are preserved if
// keepsInputs is set, optimization changes no output, and Invoke does not allocate.
func (r *goldenCase) checkModel(model *interp.Model, keepsInputs bool) error {
	observed, err := model.NewObservedInterpreter(func(*interp.Observation) error { return nil })
	if err != nil {
		return err
	}
	defer observed.Close()
	afterSample := func(sample int, it *interp.Interpreter) error {
		for k, input := range r.Inputs {
			if keepsInputs && golden.Compare(toArray(it.Input(k)), input.At(sample), 0) != nil {
				return fmt.Errorf("input %d was modified", k)
			}
		}
		if err := cmp.Or(r.SetInputs(observed, sample), observed.Invoke(context.Background())); err != nil {
			return fmt.Errorf("observed interpreter: %w", err)
		}
		for k := range it.NumOutputs() {
			if err := golden.Compare(toArray(it.Output(k)), toArray(observed.Output(k)), 0); err != nil {
				return fmt.Errorf("optimization changes output %d: %w", k, err)
			}
		}
		if sample < r.expected.Outputs[0].Shape[0]-1 || !keepsInputs {
			return nil
		}
		return checkNoAllocation(it)
	}
	result := r.Check(context.Background(), model, r.expected, golden.Options{Strict: r.isStrict, AfterStep: afterSample})
	if !result.OK() {
		return errors.New(strings.Join(result.Details(), "\n"))
	}
	// No committed case of one operator has a value at a boundary of dynamic quantization, which alone needs more.
	if r.isStrict && len(model.Schema().Subgraphs[0].Operators) == 1 && result.MeasuredTolerance > 1e-4 {
		return fmt.Errorf("the outputs need a measured tolerance of %g", result.MeasuredTolerance)
	}
	return nil
}

func toArray(t *interp.Tensor) npy.Array {
	if t.Type() == schema.String {
		return *must(npy.NewStringArray(t.Shape(), must(t.Strings())))
	}
	return npy.Array{Type: t.Type(), Shape: t.Shape(), Data: t.Bytes()}
}

func checkNoAllocation(it *interp.Interpreter) error {
	var err error
	// The count covers the entire process, so the Go runtime's background work can inflate one attempt.
	for range 3 {
		if testing.AllocsPerRun(1, func() { err = it.Invoke(context.Background()) }) == 0 || stress.Enabled {
			return err
		}
	}
	return fmt.Errorf("Invoke allocates")
}
