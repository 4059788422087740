package serve_test

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/draw"
	"image/png"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/run"
	"github.com/tflrun/tflrun/interp/serve"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// readPhotograph returns sample 0 of a corpus case with a uint8 RGB input.
func readPhotograph(t testing.TB, caseName string) *image.RGBA {
	array := must(npy.ReadFile(shared.Path(t, "corpus", caseName, "input_0.npy")))
	photograph := image.NewRGBA(image.Rect(0, 0, array.Shape[3], array.Shape[2]))
	for i, level := range array.Data[:array.Shape[1:].Elements()] {
		photograph.Pix[i/3*4+i%3], photograph.Pix[i/3*4+3] = level, 255
	}
	return photograph
}

func TestClassifyImage(t *testing.T) {
	model := must(interp.Open("../../testdata/digits/int8/model.tflite"))
	seven := must(png.Decode(bytes.NewReader(must(os.ReadFile("../../testdata/digits/seven.png")))))
	labelFile := testfiles.WriteFile(t, "labels.txt", []byte("0\n1\n2\n3\n4\n5\n6\nsieben\n8\n9\n"))
	classifier := must(serve.NewClassifier(model, serve.Options{LabelFile: labelFile}))
	defer classifier.Close()
	classes := must(classifier.ClassifyImage(t.Context(), seven, 20))
	if len(classes) != 10 || classes[0].Label != "sieben" || classes[0].Score <= classes[1].Score {
		t.Errorf("classes are %v", classes)
	}
	if _, err := serve.NewDetector(model, serve.Options{}); !errors.Is(err, run.ErrNotDetector) {
		t.Errorf("error is %v, expected ErrNotDetector", err)
	}
}

// The photograph is embedded in a wider image, of which the crop takes exactly the photograph. The model's outputs are
// then those that TFLite recorded, and the box must move by the margin.
func TestDetectMatchesRecordedOutputs(t *testing.T) {
	const caseName, size, margin = "ssd_mobilenet_uint8", 300, 70
	readOutput := func(position int) []float32 {
		return schema.View[float32](must(npy.ReadFile(shared.Path(t, "corpus", caseName, "reference", fmt.Sprintf("output_%d.npy", position)))).Data)
	}
	box, classIndex, score := readOutput(0), int(readOutput(1)[0]), readOutput(2)[0]
	wide := image.NewRGBA(image.Rect(0, 0, size+2*margin, size))
	draw.Draw(wide, wide.Rect, image.Black, image.Point{}, draw.Src)
	draw.Draw(wide, image.Rect(margin, 0, margin+size, size), readPhotograph(t, caseName), image.Point{}, draw.Src)
	var content bytes.Buffer
	must(0, png.Encode(&content, wide))

	model := must(interp.Open(shared.Path(t, "corpus", caseName, "model.tflite")))
	// The label map that is published with this model starts with the background.
	labels := slices.Repeat([]string{"other"}, 91)
	labels[classIndex+1] = "Katze"
	_, err := serve.NewDetector(model, serve.Options{LabelFile: testfiles.WriteFile(t, "short.txt", []byte(strings.Join(labels[:80], "\n")))})
	if !strings.Contains(fmt.Sprint(err), "80 labels, but the detector has 90 classes") {
		t.Errorf("error is %v, expected the label count", err)
	}
	for labelFile, expectedLabel := range map[string]string{
		"": "cat", testfiles.WriteFile(t, "labels.txt", []byte(strings.Join(labels, "\n"))): "Katze",
	} {
		detector := must(serve.NewDetector(model, serve.Options{Input: inputs.Options{Resize: inputs.ResizeCrop}, LabelFile: labelFile}))
		detections := must(detector.Detect(t.Context(), bytes.NewReader(content.Bytes()), score))
		detector.Close()
		if len(detections) != 1 || detections[0].Class != (run.Class{Index: classIndex, Label: expectedLabel, Score: score}) {
			t.Fatalf("detections are %v, expected one %s", detections, expectedLabel)
		}
		actual := detections[0].Box
		for i, difference := range []float32{
			actual.Top - max(0, box[0]*size), actual.Left - box[1]*size - margin, actual.Bottom - min(size, box[2]*size), actual.Right - box[3]*size - margin,
		} {
			if math.Abs(float64(difference)) > 1e-3 {
				t.Errorf("coordinate %d of box %v is off by %g", i, actual, difference)
			}
		}
	}
}
