package option

import (
	"fmt"
	"testing"
)

func TestFlagReplacesGoIdentifier(t *testing.T) {
	const name Name = "example.Options.Size"
	t.Cleanup(func() { flags.Delete(name) })
	checkMessage := func(expected string) {
		t.Helper()
		if actual := fmt.Sprintf("set %v: %s", name, name.WithValue(4)); actual != expected {
			t.Errorf("message is %q, expected %q", actual, expected)
		}
	}
	checkMessage("set example.Options.Size: example.Options.Size = 4")
	name.SetFlag("--size")
	checkMessage("set --size: --size 4")
}
