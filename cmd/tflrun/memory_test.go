package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/jpeg"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/bench"
	"github.com/tflrun/tflrun/schema"
)

// childVariable makes the test executable run its arguments as a command line, and print only its peak memory.
const childVariable = "TFLRUN_TEST_CHILD"

// lastProcessLimit is the limit in bytes that the latest command line in the test process asked for.
var lastProcessLimit int64

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		// A real limit would count the heap of earlier tests, in which cobra retains the flags of every command line.
		setProcessLimit = func(bytes int64) func() {
			lastProcessLimit = bytes
			return func() {}
		}
		os.Exit(m.Run())
	}
	status := execute(context.Background(), os.Args[1:], io.Discard, os.Stderr)
	fmt.Print(bench.ReadPeakMemory())
	os.Exit(status)
}

// checkPeakMemory runs a command line in a child process with 8 cores and --max-memory, and checks its status and its
// peak resident memory. The margin of a quarter covers the larger executable of a test.
func checkPeakMemory(t *testing.T, limitMiB int64, expectedStatus int, args ...string) {
	t.Helper()
	if info, _ := debug.ReadBuildInfo(); runtime.GOOS != "linux" || slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the test needs Linux, without the race detector's shadow memory")
	}
	child := exec.CommandContext(t.Context(), os.Args[0], append(args, "--max-memory", fmt.Sprint(limitMiB, "M"))...)
	child.Env = append(os.Environ(), childVariable+"=1", "GOMAXPROCS=8")
	var stderr bytes.Buffer
	child.Stderr = &stderr
	output, err := child.Output()
	if err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Skipf("cannot start the test executable, as under an emulator: %v", err)
	}
	peakBytes, err := strconv.ParseInt(string(output), 10, 64)
	t.Logf("%s: peak memory %d of %d MiB", args[0], peakBytes>>20, limitMiB)
	if err != nil || child.ProcessState.ExitCode() != expectedStatus || peakBytes>>20 > limitMiB*5/4 {
		t.Errorf("%v: %v, peak memory %q bytes; expected status %d within %d MiB\n%s", args, child.ProcessState, output, expectedStatus, limitMiB, &stderr)
	}
}

// writeUpsamplingModel writes a model with a small input and output, and between them a tensor of 16 MiB times the
// batch size, which is dynamic.
func writeUpsamplingModel(t *testing.T) string {
	t.Helper()
	const size = 2048
	var graph testfiles.GraphBuilder
	addInt32s := func(values ...int32) int {
		return graph.AddTensor(schema.Tensor{Type: schema.Int32, Shape: schema.Shape{len(values)}, Data: schema.BytesOf(values)})
	}
	input := graph.AddTensor(schema.Tensor{Name: "x", Shape: schema.Shape{1, 2, 2, 1}, ShapeSignature: schema.Shape{-1, 2, 2, 1}})
	large := graph.AddOperator(schema.OpResizeNearestNeighbor, nil,
		schema.Tensor{Name: "large", Shape: schema.Shape{1, size, size, 1}}, input, addInt32s(size, size))
	graph.AddOperator(schema.OpReduceMax, nil, schema.Tensor{Name: "y", Shape: schema.Shape{1}}, large, addInt32s(0, 1, 2))
	return testfiles.WriteModel(t, graph.Model())
}

func TestMaxMemoryBoundsEveryCommand(t *testing.T) {
	const sampleCount, limitMiB = 8, 100
	model, directory := writeUpsamplingModel(t), t.TempDir()
	samples := testfiles.WriteNPY(t, "x.npy", schema.Shape{sampleCount, 1, 2, 2, 1}, slices.Repeat([]float32{1, 2, 3, 4}, sampleCount))
	checkPeakMemory(t, limitMiB, statusOK, "run", model, samples, "-o", filepath.Join(directory, "out"))
	checkPeakMemory(t, limitMiB, statusOK, "quantize", model, "--recipe", "static_wi8_ai8", "--calibrate", samples, "-o", filepath.Join(directory, "q.tflite"))
	checkPeakMemory(t, 3*limitMiB, statusOK, "compare", filepath.Join(directory, "q.tflite"), samples, "--float", model)
	checkPeakMemory(t, limitMiB, statusOK, "golden", model, "--steps", "2", "-o", filepath.Join(directory, "case"))
	checkPeakMemory(t, limitMiB, statusOK, append([]string{"verify"}, slices.Repeat([]string{filepath.Join(directory, "case")}, 8)...)...)
	checkPeakMemory(t, limitMiB, statusUnsupported, "bench", model, "--parallel", "16", "--runs", "1", "--warmup", "0")

	// These samples resize the arena to three times what the worker count was computed from.
	batches := testfiles.WriteNPY(t, "x.npy", schema.Shape{sampleCount, 3, 2, 2, 1}, slices.Repeat([]float32{1, 2, 3, 4}, 3*sampleCount))
	checkPeakMemory(t, limitMiB, statusOK, "run", model, batches)
}

func TestMaxMemoryBoundsImageDecoding(t *testing.T) {
	var photo bytes.Buffer
	if err := jpeg.Encode(&photo, image.NewYCbCr(image.Rect(0, 0, 4000, 3000), image.YCbCrSubsampleRatio420), nil); err != nil {
		t.Fatal(err)
	}
	photos := slices.Repeat([]string{testfiles.WriteFile(t, "photo.jpg", photo.Bytes())}, 6)
	checkPeakMemory(t, 128, statusOK, append([]string{"run", digitsDirectory + "int8/model.tflite"}, photos...)...)
}

func TestCgroupLimitIsTheDefault(t *testing.T) {
	original := readCgroupLimit
	t.Cleanup(func() { readCgroupLimit = original })
	readCgroupLimit = func() (uint64, error) { return 50 << 20, nil }
	model := writeUpsamplingModel(t)
	runTflrun(t, model, "--shape", "4,2,2,1").expect(t, statusUnsupported, "--max-memory")
	if lastProcessLimit != 45<<20 {
		t.Errorf("the process limit is %d bytes, expected 90%% of 50 MiB", lastProcessLimit)
	}
	runTflrun(t, model, "--shape", "4,2,2,1", "--max-memory", "1G").expect(t, statusOK)
}
