package main

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// TestReadmeCommands runs each tflrun line of the README in order, and looks for the output that a text block shows.
func TestReadmeCommands(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.CopyFS(filepath.Join(dir, "testdata", "digits"), os.DirFS("../../testdata/digits")); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	var last commandResult
	block, commandCount, outputLineCount := "", 0, 0
	for line := range strings.Lines(string(readme)) {
		line = strings.TrimRight(line, "\r\n")
		language, isFence := strings.CutPrefix(line, "```")
		switch {
		case isFence:
			block = language
		case block == "sh" && strings.HasPrefix(line, "tflrun "):
			last = runTflrun(t, strings.Fields(line)[1:]...).expect(t, statusOK)
			commandCount++
		case block == "text":
			last.expect(t, statusOK, line)
			outputLineCount++
		}
	}
	if commandCount == 0 || outputLineCount == 0 {
		t.Errorf("found %d commands and %d lines of output", commandCount, outputLineCount)
	}
}

// Where a C compiler exists, Go links the package net, which pflag imports, against the C library unless cgo is disabled.
func TestReadmeInstallIsStatic(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil || runtime.GOOS != "linux" {
		t.Skip("the test needs the go command and Linux")
	}
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	match := regexp.MustCompile(`(?m)^((?:\w+=\w+ )*)go install (.*\S)`).FindStringSubmatch(string(readme))
	if match == nil {
		t.Fatal("the README has no go install line")
	}
	path := filepath.Join(t.TempDir(), "tflrun")
	build := exec.CommandContext(t.Context(), "go", append([]string{"build", "-o", path}, strings.Fields(match[2])...)...)
	build.Dir = "../.."
	// An empty CGO_ENABLED restores Go's default, whatever the environment of the test sets.
	build.Env = slices.Concat(os.Environ(), []string{"CGO_ENABLED="}, strings.Fields(match[1]))
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	executable, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = executable.Close() }()
	if slices.ContainsFunc(executable.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Errorf("%q gives a dynamically linked executable", match[0])
	}
}
