package carray

import (
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/tflrun/tflrun/schema"
)

const (
	modelBytes = "\x1c\x00\x00\x00TFL3\xff\x80"
	elements   = "0x1c, 0x00, 0x00, 0x00, 0x54, 0x46, 0x4c, 0x33, 0xff, 0x80"
	xxdSource  = "unsigned char model_tflite[] = {\n  " + elements + "\n};\nunsigned int model_tflite_len = 10;\n"
)

func TestExtractReadsEachSpelling(t *testing.T) {
	for name, source := range map[string]string{
		"xxd -i":             xxdSource,
		"xxd -i from a pipe": "  " + elements + "\n",
		"CRLF and a BOM":     "\ufeff" + strings.ReplaceAll(xxdSource, "\n", "\r\n"),
		"UTF-16":             string(schema.BytesOf(utf16.Encode([]rune("\ufeff" + xxdSource)))),
		"a header with other arrays": `/* The author's {1, 2} */ #include "a//b.h"
			#error don't
			const int shape[4] = {1, 96, 96, 300}; const char* labels[] = {"yes", "no"};
			// old[] = {` + elements + `};
			alignas(16) const uint8_t g_model[10] __attribute__((section(".rodata"))) = {0X1C, 0, 00, 0u, // magic:
			'T', 'F', 76, 063, /* data */ -1, 128U,};`,
		"a macro":         "#define MODEL { \\\n" + elements + " \\\n}",
		"string literals": `const char model[] = "\x1c\0\00\000" "TFL3" "\377\x80";`,
	} {
		if actual, err := Extract([]byte(source)); string(actual) != modelBytes || err != nil {
			t.Errorf("%s: actual %q and error %v, expected %q", name, actual, err, modelBytes)
		}
	}
}

func TestExtractNamesTheFault(t *testing.T) {
	for source, expected := range map[string]string{
		"extern const unsigned char g_model[];": "no array",
		xxdSource + xxdSource:                   "lines 2 and 6",
		"m[] = {" + elements + ",":              "no closing brace",
		"m[] = {" + elements + ",\n0x100};":     `line 2: unexpected "0x100"`,
		"m[] = {" + elements + " 0x01};":        `unexpected "0x01"`,
		"m[] = {" + elements + ",\n#if A\n1};":  `unexpected "#"`,
		"m[] = {" + elements + ", ...};":        `unexpected "."`,
	} {
		if _, err := Extract([]byte(source)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: error is %v, expected %q", source, err, expected)
		}
	}
}

func FuzzExtract(f *testing.F) {
	f.Add([]byte(xxdSource))
	f.Add([]byte(`"\x1c\0\0\0TFL3\`))
	f.Fuzz(func(t *testing.T, source []byte) {
		if model, err := Extract(source); err == nil && !HasModelIdentifier(model) {
			t.Errorf("the result %q is not a model", model)
		}
	})
}
