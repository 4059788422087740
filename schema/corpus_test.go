package schema

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
)

// listSharedModels returns the paths of the public models in the shared test data directory.
func listSharedModels(t testing.TB) []string {
	t.Helper()
	corpus, _ := filepath.Glob(shared.Path(t, "corpus/*/model.tflite"))
	singleOp, _ := filepath.Glob(shared.Path(t, "single-op/*.tflite"))
	return append(corpus, singleOp...)
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func BenchmarkParse(b *testing.B) {
	data := readFile(b, shared.Path(b, "corpus/mobilenet_v2_int8/model.tflite"))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Parse(data); err != nil {
			b.Fatal(err)
		}
	}
}

func TestSharedModelsRoundTrip(t *testing.T) {
	for _, path := range listSharedModels(t) {
		t.Run(path, func(t *testing.T) {
			model, err := Parse(readFile(t, path))
			if err != nil {
				t.Fatal(err)
			}
			checkRoundTrip(t, model, maxInlineBytes)
			checkRoundTrip(t, model, 0)
		})
	}
}
