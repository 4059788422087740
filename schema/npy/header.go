package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/schema"
)

const (
	magic = "\x93NUMPY"
	// maxHeaderBytes is far larger than the header of any numeric array.
	maxHeaderBytes  = math.MaxUint16
	headerAlignment = 64
	// maxDimensionDigits is the number of characters reserved for the first dimension, so that it can grow in place, as
	// in NumPy.
	maxDimensionDigits = 21
)

// typeCodes holds NumPy's kind and size of each type that it shares with TFLite.
var typeCodes = map[schema.Type]string{
	schema.Bool: "b1", schema.Int8: "i1", schema.Int16: "i2", schema.Int32: "i4", schema.Int64: "i8",
	schema.Uint8: "u1", schema.Uint16: "u2", schema.Uint32: "u4", schema.Uint64: "u8",
	schema.Float16: "f2", schema.Float32: "f4", schema.Float64: "f8", schema.Complex64: "c8", schema.Complex128: "c16",
}

type header struct {
	elementType schema.Type
	shape       schema.Shape
	// elementBytes is the size of an element in the file.
	elementBytes int
	// isUnicode marks strings in UTF-32.
	fortran, bigEndian, isUnicode bool
}

func readHeader(r io.Reader) (header, error) {
	var start [len(magic) + 2]byte
	if n, err := io.ReadFull(r, start[:]); !strings.HasPrefix(string(start[:n]), magic) {
		if err != nil && !isEOF(err) {
			return header{}, err
		}
		return header{}, ErrNotNPY
	}
	var length [4]byte
	lengthSize := 4
	version := start[len(magic)]
	switch version {
	case 1:
		lengthSize = 2
	case 2, 3:
	default:
		return header{}, fmt.Errorf("unknown .npy version %d", version)
	}
	if _, err := io.ReadFull(r, length[:lengthSize]); err != nil {
		return header{}, wrapTruncationError(err, "header")
	}
	size := binary.LittleEndian.Uint32(length[:])
	if size > maxHeaderBytes {
		return header{}, fmt.Errorf("the .npy header length %d exceeds the limit of %d bytes", size, maxHeaderBytes)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(r, text); err != nil {
		return header{}, wrapTruncationError(err, "header")
	}
	return parseHeader(string(text))
}

func isEOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

func wrapTruncationError(err error, part string) error {
	if isEOF(err) {
		return fmt.Errorf("the .npy file is truncated within its %s", part)
	}
	return err
}

// parseHeader reads a Python dictionary such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
func parseHeader(text string) (h header, err error) {
	entries := map[string]string{}
	entry := regexp.MustCompile(`['"](\w+)['"]\s*:\s*('[^']*'|"[^"]*"|\([^()]*\)|\w+|\[)`)
	for _, match := range entry.FindAllStringSubmatch(text, -1) {
		entries[match[1]] = match[2]
	}
	description, order, shape := entries["descr"], entries["fortran_order"], entries["shape"]
	if description == "" || order != "True" && order != "False" || !strings.HasPrefix(shape, "(") {
		return h, errors.New("the .npy header is damaged: it needs descr, fortran_order and shape")
	}
	h.fortran = order == "True"
	if err := h.parseType(strings.Trim(description, `'"`)); err != nil {
		return h, err
	}
	h.shape, err = parseShape(shape, h.elementBytes)
	return h, err
}

func (h *header) parseType(description string) error {
	code := strings.TrimLeft(description, "<>|=")
	h.bigEndian = strings.HasPrefix(description, ">")
	for t, known := range typeCodes {
		if code == known {
			h.elementType, h.elementBytes = t, t.Size()
			return nil
		}
	}
	if strings.HasPrefix(code, "S") || strings.HasPrefix(code, "U") {
		h.elementType, h.isUnicode = schema.String, code[0] == 'U'
		// The limit on the length keeps elementBytes within 31 bits.
		length, err := strconv.ParseUint(code[1:], 10, 29)
		h.elementBytes = int(length)
		if h.isUnicode {
			h.elementBytes *= codePointBytes
		}
		if err == nil && length > 0 {
			return nil
		}
	}
	contentKind := fmt.Sprintf("values of type %.20q", description)
	switch {
	case code == "[":
		contentKind = "records"
	case strings.HasPrefix(code, "O"):
		contentKind = "pickled Python objects"
	}
	return fmt.Errorf("the array holds %s; save it as a numeric array, or as strings with astype(str)", contentKind)
}

func parseShape(tuple string, elementBytes int) (shape schema.Shape, err error) {
	list := strings.TrimSuffix(strings.TrimSpace(tuple[1:len(tuple)-1]), ",")
	if list == "" {
		return nil, nil
	}
	maxRemainingCount := math.MaxInt64 / int64(max(16, elementBytes))
	for part := range strings.SplitSeq(list, ",") {
		// Python 2 wrote long integers with an L.
		size, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimSpace(part), "L"), 10, strconv.IntSize)
		maxRemainingCount /= max(size, 1)
		if err != nil || size < 0 || maxRemainingCount == 0 {
			return nil, fmt.Errorf("the .npy header has the invalid shape %.100q", tuple)
		}
		shape = append(shape, int(size))
	}
	return shape, nil
}

// WriteHeader starts an array whose little-endian, row-major values the caller writes next. The header's length
// does not depend on the first dimension, so it can be written again once that is known.
func WriteHeader(w io.Writer, t schema.Type, shape schema.Shape) error {
	code, ok := typeCodes[t]
	if !ok {
		return fmt.Errorf("a .npy file cannot hold %v values", t)
	}
	if t.Size() == 1 {
		return writeHeader(w, "|"+code, shape)
	}
	return writeHeader(w, "<"+code, shape)
}

func writeHeader(w io.Writer, description string, shape schema.Shape) error {
	tuple := strings.ReplaceAll(strings.Trim(shape.String(), "[]"), ",", ", ")
	paddingBytes := 0
	if len(shape) == 1 {
		tuple += ","
	}
	if len(shape) > 0 {
		paddingBytes = maxDimensionDigits - len(strconv.Itoa(shape[0]))
	}
	text := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }", description, tuple)
	start := []byte(magic + "\x01\x00")
	paddingBytes += headerAlignment - (len(start)+2+len(text)+paddingBytes+1)%headerAlignment
	text += strings.Repeat(" ", paddingBytes) + "\n"
	if len(text) > maxHeaderBytes {
		return fmt.Errorf("a .npy file cannot hold %d dimensions", len(shape))
	}
	_, err := w.Write(append(binary.LittleEndian.AppendUint16(start, uint16(len(text))), text...))
	return err
}
