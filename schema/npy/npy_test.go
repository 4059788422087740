package npy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

func buildFile(version byte, descr, fortran, shape, data string) []byte {
	header := fmt.Sprintf("{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n", descr, fortran, shape)
	start := binary.LittleEndian.AppendUint32([]byte{0x93, 'N', 'U', 'M', 'P', 'Y', version, 0}, uint32(len(header)))
	if version == 1 {
		start = start[:10]
	}
	return append(start, header+data...)
}

var validFiles = map[string]struct {
	file     []byte
	expected Array
}{
	"version 1":  {buildFile(1, "'<i2'", "False", "(2,)", "abcd"), Array{schema.Int16, schema.Shape{2}, []byte("abcd")}},
	"version 2":  {buildFile(2, "'|u1'", "False", "(1L, 2L)", "ab"), Array{schema.Uint8, schema.Shape{1, 2}, []byte("ab")}},
	"version 3":  {buildFile(3, `"<f2"`, "False", "(1,)", "ab"), Array{schema.Float16, schema.Shape{1}, []byte("ab")}},
	"0-d":        {buildFile(1, "'<f4'", "False", "()", "abcd"), Array{schema.Float32, nil, []byte("abcd")}},
	"empty":      {buildFile(1, "'<f8'", "True", "(0, 3)", ""), Array{schema.Float64, schema.Shape{0, 3}, nil}},
	"big-endian": {buildFile(1, "'>i4'", "False", "(2,)", "abcdefgh"), Array{schema.Int32, schema.Shape{2}, []byte("dcbahgfe")}},
	"complex":    {buildFile(1, "'>c8'", "False", "()", "abcdefgh"), Array{schema.Complex64, nil, []byte("dcbahgfe")}},
	"bool":       {buildFile(1, "'|b1'", "False", "(2,)", "\x00\x07"), Array{schema.Bool, schema.Shape{2}, []byte{0, 1}}},
	"Fortran": {
		buildFile(1, "'|i1'", "True", "(2, 1, 3, 2)", "agciekbhdjfl"), Array{schema.Int8, schema.Shape{2, 1, 3, 2}, []byte("abcdefghijkl")},
	},
	"Fortran big-endian": {buildFile(1, "'>u2'", "True", "(2, 2)", "bafedchg"), Array{schema.Uint16, schema.Shape{2, 2}, []byte("abcdefgh")}},
}

func TestRead(t *testing.T) {
	for name, c := range validFiles {
		if actual, err := Read(bytes.NewReader(c.file)); err != nil || !reflect.DeepEqual(*actual, c.expected) {
			t.Errorf("%s: got %v, %v", name, actual, err)
		}
		for size := range len(c.file) {
			if _, err := Read(bytes.NewReader(c.file[:size])); err == nil {
				t.Errorf("%s: a file truncated to %d bytes was accepted", name, size)
			}
		}
	}
}

func TestReadRejectsInvalidFiles(t *testing.T) {
	for text, content := range map[string][]byte{
		"not a .npy":    []byte("1,2,3\n"),
		"version 4":     buildFile(4, "'<f4'", "False", "()", "abcd"),
		"pickled":       buildFile(1, "'|O'", "False", "()", ""),
		"\"<U0\"":       buildFile(1, "'<U0'", "False", "()", ""),
		"records":       buildFile(1, "[('a', '<f4')]", "False", "()", ""),
		`"<f16"`:        buildFile(1, "'<f16'", "False", "()", ""),
		"damaged":       buildFile(1, "'<f4'", "Maybe", "()", ""),
		`shape "(-1,)"`: buildFile(1, "'<f4'", "False", "(-1,)", ""),
		"invalid shape": buildFile(1, "'<f4'", "False", "(2147483647, 2147483647, 2147483647)", ""),
		"header length": []byte("\x93NUMPY\x02\x00\xff\xff\xff\xff"),
	} {
		if _, err := Read(bytes.NewReader(content)); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, expected %q", err, text)
		}
	}
}

func TestAllocationIsBoundedByFileSize(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := Read(bytes.NewReader(buildFile(1, "'|u1'", "False", "(1000000000,)", "abc")))
	runtime.ReadMemStats(&after)
	allocatedBytes := after.TotalAlloc - before.TotalAlloc
	if err == nil || !strings.Contains(err.Error(), "truncated") || allocatedBytes > 2*initialBufferBytes {
		t.Errorf("got %v after allocating %d bytes", err, allocatedBytes)
	}
}

func TestReaderStreams(t *testing.T) {
	r, err := NewReader(bytes.NewReader(validFiles["Fortran"].file))
	if err != nil {
		t.Fatal(err)
	}
	var row []byte
	for _, expected := range []string{"abcdef", "ghijkl"} {
		if row, err = r.Next(row, 6); err != nil || string(row) != expected {
			t.Errorf("got %q, %v", row, err)
		}
	}
	if _, err := r.Next(row, 1); err == nil || r.Remaining() != 0 {
		t.Error("read past the end")
	}
}

func TestWriteMatchesNumPy(t *testing.T) {
	var actual bytes.Buffer
	err := Write(&actual, &Array{schema.Int16, schema.Shape{2}, []byte("abcd")})
	expected := fmt.Sprintf("\x93NUMPY\x01\x00\x76\x00%-117s\nabcd", "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }")
	if err != nil || actual.String() != expected {
		t.Errorf("got %q, %v", actual.String(), err)
	}
	for _, invalid := range []Array{{schema.Int16, schema.Shape{2}, []byte("abc")}, {schema.Int4, schema.Shape{2}, []byte("a")}} {
		if Write(&actual, &invalid) == nil {
			t.Errorf("wrote %v", invalid)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range validFiles {
		f.Add(c.file)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		array, err := Read(bytes.NewReader(content))
		var written bytes.Buffer
		if err != nil || Write(&written, array) != nil {
			return
		}
		if reread, err := Read(&written); err != nil || !reflect.DeepEqual(reread, array) {
			t.Fatalf("%v became %v, %v", array, reread, err)
		}
	})
}
