package interp_test

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const embeddingProgram = `package main

import (
	"context"
	"fmt"
	"os"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/ops"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	model := must(interp.CompileWith(must(os.ReadFile("model.tflite")), []*ops.Operator{ops.Add}))
	it := must(model.NewInterpreter())
	copy(must(interp.Data[int32](it.Input(0))), []int32{4, 21})
	fmt.Print(it.Invoke(context.Background()), must(interp.Data[int32](it.Output(0))))
}
`

// Another module builds without cgo, and links neither the command's dependencies nor the operators and microkernels
// that it does not use.
func TestEmbeddingInAnotherModule(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil || testing.Short() {
		t.Skip("the test needs the go command, and takes seconds")
	}
	const module = "github.com/tflrun/tflrun"
	dir, root := t.TempDir(), must(filepath.Abs(".."))
	manifest := strings.Replace(string(must(os.ReadFile("../go.mod"))), module, "example.com/user", 1) +
		fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, root)
	for name, content := range map[string][]byte{
		"go.mod": []byte(manifest), "go.sum": must(os.ReadFile("../go.sum")),
		"main.go": []byte(embeddingProgram), "model.tflite": must(buildModel(newDoublingGraph(2)).Marshal()),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	runCommand := func(name string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, output)
		}
		return string(output)
	}
	program := filepath.Join(dir, "user.exe")
	runCommand("go", "build", "-o", program)
	if actual := runCommand(program); actual != "<nil> [8 42]" {
		t.Errorf("the program printed %q", actual)
	}
	allowed := []string{module, "github.com/google/flatbuffers", "github.com/klauspost/cpuid/v2", "golang.org/x/sys"}
	for _, linked := range must(buildinfo.ReadFile(program)).Deps {
		if !slices.Contains(allowed, linked.Path) {
			t.Errorf("the program links %s", linked.Path)
		}
	}
	symbols := runCommand("go", "tool", "nm", program)
	for symbol, isExpected := range map[string]bool{
		"/ops.prepareAdd": true, "/ops.prepareTransposeConv": false, "/ops.prepareMaxPool": false, " image.": false, "/imagefile.": false,
	} {
		if strings.Contains(symbols, symbol) != isExpected {
			t.Errorf("symbol %s is linked: %v, expected %v", symbol, !isExpected, isExpected)
		}
	}
	const maxStrippedBytes = 4_000_000
	runCommand("go", "build", "-ldflags=-s -w", "-o", program)
	if size := must(os.Stat(program)).Size(); size >= maxStrippedBytes {
		t.Errorf("the stripped program has %d bytes, expected fewer than %d", size, maxStrippedBytes)
	}
}
