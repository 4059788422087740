package quantize_test

import (
	"context"
	"fmt"
	"log"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/quantize"
)

func ExampleQuantize() {
	model, err := interp.Open("../../testdata/digits/float/model.tflite")
	if err != nil {
		log.Fatal(err)
	}
	pictures, err := inputs.Open(model, []string{"../../testdata/digits/pictures.npy"}, inputs.Options{SplitBatches: true})
	if err != nil {
		log.Fatal(err)
	}
	result, err := quantize.Quantize(context.Background(), model.Schema(), quantize.Options{
		Recipe:        quantize.StaticInt8,
		Calibration:   []quantize.Data{quantize.FromFiles(model, pictures)},
		SkipOperators: []string{"SOFTMAX"},
	})
	pictures.Close()
	if err != nil {
		log.Fatal(err)
	}
	// result.Model.Marshal returns the .tflite file.
	for _, layer := range result.Layers {
		if layer.Form == quantize.Float {
			fmt.Printf("%s: %s\n", layer.Operator, layer.Note)
		}
	}
	// Output: SOFTMAX: skipped as asked
}
