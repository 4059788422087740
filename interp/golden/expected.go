package golden

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema/npy"
)

// Expected holds the results of some runtime on a case. The leading axis of each array has the first steps, or all.
type Expected struct {
	// Outputs is indexed by output position. A nil element is not checked.
	Outputs []*npy.Array
	// Tensors holds operator outputs, by tensor index.
	Tensors map[int]*npy.Array
	// Checksums holds the CRC-32 of integer operator outputs after the first step, by tensor index.
	Checksums map[int]uint32
	// Files lists the files that ReadResults read.
	Files []string
	// Notes are messages for the user about how the files were interpreted.
	Notes []string

	// externalResults describes the source of each array that ReadResults read. Such arrays may have any float type.
	externalResults map[*npy.Array]*inputs.Result
}

// countValues returns how many elements the arrays hold, and how many their tensors have in stepCount steps.
func (e *Expected) countValues(stepCount int) (checkedCount, totalCount int64) {
	for _, array := range slices.AppendSeq(slices.Clone(e.Outputs), maps.Values(e.Tensors)) {
		if array == nil {
			continue
		}
		elementCount := int64(array.Shape[1:].Elements())
		totalCount += elementCount * int64(max(stepCount, array.Shape[0]))
		if external := e.externalResults[array]; external != nil {
			for _, count := range external.ElementCounts {
				checkedCount += int64(count)
			}
		} else {
			checkedCount += elementCount * int64(array.Shape[0])
		}
	}
	return checkedCount, totalCount
}

// ReadExpected reads the results that the case stores for a numerics profile. It returns nil if there are none.
func (c *Case) ReadExpected(profile string) (*Expected, error) {
	if !c.hasResults(profile) {
		return nil, nil
	}
	expected := &Expected{}
	var err error
	if expected.Outputs, err = c.readConsecutiveArrays(profile, outputPrefix); err != nil {
		return nil, err
	}
	if len(expected.Outputs) == 0 {
		return nil, fmt.Errorf("%s is missing", path.Join(profile, formatArrayFileName(outputPrefix, 0)))
	}
	for i, output := range expected.Outputs {
		if c.Manifest.Steps > 0 && output.Shape[0] != c.Manifest.Steps {
			return nil, fmt.Errorf("%s has shape %v, whose first axis is not the case's %d steps",
				path.Join(profile, formatArrayFileName(outputPrefix, i)), output.Shape, c.Manifest.Steps)
		}
	}
	if expected.Tensors, err = c.readArrays(profile, tensorPrefix); err != nil {
		return nil, err
	}
	checksumPath := path.Join(profile, checksumFile)
	if c.hasPath(checksumPath) {
		expected.Checksums, err = readChecksums(c.files, c.dir, checksumPath)
	}
	return expected, err
}

// hasPath reports whether name, which is relative to the case directory, exists.
func (c *Case) hasPath(name string) bool {
	if c.files == nil {
		return false
	}
	_, err := fs.Stat(c.files, path.Join(c.dir, name))
	return !errors.Is(err, fs.ErrNotExist)
}

// hasResults reports whether the profile's directory contains a file that Record writes, or exists but is unreadable.
func (c *Case) hasResults(profile string) bool {
	if !c.hasPath(profile) {
		return false
	}
	entries, err := fs.ReadDir(c.files, path.Join(c.dir, profile))
	return err != nil || slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return isCaseFile(profile + "/" + entry.Name()) })
}

// Profiles returns the numerics profiles for which the case has results.
func (c *Case) Profiles() []string {
	return slices.DeleteFunc(interp.NumericsProfiles(), func(profile string) bool { return !c.hasResults(profile) })
}

func readChecksums(files fs.FS, dir, name string) (map[int]uint32, error) {
	file, err := openRegularFile(files, dir, name)
	if err != nil {
		return nil, err
	}
	checksums, err := parseChecksums(file)
	return checksums, wrapFileError(name, errors.Join(err, file.Close()))
}

// parseChecksums parses a layers.tsv file, and returns its CRC-32 values by tensor index.
func parseChecksums(r io.Reader) (map[int]uint32, error) {
	const maxLineBytes = 1 << 20
	checksums := map[int]uint32{}
	lines := text.NewLineScanner(r, maxLineBytes)
	var header []string
	for lineNumber := 1; lines.Scan(); lineNumber++ {
		if strings.TrimSpace(lines.Text()) == "" {
			continue
		}
		fields := strings.Split(lines.Text(), "\t")
		for i, field := range fields {
			fields[i] = strings.ToLower(strings.Trim(field, `" `))
		}
		if header == nil {
			header = fields
		}
		tensorColumn := slices.Index(header, "tensor")
		checksumColumn := slices.Index(header, "crc32")
		switch {
		case tensorColumn < 0 || checksumColumn < 0:
			return nil, fmt.Errorf("line %d: expected a tab-separated header with the columns tensor and crc32", lineNumber)
		case max(tensorColumn, checksumColumn) >= len(fields):
			return nil, fmt.Errorf("line %d has %d columns, expected %d", lineNumber, len(fields), len(header))
		case slices.Equal(fields, header):
			continue
		}
		tensor, tensorErr := strconv.Atoi(fields[tensorColumn])
		checksum, checksumErr := strconv.ParseUint(strings.TrimPrefix(fields[checksumColumn], "0x"), 16, 32)
		if tensorErr != nil || checksumErr != nil {
			return nil, fmt.Errorf("line %d: expected a tensor index and a hexadecimal CRC-32, found %.40q and %.40q",
				lineNumber, fields[tensorColumn], fields[checksumColumn])
		}
		if _, isDuplicate := checksums[tensor]; isDuplicate {
			return nil, fmt.Errorf("line %d: duplicate tensor %d; list the checksums of the first step only", lineNumber, tensor)
		}
		checksums[tensor] = uint32(checksum)
	}
	return checksums, lines.Err()
}

// ReadResults reads the outputs and layer dumps that another runtime produced from the case's inputs. Either list may
// be empty. Their elements have the syntax of inputs.ReadResults, and layers may also include a layers.tsv file.
// The model must come from Compile.
func (c *Case) ReadResults(ctx context.Context, model *interp.Model, outputs, layers []string, options inputs.Options) (*Expected, error) {
	outputInfos, tensorInfos, err := c.collectTensorInfos(ctx, model)
	if err != nil {
		return nil, err
	}
	expected := &Expected{Tensors: map[int]*npy.Array{}, externalResults: map[*npy.Array]*inputs.Result{}}
	if len(outputs) > 0 {
		arrays, err := expected.readExternalArrays(c.Manifest.Steps, outputPrefix, outputInfos, outputs, options)
		if err != nil {
			return nil, err
		}
		for i, info := range outputInfos {
			expected.Outputs = append(expected.Outputs, arrays[i])
			if arrays[i] == nil {
				expected.Notes = append(expected.Notes, fmt.Sprintf("output %d (%s) has no file, and is not checked", i, info.Name))
			}
		}
	}
	checksumIndex := slices.IndexFunc(layers, func(arg string) bool { return filepath.Base(arg) == checksumFile })
	if checksumIndex >= 0 {
		if expected.Checksums, err = readChecksums(os.DirFS(filepath.Dir(layers[checksumIndex])), ".", checksumFile); err != nil {
			return nil, err
		}
		expected.Files = append(expected.Files, layers[checksumIndex])
		layers = slices.Delete(slices.Clone(layers), checksumIndex, checksumIndex+1)
	}
	if len(layers) > 0 {
		expected.Tensors, err = expected.readExternalArrays(c.Manifest.Steps, tensorPrefix, tensorInfos, layers, options)
	}
	return expected, err
}

// readExternalArrays reads the files in args, and returns their arrays by index into infos. Each has up to caseStepCount
// steps, which is 0 for a model without inputs.
func (e *Expected) readExternalArrays(caseStepCount int, prefix string, infos []*interp.TensorInfo, args []string, options inputs.Options) (map[int]*npy.Array, error) {
	results, notes, err := inputs.ReadResults(prefix, infos, cmp.Or(caseStepCount, maxStepCount), args, options)
	if err != nil {
		return nil, err
	}
	arrays := map[int]*npy.Array{}
	for _, index := range slices.Sorted(maps.Keys(results)) {
		result := results[index]
		e.Files = append(e.Files, result.Files...)
		arrays[index] = &result.Array
		e.externalResults[&result.Array] = result
	}
	e.Notes = append(e.Notes, notes...)
	return arrays, nil
}

// collectTensorInfos runs the first step, because data-dependent shapes are known only at run time. The result tensors
// is indexed by tensor, and has nil for a tensor that no operator produces.
func (c *Case) collectTensorInfos(ctx context.Context, model *interp.Model) (outputs, tensors []*interp.TensorInfo, err error) {
	copyInfo := func(tensor *interp.Tensor) *interp.TensorInfo {
		info := tensor.Info()
		info.Type = numbers.ExportType(info.Type, false)
		info.Shape = slices.Clone(info.Shape)
		return &info
	}
	tensors = make([]*interp.TensorInfo, len(getEntryGraph(model).Tensors))
	it, err := model.NewObservedInterpreter(newLayerObserver(func(_ *interp.Observation, tensor *interp.Tensor) error {
		tensors[tensor.Info().Index] = copyInfo(tensor)
		return nil
	}))
	if err != nil {
		return nil, nil, err
	}
	defer it.Close()
	if err := c.invokeStep(ctx, it, 0); err != nil {
		return nil, nil, err
	}
	for i := range it.NumOutputs() {
		if _, err := convertToArray(it.Output(i)); err != nil {
			return nil, nil, err
		}
		outputs = append(outputs, copyInfo(it.Output(i)))
	}
	return outputs, tensors, nil
}
