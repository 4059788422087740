//go:build (amd64 || arm64) && !purego

package fpenv

import (
	"runtime"
	"testing"
)

//go:noinline
func multiply(a, b float32) float32 { return a * b }

func TestObserveReportsFlags(t *testing.T) {
	for _, test := range []struct {
		a, b     float32
		expected State
	}{
		{1e-30, 1e-10, State{HasDefaultControl: true, Underflowed: true}},
		{1e-40, 1e30, State{HasDefaultControl: true, UsedSubnormal: runtime.GOARCH == "amd64"}},
		{1.1, 1.1, State{HasDefaultControl: true}},
	} {
		var product float32
		actual := Observe(func() { product = multiply(test.a, test.b) })
		if actual != test.expected {
			t.Errorf("%g * %g = %g leaves %+v, expected %+v", test.a, test.b, product, actual, test.expected)
		}
	}
}
