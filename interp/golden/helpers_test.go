package golden_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

// fixtureDir is a version 1 case whose results come from TensorFlow 2.19.1 and LiteRT.
const fixtureDir = "testdata/v1"

func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

// copyFixture returns a temporary copy of fixtureDir, in a directory named "case".
func copyFixture(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "case")
	panicOnError(os.CopyFS(dir, os.DirFS(fixtureDir)))
	return dir
}

func editFile(t *testing.T, dir, name string, edit func([]byte) []byte) {
	path := filepath.Join(dir, name)
	testfiles.WriteFile(t, path, edit(must(os.ReadFile(path))))
}

func replaceFirst(oldText, newText string) func([]byte) []byte {
	return func(content []byte) []byte { return bytes.Replace(content, []byte(oldText), []byte(newText), 1) }
}

func toggleLastBit(content []byte) []byte {
	content[len(content)-1] ^= 1
	return content
}

// readTree returns the content of every file under dir by relative path, and a placeholder for each hidden directory.
func readTree(dir string) map[string]string {
	files := map[string]string{}
	panicOnError(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = string(must(os.ReadFile(filepath.Join(dir, name))))
		} else if err == nil && name != "." && entry.Name()[0] == '.' {
			files[name] = "hidden"
		}
		return err
	}))
	return files
}

func newCaseFromFiles(t *testing.T, model *schema.Model, inputFiles ...string) *golden.Case {
	file := must(model.Marshal())
	compiled := must(interp.Compile(file))
	set := must(inputs.Open(compiled, inputFiles, inputs.Options{}))
	defer set.Close()
	return must(golden.NewCase(t.Context(), file, compiled, set))
}

func newRandomCase(t *testing.T, file []byte, stepCount int, seed uint64) *golden.Case {
	return must(golden.RandomCase(t.Context(), file, must(interp.Compile(file)), stepCount, seed, true))
}

// verifyReference verifies the case in dir, and returns the result of the reference profile, which is the first.
func verifyReference(t *testing.T, dir string, options golden.Options) golden.Result {
	return must(golden.Verify(t.Context(), []string{dir}, options))[0]
}

func assertResult(t *testing.T, result golden.Result, expectedStatus golden.Status, expectedText string) {
	t.Helper()
	if result.Status != expectedStatus || !strings.Contains(result.String(), expectedText) {
		t.Errorf("actual result: %v\nexpected status %s and the text %q", result, expectedStatus, expectedText)
	}
}
