package eval

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/classes"
	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/run"
	"github.com/tflrun/tflrun/schema/npy"
)

// truth holds the true class of each item, either by its position or by its file.
type truth struct {
	byItem []int
	byFile map[string]int
	// files lists the files of the input that has the most.
	files []string
	// rowCount is the number of items in each sample, and itemCount their total.
	rowCount, itemCount int
	names               *classNames
	labels              run.Labels
	notes               []string
}

func readTruth(set *inputs.Set, c *classifier, options Options) (*truth, error) {
	t := &truth{
		rowCount: c.rowCount, itemCount: set.Len() * c.rowCount, labels: c.labels,
		names: newClassNames(c.labels, c.classCount, options.TruthOffset),
	}
	for _, binding := range set.Bindings() {
		if len(binding.Files) > len(t.files) {
			t.files = binding.Files
		}
	}
	if options.TruthFile == "" {
		return t, t.readDirectoryNames()
	}
	read := t.readText
	if strings.EqualFold(filepath.Ext(options.TruthFile), ".npy") {
		read = t.readArray
	}
	if err := read(options.TruthFile); err != nil {
		return nil, err
	}
	if t.byFile == nil && len(t.byItem) != t.itemCount {
		hint := ""
		if len(t.byItem) == t.itemCount+1 {
			hint = "; if its first line is a header, remove it"
		}
		return nil, fmt.Errorf("%s has %d classes, but the inputs have %d samples%s", options.TruthFile, len(t.byItem), t.itemCount, hint)
	}
	return t, nil
}

func (t *truth) getClass(sample *inputs.Sample, row int) int {
	if t.byFile != nil {
		return t.byFile[cmp.Or(sample.File, t.files[0])]
	}
	return t.byItem[sample.Index*t.rowCount+row]
}

func (t *truth) getName(class int) string { return t.labels.Lookup(class) }

// readDirectoryNames takes the class of each file from its directory. If the model has no labels, and there is one
// directory for each class, they are numbered in sorted order, as Keras and torchvision do.
func (t *truth) readDirectoryNames() error {
	directoryByFile := map[string]string{}
	classByDirectory := map[string]int{}
	for _, file := range t.files {
		path, err := filepath.Abs(file)
		if err != nil {
			return err
		}
		directoryByFile[file] = filepath.Base(filepath.Dir(path))
		classByDirectory[directoryByFile[file]] = 0
	}
	if len(t.files) == 0 {
		return fmt.Errorf("the samples have no files, so set %v", option.TruthFile)
	}
	directories := slices.Sorted(maps.Keys(classByDirectory))
	isSorted := t.labels == nil && len(directories) == t.names.classCount-t.names.offset && t.names.offset >= 0 && !slices.ContainsFunc(directories, t.names.isClass)
	if isSorted {
		t.labels = slices.Concat(make(run.Labels, t.names.offset), directories)
		t.notes = append(t.notes, fmt.Sprintf("the model has no labels, so the directories are its classes in sorted order, starting with %q", directories[0]))
	}
	for position, directory := range directories {
		class, err := t.names.resolveName(directory)
		if isSorted {
			class = position + t.names.offset
		} else if err != nil {
			return fmt.Errorf("without %v, each file's directory names its class, but %w", option.TruthFile, err)
		}
		classByDirectory[directory] = class
	}
	t.byFile = map[string]int{}
	for file, directory := range directoryByFile {
		t.byFile[file] = classByDirectory[directory]
	}
	return nil
}

// readArray reads class numbers, or one-hot rows.
func (t *truth) readArray(path string) error {
	array, err := npy.ReadFile(path)
	if err != nil {
		return err
	}
	if !numbers.IsNumeric(array.Type) {
		return fmt.Errorf("%s has the type %v, expected class numbers", path, array.Type)
	}
	values := numbers.NewList(array.Type, array.Data)
	rowLength := 1
	if rank := len(array.Shape); rank > 1 && values.Len() != t.itemCount {
		rowLength = max(1, array.Shape[rank-1])
	}
	row := make([]float32, min(rowLength, values.Len()))
	for item := range values.Len() / rowLength {
		number := values.Float(item * rowLength)
		if rowLength > 1 {
			var sum float32
			for i := range row {
				row[i] = float32(values.Float(item*rowLength + i))
				sum += row[i]
			}
			if number = float64(classes.FindTopClass(row)); sum != 1 || row[int(number)] != 1 {
				return fmt.Errorf("%s: row %d of the %v array is not one-hot, and the inputs have %d samples", path, item, array.Shape, t.itemCount)
			}
		}
		class, err := t.names.resolveIndex(number)
		if err != nil {
			return fmt.Errorf("%s: item %d: %w", path, item, err)
		}
		t.byItem = append(t.byItem, class)
	}
	return nil
}
