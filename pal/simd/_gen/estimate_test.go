package main

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// gnuSyntaxRules translates the lines of an inner loop from Go syntax.
var gnuSyntaxRules = []struct{ goSyntax, gnu string }{
	{`WORD .* // (.*)`, "$1"},
	{`MOVW \(R(\d+)\)\(R(\d+)\), R(\d+)`, "ldrsw x$3, [x$1, x$2]"},
	{`ADD \$(\d+), R(\d+)`, "add x$2, x$2, #$1"},
	{`CBNZ R(\d+), \w+`, "cbnz x$1, ."},
	{`TBNZ \$(\d+), R(\d+), \w+`, "tbnz x$2, #$1, ."},
	{`MOVW \(R(\d+)\)\(R(\d+)\.UXTW<<2\), R(\d+)`, "ldrsw x$3, [x$1, w$2, uxtw #2]"},
	{`UMADDL R(\d+), R(\d+), R(\d+), R(\d+)`, "umaddl x$4, w$3, w$1, x$2"},
	{`MOVD\.P 8\(R(\d+)\), R(\d+)`, "ldr x$2, [x$1], #8"},
	{`MOVW\.P 4\(R(\d+)\), R(\d+)`, "ldrsw x$2, [x$1], #4"},
	{`CMP R(\d+), R(\d+)`, "cmp x$2, x$1"},
	{`BNE \w+`, "b.ne ."},
}

// extractInnerLoop returns a k loop of a GEMM microkernel, whose tile with the most rows comes first, in GNU syntax.
func extractInnerLoop(t *testing.T, function string, loopIndex int) []string {
	t.Helper()
	_, code, _ := strings.Cut(readAssembly(t, asm.ARM64), "TEXT ·"+function+"(")
	code, _, _ = strings.Cut(code, "TEXT ·")
	loops := regexp.MustCompile(`(?s)\nkLoop\d+:\n(.*?(?:[CT]BNZ|BNE) .*?\n)`).FindAllStringSubmatch(code, loopIndex+1)
	if len(loops) <= loopIndex {
		t.Fatalf("function %s has no k loop with the index %d", function, loopIndex)
	}
	lines := strings.Split(strings.TrimSpace(loops[loopIndex][1]), "\n\t")
	for _, rule := range gnuSyntaxRules {
		pattern := regexp.MustCompile("^" + rule.goSyntax + "$")
		for i, line := range lines {
			lines[i] = pattern.ReplaceAllString(line, rule.gnu)
		}
	}
	return lines
}

// estimateCycles returns the cycles for one iteration of loop in llvm-mca's model of core, and the lower bound that its
// busiest execution unit sets.
func estimateCycles(t *testing.T, core string, loop []string) (cycles, minCycles float64) {
	t.Helper()
	const iterationCount = 200
	report := runCommand(t, newCommand(t, loop, findTool(t, "llvm-mca-19"), "-mtriple=aarch64", "-mcpu="+core, fmt.Sprint("-iterations=", iterationCount)))
	parseMetric := func(name string) float64 {
		value, err := strconv.ParseFloat(regexp.MustCompile(name + `: *(\S+)|$`).FindStringSubmatch(report)[1], 64)
		if err != nil {
			t.Fatalf("no %s in\n%s", name, report)
		}
		return value
	}
	return parseMetric("Total Cycles") / iterationCount, parseMetric("Block RThroughput")
}

// filterMultiplications returns the instructions of loop that multiply or accumulate products, and the number of products.
func filterMultiplications(loop []string) (lines []string, productCount float64) {
	productCounts := map[string]float64{"fmla": 4, "sdot": 16, "smmla": 32, "smull.8h": 8, "smlal.8h": 8, "smlal": 4, "sadalp": 0}
	mnemonic := regexp.MustCompile(`^([a-z]+)2? (?:v\d+(\.8h))?`)
	for _, line := range loop {
		if name := mnemonic.FindStringSubmatch(line); name != nil {
			if count, ok := productCounts[name[1]+name[2]]; ok {
				lines = append(lines, line)
				productCount += count
			}
		}
	}
	return lines, productCount
}

// TestEstimates checks that each GEMM loop reaches a percentage of the throughput of its multiplications alone, in llvm-
// mca's model of a core. With -v it prints the measurements in docs/arm64.md, which explains those below 85.
func TestEstimates(t *testing.T) {
	const a53, a72, a55, n1, a510, v1 = "cortex-a53", "cortex-a72", "cortex-a55", "neoverse-n1", "cortex-a510", "neoverse-v1"
	for _, test := range []struct {
		function   string
		loopIndex  int
		minPercent map[string]float64
	}{
		{"gemmInt8Pairedx4NEON", 0, map[string]float64{a53: 70, a72: 85}},
		{"gemmInt8Skewedx4NEON", 0, map[string]float64{a53: 65, a72: 85}}, // sums of eight products
		{"gemmInt8Skewedx4NEON", 1, map[string]float64{a53: 70, a72: 85}}, // of four
		{"gemmInt8Skewedx4NEON", 5, map[string]float64{a53: 70, a72: 85}}, // of two
		{"gemmInt8x4NEON", 0, map[string]float64{a53: 75, a72: 85}},
		{"gemmInt8ShortKx4NEON", 0, map[string]float64{a53: 60, a72: 85}},
		{"gemmInt8LongKx4NEONDot", 0, map[string]float64{a55: 85, n1: 85}},
		{"gemmInt8x4NEONDot", 0, map[string]float64{a55: 85, n1: 85}},
		{"gemmInt8ShortKx4NEONDot", 0, map[string]float64{a55: 75, n1: 85}},
		{"gemmInt8K48x4NEONDotOutOfOrder", 0, map[string]float64{n1: 95}},
		{"gemmInt8K32x4NEONDotOutOfOrder", 0, map[string]float64{n1: 95}},
		{"gemmInt8LongKx4NEONDotOutOfOrder", 0, map[string]float64{n1: 95}},
		{"gemmInt8x4NEONDotOutOfOrder", 0, map[string]float64{n1: 95}},
		{"gemmInt8x4NEONI8MM", 0, map[string]float64{a510: 30, v1: 85}},
		{"gemmInt16x4NEON", 0, map[string]float64{a53: 80, a72: 85, a55: 85, n1: 85}},
		{"gemmFloat32x4NEON", 0, map[string]float64{a53: 35, a72: 85, a55: 60, n1: 85}},
		{"gemmFloat32ShortKx4NEON", 0, map[string]float64{a53: 28, a72: 85, a55: 50, n1: 85}},
	} {
		loop := extractInnerLoop(t, test.function, test.loopIndex)
		multiplies, productCount := filterMultiplications(loop)
		for _, core := range slices.Sorted(maps.Keys(test.minPercent)) {
			cycles, _ := estimateCycles(t, core, loop)
			_, minCycles := estimateCycles(t, core, multiplies)
			percent := 100 * minCycles / cycles
			report := t.Logf
			if percent < test.minPercent[core] {
				report = t.Errorf
			}
			report("%-32s %-12s %6.1f multiply-adds a cycle, %3.0f%% of its multiply throughput", test.function, core, productCount/cycles, percent)
		}
	}
}
