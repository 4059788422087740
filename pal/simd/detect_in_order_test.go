package simd

import "testing"

func TestListsInOrderCore(t *testing.T) {
	const a55, a76 = "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd05\n\n", "processor\t: 4\nCPU implementer\t: 0x41\nCPU part\t: 0xd0b\n\n"
	for _, c := range []struct {
		name, cpuinfo string
		expected      bool
	}{
		{name: "Cortex-A55", cpuinfo: a55, expected: true},
		{name: "Cortex-A76", cpuinfo: a76 + a76, expected: false},
		{name: "big.LITTLE", cpuinfo: a76 + a55, expected: true},
		{name: "another key", cpuinfo: a76 + "Revision\t: 0xd05\n", expected: false},
	} {
		if actual := listsInOrderCore(c.cpuinfo); actual != c.expected {
			t.Errorf("%s: listsInOrderCore is %t, expected %t", c.name, actual, c.expected)
		}
	}
}
