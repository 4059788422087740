package main

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

var (
	hexNumberPattern     = regexp.MustCompile(`0x([0-9a-f]+)`)
	dataDirectivePattern = regexp.MustCompile(`(?m)^\t((?:BYTE|WORD|LONG|QUAD|DWORD) .*)`)
	encodingPattern      = regexp.MustCompile(`encoding: \[.*\]`)
)

// parseMachineCode returns the little-endian bytes of the hexadecimal numbers in text, each of which has numberBytes bytes.
func parseMachineCode(t *testing.T, text string, numberBytes int) (machineCode []byte) {
	t.Helper()
	for _, number := range hexNumberPattern.FindAllStringSubmatch(text, -1) {
		value, err := strconv.ParseUint(number[1], 16, 8*numberBytes)
		if err != nil {
			t.Fatal(err)
		}
		machineCode = append(machineCode, binary.LittleEndian.AppendUint64(nil, value)[:numberBytes]...)
	}
	return machineCode
}

// listHandEncodedLines returns the distinct lines of an architecture's assembly that give an instruction as data directives.
func listHandEncodedLines(t *testing.T, arch asm.Arch) (lines []string) {
	t.Helper()
	for _, match := range dataDirectivePattern.FindAllStringSubmatch(readAssembly(t, arch), -1) {
		lines = append(lines, match[1])
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

// TestEncodings assembles the comment of every hand-encoded instruction with llvm-mc, and compares the machine code.
func TestEncodings(t *testing.T) {
	for _, test := range []struct {
		arch           asm.Arch
		directiveBytes int
		flags          []string
	}{
		{asm.ARM64, 4, []string{"-triple=aarch64", "-mattr=+dotprod,+i8mm"}},
		{asm.X86, 1, []string{"-triple=x86_64"}},
	} {
		t.Run(string(test.arch), func(t *testing.T) {
			lines := listHandEncodedLines(t, test.arch)
			directives, comments := make([]string, len(lines)), make([]string, len(lines))
			for i, line := range lines {
				directives[i], comments[i], _ = strings.Cut(line, " // ")
			}
			listing := runCommand(t, newCommand(t, comments, findTool(t, "llvm-mc-19", "llvm-mc"), append(test.flags, "-show-encoding")...))
			expected := encodingPattern.FindAllString(listing, -1)
			if len(lines) == 0 || len(expected) != len(lines) {
				t.Fatalf("%d comments assembled to %d instructions", len(lines), len(expected))
			}
			for i, line := range lines {
				if !bytes.Equal(parseMachineCode(t, directives[i], test.directiveBytes), parseMachineCode(t, expected[i], 1)) {
					t.Errorf("%s\n\texpected %s", line, expected[i])
				}
			}
			t.Logf("%d distinct instructions", len(lines))
		})
	}
}
