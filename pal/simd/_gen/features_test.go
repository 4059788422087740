package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// The header of a function, and a line of its hex dump, in the listing of Go's assembler.
var (
	functionHeaderPattern = regexp.MustCompile(`^(\S+) STEXT `)
	hexDumpPattern        = regexp.MustCompile(`^\t0x[0-9a-f]+((?: [0-9a-f]{2})+)  `)
)

// assembleTargets builds the generated packages for arch, and returns the machine code of each target's functions, as lines of
// hexadecimal bytes for llvm-mc.
func assembleTargets(t *testing.T, arch asm.Arch) map[*asm.Target][]string {
	t.Helper()
	build := newCommand(t, nil, "go", "build", "-C", "..", "-asmflags=-S", "./...")
	build.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+string(arch))
	machineCode := map[*asm.Target][]string{}
	functionCount := 0
	var target *asm.Target
	for line := range strings.Lines(runCommand(t, build)) {
		if header := functionHeaderPattern.FindStringSubmatch(line); header != nil {
			index := slices.IndexFunc(asm.Targets, func(t *asm.Target) bool { return strings.HasSuffix(header[1], t.Suffix) })
			if index < 0 {
				t.Fatalf("function %s has no target's suffix", header[1])
			}
			target = asm.Targets[index]
			functionCount++
		} else if !strings.HasPrefix(line, "\t") {
			target = nil // a data symbol
		}
		if dump := hexDumpPattern.FindStringSubmatch(line); dump != nil && target != nil {
			machineCode[target] = append(machineCode[target], strings.ReplaceAll(dump[1], " ", " 0x"))
		}
	}
	if expected := strings.Count(readAssembly(t, arch), "\nTEXT "); functionCount != expected {
		t.Fatalf("the listing has %d functions, expected %d", functionCount, expected)
	}
	return machineCode
}

// checkX86 returns the errors of the GNU assembler for the instructions in machineCode that need more than features. LLVM
// only disassembles them: on x86 it accepts every instruction whatever the features.
func checkX86(t *testing.T, machineCode, features []string) string {
	t.Helper()
	listing := runCommand(t, newCommand(t, machineCode, findTool(t, "llvm-mc-19", "llvm-mc"), "-triple=x86_64", "-disassemble"))
	instructions := strings.Split(regexp.MustCompile(`\s*#.*`).ReplaceAllString(listing, ""), "\n")
	slices.Sort(instructions)
	gnuNames := strings.NewReplacer("vnni", "_vnni")
	architecture := "-march=generic64+" + gnuNames.Replace(strings.Join(features, "+"))
	assemble := newCommand(t, slices.Compact(instructions), findTool(t, "x86_64-linux-gnu-as"), architecture, "-o", filepath.Join(t.TempDir(), "x86.o"))
	output, err := assemble.CombinedOutput()
	if err != nil && len(output) == 0 {
		t.Fatalf("%s: %v", assemble, err)
	}
	return string(output)
}

// checkARM64 returns the warnings of LLVM's disassembler for the instructions in machineCode that need more than ARMv8.0
// and features.
func checkARM64(t *testing.T, machineCode, features []string) string {
	t.Helper()
	attributes := "-mattr=+" + strings.Join(features, ",+")
	output := filepath.Join(t.TempDir(), "arm64.s")
	return runCommand(t, newCommand(t, machineCode, findTool(t, "llvm-mc-19", "llvm-mc"), "-triple=aarch64", attributes, "-disassemble", "-o", output))
}

// TestDetectionCoversInstructions checks the machine code of each level against the CPU features that package simd detects
// before it uses that level.
func TestDetectionCoversInstructions(t *testing.T) {
	// Removing any of these must make the check fail. The others are implied by these, or belong to the base level.
	necessaryFeatures := map[string][]string{
		"avx2":       {"avx2", "fma", "f16c", "bmi"},
		"avxvnni":    {"avxvnni"},
		"avx512":     {"avx512bw", "avx512dq", "avx512vl", "bmi2"},
		"avx512vnni": {"avx512vnni"},
		"avx512vbmi": {"avx512vbmi"},
		"neondot":    {"dotprod"},
		"neoni8mm":   {"i8mm"},
	}
	checks := map[asm.Arch]func(t *testing.T, machineCode, features []string) string{asm.X86: checkX86, asm.ARM64: checkARM64}
	for arch, check := range checks {
		machineCode := assembleTargets(t, arch)
		for _, target := range asm.Targets {
			if target.Arch != arch {
				continue
			}
			t.Run(target.Name, func(t *testing.T) {
				if len(machineCode[target]) == 0 {
					t.Fatal("found no machine code")
				}
				features := strings.Fields(runCommand(t, newCommand(t, nil, "go", "run", "-C", "..", "_gen/testdata/features.go", target.Name)))
				if diagnostics := check(t, machineCode[target], features); diagnostics != "" {
					t.Errorf("some instructions need more than %v:\n%.1000s", features, diagnostics)
				}
				for _, removed := range necessaryFeatures[target.Name] {
					remaining := slices.DeleteFunc(slices.Clone(features), func(feature string) bool { return feature == removed })
					if check(t, machineCode[target], remaining) == "" {
						t.Errorf("the check passes without %s", removed)
					}
				}
			})
		}
	}
}
