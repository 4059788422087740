package bundle

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/schema"
)

// maxArchiveDepth limits how deeply archives nest. MediaPipe's gesture recognizer has two levels.
const maxArchiveDepth = 4

// isZip accepts the zero bytes with which MediaPipe aligns the first entry.
func isZip(prefix []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(prefix, "\x00"), []byte("PK\x03\x04"))
}

// addArchive adds the entries of a zip archive, with namePrefix before each name. An archive that is stored in it without
// compression is replaced by its entries.
func (b *Bundle) addArchive(file *io.SectionReader, namePrefix string, depth int) error {
	archive, err := zip.NewReader(file, file.Size())
	if archive == nil { // Any other error is zip.ErrInsecurePath, and the names are never used as paths.
		return schema.Invalidf("the zip archive %sis truncated or damaged: %v", formatArchiveName(namePrefix), err)
	}
	if !listsFirstMember(archive, file) {
		return schema.Invalidf("the zip archive %sis truncated or damaged: its directory lacks the first entry", formatArchiveName(namePrefix))
	}
	for _, member := range archive.File {
		if member.FileInfo().IsDir() {
			continue
		}
		e, prefix, err := newArchiveEntry(file, member, namePrefix)
		switch {
		case errors.Is(err, zip.ErrAlgorithm):
			return schema.Unsupportedf("entry %q uses zip compression method %d, which is not supported", e.Name, member.Method)
		case err != nil:
			return schema.Invalidf("entry %q of the zip archive is damaged: %v", e.Name, err)
		case isZip(prefix) && e.stored != nil && depth < maxArchiveDepth:
			if b.archiveCount++; b.archiveCount > maxEntryCount {
				return schema.Unsupportedf("the bundle has more than %d nested archives", maxEntryCount)
			}
			err = b.addArchive(e.stored, e.Name+"/", depth+1)
		default:
			err = b.addEntry(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listsFirstMember reports whether archive has the member at the start of file. Package zip searches for the directory from
// the end, so in a truncated file it can find that of a nested archive.
func listsFirstMember(archive *zip.Reader, file io.ReaderAt) bool {
	const headerBytes, nameLengthOffset, extraLengthOffset = 30, 26, 28
	var start [prefixBytes + headerBytes]byte
	_, _ = file.ReadAt(start[:], 0) // A failed read matches no member.
	offset := max(bytes.Index(start[:prefixBytes], []byte("PK")), 0)
	nameBytes, extraBytes := binary.LittleEndian.Uint16(start[offset+nameLengthOffset:]), binary.LittleEndian.Uint16(start[offset+extraLengthOffset:])
	return slices.ContainsFunc(archive.File, func(member *zip.File) bool {
		dataOffset, err := member.DataOffset()
		return err == nil && dataOffset == int64(offset+headerBytes)+int64(nameBytes)+int64(extraBytes)
	})
}

func formatArchiveName(namePrefix string) string {
	if namePrefix == "" {
		return ""
	}
	return strconv.Quote(strings.TrimSuffix(namePrefix, "/")) + " "
}

// newArchiveEntry also returns the first bytes of the entry.
func newArchiveEntry(file *io.SectionReader, member *zip.File, namePrefix string) (e Entry, prefix []byte, err error) {
	e = Entry{Name: namePrefix + member.Name, Bytes: int64(min(member.UncompressedSize64, math.MaxInt64)), open: member.Open}
	offset, err := member.DataOffset()
	if err != nil {
		return e, nil, err
	}
	const maxDeflateRatio = 1032
	remainingBytes := file.Size() - offset
	if e.Bytes/maxDeflateRatio > remainingBytes || member.Method == zip.Store && e.Bytes > remainingBytes {
		return e, nil, io.ErrUnexpectedEOF
	}
	if member.Method == zip.Store {
		e.stored = io.NewSectionReader(file, offset, e.Bytes)
	}
	reader, err := member.Open()
	if err != nil {
		return e, nil, err
	}
	defer func() { _ = reader.Close() }()
	prefix, err = readPrefix(reader)
	e.IsModel = isModel(prefix)
	return e, prefix, err
}
