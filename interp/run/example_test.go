package run_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/run"
)

// This example classifies an image with the labels that the model embeds.
func Example() {
	model, err := interp.Open("../../testdata/digits/int8/model.tflite")
	if err != nil {
		log.Fatal(err)
	}
	outputs, _, err := run.DescribeOutputs(model, "")
	if err != nil {
		log.Fatal(err)
	}
	set, err := inputs.Open(model, []string{"../../testdata/digits/seven.png"}, inputs.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer set.Close()
	_, err = run.Run(context.Background(), model, set, run.Options{
		Writer: os.Stdout,
		Format: func(buffer []byte, _ *inputs.Sample, it *interp.Interpreter) ([]byte, error) {
			scores, err := it.Output(0).Floats(nil)
			if err != nil {
				return nil, err
			}
			return fmt.Appendln(buffer, outputs[0].FindTopClasses(scores, 1)[0].Label), nil
		},
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: seven
}
