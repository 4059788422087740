package eval

import (
	"encoding/csv"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/text"
)

const (
	maxTruthLineBytes = 64 << 10
	maxTruthLineCount = 1 << 24
	// maxHeaderLineCount allows a title above the column names.
	maxHeaderLineCount = 3
)

// truthLine is a line of a truth file. key is empty if the line holds only a class.
type truthLine struct {
	number     int
	key, class string
}

const separators = "\t;,"

// splitFields returns the cells of a CSV row, or nil if it is malformed.
func splitFields(line string, separator rune) []string {
	reader := csv.NewReader(strings.NewReader(line))
	reader.Comma = separator
	reader.TrimLeadingSpace = separator != '\t'
	fields, err := reader.Read()
	if err != nil {
		return nil
	}
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	return fields
}

// The column names that a header may give the class and the file, in order of preference.
var (
	classColumnNames = []string{"label", "class", "category", "target", "truth"}
	fileColumnNames  = []string{"file", "filename", "file name", "path", "filepath", "image", "name"}
)

// parseHeader returns the function that splits the rows below line, or nil unless line names the columns of the
// class and of the file.
func parseHeader(line string) func(row string) (key, class string) {
	for _, separator := range separators {
		names := splitFields(line, separator)
		findColumn := func(candidates []string) int {
			for _, candidate := range candidates {
				if column := slices.IndexFunc(names, func(name string) bool { return normalizeName(name) == candidate }); column >= 0 {
					return column
				}
			}
			return -1
		}
		classColumn := findColumn(classColumnNames)
		fileColumn := findColumn(fileColumnNames)
		if classColumn < 0 || fileColumn < 0 {
			continue
		}
		return func(row string) (key, class string) {
			fields := splitFields(row, separator)
			if len(fields) <= max(classColumn, fileColumn) || len(fields) > len(names) {
				return "", row
			}
			return fields[fileColumn], fields[classColumn]
		}
	}
	return nil
}

// splitLine returns the fields of the first reading of line that ends in a class. The class is the entire line if there is none.
func (t *truth) splitLine(line string) (key, class string) {
	if t.names.isClass(line) {
		return "", line
	}
	for _, separator := range separators {
		if !strings.ContainsRune(line, separator) && line[0] != '"' {
			continue
		}
		fields := splitFields(line, separator)
		// pandas writes a column of row numbers first.
		if len(fields) == 3 && fields[0] != "" && strings.Trim(fields[0], "0123456789") == "" {
			fields = fields[1:]
		}
		if len(fields) == 1 && t.names.isClass(fields[0]) {
			return "", fields[0]
		}
		if len(fields) == 2 && t.names.isClass(fields[1]) {
			return fields[0], fields[1]
		}
	}
	for _, index := range []int{strings.IndexByte(line, ' '), strings.LastIndexByte(line, ' ')} {
		if class := strings.TrimSpace(line[index+1:]); index > 0 && t.names.isClass(class) {
			return strings.TrimSpace(line[:index]), class
		}
	}
	return "", line
}

// readLines returns the lines that are not empty.
func (t *truth) readLines(filePath string) (lines []truthLine, err error) {
	file, err := os.Open(filePath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	scanner := text.NewLineScanner(file, maxTruthLineBytes)
	splitRow := t.splitLine
	number := 1
	for ; scanner.Scan(); number++ {
		if number > maxTruthLineCount {
			return nil, fmt.Errorf("%s has more than %d lines", filePath, maxTruthLineCount)
		}
		// A spreadsheet pads its rows with separators.
		line := strings.TrimLeft(strings.TrimRight(scanner.Text(), separators+" "), " ")
		if line == "" || strings.HasPrefix(line, "# ") {
			continue
		}
		if len(lines) < maxHeaderLineCount {
			if splitColumns := parseHeader(line); splitColumns != nil {
				splitRow = splitColumns
				lines = slices.DeleteFunc(lines, func(title truthLine) bool { return !t.names.isClass(title.class) })
				continue
			}
		}
		key, class := splitRow(line)
		lines = append(lines, truthLine{number: number, key: key, class: class})
	}
	if err := scanner.Err(); err != nil {
		return nil, fmt.Errorf("%s: line %d: %w", filePath, number, err)
	}
	return lines, nil
}

// readText reads a class on each line, which may follow the name of a file or a row number.
func (t *truth) readText(filePath string) error {
	lines, err := t.readLines(filePath)
	if err != nil {
		return err
	}
	// A line that is no class is a header only if enough lines remain, so that a misspelled first class is reported.
	minLineCount := t.itemCount
	if len(lines) > 0 && lines[len(lines)-1].key != "" && len(t.files) > 1 {
		minLineCount = len(t.files)
	}
	for range maxHeaderLineCount {
		if len(lines) > minLineCount && !t.names.isClass(lines[0].class) {
			lines = lines[1:]
		}
	}
	classes := make([]int, len(lines))
	for i, line := range lines {
		if classes[i], err = t.names.resolveName(line.class); err != nil {
			return fmt.Errorf("%s: line %d: %w", filePath, line.number, err)
		}
		if (line.key == "") != (lines[0].key == "") {
			return fmt.Errorf("%s: lines %d and %d have different numbers of columns", filePath, lines[0].number, line.number)
		}
	}
	if len(lines) == 0 || lines[0].key == "" {
		t.byItem = classes
		return nil
	}
	err = t.matchFiles(lines, classes)
	if err != nil && hasRowNumbers(lines) {
		t.byFile = nil
		t.byItem = classes
		return nil
	}
	if err != nil {
		return fmt.Errorf("%s: %w", filePath, err)
	}
	return nil
}

// hasRowNumbers reports whether the keys count up from 0 or 1.
func hasRowNumbers(lines []truthLine) bool {
	first := slices.Index([]string{"0", "1"}, lines[0].key)
	for i, line := range lines {
		if first < 0 || line.key != strconv.Itoa(first+i) {
			return false
		}
	}
	return true
}

// listPathSuffixes returns a slash-separated path, and then the paths that remain without its leading directories.
func listPathSuffixes(filePath string) (suffixes []string) {
	for found := true; found; _, filePath, found = strings.Cut(filePath, "/") {
		suffixes = append(suffixes, filePath)
	}
	return suffixes
}

// matchFiles finds the line of each input file. Its key is the longest end of the file's path, with or without the
// extension, or else ends in the path as the user gave it.
func (t *truth) matchFiles(lines []truthLine, classes []int) error {
	const ambiguous = -1
	byKey, byKeySuffix := map[string]int{}, map[string]int{}
	for i, line := range lines {
		for position, suffix := range listPathSuffixes(path.Clean(strings.ReplaceAll(line.key, `\`, "/"))) {
			index := byKeySuffix
			if position == 0 {
				index = byKey
			}
			if class, isDuplicate := index[suffix]; isDuplicate && class != classes[i] {
				index[suffix] = ambiguous
			} else {
				index[suffix] = classes[i]
			}
		}
	}
	t.byFile = map[string]int{}
	for _, file := range t.files {
		absolutePath, err := filepath.Abs(file)
		if err != nil {
			return err
		}
		class, isFound := byKeySuffix[filepath.ToSlash(filepath.Clean(file))]
		for _, suffix := range slices.Backward(listPathSuffixes(filepath.ToSlash(absolutePath))) {
			for _, key := range []string{strings.TrimSuffix(suffix, path.Ext(suffix)), suffix} {
				if keyClass, ok := byKey[key]; ok {
					class, isFound = keyClass, true
				}
			}
		}
		switch {
		case !isFound:
			return fmt.Errorf("no line names the input file %s", file)
		case class == ambiguous:
			return fmt.Errorf("several lines name the input file %s, with different classes", file)
		}
		t.byFile[file] = class
	}
	return nil
}
