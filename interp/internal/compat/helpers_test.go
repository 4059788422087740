package compat

import (
	"archive/zip"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// recordedCase is a case whose results come from the real runtimes.
type recordedCase struct {
	files fs.FS
	name  string
}

func (c recordedCase) readFile(name string) ([]byte, error) {
	return fs.ReadFile(c.files, path.Join(c.name, name))
}

func (c recordedCase) readModel() []byte { return must(c.readFile("model.tflite")) }

// hasResults reports whether the runtime of a profile ran the case correctly.
func (c recordedCase) hasResults(profile *pal.Profile) bool {
	_, err := fs.Stat(c.files, path.Join(c.name, profile.Name))
	return err == nil
}

func listCases(files fs.FS) (cases []recordedCase) {
	for _, name := range must(fs.Glob(files, "*/model.tflite")) {
		cases = append(cases, recordedCase{files: files, name: path.Dir(name)})
	}
	return cases
}

// listOperatorCases returns the cases of the operators that match a file name pattern.
func listOperatorCases(t *testing.T, pattern string) (cases []recordedCase) {
	for _, name := range must(filepath.Glob("../../../testdata/ops/" + pattern + ".zip")) {
		archive := must(zip.OpenReader(name))
		t.Cleanup(func() { _ = archive.Close() })
		cases = append(cases, listCases(archive)...)
	}
	return cases
}

func listCorpusCases(t *testing.T) []recordedCase {
	return listCases(os.DirFS(shared.Path(t, "corpus")))
}

// parseOperatorCase returns the model of the case OPERATOR_VARIANT_0.
func parseOperatorCase(t *testing.T, operator, variant string) *schema.Model {
	c := listOperatorCases(t, operator)[0]
	c.name = operator + "_" + variant + "_0"
	return must(schema.Parse(c.readModel()))
}
