package inputs_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"io"
	"slices"
	"testing"

	"golang.org/x/image/bmp"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

func encodeImage(m image.Image, encode func(io.Writer, image.Image) error) []byte {
	var content bytes.Buffer
	return must(&content, encode(&content, m)).Bytes()
}

// newCornerImage returns red, green, blue and white pixels, the last with the given alpha.
func newCornerImage(alpha uint8) image.Image {
	return &image.NRGBA{Stride: 8, Rect: image.Rect(0, 0, 2, 2), Pix: []byte{
		255, 0, 0, 255, 0, 255, 0, 255, 0, 0, 255, 255, 255, 255, 255, alpha,
	}}
}

const cornerPixels = "[1,2,2,3] [255 0 0 0 255 0 0 0 255 255 255 255]"

func TestImageFormats(t *testing.T) {
	model := compileIdentity(newInput(schema.Uint8, nil, 1, 2, 2, 3))
	validPNG := encodeImage(newCornerImage(255), png.Encode)
	// The same corners, saved losslessly by Pillow.
	webp := must(base64.StdEncoding.DecodeString("UklGRiwAAABXRUJQVlA4TB8AAAAvAUAAAB8gEEjeHzqN+RcQFPwf3fxHZA/gBgwR/Q8BAA=="))
	for name, content := range map[string][]byte{
		"a.PNG": validPNG, "no extension": validPNG, "transparent.png": encodeImage(newCornerImage(0), png.Encode), "a.bmp": encodeImage(newCornerImage(255), bmp.Encode), "a.webp": webp,
	} {
		checkPattern(t, describeSet(model, inputs.Options{}, testfiles.WriteFile(t, name, content)), cornerPixels)
	}
	checkPattern(t, describeSet(model, inputs.Options{}, testfiles.WriteFile(t, "a.png", validPNG[:40])), "error: ...a.png: cannot decode the image...")
	checkPattern(t, describeSet(model, inputs.Options{}, testfiles.WriteFile(t, "a.jpg", []byte("<html>"))), "error: ...not a PNG...")
}

func TestImageLayoutsAndNormalization(t *testing.T) {
	path := testfiles.WriteFile(t, "a.png", encodeImage(newCornerImage(255), png.Encode))
	newUint8Input := func(dimensions ...int) schema.Tensor { return newInput(schema.Uint8, nil, dimensions...) }
	newGrayInput := func(q *schema.Quantization) schema.Tensor { return newInput(schema.Int8, q, 1, 2, 2, 1) }
	for _, c := range []struct {
		input     schema.Tensor
		mean, std []float32
		expected  string
	}{
		{newUint8Input(1, 3, 2, 2), nil, nil, "[1,3,2,2] [255 0 0 255 0 255 0 255 0 0 255 255]"},
		{newUint8Input(1, 2, 2), nil, nil, "[1,2,2] [76 150 29 255]"},
		{newUint8Input(2, 2), nil, nil, "[2,2] [76 150 29 255]"},
		{newUint8Input(-1, -1, -1, 3), nil, nil, cornerPixels},
		{newUint8Input(1, 4, 4, 1), nil, nil, "[1,4,4,1] [76 95 132 150 ... 255]"},
		{newUint8Input(1, 2, 2, 4), nil, nil, "error: ...1 or 3 channels"},
		{newUint8Input(1, 4), nil, nil, "error: ...not a height and a width..."},
		{newUint8Input(2, 2, 2, 3), nil, nil, "error: ...a batch of several..."},
		{newFloatInput(1, 2, 2, 3), nil, nil, "error: ...does not specify how to normalize...Options.Mean and inputs.Options.Std..."},
		{newFloatInput(1, 2, 2, 3), []float32{127.5}, []float32{127.5}, "[1,2,2,3] [1 -1 -1 -1 1 -1 -1 -1 1 1 1 1]"},
		{newFloatInput(1, 3, 2, 2), []float32{0, 255, 0}, []float32{255, 255, 51}, "[1,3,2,2] [1 0 0 1 -1 0 -1 0 0 0 5 5]"},
		{newFloatInput(1, 2, 2, 3), []float32{1, 2}, nil, "error: ...2 values...3 channel(s)"},
		{newFloatInput(1, 2, 2, 3), nil, []float32{0}, "error: ...divide by zero"},
		{newGrayInput(testfiles.NewQuantization(1.0/255, -128)), nil, nil, "[1,2,2,1] [-52 22 -99 127] | pixels 0..255 are mapped..."},
		{newGrayInput(testfiles.NewQuantization(0.0186, -14)), nil, nil, "error: ...does not specify how..."},
		{newGrayInput(testfiles.NewQuantization(1.0/128, 0)), []float32{127.5}, []float32{127.5}, "[1,2,2,1] [-52 23 -99 127]"},
		{newGrayInput(testfiles.NewQuantization(1, 0)), []float32{0}, nil, "[1,2,2,1] [76 127 29 127] | 2 of 4 values were clipped..."},
	} {
		checkPattern(t, describeSet(compileIdentity(c.input), inputs.Options{Mean: c.mean, Std: c.std}, path), c.expected)
	}
	array := testfiles.WriteFile(t, "x.npy", encodeRange(t, 1))
	checkPattern(t, describeSet(compileIdentity(newFloatInput(1)), inputs.Options{Mean: []float32{1}}, array), "error: ...apply to images...")
}

func TestDynamicSizeFollowsExifOrientation(t *testing.T) {
	// Flat blocks survive JPEG exactly. The stored image is 16 wide and 8 high, dark on the left.
	stored := image.NewGray(image.Rect(0, 0, 16, 8))
	for i := range stored.Pix {
		stored.SetGray(i%16, i/16, color.Gray{Y: uint8(i % 16 / 8 * 200)})
	}
	untagged := encodeImage(stored, func(w io.Writer, m image.Image) error { return jpeg.Encode(w, m, &jpeg.Options{Quality: 100}) })
	model := compileIdentity(newInput(schema.Uint8, nil, 1, -1, -1, 1))
	for orientation, expected := range map[byte]string{
		1: "[1,8,16,1] [0 ... 200]", 3: "[1,8,16,1] [200 ... 0]", 6: "[1,16,8,1] [0 ... 200]", 8: "[1,16,8,1] [200 ... 0]",
	} {
		exif := "\xff\xe1\x00\x1eExif\x00\x00MM\x00\x2a\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00"
		content := slices.Concat(untagged[:2], []byte(exif), []byte{orientation, 0, 0}, untagged[2:])
		checkPattern(t, describeSet(model, inputs.Options{}, testfiles.WriteFile(t, "a.jpg", content)), expected)
	}
}

func TestImageMemoryIsKnownBeforeDecoding(t *testing.T) {
	const pixelCount = 1000 * 1000
	model := compileIdentity(newInput(schema.Uint8, nil, 1, 2, 2, 3))
	small := testfiles.WriteFile(t, "small.png", encodeImage(newCornerImage(255), png.Encode))
	large := testfiles.WriteFile(t, "large.png", encodeImage(image.NewGray(image.Rect(0, 0, 1000, 1000)), png.Encode))
	set := must(inputs.Open(model, []string{small, large}, inputs.Options{}))
	defer set.Close()
	usage := set.MemoryUsage()
	if usage.SampleBytes != 2*2*3 || usage.DecodeBytes < pixelCount || usage.DecodeBytes > pixelCount*5/4 {
		t.Errorf("memory usage is %+v for %d gray pixels", usage, pixelCount)
	}
	_, err := inputs.Open(model, []string{small, large}, inputs.Options{MaxBytes: pixelCount})
	if !errors.Is(err, interp.ErrLimit) {
		t.Fatalf("error is %v, expected ErrLimit", err)
	}
	checkPattern(t, err.Error(), "...large.png: decoding the 1000x1000 image takes...")
}

func TestImageReplacedAfterOpenIsRejected(t *testing.T) {
	model := compileIdentity(newInput(schema.Uint8, nil, 1, 2, 2, 3))
	path := testfiles.WriteFile(t, "a.png", encodeImage(newCornerImage(255), png.Encode))
	set := must(inputs.Open(model, []string{path}, inputs.Options{}))
	defer set.Close()
	testfiles.WriteFile(t, path, encodeImage(image.NewGray(image.Rect(0, 0, 500, 500)), png.Encode))
	err := must(set.Next()).Fill(must(model.NewInterpreter()))
	checkPattern(t, fmt.Sprint(err), "...a.png: the file changed while it was being read")
}
