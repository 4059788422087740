package schema

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
)

// MaxEmbeddedFileBytes is the maximum uncompressed size, in bytes, that ReadEmbeddedFile accepts.
const MaxEmbeddedFileBytes = 64 << 20

// hasZipTrailer reports whether data ends with a zip end-of-central-directory record. The last field of that record is
// the length of the archive comment, which must extend exactly to the end of data.
func hasZipTrailer(data []byte) bool {
	const recordSize = 22
	tail := data[max(0, len(data)-recordSize-math.MaxUint16):]
	for {
		offset := bytes.Index(tail, []byte("PK\x05\x06"))
		if offset < 0 || len(tail)-offset < recordSize {
			return false
		}
		if int(binary.LittleEndian.Uint16(tail[offset+recordSize-2:])) == len(tail)-offset-recordSize {
			return true
		}
		tail = tail[offset+1:]
	}
}

func (m *Model) listArchiveEntries() ([]*zip.File, error) {
	if m.Archive == nil {
		return nil, nil
	}
	archive, err := zip.NewReader(bytes.NewReader(m.Archive), int64(len(m.Archive)))
	if archive == nil {
		return nil, Invalidf("the model's embedded files are damaged: %v", err)
	}
	return archive.File, nil // Any remaining error is zip.ErrInsecurePath; entry names are never used as paths.
}

// EmbeddedFiles lists the files, such as labels, in the zip archive appended to the model. The names are untrusted.
func (m *Model) EmbeddedFiles() ([]string, error) {
	files, err := m.listArchiveEntries()
	var names []string
	for _, file := range files {
		names = append(names, file.Name)
	}
	return names, err
}

// ReadEmbeddedFile decompresses the embedded file with the given name. If there is none, the error wraps
// fs.ErrNotExist.
func (m *Model) ReadEmbeddedFile(name string) ([]byte, error) {
	files, err := m.listArchiveEntries()
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if file.Name != name {
			continue
		}
		if file.UncompressedSize64 > MaxEmbeddedFileBytes {
			return nil, Unsupportedf("embedded file %q has %d bytes, more than %d MiB", name, file.UncompressedSize64, MaxEmbeddedFileBytes>>20)
		}
		content, err := decompressEntry(file)
		if errors.Is(err, zip.ErrAlgorithm) {
			return nil, Unsupportedf("embedded file %q uses zip compression method %d, which is not supported", name, file.Method)
		}
		if err != nil {
			return nil, Invalidf("embedded file %q is damaged: %v", name, err)
		}
		return content, nil
	}
	return nil, fmt.Errorf("embedded file %q: %w", name, fs.ErrNotExist)
}

// decompressEntry needs no size limit: package zip fails as soon as an entry exceeds its declared size.
func decompressEntry(file *zip.File) ([]byte, error) {
	reader, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }()
	return io.ReadAll(reader)
}

// appendArchive appends the embedded files to the serialized model in data, without recompressing them.
func (m *Model) appendArchive(data []byte) ([]byte, error) {
	files, err := m.listArchiveEntries()
	if err != nil || m.Archive == nil {
		return data, err
	}
	out := bytes.NewBuffer(data)
	archive := zip.NewWriter(out)
	archive.SetOffset(int64(len(data)))
	remainingBytes := uint64(len(m.Archive))
	for _, file := range files {
		if file.CompressedSize64 > remainingBytes {
			return nil, Invalidf("the model's embedded files overlap")
		}
		remainingBytes -= file.CompressedSize64
		if err := archive.Copy(file); err != nil {
			return nil, Invalidf("embedded file %q is damaged: %v", file.Name, err)
		}
	}
	if err := archive.Close(); err != nil {
		return nil, Invalidf("the model's embedded files are damaged: %v", err)
	}
	return out.Bytes(), nil
}
