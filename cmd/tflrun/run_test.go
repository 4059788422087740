package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

func checkSavedArray[T schema.Element](t *testing.T, path string, shape schema.Shape, values []T) {
	t.Helper()
	actual, err := npy.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if actual.Type.String() != reflect.TypeFor[T]().Name() || !slices.Equal(actual.Shape, shape) || !slices.Equal(schema.View[T](actual.Data), values) {
		t.Errorf("%s is %v%v %.20v, expected %v %.20v", path, actual.Type, actual.Shape, fmt.Sprint(schema.View[T](actual.Data)), shape, fmt.Sprint(values))
	}
}

func writeScoresModel(t *testing.T) string {
	t.Helper()
	scores := schema.Tensor{Name: "x", Type: schema.Int8, Shape: schema.Shape{1, 3}, Quantization: testfiles.NewQuantization(0.5, 1)}
	return testfiles.WriteModel(t, testfiles.NewIdentityModel(scores))
}

func TestRunSavesOutputsAndDump(t *testing.T) {
	model, outputDirectory := writeScoresModel(t), t.TempDir()
	outputPath := filepath.Join(outputDirectory, "output_0.npy")
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{3}, []int8{1, 5, -3})
	runTflrun(t, model, input, "-o", outputDirectory).expect(t, statusOK, "int8[1,3], scale 0.5, zero point 1", "values 0 2 -2", "stored 1 5 -3")
	checkSavedArray(t, outputPath, schema.Shape{1, 3}, []int8{1, 5, -3})

	runTflrun(t, "run", model, input, input, "-o", outputDirectory, "--dump", outputDirectory, "--dequantize").expect(t, statusOK)
	checkSavedArray(t, outputPath, schema.Shape{2, 1, 3}, []float32{0, 2, -2, 0, 2, -2})
	checkSavedArray(t, filepath.Join(outputDirectory, "tensor_1.npy"), schema.Shape{2, 1, 3}, []float32{0, 2, -2, 0, 2, -2})

	runTflrun(t, model, testfiles.WriteNPY(t, "x.npy", schema.Shape{0, 3}, []int8{}), "-o", outputDirectory).expect(t, statusOK, "no steps")
	checkSavedArray(t, outputPath, schema.Shape{0, 1, 3}, []int8{})
}

func TestFailedRunKeepsPreviousOutputs(t *testing.T) {
	outputDirectory := t.TempDir()
	old := testfiles.WriteNPY(t, filepath.Join(outputDirectory, "output_0.npy"), schema.Shape{1}, []int8{9})
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{2, 3}, []float32{1, 2, 3, 4, float32(math.NaN()), 6})
	runTflrun(t, writeScoresModel(t), input, "-o", outputDirectory).expect(t, statusBadInput, "step 1", "NaN")
	if actual := runTflrun(t, writeScoresModel(t), input, "--json").expect(t, statusBadInput, `"error": `); !json.Valid([]byte(actual.stdout)) {
		t.Errorf("not JSON: %s", actual.stdout)
	}

	checkSavedArray(t, old, schema.Shape{1}, []int8{9})
	if entries, err := os.ReadDir(outputDirectory); err != nil || len(entries) != 1 {
		t.Errorf("the directory holds %v, %v", entries, err)
	}
}

func TestDetectorOutputGetsValueLabels(t *testing.T) {
	directory := shared.Path(t, "corpus", "ssd_mobilenet_uint8")
	model := filepath.Join(directory, "model.tflite")
	referenceClasses, err := npy.ReadFile(filepath.Join(directory, "reference", "output_1.npy"))
	if err != nil {
		t.Fatal(err)
	}
	// Sample 0 is a photograph of a cat.
	runTflrun(t, model, directory).expect(t, statusOK, "cat       16  0.7188")
	var labels, expected []string
	for class := range 90 {
		labels = append(labels, fmt.Sprint("kind", class))
	}
	for _, class := range schema.View[float32](referenceClasses.Data)[:10] {
		expected = append(expected, fmt.Sprintf(`"index":%g,"label":%q`, class, labels[int(class)]))
	}
	file := testfiles.WriteFile(t, "labels.txt", []byte(strings.Join(labels, "\n")))
	runTflrun(t, model, directory, "--labels", file, "--min-score", "0", "--json").expect(t, statusOK, expected...)
}

func TestRunShowsTopClasses(t *testing.T) {
	model, input := writeScoresModel(t), testfiles.WriteNPY(t, "x.npy", schema.Shape{3}, []float32{1, 100, 1})
	labels := testfiles.WriteFile(t, "labels.txt", []byte("\ufeffcat\r\ndog\x1b\r\n\r\n"))
	runTflrun(t, model, input, "--labels", labels).expect(t, statusBadInput, "2 labels", "3 classes", "background")
	testfiles.WriteFile(t, labels, []byte("\ufeffcat\r\ndog\x1b\r\nfox\r\n\r\n"))
	actual := runTflrun(t, model, input, "--labels", labels, "--top", "2").expect(t, statusOK, "1 of 3 values were clipped")
	if expected := "  63.0000 dog\\x1b (class 1)\n  1.0000 cat (class 0)\n"; !strings.HasSuffix(actual.stdout, expected) {
		t.Errorf("unexpected result %q", actual.stdout)
	}
}

func TestRunPrintsJSON(t *testing.T) {
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(
		schema.Tensor{Name: "real", Shape: schema.Shape{1, 2}}, schema.Tensor{Name: "id", Type: schema.Int64, Shape: schema.Shape{1}},
	))
	floatInput := testfiles.WriteNPY(t, "x.npy", schema.Shape{2, 2}, []float32{0.1, 2, float32(math.Inf(-1)), float32(math.NaN())})
	id := testfiles.WriteNPY(t, "id.npy", nil, []int64{math.MinInt64 + 1})
	actual := runTflrun(t, "--json", model, "id="+id, floatInput, "--top", "1").expect(t, statusOK, "input 0, real: "+floatInput, "at every step")
	var document struct {
		Outputs []outputJSON
		Steps   []struct {
			Outputs []struct{ Top, Values json.RawMessage }
		}
	}
	if err := json.Unmarshal([]byte(actual.stdout), &document); err != nil {
		t.Fatal(err, actual.stdout)
	}
	expected := `[{[{[[{"index":1,"score":2}]] [0.1,2]} {null [-9223372036854775807]}]} ` +
		`{[{[[{"index":0,"score":"-Infinity"}]] ["-Infinity","NaN"]} {null [-9223372036854775807]}]}]`
	if steps := fmt.Sprintf("%s", document.Steps); steps != expected || document.Outputs[1].Type != "int64" {
		t.Errorf("unexpected result %s", actual.stdout)
	}
}

func TestRunCarriesOrResetsState(t *testing.T) {
	// Each invocation outputs the variable's value, and then stores the input in it.
	newScalar := func() *schema.Tensor { return &schema.Tensor{Shape: schema.Shape{1}} }
	newHandle := func(tensor int) *schema.Operator {
		return &schema.Operator{Code: schema.OpVarHandle, Outputs: []int{tensor}, Options: &schema.VarHandleOptions{SharedName: "last"}}
	}
	initialValue := newScalar()
	initialValue.Data = schema.BytesOf([]float32{7})
	model := testfiles.WriteModel(t, &schema.Model{Subgraphs: []*schema.Subgraph{{
		Tensors: []*schema.Tensor{newScalar(), newScalar(), {Type: schema.Resource}}, Inputs: []int{0}, Outputs: []int{1},
		Operators: []*schema.Operator{
			{Code: schema.OpCallOnce, Options: &schema.CallOnceOptions{InitSubgraph: 1}},
			newHandle(2),
			{Code: schema.OpReadVariable, Inputs: []int{2}, Outputs: []int{1}},
			{Code: schema.OpAssignVariable, Inputs: []int{2, 0}},
		},
	}, {
		Tensors:   []*schema.Tensor{initialValue, {Type: schema.Resource}},
		Operators: []*schema.Operator{newHandle(1), {Code: schema.OpAssignVariable, Inputs: []int{1, 0}}},
	}}})
	input, outputDirectory := testfiles.WriteNPY(t, "x.npy", schema.Shape{3}, []float32{1, 2, 3}), t.TempDir()
	runTflrun(t, model, input, "-o", outputDirectory, "--threads", "3").expect(t, statusOK, "stateful")
	checkSavedArray(t, filepath.Join(outputDirectory, "output_0.npy"), schema.Shape{3, 1}, []float32{7, 1, 2})
	runTflrun(t, model, input, "-o", outputDirectory, "--reset-state").expect(t, statusOK)
	checkSavedArray(t, filepath.Join(outputDirectory, "output_0.npy"), schema.Shape{3, 1}, []float32{7, 7, 7})
}

func TestShapeFlagResizesAndFixesShapes(t *testing.T) {
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Name: "a=b", Shape: schema.Shape{1, 1}, ShapeSignature: schema.Shape{-1, 1}}))
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{2, 1}, []float32{1, 2})
	runTflrun(t, model, input).expect(t, statusOK, "float32[2,1]")
	runTflrun(t, model, input, "--shape", "1x1").expect(t, statusOK, "step 1: values 2")
	runTflrun(t, model, "--shape", "a=b=[4, 5]").expect(t, statusOK, "float32[4,5]", "random values")
}

func TestImageUsesMetadataNormalizationAndLabels(t *testing.T) {
	// Sample 0 of this case is a photograph, normalized to -1..1 as the model's metadata says.
	directory := shared.Path(t, "corpus", "mobilenet_v1_float")
	input, err := npy.ReadFile(filepath.Join(directory, "input_0.npy"))
	if err != nil {
		t.Fatal(err)
	}
	scores, err := npy.ReadFile(filepath.Join(directory, "reference", "output_0.npy"))
	if err != nil {
		t.Fatal(err)
	}
	photo := image.NewRGBA(image.Rect(0, 0, input.Shape[3], input.Shape[2]))
	for i, x := range schema.View[float32](input.Data)[:input.Shape[1:].Elements()] {
		photo.Pix[i/3*4+i%3], photo.Pix[i/3*4+3] = uint8(math.Round(127.5*float64(x+1))), 0xff
	}
	var content bytes.Buffer
	if err := png.Encode(&content, photo); err != nil {
		t.Fatal(err)
	}
	firstScores := schema.View[float32](scores.Data)[:scores.Shape[2]]
	expectedLine := fmt.Sprintf("%.4f Egyptian cat (class %d)", slices.Max(firstScores), slices.Index(firstScores, slices.Max(firstScores)))
	runTflrun(t, filepath.Join(directory, "model.tflite"), testfiles.WriteFile(t, "photo.png", content.Bytes())).expect(t, statusOK, expectedLine)
}

func TestLargeBatchKeepsItsShape(t *testing.T) {
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Shape: schema.Shape{1, 2}, ShapeSignature: schema.Shape{-1, 2}}))
	values, outputDirectory := slices.Repeat([]float32{1, 2, 3}, 20000), t.TempDir()
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{30000, 2}, values)
	runTflrun(t, model, input, "-o", outputDirectory, "--max-memory", "64K").expect(t, statusOK, "each is run as a separate sample")
	checkSavedArray(t, filepath.Join(outputDirectory, "output_0.npy"), schema.Shape{30000, 2}, values)
}

// speech.wav is from: espeak-ng --stdout "Hello, this is a test" | sox -t wav - -r 11025 -e mu-law speech.wav trim 0 0.9
func TestYAMNetRecognizesSpeech(t *testing.T) {
	model := shared.Path(t, "corpus", "yamnet_int8", "model.tflite")
	runTflrun(t, model, "testdata/speech.wav", "--top", "1").expect(t, statusOK, " Speech (class 0)")
	runTflrun(t, model, "testdata/speech.wav", "testdata/speech.wav", "--top", "1").expect(t, statusOK, "step 1 (testdata/speech.wav, 0.000-0.900 s): ")
	runTflrun(t, model, "testdata/speech.wav", "--json").expect(t, statusOK, `"start_time":0,"end_time":0.9`)
}

func TestPreprocessorFlag(t *testing.T) {
	preprocessor := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Type: schema.Int16, Shape: schema.Shape{1, 480}}))
	model := testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Shape: schema.Shape{1, 20, 480}}))
	args := []string{model, "testdata/speech.wav", "--preprocessor", preprocessor, "--sample-rate", "16000"}
	runTflrun(t, args...).expect(t, statusBadInput, "--preprocessor requires --frame-hop")
	runTflrun(t, append(args, "--frame-hop", "320")...).expect(t, statusOK, "step 1 (0.400-0.810 s): ", "step 2 (0.800-0.900 s): ")
}

// writeDetectorModel writes a model with a 10x10 image input, whose outputs are constant and named as in a SavedModel.
// The second box lies above the image after letterboxing, the third has a low score, and the fourth is not counted.
func writeDetectorModel(t *testing.T) string {
	model := testfiles.NewIdentityModel(
		schema.Tensor{Name: "image", Type: schema.Uint8, Shape: schema.Shape{1, 10, 10, 3}},
		schema.Tensor{Name: "detection_scores", Shape: schema.Shape{1, 4}, Data: schema.BytesOf([]float32{0.75, 0.625, 0.25, 1})},
		schema.Tensor{Name: "detection_boxes", Shape: schema.Shape{1, 4, 4}, Data: schema.BytesOf([]float32{0.5, 0.25, 1, 0.75, 0, 0, 0.125, 1, 0, 0, 1, 1, 0, 0, 1, 1})},
		schema.Tensor{Name: "num_detections", Shape: schema.Shape{1}, Data: schema.BytesOf([]float32{3})},
		schema.Tensor{Name: "detection_classes", Shape: schema.Shape{1, 4}, Data: schema.BytesOf([]float32{1, 0, 9, 0})},
	)
	graph := model.Subgraphs[0]
	graph.Inputs, graph.Outputs, graph.Operators = graph.Inputs[:1], graph.Outputs[1:], graph.Operators[1:]
	for _, index := range graph.Outputs {
		graph.Tensors[index].Name = strings.TrimSuffix(graph.Tensors[index].Name, "_copy")
		graph.Tensors[index].Data = nil
	}
	return testfiles.WriteModel(t, model)
}

func TestDetectionsArePrintedAndDrawn(t *testing.T) {
	model, labels := writeDetectorModel(t), testfiles.WriteFile(t, "labels.txt", []byte("cat\n\"dog\"\x1b[2J\nc\nd\n"))
	var content bytes.Buffer
	if err := png.Encode(&content, image.NewGray(image.Rect(0, 0, 200, 120))); err != nil {
		t.Fatal(err)
	}
	photo, drawn := testfiles.WriteFile(t, "photo.png", content.Bytes()), filepath.Join(t.TempDir(), "drawn.png")
	result := runTflrun(t, model, photo, "--labels", labels, "--resize", "letterbox", "--draw", drawn).expect(t, statusOK, "wrote "+drawn)
	const expectedTable = `1 detection with a score of at least 0.5
  label         class   score  left   top  right  bottom
  "dog"\x1b[2J      1  0.7500  50.0  60.0  150.0   120.0
`
	if result.stdout != expectedTable {
		t.Errorf("stdout is\n%sexpected\n%s", result.stdout, expectedTable)
	}
	drawnContent, err := os.ReadFile(drawn)
	if err != nil {
		t.Fatal(err)
	}
	canvas, err := png.Decode(bytes.NewReader(drawnContent))
	if err != nil {
		t.Fatal(err)
	}
	for x, isOutline := range map[int]bool{49: false, 50: true, 100: false, 149: true, 150: false} {
		if _, _, blue, _ := canvas.At(x, 90).RGBA(); (blue > 0) != isOutline {
			t.Errorf("pixel (%d, 90) is %v, expected on the outline: %v", x, canvas.At(x, 90), isOutline)
		}
	}

	directory := t.TempDir()
	runTflrun(t, model, photo, photo, "--labels", labels, "--resize", "crop", "--min-score", "0.7", "--json", "--draw", directory).expect(t, statusOK,
		`"detections":[{"index":1,"label":"\"dog\"\u001b[2J","score":0.75,"box":{"left":70,"top":60,"right":130,"bottom":120}}]`, "detections_1.jpg")
	runTflrun(t, model, "--min-score", "0").expect(t, statusOK, "3 detections", "0.7500   2.5  5.0    7.5    10.0")
	for expected, args := range map[string][]string{
		"would replace":                {model, photo, "--draw", photo},
		"name a directory":             {model, photo, photo, "--draw", drawn},
		"must be .png or .jpg":         {model, photo, "--draw", filepath.Join(directory, "a.webp")},
		"--draw requires an image":     {model, "--draw", drawn},
		"--draw: the model is not":     {writeScoresModel(t), "--draw", drawn},
		"--min-score: the model is no": {writeScoresModel(t), "--min-score", "0.1"},
	} {
		runTflrun(t, args...).expect(t, statusBadInput, expected)
	}
}
