package inputs

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// maxEmptySampleCount bounds the sample count of an array without elements, which the file size does not bound.
const maxEmptySampleCount = 1 << 16

// readArrayHeader returns an .npy file's header and the size of its data, which must be what the header says.
func readArrayHeader(f file) (header *npy.Reader, dataBytes int64, err error) {
	remainder := &io.LimitedReader{N: f.size}
	header, err = readFile(f, func(r io.Reader) (*npy.Reader, error) {
		remainder.R = r
		return npy.NewReader(remainder)
	})
	if err != nil {
		return nil, 0, err
	}
	dataBytes = header.Remaining() * int64(header.ElementBytes)
	switch {
	case dataBytes > remainder.N:
		err = fmt.Errorf("the file is truncated: %v%v takes %d bytes, but %d follow the header", header.Type, header.Shape, dataBytes, remainder.N)
	case dataBytes < remainder.N:
		err = fmt.Errorf("%d bytes follow the %v%v array; save one array in each file", remainder.N-dataBytes, header.Type, header.Shape)
	}
	return header, dataBytes, err
}

func (b *binder) newArraySource(f file, spec *tensorSpec) (source, error) {
	header, dataBytes, err := readArrayHeader(f)
	if err != nil {
		return source{}, err
	}
	fileType := header.Type
	layout, err := spec.inferArrayLayout(fileType, header.Shape)
	if err != nil {
		return source{}, err
	}
	layout = b.splitBatch(f, spec, layout)
	var memory MemoryUsage
	if !header.IsStreaming() {
		memory.ResidentBytes = 2 * dataBytes // The array and its transposed copy.
	}
	sampleBytes := dataBytes / int64(max(1, layout.sampleCount))
	switch {
	case memory.ResidentBytes > b.options.MaxBytes:
		err := newLimitError("transposing an array in Fortran order", memory.ResidentBytes, b.options.MaxBytes)
		return source{}, fmt.Errorf("%w; save the array in C order, which is streamed", err)
	case layout.sampleCount > math.MaxInt32 || dataBytes == 0 && layout.sampleCount > maxEmptySampleCount:
		return source{}, fmt.Errorf("%v%v has too many samples", fileType, header.Shape)
	case sampleBytes > b.options.MaxBytes:
		err := newLimitError(fmt.Sprintf("one sample of %v%v", fileType, layout.shape), sampleBytes, b.options.MaxBytes)
		return source{}, fmt.Errorf("%w%s", err, spec.formatBatchHint(layout.shape))
	case !layout.shape.Valid():
		return source{}, fmt.Errorf("shape %v is too large for one sample%s", layout.shape, spec.formatBatchHint(layout.shape))
	}
	memory.SampleBytes = spec.estimateSampleBytes(fileType, layout.shape)
	if fileType == schema.String {
		memory.SampleBytes += stringCopyCount * sampleBytes
	}
	convert, err := spec.newConverter(fileType, b.options.Integers)
	newReader := func(r io.Reader) (valueReader, error) {
		if err := memlimit.Check(memory.ResidentBytes); err != nil {
			return nil, err
		}
		return newArrayReader(bufio.NewReader(r), fileType, layout.shape, convert)
	}
	return source{file: f, sampleLayout: layout, memory: memory, newReader: newReader}, err
}

func newArrayReader(r io.Reader, fileType schema.Type, sampleShape schema.Shape, convert converter) (valueReader, error) {
	array, err := npy.NewReader(r)
	if err != nil {
		return nil, err
	}
	if array.Type != fileType {
		return nil, errFileChanged
	}
	return func() (*lazyValue, error) {
		v, err := newTensorValue(fileType, sampleShape)
		if err != nil {
			return nil, err
		}
		v.data, err = array.Next(v.data, int64(sampleShape.Elements()))
		if err == nil && array.Remaining() == 0 {
			// Package zip verifies a member's checksum on reaching its end.
			_, err = io.Copy(io.Discard, r)
		}
		return convert.applyLazily(v), err
	}, nil
}

// newRawSource reads a file as consecutive samples of the tensor's element type, little-endian.
func (b *binder) newRawSource(f file, spec *tensorSpec) (source, error) {
	elementBytes := int64(spec.elementType.Size())
	if f.size%elementBytes != 0 {
		return source{}, fmt.Errorf("%d bytes are not a multiple of the element size of %v", f.size, spec)
	}
	elementCount := f.size / elementBytes
	layout, err := spec.inferFlatLayout(elementCount, fmt.Sprintf("%d bytes (%d %v values)", f.size, elementCount, spec.elementType))
	if err != nil {
		return source{}, err
	}
	if layout.isStacked && spec.role == roleInput {
		b.addNote("%s: read as %d samples of %v%v", f.name, layout.sampleCount, spec.elementType, layout.shape)
	}
	// A raw file does not record whether its bytes are signed. IntegersShift says that they differ from the tensor's.
	fileType := spec.elementType
	if opposite, ok := oppositeByteTypes[fileType]; ok && b.options.Integers == IntegersShift {
		fileType = opposite
	}
	convert, err := spec.newConverter(fileType, b.options.Integers)
	newReader := func(r io.Reader) (valueReader, error) {
		return newRawReader(bufio.NewReader(r), fileType, layout.shape, convert), nil
	}
	memory := MemoryUsage{SampleBytes: spec.estimateSampleBytes(fileType, layout.shape)}
	return source{file: f, sampleLayout: layout, memory: memory, newReader: newReader}, err
}

func newRawReader(r io.Reader, fileType schema.Type, sampleShape schema.Shape, convert converter) valueReader {
	return func() (*lazyValue, error) {
		v, err := newTensorValue(fileType, sampleShape)
		if err != nil {
			return nil, err
		}
		if err := readExactly(r, v.data); err != nil {
			return nil, err
		}
		if fileType == schema.Bool {
			for i, b := range v.data {
				v.data[i] = min(b, 1)
			}
		}
		return convert.applyLazily(v), nil
	}
}

// readExactly fills buffer from a file whose size was validated earlier.
func readExactly(r io.Reader, buffer []byte) error {
	_, err := io.ReadFull(r, buffer)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errFileChanged
	}
	return err
}
