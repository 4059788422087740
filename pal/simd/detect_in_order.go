package simd

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// mayHaveInOrderCores reports whether any core of an ARM64 system with dot products might issue its instructions in order.
// A goroutine can run on each of them.
var mayHaveInOrderCores = sync.OnceValue(func() bool {
	if runtime.GOOS == "darwin" {
		return false
	}
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	return err != nil || listsInOrderCore(string(cpuinfo))
})

// listsInOrderCore reports whether Linux's /proc/cpuinfo has the part number of an in-order core with dot products.
func listsInOrderCore(cpuinfo string) bool {
	// These are the Cortex-A55, A510, A520, A520AE and A320, and Qualcomm's Kryo 3xx and 4xx Silver.
	partNumbers := []string{"0xd05", "0xd46", "0xd80", "0xd88", "0xd8f", "0x803", "0x805"}
	for line := range strings.Lines(cpuinfo) {
		key, value, _ := strings.Cut(line, ":")
		if strings.TrimSpace(key) == "CPU part" && slices.Contains(partNumbers, strings.TrimSpace(value)) {
			return true
		}
	}
	return false
}
