package ops_test

import (
	"archive/zip"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// parseRecordedModel returns the first model of a variant in testdata/ops.
func parseRecordedModel(t *testing.T, operator, variant string) *schema.Model {
	t.Helper()
	archive, err := zip.OpenReader("../testdata/ops/" + operator + ".zip")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = archive.Close() }()
	data, err := fs.ReadFile(archive, operator+"_"+variant+"_0/model.tflite")
	if err != nil {
		t.Fatal(err)
	}
	model, err := schema.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return model
}

func invokeOnce(t *testing.T, parsed *schema.Model) error {
	model, err := interp.CompileModel(parsed)
	if err != nil {
		return err
	}
	it, err := model.NewInterpreter()
	if err != nil {
		return err
	}
	defer it.Close()
	return it.Invoke(t.Context())
}

func TestCustomOperatorsRejectInvalidModels(t *testing.T) {
	type edit func(op *schema.Operator, inputs []*schema.Tensor)
	setByte := func(input, offset int, value byte) edit {
		return func(_ *schema.Operator, inputs []*schema.Tensor) { inputs[input].Data[offset] = value }
	}
	truncate := func(input, byteCount int) edit {
		return func(_ *schema.Operator, inputs []*schema.Tensor) {
			inputs[input].Data, inputs[input].Shape = inputs[input].Data[:byteCount], schema.Shape{byteCount}
		}
	}
	setOption := func(name string, value int8) edit {
		return func(op *schema.Operator, _ []*schema.Tensor) { op.CustomOptions = encodeOption(name, value) }
	}
	setOptions := func(options any) edit {
		return func(op *schema.Operator, _ []*schema.Tensor) { op.Options = options }
	}
	for _, c := range []struct {
		operator, variant string
		edit              edit
		expected          string
	}{
		{"TFLM_DECODE", "int8_micro", setByte(1, 0, 200), "decode type 200"},
		{"TFLM_DECODE", "int8_micro", setByte(1, 4, 2), "format versions 1 and 2"},
		{"TFLM_DECODE", "int8_micro", setByte(1, 5, 0), "index width is 0"},
		{"TFLM_DECODE", "int8_micro", truncate(1, 15), "header takes 16"},
		{"TFLM_DECODE", "int8_micro", truncate(1, 16), "with 0 entries"},
		{"TFLM_DECODE", "int8_micro", truncate(0, 0), "0 bytes cannot hold"},
		{"TFLM_DECODE", "int8_micro_pruned", truncate(1, 16), "more than the 0 stored values"},
		{"TFLM_DECODE", "int8_micro_huffman", truncate(1, 16), "refers to entry"},
		{"TFLM_DECODE", "int8_micro_huffman", truncate(0, 0), "codes end before element 0"},
		{"BasicClassifier", "int32_micro", setByte(1, 1, 1), "target index"},
		{"SignalDelay", "int16_plain", setOption("delay_length", -1), "delay_length"},
		{"SignalOverlapAdd", "float32", setOption("frame_step", 127), "frame_step"},
		{"SignalIrfft", "float32", setOption("fft_length", 4), "expected 6"},
		{"Landmarks2TransformMatrix", "float32", setOption("left_rotation_idx", 127), "left_rotation_idx"},
		{"TransformLandmarks", "float32", func(op *schema.Operator, _ []*schema.Tensor) { op.Version = 1 }, "version 1"},
		{"GRU", "float32_circle", setOptions(&schema.GRUOptions{ReturnSequences: true}), "return_sequences"},
		{"ROPE", "float32_circle", setOptions(&schema.RoPEOptions{Mode: 1}), "mode 1"},
		{"FULLY_CONNECTED", "hybrid_int2_quantspec", setOptions(&schema.FullyConnectedOptions{QuantSpec: encodeOption("spec", 1)}), "names the scheme"},
	} {
		model := parseRecordedModel(t, c.operator, c.variant)
		graph := model.Subgraphs[0]
		op := graph.Operators[slices.IndexFunc(graph.Operators, func(op *schema.Operator) bool { return op.Name() == c.operator })]
		var inputs []*schema.Tensor
		for _, index := range op.Inputs {
			inputs = append(inputs, graph.Tensors[index])
		}
		c.edit(op, inputs)
		if err := invokeOnce(t, model); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s: the error is %v, expected one with %q", c.operator, err, c.expected)
		}
	}
}

func TestOperatorsWithStateMakeModelsStateful(t *testing.T) {
	for operator, variant := range map[string]string{
		"SignalDelay": "int16_plain", "SignalFramer": "int16_plain", "SignalStacker": "int16_plain", "SignalOverlapAdd": "float32",
		"SignalFilterBankSpectralSubtraction": "uint32",
	} {
		model, err := interp.CompileModel(parseRecordedModel(t, operator, variant))
		if err != nil || !model.Stateful() {
			t.Errorf("%s: the model is not stateful, with error %v", operator, err)
		}
	}
}

func TestCircularBufferSkipsLaterOperators(t *testing.T) {
	newTensor := func(rowCount int) *schema.Tensor {
		return &schema.Tensor{Type: schema.Int8, Shape: schema.Shape{1, rowCount, 1, 1}}
	}
	model, err := interp.CompileModel(&schema.Model{Subgraphs: []*schema.Subgraph{{
		Tensors: []*schema.Tensor{newTensor(1), newTensor(3), newTensor(3)}, Inputs: []int{0}, Outputs: []int{1, 2},
		Operators: []*schema.Operator{
			{Code: schema.OpCustom, CustomName: "CIRCULAR_BUFFER", Inputs: []int{0}, Outputs: []int{1}, CustomOptions: encodeOption("cycles_max", 2)},
			{Code: schema.OpMaximum, Inputs: []int{1, 1}, Outputs: []int{2}},
		},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	it, err := model.NewInterpreter()
	if err != nil {
		t.Fatal(err)
	}
	defer it.Close()
	for range 2 {
		for i, expected := range [][]byte{{0, 0, 1, 0, 0, 0}, {0, 1, 2, 0, 1, 2}, {1, 2, 3, 0, 1, 2}, {2, 3, 4, 2, 3, 4}, {3, 4, 5, 2, 3, 4}} {
			it.Input(0).Bytes()[0] = byte(i + 1)
			err := it.Invoke(t.Context())
			if actual := slices.Concat(it.Output(0).Bytes(), it.Output(1).Bytes()); err != nil || !slices.Equal(actual, expected) {
				t.Fatalf("invocation %d gives %v with error %v, expected %v", i, actual, err, expected)
			}
		}
		it.Reset()
	}
}

// The wheel computes the stored shape whatever the shape operand holds, and LiteRT reads the operand.
func TestMicroIgnoresDynamicTransposeConvShape(t *testing.T) {
	output := schema.Tensor{Type: schema.Float32, Shape: schema.Shape{1, 1, 2, 1}}
	call := modelCall{schema.OpTransposeConv, &schema.TransposeConvOptions{StrideW: 2, StrideH: 1}, output, []schema.Tensor{
		newTensor("", schema.Int32, 0, []int32{0, 0, 0, 0}, 4),
		newTensor("weights", schema.Float32, 0, []float32{2, 3}, 1, 1, 2, 1),
		newTensor("", schema.Float32, 0, []float32{5}, 1, 1, 1, 1),
	}}
	actual, err := call.run(t, interp.WithNumerics("tflm"))
	if err != nil || !slices.Equal(schema.View[float32](actual), []float32{10, 15}) {
		t.Errorf("tflm gives %v with error %v", schema.View[float32](actual), err)
	}
	if _, err := call.run(t, interp.WithNumerics("litert")); err == nil {
		t.Error("litert accepts the output shape [0,0,0,0]")
	}
}

// LiteRT's default interpreter fails on these weights, and its other kernels ignore the zero points.
func TestHybridConvolutionZeroPoints(t *testing.T) {
	weights := newTensor("weights", schema.Int8, 0, []int8{2, 3}, 2, 1, 1, 1)
	weights.Quantization = &schema.Quantization{Scales: []float32{1, 2}, ZeroPoints: []int64{0, 9}}
	call := modelCall{schema.OpConv2D, &schema.Conv2DOptions{StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}, newOutputTensor(schema.Float32, 0), []schema.Tensor{
		newTensor("", schema.Float32, 0, []float32{255}, 1, 1, 1, 1), weights, newTensor("bias", schema.Float32, 0, []float32{0, 0}, 2),
	}}
	assertOutput(t, call, []float32{510, 1530})
	if _, err := call.run(t, interp.WithNumerics("xnnpack")); err == nil || !strings.Contains(err.Error(), "zero point 9") {
		t.Errorf("xnnpack has the error %v", err)
	}
}
