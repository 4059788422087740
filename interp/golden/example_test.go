package golden_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/golden"
	"github.com/tflrun/tflrun/interp/inputs"
)

// A test of every case under a folder takes one line. This one keeps version 1 of the format readable: its arrays and
// checksums come from TensorFlow 2.19.1 and LiteRT, and must never be recorded again.
func TestGolden(t *testing.T) {
	golden.Test(t, "testdata/v1")
}

func ExampleVerify() {
	report, err := golden.Verify(context.Background(), []string{"testdata/v1"}, golden.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, result := range report {
		fmt.Println(result.Profile, result.Status)
	}
	// Output:
	// reference passed
	// xnnpack passed
}

// A device should compute as the reference kernels do, but its output is XNNPACK's.
func ExampleCase_Check() {
	ctx := context.Background()
	c, err := golden.Open("testdata/v1")
	if err != nil {
		log.Fatal(err)
	}
	model, err := c.Compile("reference")
	if err != nil {
		log.Fatal(err)
	}
	device, err := c.ReadResults(ctx, model, []string{"testdata/v1/xnnpack/output_0.npy"}, nil, inputs.Options{})
	if err != nil {
		log.Fatal(err)
	}
	result := c.Check(ctx, model, device, golden.Options{})
	fmt.Println(result.Status, slices.Contains(result.Matches, "xnnpack"))
	// Output: failed true
}

func ExampleCase_Record() {
	ctx := context.Background()
	file, err := os.ReadFile("testdata/v1/model.tflite")
	if err != nil {
		log.Fatal(err)
	}
	model, err := interp.Compile(file)
	if err != nil {
		log.Fatal(err)
	}
	c, err := golden.RandomCase(ctx, file, model, 8, 1, true)
	if err != nil {
		log.Fatal(err)
	}
	dir, err := os.MkdirTemp("", "case")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	for _, profile := range []string{"reference", "tflm"} {
		recorded, err := c.Record(ctx, dir, golden.Recording{Profile: profile, Formats: []string{golden.FormatC}})
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(profile, "beside", recorded.Kept)
	}
	// Output:
	// reference beside []
	// tflm beside [reference]
}
