package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// findTool returns the path of the first installed program among names. If there is none, it skips the test, or fails it in CI.
func findTool(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not installed", names[0])
	}
	t.Skipf("%s is not installed", names[0])
	return ""
}

// newCommand returns a command whose standard input is inputLines.
func newCommand(t *testing.T, inputLines []string, tool string, args ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), tool, args...)
	command.Stdin = strings.NewReader(strings.Join(inputLines, "\n") + "\n")
	return command
}

// runCommand returns the standard output and error of a command that must succeed.
func runCommand(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

// readAssembly returns all generated assembly files of an architecture, concatenated.
func readAssembly(t *testing.T, arch asm.Arch) string {
	t.Helper()
	paths, err := filepath.Glob("../*/z*_" + string(arch) + ".s")
	if err != nil {
		t.Fatal(err)
	}
	var assembly strings.Builder
	for _, path := range paths {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		assembly.Write(source)
	}
	return assembly.String()
}
