package run

import (
	"image"
	"image/color"
	"testing"

	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

func TestDecodeBoxFormats(t *testing.T) {
	// A 200x100 image is letterboxed into a 20x20 input.
	mapping := inputs.ImageMapping{ImageSize: image.Pt(200, 100), InputSize: image.Pt(20, 20), Top: -50, Width: 200, Height: 200}
	expected := Box{Left: 25, Top: 0, Right: 150, Bottom: 50}
	for _, c := range []struct {
		values     []float32
		properties schema.BoxProperties
	}{
		{[]float32{0.125, 0.125, 0.5, 0.75}, schema.BoxProperties{Order: []uint32{1, 0, 3, 2}, Format: schema.BoxBoundaries}},
		{[]float32{0.125, 0.25, 0.625, 0.25}, schema.BoxProperties{Format: schema.BoxUpperLeft}},
		{[]float32{8.75, 7.5, 12.5, 5}, schema.BoxProperties{Format: schema.BoxCenter, IsInPixels: true}},
	} {
		if actual, err := decodeBox(c.values, c.properties, mapping); err != nil || actual != expected {
			t.Errorf("%+v: box is %v, error %v; expected %v", c.properties, actual, err, expected)
		}
	}
	if _, err := decodeBox(make([]float32, 4), schema.BoxProperties{Order: []uint32{0, 1, 2, 4}}, mapping); err == nil {
		t.Error("an index beyond the box was accepted")
	}
}

func TestDrawDetections(t *testing.T) {
	canvas := image.NewRGBA(image.Rect(10, 10, 110, 110))
	if err := DrawDetections(canvas, []Detection{{Class{Index: 1, Label: "HHH", Score: 1}, Box{20, 40, 60, 80}}}); err != nil {
		t.Fatal(err)
	}
	for point, expected := range map[image.Point]color.RGBA{
		{30, 70}: classColors[1], {69, 70}: classColors[1], {50, 50}: classColors[1], {50, 89}: classColors[1],
		{29, 70}: {}, {70, 70}: {}, {50, 70}: {}, {50, 90}: {},
	} {
		if actual := canvas.RGBAAt(point.X, point.Y); actual != expected {
			t.Errorf("pixel %v is %v, expected %v", point, actual, expected)
		}
	}
	textPixelCount := 0
	for offset := canvas.PixOffset(10, 30); offset < canvas.PixOffset(10, 50); offset += 4 {
		if canvas.Pix[offset] > 200 {
			textPixelCount++
		}
	}
	if textPixelCount < 20 {
		t.Errorf("the caption has %d white pixels, expected at least 20", textPixelCount)
	}
}
