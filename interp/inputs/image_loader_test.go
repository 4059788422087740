package inputs_test

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

func TestImageLoaderMatchesOpen(t *testing.T) {
	source := image.NewNRGBA(image.Rect(0, 0, 9, 5))
	must(rand.NewChaCha8([32]byte{}).Read(source.Pix))
	subimage := source.SubImage(image.Rect(1, 2, 8, 5))
	content := encodeImage(subimage, png.Encode)
	path := testfiles.WriteFile(t, "a.png", content)
	for _, c := range []struct {
		input   schema.Tensor
		options inputs.Options
	}{
		{newInput(schema.Uint8, nil, 1, -1, -1, 3), inputs.Options{}},
		{newFloatInput(1, 3, 4, 4), inputs.Options{Mean: []float32{1, 2, 3}, Resize: inputs.ResizeCrop}},
		{newInput(schema.Int8, testfiles.NewQuantization(2, -128), 1, 4, 4, 1), inputs.Options{Std: []float32{1}, Resize: inputs.ResizeLetterbox}},
	} {
		model := compileIdentity(c.input)
		loader := must(inputs.NewImageLoader(model, 0, c.options))
		fromReader, fromImage := must(model.NewInterpreter()), must(model.NewInterpreter())
		must(loader.FillFromReader(fromReader, bytes.NewReader(content)))
		must(loader.FillFromImage(fromImage, subimage))
		checkPattern(t, describeInputs(fromReader), describeSet(model, c.options, path))
		checkPattern(t, describeInputs(fromImage), describeSet(model, c.options, path))
	}
}

func TestImageLoaderAcceptsEveryPixelFormat(t *testing.T) {
	model := compileIdentity(newInput(schema.Uint8, nil, 1, 2, 2, 3))
	loader, it := must(inputs.NewImageLoader(model, 0, inputs.Options{})), must(model.NewInterpreter())
	bounds := image.Rect(0, 0, 6, 4)
	premultiplied, cmyk, ycbcr := image.NewRGBA(bounds), image.NewCMYK(bounds), image.NewYCbCr(bounds, image.YCbCrSubsampleRatio420)
	for i := range 6 * 4 {
		premultiplied.SetRGBA(i%6, i/6, color.RGBA{R: 51, A: 51})
		cmyk.SetCMYK(i%6, i/6, color.CMYK{M: 255, Y: 255})
		ycbcr.Y[i], ycbcr.Cb[i/4], ycbcr.Cr[i/4] = 77, 83, 255
	}
	for _, red := range []image.Image{premultiplied, cmyk, ycbcr, ycbcr.SubImage(image.Rect(2, 2, 5, 3)), ycbcr.SubImage(image.Rect(1, 1, 6, 4))} {
		must(loader.FillFromImage(it, red))
		pixel := it.Input(0).Bytes()[9:]
		if pixel[0] != 255 || pixel[1] > 2 || pixel[2] != 0 {
			t.Errorf("%T%v: the last pixel is %v, expected red", red, red.Bounds(), pixel)
		}
	}
}

func TestResizeModesAndMapping(t *testing.T) {
	// Each pixel of the 4x2 image is 10 times its column, so that copied pixels identify themselves.
	source := &image.Gray{Stride: 4, Rect: image.Rect(0, 0, 4, 2), Pix: []byte{0, 10, 20, 30, 0, 10, 20, 30}}
	for _, c := range []struct {
		size     int
		options  inputs.Options
		expected string
	}{
		{2, inputs.Options{Resize: inputs.ResizeCrop}, "[1,2,2,1] [10 20 10 20] {(4,2) (2,2) 1 0 2 2}"},
		{2, inputs.Options{Resize: inputs.ResizeCrop, CropFraction: 0.5}, "[1,2,2,1] [13 18 13 18] {(4,2) (2,2) 1.5 0.5 1 1}"},
		{4, inputs.Options{Resize: inputs.ResizeLetterbox, PadValue: 7}, "[1,4,4,1] [7 7 7 7 0 10 20 30 0 10 20 30 7 7 7 7] {(4,2) (4,4) 0 -1 4 4}"},
		{4, inputs.Options{}, "[1,4,4,1] [0 10 20 30 0 10 20 30 0 10 20 30 0 10 20 30] {(4,2) (4,4) 0 0 4 2}"},
		{2, inputs.Options{Resize: "pad"}, `...Resize must be stretch, crop or letterbox, not "pad"`},
		{2, inputs.Options{CropFraction: 0.5}, "...CropFraction requires inputs.Options.Resize = crop"},
		{2, inputs.Options{Resize: inputs.ResizeCrop, CropFraction: 87.5}, "...must be from 0.01 to 1, not 87.5"},
		{2, inputs.Options{PadValue: 1}, "...PadValue requires..."},
	} {
		model := compileIdentity(newInput(schema.Uint8, nil, 1, c.size, c.size, 1))
		loader, err := inputs.NewImageLoader(model, 0, c.options)
		if err != nil {
			checkPattern(t, err.Error(), c.expected)
			continue
		}
		it := must(model.NewInterpreter())
		mapping := must(loader.FillFromImage(it, source))
		checkPattern(t, fmt.Sprint(describeInputs(it), " ", mapping), c.expected)
	}
}

func TestImageLoaderRejectsBadImagesEarly(t *testing.T) {
	model := compileIdentity(newInput(schema.Uint8, nil, 1, 2, 2, 3))
	loader, it := must(inputs.NewImageLoader(model, 0, inputs.Options{MaxBytes: 1 << 20})), must(model.NewInterpreter())
	endless := rand.NewChaCha8([32]byte{})
	fillFromPrefix := func(prefix []byte) error {
		_, err := loader.FillFromReader(it, io.MultiReader(bytes.NewReader(prefix), endless))
		return err
	}
	fillFromImage := func(source image.Image) error {
		_, err := loader.FillFromImage(it, source)
		return err
	}
	for expected, err := range map[string]error{
		"...not a PNG...":                     fillFromPrefix(nil),
		"...the 2x2 image takes...":           fillFromPrefix(encodeImage(newCornerImage(255), png.Encode)),
		"...the 2000x1000 image takes...":     fillFromPrefix(encodeImage(image.NewGray(image.Rect(0, 0, 2000, 1000)), png.Encode)),
		"...image size 0x0...":                fillFromImage(&image.Gray{}),
		"...size 2000000000x2000000000 is...": fillFromImage(image.White),
	} {
		checkPattern(t, fmt.Sprint(err), expected)
		if !errors.Is(err, inputs.ErrInvalidImage) || errors.Is(err, interp.ErrLimit) != matchesPattern(expected, "...takes...") {
			t.Errorf("error %q wraps the wrong errors", err)
		}
	}
	_, err := inputs.NewImageLoader(model, 1, inputs.Options{})
	checkPattern(t, fmt.Sprint(err), "input index 1 is out of range...")
}
