package interp_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/interp/inputs"
)

// TestCorpusProfiles checks the outputs that further runtimes gave for the corpus models. cases/profiles/MODEL/PROFILE holds
// them, for the inputs in corpus/MODEL.
func TestCorpusProfiles(t *testing.T) {
	directories := must(filepath.Glob(shared.Path(t, "cases", "profiles", "*", "*")))
	if len(directories) == 0 {
		t.Fatal("cases/profiles has no output directories")
	}
	for _, directory := range directories {
		modelName, profile := filepath.Base(filepath.Dir(directory)), filepath.Base(directory)
		t.Run(modelName+"/"+profile, func(t *testing.T) {
			if !slices.Contains(interp.NumericsProfiles(), profile) {
				t.Skipf("there is no profile %q", profile)
			}
			c := must(golden.Open(shared.Path(t, "corpus", modelName)))
			model := must(c.Compile(profile))
			var outputFiles []string
			for i := range must(os.ReadDir(directory)) {
				outputFiles = append(outputFiles, filepath.Join(directory, fmt.Sprintf("output_%d.npy", i)))
			}
			expected := must(c.ReadResults(t.Context(), model, outputFiles, nil, inputs.Options{}))
			if result := c.Check(t.Context(), model, expected, golden.Options{}); !result.OK() {
				t.Error(strings.Join(result.Details(), "\n"))
			}
		})
	}
}
