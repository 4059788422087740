package interp_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

// TestEmbeddedModel is the source of the model that the examples embed. TFLRUN_UPDATE=1 writes it.
func TestEmbeddedModel(t *testing.T) {
	g := &graphBuilder{}
	quantized := func(tensor int, scale float32, data []byte) int {
		g.Tensors[tensor].Quantization = &schema.Quantization{Scales: []float32{scale}, ZeroPoints: []int64{0}}
		g.Tensors[tensor].Data = data
		return tensor
	}
	inputs := []int{
		quantized(g.addInput("celsius", schema.Int8, 1, 1), 0.5, nil),
		quantized(g.addTensor("weights", schema.Int8, 1, 1), 0.1, []byte{18}),
		quantized(g.addTensor("bias", schema.Int32, 1), 0.05, schema.BytesOf([]int32{640})),
	}
	output := quantized(g.addTensor("fahrenheit", schema.Int8, 1, 1), 1, nil)
	g.setOutputs(output).addOperator(schema.OpFullyConnected, nil, inputs, output)
	data := must(buildModel(g).Marshal())
	if os.Getenv("TFLRUN_UPDATE") != "" {
		if err := os.WriteFile("testdata/fahrenheit.tflite", data, 0o600); err != nil {
			t.Fatal(err)
		}
	} else if !bytes.Equal(must(must(schema.Parse(fahrenheit)).Marshal()), data) {
		t.Error("testdata/fahrenheit.tflite is out of date: run this test with TFLRUN_UPDATE=1")
	}
}

// peakMeter returns a model that takes frames of four samples, and keeps the largest magnitude in a variable tensor.
func peakMeter() *schema.Model {
	g := &graphBuilder{}
	frame, magnitudes := g.addInput("frame", schema.Int16, 4), g.addTensor("magnitudes", schema.Int16, 4)
	loudest, peak := g.addTensor("loudest", schema.Int16), g.addTensor("peak", schema.Int16, 1)
	g.Tensors[peak].Variable = true
	g.addOperator(schema.OpAbs, nil, []int{frame}, magnitudes)
	g.addOperator(schema.OpReduceMax, nil, []int{magnitudes, g.addInt32Constant(0)}, loudest)
	g.addOperator(schema.OpMaximum, nil, []int{peak, loudest}, peak)
	return buildModel(g.setOutputs(peak))
}
