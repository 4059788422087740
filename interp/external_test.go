package interp_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/interp"
)

func TestExternalReaderStaysInItsDirectory(t *testing.T) {
	parent := t.TempDir()
	directory := filepath.Join(parent, "model")
	if err := os.MkdirAll(filepath.Join(directory, "subdirectory"), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{filepath.Join(parent, "outside.bin"), filepath.Join(directory, "weights.bin")} {
		if err := os.WriteFile(path, []byte("data"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink(filepath.Join("..", "outside.bin"), filepath.Join(directory, "link.bin")); err != nil {
		t.Skip(err)
	}
	read := interp.NewExternalReader(directory)
	if data, err := read("weights.bin"); err != nil || string(data) != "data" {
		t.Errorf("weights.bin holds %q, with error %v", data, err)
	}
	for _, name := range []string{"link.bin", "../outside.bin", "subdirectory", "missing.bin"} {
		if _, err := read(name); err == nil {
			t.Errorf("%s was read, expected an error", name)
		}
	}
}
