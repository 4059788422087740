package interp_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

func TestOpen(t *testing.T) {
	data := must(buildModel(newDoublingGraph(2)).Marshal())
	it := must(must(interp.Open(testfiles.WriteFile(t, "model.tflite", data))).NewInterpreter())
	setInt32s(it.Input(0), 3, -4)
	invokeAndCheck(t, it, 6, -8)

	missingPath := filepath.Join(t.TempDir(), "missing.tflite")
	_, err := interp.Open(missingPath)
	checkError(t, err, fs.ErrNotExist, missingPath)
	truncatedPath := testfiles.WriteFile(t, "truncated.tflite", data[:len(data)/2])
	_, err = interp.Open(truncatedPath)
	checkError(t, err, interp.ErrInvalidModel, truncatedPath)
	_, err = interp.Open(t.TempDir())
	checkError(t, err, nil, "is a directory")
}

// largeTableLength makes an int32 table of 68 MiB, a size at which loaders commonly map the file.
const largeTableLength = 17 << 20

// writeLargeGatherModel writes a model that looks up its input in a table filled with value. GATHER reads the table from
// the model's data in every invocation, and does not pack it.
func writeLargeGatherModel(t *testing.T, value int32) (path string) {
	g := &graphBuilder{}
	table := g.addInt32Constant(slices.Repeat([]int32{value}, largeTableLength)...)
	g.setOutputs(g.addInt32Operator(schema.OpGather, table, g.addInput("indices", schema.Int32, 2)))
	return testfiles.WriteModel(t, buildModel(g))
}

func TestResultsDoNotDependOnFileAfterOpen(t *testing.T) {
	path := writeLargeGatherModel(t, 7)
	it := must(must(interp.Open(path)).NewInterpreter())
	setInt32s(it.Input(0), 0, largeTableLength-1)

	// Overwrite the file in place, keeping its size.
	file := must(os.OpenFile(path, os.O_WRONLY, 0))
	must(file.Write(make([]byte, must(file.Stat()).Size())))
	if err := file.Close(); err != nil {
		t.Fatal(err)
	}
	invokeAndCheck(t, it, 7, 7)

	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	invokeAndCheck(t, it, 7, 7)
	if err := it.Resize(schema.Shape{3}); err != nil {
		t.Fatal(err)
	}
	invokeAndCheck(t, it, 7, 7, 7)
}

func TestTensorDataOutlivesParsedModel(t *testing.T) {
	table := must(interp.ReadModel(writeLargeGatherModel(t, 0x07070707))).Subgraphs[0].Tensors[0].Data
	// Each iteration waits for the cleanup of a new garbage object, so any cleanup of the model has run too.
	for range 3 {
		done := make(chan struct{})
		runtime.AddCleanup(new([64]byte), func(done chan struct{}) { close(done) }, done)
		runtime.GC()
		<-done
	}
	if count := bytes.Count(table, []byte{7}); count != 4*largeTableLength {
		t.Errorf("%d bytes of the table are intact, expected %d", count, 4*largeTableLength)
	}
}
