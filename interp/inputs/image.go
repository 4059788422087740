package inputs

import (
	"fmt"
	"image"
	"io"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/inputs/internal/imagefile"
	"github.com/tflrun/tflrun/schema"
)

// imageConverter converts images to the values of one input.
type imageConverter struct {
	spec *tensorSpec
	// heightAxis is followed by the width axis.
	heightAxis    int
	channelCount  int
	channelsFirst bool
	// staticSize is the input's width and height, with 0 for a dynamic one.
	staticSize image.Point
	// normalizationTables maps each channel's pixel values to real values. It is nil if pixels are used as raw integers.
	normalizationTables [][256]float32
	fit                 imagefile.Fit
	// maxBytes is Options.MaxBytes.
	maxBytes int64
}

// newImageConverter infers which axes of an input are the height, the width and the channels.
// Four channels are rejected: the fourth may be alpha, but as often it is depth, infrared or a mask.
func newImageConverter(spec *tensorSpec) (*imageConverter, error) {
	c := &imageConverter{spec: spec, channelCount: 1}
	rank := len(spec.shape)
	isChannelAxis := func(axis int) bool { return !spec.isDynamic[axis] && (spec.shape[axis] == 1 || spec.shape[axis] == 3) }
	isSpatialAxis := func(axis int) bool { return spec.isDynamic[axis] || spec.shape[axis] > 1 }
	isHeightAxis := func(axis int) bool { return axis >= 0 && isSpatialAxis(axis) && isSpatialAxis(axis+1) }
	batchAxisCount := rank - 3
	switch {
	case isHeightAxis(rank-3) && isChannelAxis(rank-1) && (rank > 3 || spec.shape[0] > 1 || spec.isDynamic[1]):
		c.heightAxis = rank - 3
		c.channelCount = spec.shape[rank-1]
	case rank >= 3 && isHeightAxis(rank-2) && (isChannelAxis(rank-3) || rank == 3 && spec.shape[0] == 1):
		c.heightAxis = rank - 2
		c.channelCount = spec.shape[rank-3]
		c.channelsFirst = true
	case rank == 2 && spec.shape[0] > 1 && isHeightAxis(0):
		batchAxisCount = 0
	default:
		return nil, fmt.Errorf("an image does not fit %v, which is not a height and a width with 1 or 3 channels", spec)
	}
	if spec.shape[:batchAxisCount].Elements() != 1 {
		return nil, fmt.Errorf("an image does not fit %v, which takes a batch of several; resize it with %v", spec, option.InputShape)
	}
	if !spec.isDynamic[c.heightAxis] {
		c.staticSize.Y = spec.shape[c.heightAxis]
	}
	if !spec.isDynamic[c.heightAxis+1] {
		c.staticSize.X = spec.shape[c.heightAxis+1]
	}
	return c, nil
}

func (b *binder) getImageConverter(spec *tensorSpec) (*imageConverter, error) {
	if converter, ok := b.imageConverters[spec]; ok {
		return converter, nil
	}
	converter, err := newImageConverter(spec)
	if err != nil {
		return nil, err
	}
	converter.fit = b.options.getFit()
	converter.maxBytes = b.options.MaxBytes
	b.imageConverters[spec] = converter
	return converter, b.chooseNormalization(converter)
}

func (b *binder) newImageSource(f file, spec *tensorSpec) (source, error) {
	converter, err := b.getImageConverter(spec)
	if err != nil {
		return source{}, err
	}
	header, err := readFile(f, imagefile.ReadHeader)
	if err != nil {
		return source{}, err
	}
	memory, err := converter.estimateMemory(header, f.size)
	if err != nil {
		return source{}, err
	}
	// The file is read together with decoding, so that a sample that waits for a worker holds no image data.
	decode := func() (*imagefile.Image, error) {
		if err := memlimit.Check(memory.DecodeBytes); err != nil {
			return nil, fmt.Errorf("decoding the %dx%d image: %w", header.Size.X, header.Size.Y, err)
		}
		return decodeImageFile(f, header)
	}
	load := func() (*tensorValue, error) {
		decoded, err := decode()
		if err != nil {
			return nil, err
		}
		value, err := converter.convert(decoded)
		if err != nil {
			return nil, err
		}
		value.image.decode = decode
		return value, nil
	}
	read := func() (*lazyValue, error) { return &lazyValue{compute: load}, nil }
	newReader := func(io.Reader) (valueReader, error) { return read, nil }
	return source{file: f, sampleLayout: newSingleLayout(spec.shape), memory: memory, newReader: newReader}, nil
}

// estimateMemory returns the memory that converting an image takes, and fails if that exceeds maxBytes.
func (c *imageConverter) estimateMemory(header imagefile.Header, fileSize int64) (MemoryUsage, error) {
	countPixels := func(imageSize image.Point) int64 {
		return imagefile.CountPixels(imagefile.ResolveSize(c.staticSize, imageSize))
	}
	// The Exif orientation may swap the width and the height.
	elementCount := max(countPixels(header.Size), countPixels(image.Pt(header.Size.Y, header.Size.X))) * int64(c.channelCount)
	memory := MemoryUsage{SampleBytes: elementCount, DecodeBytes: header.EstimatePeakBytes(fileSize, c.staticSize, c.fit)}
	memory.ImageBytes = 4 * imagefile.CountPixels(header.Size)
	if c.normalizationTables != nil {
		memory.SampleBytes += elementCount * int64(schema.Float32.Size())
	}
	if peakBytes := max(memory.DecodeBytes, memory.SampleBytes); peakBytes > c.maxBytes {
		return memory, newLimitError(fmt.Sprintf("decoding the %dx%d image", header.Size.X, header.Size.Y), peakBytes, c.maxBytes)
	}
	return memory, nil
}

// decodeImageFile decodes f, whose header was validated by Open.
func decodeImageFile(f file, header imagefile.Header) (*imagefile.Image, error) {
	content, err := readFile(f, func(r io.Reader) ([]byte, error) {
		content := make([]byte, f.size)
		return content, readExactly(r, content)
	})
	if err != nil {
		return nil, err
	}
	if currentHeader, err := imagefile.ParseHeader(content); err != nil || currentHeader != header {
		return nil, errFileChanged
	}
	return imagefile.Decode(content)
}

// convert resizes and normalizes an image.
func (c *imageConverter) convert(decoded *imagefile.Image) (*tensorValue, error) {
	size := imagefile.ResolveSize(c.staticSize, decoded.Size())
	layout := imagefile.Layout{Size: size, ChannelCount: c.channelCount, ChannelsFirst: c.channelsFirst, Fit: c.fit}
	shape := slices.Clone(c.spec.shape)
	shape[c.heightAxis], shape[c.heightAxis+1] = size.Y, size.X
	pixels, err := newTensorValue(schema.Uint8, shape)
	if err != nil {
		return nil, err
	}
	pixels.image = &imageOrigin{mapping: newImageMapping(decoded.Size(), size, c.fit)}
	decoded.Resize(pixels.data, layout)
	if c.normalizationTables != nil {
		return c.normalize(pixels, layout)
	}
	if c.spec.elementType == schema.Int8 {
		for i := range pixels.data {
			pixels.data[i] -= 128
		}
	}
	pixels.elementType = c.spec.elementType
	pixels.quantization = c.spec.quantization
	return pixels, nil
}

func (c *imageConverter) normalize(pixels *tensorValue, layout imagefile.Layout) (*tensorValue, error) {
	normalized, err := newTensorValue(schema.Float32, pixels.shape)
	if err != nil {
		return nil, err
	}
	normalized.image = pixels.image
	floats := schema.View[float32](normalized.data)
	pixelStride, channelStride := layout.Strides()
	for channel := range c.normalizationTables {
		table := &c.normalizationTables[channel]
		for pixelIndex := range layout.Size.X * layout.Size.Y {
			offset := pixelIndex*pixelStride + channel*channelStride
			floats[offset] = table[pixels.data[offset]]
		}
	}
	return normalized, nil
}
