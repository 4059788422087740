// Package benchmarks holds Go benchmarks of complete models and of single layers.
package benchmarks

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
)

func requireNoError(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// forEachCase runs a benchmark for each case in the directory $TFLRUN_CASES, or in the corpus if that is unset.
func forEachCase(b *testing.B, run func(b *testing.B, modelPath string, inputFiles []string)) {
	directory := os.Getenv("TFLRUN_CASES")
	if directory == "" {
		directory = shared.Path(b, "corpus")
	}
	modelPaths, err := filepath.Glob(filepath.Join(directory, "*", "model.tflite"))
	if err != nil || len(modelPaths) == 0 {
		b.Fatalf("no */model.tflite in directory %s (glob error: %v)", directory, err)
	}
	for _, modelPath := range modelPaths {
		b.Run(filepath.Base(filepath.Dir(modelPath)), func(b *testing.B) {
			// The second pattern sorts input_10 after input_9.
			var inputFiles []string
			for _, pattern := range []string{"input_?.npy", "input_??.npy"} {
				matches, err := filepath.Glob(filepath.Join(filepath.Dir(modelPath), pattern))
				requireNoError(b, err)
				inputFiles = append(inputFiles, matches...)
			}
			run(b, modelPath, inputFiles)
		})
	}
}

// benchmarkInvoke times model on the first sample of inputSet, and closes inputSet.
func benchmarkInvoke(b *testing.B, model *interp.Model, inputSet *inputs.Set) {
	defer inputSet.Close()
	interpreter, err := model.NewInterpreter()
	requireNoError(b, err)
	defer interpreter.Close()
	sample, err := inputSet.Next()
	requireNoError(b, err)
	requireNoError(b, sample.Fill(interpreter))
	ctx := b.Context()
	requireNoError(b, interpreter.Invoke(ctx))
	b.ReportAllocs()
	for b.Loop() {
		if err := interpreter.Invoke(ctx); err != nil {
			b.Fatal(err)
		}
	}
	var macCount int64
	for _, step := range interpreter.Steps() {
		macCount += step.MACs
	}
	b.ReportMetric(float64(macCount)*float64(b.N)/b.Elapsed().Seconds()/1e9, "GMAC/s")
}

func BenchmarkInvoke(b *testing.B) {
	forEachCase(b, func(b *testing.B, path string, inputFiles []string) {
		model, err := interp.Open(path)
		requireNoError(b, err)
		inputSet, err := inputs.Open(model, inputFiles, inputs.Options{})
		requireNoError(b, err)
		benchmarkInvoke(b, model, inputSet)
	})
}

func BenchmarkLoad(b *testing.B) {
	forEachCase(b, func(b *testing.B, path string, _ []string) {
		b.ReportAllocs()
		for b.Loop() {
			model, err := interp.Open(path)
			requireNoError(b, err)
			interpreter, err := model.NewInterpreter()
			requireNoError(b, err)
			interpreter.Close()
		}
	})
}
