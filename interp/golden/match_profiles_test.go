package golden_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/interp/inputs"
)

func TestRuntimeOfOutputsIsNamed(t *testing.T) {
	for _, name := range []string{"tiny_ad_int8", "tiny_resnet_int8"} {
		c := must(golden.Open(shared.Path(t, "corpus", name)))
		model := must(c.Compile("tflm"))
		dir := shared.Path(t, "cases", "profiles", name)
		for _, entry := range must(os.ReadDir(dir)) {
			profile := entry.Name()
			if !slices.Contains(interp.NumericsProfiles(), profile) {
				continue
			}
			expected := must(c.ReadResults(t.Context(), model, []string{filepath.Join(dir, profile)}, nil, inputs.Options{}))
			result := c.Check(t.Context(), model, expected, golden.Options{})
			// tflm-single is the closest relative of tflm.
			index := slices.Index(result.Matches, profile)
			if index < 0 || profile == "tflm-single" && index != 0 {
				t.Errorf("%s: the outputs of %s match %v", name, profile, result.Matches)
			}
		}
	}
}
