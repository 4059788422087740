// Package shared finds the public models that are stored in a directory next to the repository.
package shared

import (
	"os"
	"path/filepath"
	"testing"
)

// Path returns a path under ../shared, relative to the repository's root. Without that directory it skips the test,
// or fails it when CI is true.
func Path(t testing.TB, parts ...string) string {
	t.Helper()
	root, err := os.Getwd()
	for err == nil && root != filepath.Dir(root) {
		if _, statErr := os.Stat(filepath.Join(root, "go.mod")); statErr == nil {
			break
		}
		root = filepath.Dir(root)
	}
	directory := filepath.Join(root, "..", "shared")
	if _, err := os.Stat(filepath.Join(directory, "corpus")); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	return filepath.Join(append([]string{directory}, parts...)...)
}
