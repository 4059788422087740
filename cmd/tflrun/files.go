package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/atomicfile"
)

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// dataExtensions are those of models and inputs. A report flag whose value was omitted would take such a file as its value.
var dataExtensions = []string{".npy", ".npz", ".tflite", ".circle", ".zip", ".png", ".jpg", ".jpeg", ".bmp", ".webp", ".wav"}

// checkReportPath rejects a value of a report flag that is evidently not meant as the report's path.
func checkReportPath(flag, path string) error {
	if strings.HasPrefix(path, "--") || slices.Contains(dataExtensions, strings.ToLower(filepath.Ext(path))) || isDirectory(path) {
		return fmt.Errorf("%s is not a valid report path: --%s takes the file to write", path, flag)
	}
	return nil
}

// isSamePath reports whether two nonempty output paths refer to one file, which need not exist yet.
func isSamePath(first, second string) bool {
	if first == "" || second == "" {
		return false
	}
	firstAbsolute, firstErr := filepath.Abs(first)
	secondAbsolute, secondErr := filepath.Abs(second)
	return firstErr == nil && secondErr == nil && firstAbsolute == secondAbsolute || isSameFile(first, second)
}

// isSameFile reports whether two paths refer to one existing regular file.
func isSameFile(first, second string) bool {
	return atomicfile.CheckOverwrite([]string{first}, []string{second}) != nil
}

// saveReport writes to a file, to stdout for "-", or nowhere for an empty path.
func (c *console) saveReport(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return err
	}
	if path != "-" {
		return atomicfile.WriteFile(path, content.Bytes())
	}
	c.print(content.Bytes())
	return nil
}
