package inputs

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"io"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs/internal/imagefile"
	"github.com/tflrun/tflrun/schema"
)

// ErrInvalidImage is wrapped by an ImageLoader's errors about the image itself: damaged, unsupported or too large.
var ErrInvalidImage = errors.New("invalid image")

// ImageLoader fills one input of a model from images, with the same orientation, resizing and normalization as Open.
// It is safe for concurrent use.
type ImageLoader struct {
	set        *Set
	inputIndex int
	converter  *imageConverter
}

// NewImageLoader fails if the input at inputIndex does not have the shape of an image, or if neither options nor the
// model determine its normalization.
func NewImageLoader(model *interp.Model, inputIndex int, options Options) (*ImageLoader, error) {
	if err := options.resolve(); err != nil {
		return nil, err
	}
	set, err := newSet(model, options.FixedShapes)
	if err != nil {
		return nil, err
	}
	if inputIndex < 0 || inputIndex >= len(set.specs) {
		return nil, fmt.Errorf("input index %d is out of range: the model has %d inputs", inputIndex, len(set.specs))
	}
	converter, err := newBinder(set.specs, options).getImageConverter(set.specs[inputIndex])
	if err != nil {
		return nil, err
	}
	return &ImageLoader{set: set, inputIndex: inputIndex, converter: converter}, nil
}

// FillFromReader writes a PNG, JPEG, BMP or WebP file to the input of an interpreter of the loader's model. It resizes
// an input whose height or width is dynamic.
func (l *ImageLoader) FillFromReader(it *interp.Interpreter, r io.Reader) (ImageMapping, error) {
	content, err := l.ReadFile(r)
	if err != nil {
		return ImageMapping{}, err
	}
	return l.FillFromBytes(it, content)
}

// ReadFile returns the content of an image file, without decoding it. It stops reading as soon as the header, or the
// length so far, shows that the file is invalid or exceeds Options.MaxBytes.
func (l *ImageLoader) ReadFile(r io.Reader) ([]byte, error) {
	var content bytes.Buffer
	limited := io.LimitReader(r, l.converter.maxBytes)
	header, err := imagefile.ReadHeader(io.TeeReader(limited, &content))
	if err == nil {
		_, err = l.converter.estimateMemory(header, int64(content.Len()))
	}
	if err == nil {
		_, err = content.ReadFrom(limited)
	}
	if err == nil {
		_, err = l.converter.estimateMemory(header, int64(content.Len()))
	}
	if err != nil {
		return nil, wrapImageError(err)
	}
	return content.Bytes(), nil
}

// FillFromBytes is FillFromReader for a file in memory.
func (l *ImageLoader) FillFromBytes(it *interp.Interpreter, content []byte) (ImageMapping, error) {
	header, err := imagefile.ParseHeader(content)
	if err != nil {
		return ImageMapping{}, wrapImageError(err)
	}
	return l.fill(it, header, len(content), func() (*imagefile.Image, error) { return imagefile.Decode(content) })
}

// FillFromImage is FillFromReader for a decoded image, which must be upright: Go's decoders ignore the Exif orientation.
func (l *ImageLoader) FillFromImage(it *interp.Interpreter, source image.Image) (ImageMapping, error) {
	header, err := imagefile.NewHeader(source)
	if err != nil {
		return ImageMapping{}, wrapImageError(err)
	}
	return l.fill(it, header, 0, func() (*imagefile.Image, error) { return imagefile.Wrap(source) })
}

func (l *ImageLoader) fill(it *interp.Interpreter, header imagefile.Header, fileSize int, decode func() (*imagefile.Image, error)) (ImageMapping, error) {
	if it.NumInputs() != len(l.set.specs) {
		return ImageMapping{}, fmt.Errorf("the interpreter has %d inputs, but the loader's model has %d", it.NumInputs(), len(l.set.specs))
	}
	if _, err := l.converter.estimateMemory(header, int64(fileSize)); err != nil {
		return ImageMapping{}, wrapImageError(err)
	}
	decoded, err := decode()
	if err != nil {
		return ImageMapping{}, wrapImageError(err)
	}
	value, err := l.converter.convert(decoded)
	if err != nil {
		return ImageMapping{}, err
	}
	shapes := make([]schema.Shape, it.NumInputs())
	shapes[l.inputIndex] = value.shape
	if err := it.Resize(shapes...); err != nil {
		return ImageMapping{}, wrapImageError(newResizeError(l.converter.spec, value.shape, err))
	}
	return value.image.mapping, l.set.writeValue(it.Input(l.inputIndex), value, l.inputIndex)
}

func wrapImageError(err error) error { return fmt.Errorf("%w: %w", ErrInvalidImage, err) }
