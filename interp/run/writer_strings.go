package run

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"

	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// The elements of a .npy file have one width, which for strings is known only after the last sample. Until then, each sample is
// staged with its own width, after its size as a little-endian int64.

// frameStrings returns a sample of strings as it is staged, and updates the file's width.
func (f *arrayFile) frameStrings(array sampleArray) []byte {
	f.stringWidth = max(f.stringWidth, (&npy.Array{Shape: array.shape, Data: array.data}).StringWidth())
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(array.data))), array.data...)
}

// padStrings replaces the staged samples of a string file by a .npy file in which all have the same width.
func (w *arrayWriter) padStrings(f *arrayFile) error {
	framedName := f.name()
	f.isFramed = false
	file, err := f.staged.Files().Open(framedName)
	if err != nil {
		return err
	}
	err = w.copyPaddedStrings(f, bufio.NewReader(file))
	err = cmp.Or(err, file.Close())
	f.staged.Remove(framedName)
	return err
}

func (w *arrayWriter) copyPaddedStrings(f *arrayFile, source *bufio.Reader) error {
	if _, err := source.Discard(int(f.headerBytes)); err != nil && f.sampleCount > 0 {
		return err
	}
	header, err := w.encodeHeader(f)
	if err != nil {
		return err
	}
	f.headerBytes = int64(len(header))
	destination := bufio.NewWriterSize(f.staged.Create(f.name()), maxFileBufferBytes)
	_, _ = destination.Write(header) // Flush reports the first error.
	sample := npy.Array{Type: schema.String}
	for index := range f.sampleCount {
		if shape, ok := f.shapeChanges[index]; ok {
			sample.Shape = shape
		}
		var size int64
		if err := binary.Read(source, binary.LittleEndian, &size); err != nil {
			return err
		}
		sample.Data = make([]byte, size)
		if _, err := io.ReadFull(source, sample.Data); err != nil {
			return err
		}
		if err := sample.WidenStrings(f.stringWidth); err != nil {
			return err
		}
		_, _ = destination.Write(sample.Data)
	}
	return destination.Flush()
}
