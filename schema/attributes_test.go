package schema

import (
	"encoding/hex"
	"errors"
	"reflect"
	"testing"
)

// allTypesHex was written by the FlexBuffers builder of the flatbuffers package for Python.
const allTypesHex = "" +
	"6e006269670078006f6e0073000368c3a900626c6f62000201026e6f6e65006661720000000000009a9999999999b93f696e7473000201fe" +
	"70616972000000000000c03f000000406d69786564000161000201040414696e6e6572006b0001030101010704626f6f6c73000201000d6d" +
	"5e0c531d442d765d70416f7500000000110000000000000001000000000000000d0000000000000000000000000000808800000000000000" +
	"3c00000000000000880000000000000055000000000000008a000000000000007600000000000000d4feffffffffffff0000000000000000" +
	"0100000000000000a800000000000000e200000000000000000000000000e03f0b649023242c2807036b4a140f752701"

func TestParseAttributes(t *testing.T) {
	data, _ := hex.DecodeString(allTypesHex)
	actual, err := ParseAttributes(data)
	expected := Attributes{
		"n": int64(-300), "big": uint64(1 << 63), "x": 0.5, "on": true, "s": "hé", "blob": []byte{1, 2}, "none": nil,
		"far": 0.1, "ints": []any{int64(1), int64(-2)}, "pair": []any{1.5, 2.0}, "mixed": []any{int64(1), "a"},
		"inner": map[string]any{"k": int64(7)}, "bools": []any{true, false},
	}
	if err != nil || !reflect.DeepEqual(actual, expected) {
		t.Fatalf("got %v, %v", actual, err)
	}
	n, errN := actual.Int("n", 0)
	missing, errMissing := actual.Float("missing", 2.5)
	on, errOn := actual.Bool("on", false)
	if err := errors.Join(errN, errMissing, errOn); err != nil || n != -300 || missing != 2.5 || !on {
		t.Errorf("got %v, %v, %v, %v", n, missing, on, err)
	}
	for _, name := range []string{"x", "big", "s"} {
		_, err := actual.Int(name, 0)
		checkError(t, err, ErrInvalidModel, "option "+name)
	}
}

func FuzzParseAttributes(f *testing.F) {
	data, _ := hex.DecodeString(allTypesHex)
	for size := 0; size <= len(data); size += 31 {
		f.Add(data[size:])
	}
	f.Add([]byte{1, 0, 40, 1, 3, 40, 1}) // a vector that holds itself
	f.Fuzz(func(t *testing.T, data []byte) {
		if attributes, err := ParseAttributes(data); (attributes == nil) != errors.Is(err, ErrInvalidModel) {
			t.Fatalf("got %v, %v", attributes, err)
		}
	})
}
