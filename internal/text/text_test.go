package text

import (
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestLines(t *testing.T) {
	for _, content := range []string{
		"é\n\nb", "é\r\n\r\nb\r\n", "é\r\rb\r", "\ufeffé\n\nb\n", "\xff\xfe\xe9\x00\n\x00\n\x00b\x00",
	} {
		var actual []string
		for lines := NewLineScanner(iotest.OneByteReader(strings.NewReader(content)), 100); lines.Scan(); {
			actual = append(actual, lines.Text())
		}
		if !slices.Equal(actual, []string{"é", "", "b"}) {
			t.Errorf("%q gives %q", content, actual)
		}
	}
}

func TestPrintable(t *testing.T) {
	actual := EscapeNonPrintable("é \"猫\" a\\b\x1b[2J\n\xff\u202e")
	if expected := `é "猫" a\b\x1b[2J\n\xff\u202e`; actual != expected {
		t.Errorf("actual %s, expected %s", actual, expected)
	}
}

func TestCellEscapesFormulas(t *testing.T) {
	for name, expected := range map[string]string{"a-b": "a-b", " =1": "' =1", "a;@b": "a;'@b", `"=a`: `'"=a`, "a\tb": `a\tb`} {
		if actual := EscapeCell(name); actual != expected {
			t.Errorf("%q became %q, expected %q", name, actual, expected)
		}
	}
}
