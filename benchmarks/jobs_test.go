package benchmarks

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/run"
	"github.com/tflrun/tflrun/interp/serve"
)

// jobFunc processes one input file.
type jobFunc func(b *testing.B, path string, content []byte) error

// benchmarkJob times the job that prepare returns for a case's model, on each file that jobs.py has written and that
// matches pattern.
func benchmarkJob(b *testing.B, caseName, pattern string, prepare func(*interp.Model) (jobFunc, error)) {
	directory := os.Getenv("TFLRUN_JOB_INPUTS")
	if directory == "" {
		b.Skip("run python -m benchmarks.jobs, which writes the inputs")
	}
	model, err := interp.Open(filepath.Join(os.Getenv("TFLRUN_CASES"), caseName, "model.tflite"))
	requireNoError(b, err)
	job, err := prepare(model)
	requireNoError(b, err)
	paths, err := filepath.Glob(filepath.Join(directory, pattern))
	requireNoError(b, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		requireNoError(b, err)
		b.Run(filepath.Base(path), func(b *testing.B) {
			for b.Loop() {
				requireNoError(b, job(b, path, content))
			}
		})
	}
}

func BenchmarkJobPreprocess(b *testing.B) {
	benchmarkJob(b, "mobilenet_v2_int8", "*.jpg", func(model *interp.Model) (jobFunc, error) {
		it, err := model.NewInterpreter()
		requireNoError(b, err)
		loader, err := inputs.NewImageLoader(model, 0, inputs.Options{})
		return func(_ *testing.B, _ string, content []byte) error {
			_, err := loader.FillFromReader(it, bytes.NewReader(content))
			return err
		}, err
	})
}

func BenchmarkJobClassify(b *testing.B) {
	benchmarkJob(b, "mobilenet_v2_int8", "*.jpg", func(model *interp.Model) (jobFunc, error) {
		classifier, err := serve.NewClassifier(model, serve.Options{})
		return func(b *testing.B, _ string, content []byte) error {
			_, err := classifier.Classify(b.Context(), bytes.NewReader(content), 5)
			return err
		}, err
	})
}

func BenchmarkJobDetect(b *testing.B) {
	benchmarkJob(b, "ssd_mobilenet_uint8", "*.jpg", func(model *interp.Model) (jobFunc, error) {
		detector, err := serve.NewDetector(model, serve.Options{})
		return func(b *testing.B, _ string, content []byte) error {
			_, err := detector.Detect(b.Context(), bytes.NewReader(content), 0.5)
			return err
		}, err
	})
}

func BenchmarkJobAudio(b *testing.B) {
	benchmarkJob(b, "yamnet_int8", "*.wav", func(model *interp.Model) (jobFunc, error) {
		return func(b *testing.B, path string, _ []byte) error {
			set, err := inputs.Open(model, []string{path}, inputs.Options{})
			requireNoError(b, err)
			defer set.Close()
			_, err = run.Run(b.Context(), model, set, run.Options{})
			return err
		}, nil
	})
}
