package npy

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

func TestReadStrings(t *testing.T) {
	for description, data := range map[string]string{
		"|S5": "a\x00\x00\x00\x00é€",
		"<U2": "a\x00\x00\x00\x00\x00\x00\x00\xe9\x00\x00\x00\xac\x20\x00\x00",
		">U2": "\x00\x00\x00a\x00\x00\x00\x00\x00\x00\x00\xe9\x00\x00\x20\xac",
	} {
		var file bytes.Buffer
		if err := writeHeader(&file, description, schema.Shape{2}); err != nil {
			t.Fatal(err)
		}
		file.WriteString(data)
		array, err := Read(&file)
		if err != nil {
			t.Fatal(err)
		}
		if actual, expected := array.Strings(), []string{"a", "é€"}; !slices.Equal(actual, expected) {
			t.Errorf("%s: actual %q, expected %q", description, actual, expected)
		}
	}
}

func TestWriteStrings(t *testing.T) {
	array, err := NewStringArray(schema.Shape{3}, []string{"a", "", ""})
	if err == nil {
		err = array.SetStrings(2, []string{"\x00bc"})
	}
	var file strings.Builder
	if err == nil {
		err = Write(&file, array)
	}
	if err != nil || !strings.Contains(file.String(), "'descr': '|S3'") || !strings.HasSuffix(file.String(), "\na\x00\x00\x00\x00\x00\x00bc") {
		t.Errorf("the file is %q, and the error %v", file.String(), err)
	}
	if err := array.SetStrings(0, []string{"a\x00"}); err == nil {
		t.Error("a string that ends with NUL was accepted")
	}
}
