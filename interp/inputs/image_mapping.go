package inputs

import (
	"cmp"
	"errors"
	"fmt"
	"image"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/inputs/internal/imagefile"
)

// ResizeMode selects how an image is adapted to an input of another aspect ratio.
type ResizeMode string

// The resize modes. The zero value acts as ResizeStretch.
const (
	// ResizeStretch scales the width and the height independently.
	ResizeStretch ResizeMode = "stretch"
	// ResizeCrop takes the center of the image.
	ResizeCrop ResizeMode = "crop"
	// ResizeLetterbox centers the entire image, and pads two sides.
	ResizeLetterbox ResizeMode = "letterbox"
)

// minCropFraction keeps the crop of the smallest image from vanishing in rounding errors.
const minCropFraction = 0.01

func (o *Options) validateResizeMode() error {
	switch {
	case o.Resize != "" && o.Resize != ResizeStretch && o.Resize != ResizeCrop && o.Resize != ResizeLetterbox:
		return fmt.Errorf("%v must be stretch, crop or letterbox, not %q", option.Resize, o.Resize)
	case o.CropFraction != 0 && o.Resize != ResizeCrop:
		return fmt.Errorf("%v requires %s", option.CropFraction, option.Resize.WithValue(ResizeCrop))
	case o.CropFraction != 0 && !(o.CropFraction >= minCropFraction && o.CropFraction <= 1):
		return fmt.Errorf("%v must be from %g to 1, not %g", option.CropFraction, minCropFraction, o.CropFraction)
	case o.PadValue != 0 && o.Resize != ResizeLetterbox:
		return fmt.Errorf("%v requires %s", option.PadValue, option.Resize.WithValue(ResizeLetterbox))
	}
	return nil
}

func (o *Options) getFit() imagefile.Fit {
	if o.Resize == ResizeCrop {
		return imagefile.Fit{CropFraction: cmp.Or(o.CropFraction, 1)}
	}
	return imagefile.Fit{IsLetterbox: o.Resize == ResizeLetterbox, PadValue: o.PadValue}
}

// ImageMapping converts coordinates in an input tensor to pixels of the upright image that filled it, counted from its
// top left corner. The point at fractions (u, v) of the tensor's size is at (Left + u*Width, Top + v*Height).
type ImageMapping struct {
	ImageSize, InputSize image.Point
	// Left, Top, Width and Height are the region of the image that the tensor covers. After letterboxing it extends
	// beyond the image.
	Left, Top, Width, Height float64
}

func newImageMapping(imageSize, inputSize image.Point, fit imagefile.Fit) ImageMapping {
	geometry := fit.ComputeGeometry(imageSize, inputSize)
	scaleX := geometry.SourceX.Length / float64(geometry.Destination.Dx())
	scaleY := geometry.SourceY.Length / float64(geometry.Destination.Dy())
	return ImageMapping{
		ImageSize: imageSize,
		InputSize: inputSize,
		Left:      geometry.SourceX.Start - float64(float64(geometry.Destination.Min.X)*scaleX),
		Top:       geometry.SourceY.Start - float64(float64(geometry.Destination.Min.Y)*scaleY),
		Width:     float64(inputSize.X) * scaleX,
		Height:    float64(inputSize.Y) * scaleY,
	}
}

// imageOrigin describes the image from which a tensorValue was computed.
type imageOrigin struct {
	mapping ImageMapping
	// decode reads the file again. It is nil for the images of an ImageLoader.
	decode func() (*imagefile.Image, error)
}

// ImageMapping returns the mapping of the first input that has the shape of an image. If an array filled that input, the
// array counts as the image. Without such an input, both sizes are 1 by 1.
func (s *Sample) ImageMapping() (ImageMapping, error) {
	size := image.Pt(1, 1)
	for index, spec := range s.set.specs {
		converter, err := newImageConverter(spec)
		if err != nil || s.values[index] == nil {
			continue
		}
		value, err := s.values[index].load()
		if err != nil {
			return ImageMapping{}, s.wrapError(index, err)
		}
		if value.image != nil {
			return value.image.mapping, nil
		}
		size = image.Pt(max(1, value.shape[converter.heightAxis+1]), max(1, value.shape[converter.heightAxis]))
		break
	}
	return newImageMapping(size, size, imagefile.Fit{}), nil
}

// DecodeImage returns the sample's first image file, upright, opaque and at its full size.
func (s *Sample) DecodeImage() (*image.RGBA, error) {
	for index, lazy := range s.values {
		if lazy == nil {
			continue
		}
		value, err := lazy.load()
		if err != nil {
			return nil, s.wrapError(index, err)
		}
		if value.image == nil {
			continue
		}
		decoded, err := value.image.decode()
		if err != nil {
			return nil, s.wrapError(index, err)
		}
		var upright *image.RGBA
		err = memlimit.Allocate(4*imagefile.CountPixels(decoded.Size()), func() { upright = decoded.ToRGBA() })
		return upright, err
	}
	return nil, errors.New("no input file is an image")
}
