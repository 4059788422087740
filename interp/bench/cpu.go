package bench

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

// CPU describes the processor. Unknown fields are zero.
type CPU struct {
	Name string `json:"cpu"`
	// CoreCount counts the logical cores that this process may use.
	CoreCount int      `json:"cores"`
	Features  []string `json:"cpu_features"`
	// L1Bytes, L2 and L3 are the sizes of the data caches.
	L1Bytes int `json:"l1_bytes,omitempty"`
	L2Bytes int `json:"l2_bytes,omitempty"`
	L3Bytes int `json:"l3_bytes,omitempty"`
}

// DetectCPU describes the processor that the program runs on.
func DetectCPU() CPU {
	c := &cpuid.CPU
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo") // Only Linux has this file.
	return CPU{
		Name:      cmp.Or(describeARMCores(string(cpuinfo)), strings.TrimSpace(c.BrandName), findField(string(cpuinfo), "model name"), runtime.GOARCH),
		CoreCount: runtime.GOMAXPROCS(0),
		Features:  append([]string{}, c.FeatureSet()...),
		L1Bytes:   max(0, c.Cache.L1D), L2Bytes: max(0, c.Cache.L2), L3Bytes: max(0, c.Cache.L3),
	}
}

// inferenceFeatures are the CPU features, as cpuid names them, that affect inference speed.
var inferenceFeatures = []string{
	"AVX2", "FMA3", "AVXVNNI", "AVX512F", "AVX512VNNI", "AVX512VBMI", "AMXINT8", "ASIMD", "ASIMDDP", "ASIMDHP", "I8MM", "SVE",
}

// ListInferenceFeatures returns the features of the CPU that affect inference speed, in lowercase and separated by spaces.
func (c CPU) ListInferenceFeatures() string {
	features := slices.DeleteFunc(slices.Clone(inferenceFeatures), func(name string) bool { return !slices.Contains(c.Features, name) })
	return strings.ToLower(strings.Join(features, " "))
}

// armCoreNames names Arm's designs by the part number in MIDR_EL1.
var armCoreNames = map[string]string{
	"0xb76": "ARM1176", "0xc07": "Cortex-A7", "0xc09": "Cortex-A9", "0xc0f": "Cortex-A15",
	"0xd03": "Cortex-A53", "0xd04": "Cortex-A35", "0xd05": "Cortex-A55", "0xd07": "Cortex-A57", "0xd08": "Cortex-A72",
	"0xd09": "Cortex-A73", "0xd0a": "Cortex-A75", "0xd0b": "Cortex-A76", "0xd0c": "Neoverse-N1", "0xd0d": "Cortex-A77",
	"0xd40": "Neoverse-V1", "0xd41": "Cortex-A78", "0xd42": "Cortex-A78AE", "0xd44": "Cortex-X1", "0xd46": "Cortex-A510",
	"0xd47": "Cortex-A710", "0xd48": "Cortex-X2", "0xd49": "Neoverse-N2", "0xd4d": "Cortex-A715", "0xd4f": "Neoverse-V2",
	"0xd80": "Cortex-A520", "0xd81": "Cortex-A720",
}

// describeARMCores lists the core types in Linux's /proc/cpuinfo, and the board if it is named. ARM has no brand string.
func describeARMCores(cpuinfo string) string {
	var coreTypes []string
	counts := map[string]int{}
	for block := range strings.SplitSeq(cpuinfo, "\n\n") {
		implementer, part := findField(block, "CPU implementer"), findField(block, "CPU part")
		if part == "" {
			continue
		}
		coreType := fmt.Sprintf("implementer %s part %s", implementer, part)
		if implementer == "0x41" {
			coreType = cmp.Or(armCoreNames[part], coreType)
		}
		counts[coreType]++
		if !slices.Contains(coreTypes, coreType) {
			coreTypes = append(coreTypes, coreType)
		}
	}
	for i, coreType := range coreTypes {
		coreTypes[i] = fmt.Sprintf("%dx %s", counts[coreType], coreType)
	}
	name := strings.Join(coreTypes, " + ")
	board := findField(cpuinfo, "Model")
	if name != "" && board != "" {
		name += " (" + board + ")"
	}
	return name
}

// findField returns the first value for a key among lines of "key: value".
func findField(lines, key string) string {
	for line := range strings.Lines(lines) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// ReadPeakMemory returns the process's peak resident set size in bytes, or 0 where it is unknown.
func ReadPeakMemory() int64 {
	// Linux's getrusage would count the program that ran before exec.
	status, _ := os.ReadFile("/proc/self/status")
	if kib, err := strconv.ParseInt(strings.TrimSuffix(findField(string(status), "VmHWM"), " kB"), 10, 64); err == nil {
		return kib << 10
	}
	return readMaxRSS()
}
