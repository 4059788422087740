package inputs

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/devicelog"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// Result holds the values that another program computed for one tensor.
type Result struct {
	// Array has a leading sample axis. Integers have the tensor's type; floats keep the file's type.
	npy.Array
	// File names the first file, or archive member, for messages.
	File string
	// Files lists the path of every file that was read for this tensor.
	Files []string
	// Real reports dequantized values for a quantized tensor.
	Real bool
	// Text reports that the values were parsed from decimal text, so printing may have rounded them.
	Text bool
	// ElementCounts has, for each sample, the number of leading elements that the files hold. The others are padding.
	ElementCounts []int

	precision devicelog.Precision
}

// GetPrintError returns the largest error that printing caused in value, which is one of the result's floats.
func (r *Result) GetPrintError(value float64) float64 { return r.precision.GetMaxError(value) }

// ReadResults reads files that hold the values of tensors, as arrays, raw bytes or the text that a device printed for
// up to sampleCount samples. It returns the results by index in tensors, and notes for the user. Files for a nil tensor
// are skipped.
//
// An argument is NAME=PATH, a file or a directory of files that are each named NAME, or an .npz keyed by NAME. NAME is a
// tensor's name, or role_INDEX. If role is "output", other files are bound in order. Integer values in text are taken as
// already quantized.
func ReadResults(role string, tensors []*interp.TensorInfo, sampleCount int, args []string, options Options) (map[int]*Result, []string, error) {
	if err := cmp.Or(options.resolve(), options.Log.validate()); err != nil {
		return nil, nil, err
	}
	if len(tensors) == 0 {
		return nil, nil, fmt.Errorf("the model has no %ss", role)
	}
	specs := make([]*tensorSpec, len(tensors))
	for index, info := range tensors {
		specs[index] = &tensorSpec{role: role, names: []string{fmt.Sprintf("%s_%d", role, index)}}
		if info != nil {
			specs[index] = newTensorSpec(role, *info)
		}
	}
	r := resultReader{binder: newBinder(specs, options), role: role, tensors: tensors, sampleCount: sampleCount, results: map[int]*Result{}}
	for _, arg := range args {
		if err := r.bindArgument(arg); err != nil {
			return nil, nil, err
		}
	}
	if len(r.skippedPaths) > 0 {
		r.addNote("skipped, as no %s that the model computes: %s", role, quoteNames(r.skippedPaths))
	}
	for index := range r.sources {
		if r.results[index] != nil {
			if err := r.loadResult(index); err != nil {
				return nil, nil, err
			}
		}
	}
	return r.results, r.notes, nil
}

type resultReader struct {
	*binder
	role string
	// tensors and results are indexed like specs. loadResult fills in the array of a result.
	tensors     []*interp.TensorInfo
	results     map[int]*Result
	sampleCount int
}

func (r *resultReader) bindArgument(arg string) error {
	index, path := cutTensorName(r.specs, arg)
	if index >= 0 && !pathExists(arg) {
		return r.bindPath(index, path)
	}
	name, rest, hasName := strings.Cut(arg, "=")
	info, err := os.Stat(arg)
	switch {
	case err != nil && hasName && pathExists(rest):
		return fmt.Errorf("the model has no %s %q; its %ss are %s", r.role, name, r.role, quoteTensorNames(r.specs))
	case err != nil:
		return prefixFileName(arg, err)
	case info.IsDir():
		return r.bindDirectory(arg)
	case getExtension(arg) == ".npz" && len(r.specs) > 1:
		return r.bindMembers(arg)
	}
	index = findTensor(r.specs, getStem(arg))
	if index < 0 && r.role == "output" {
		index = slices.IndexFunc(r.sources, func(sources []source) bool { return len(sources) == 0 })
	}
	if index < 0 {
		return fmt.Errorf("%s: specify which %s the file holds, as %s_NUMBER=FILE", arg, r.role, r.role)
	}
	return r.bindPath(index, arg)
}

// logExtensions are those of the text files in a directory, besides the extensions of tables.
var logExtensions = []string{".log", ".hex"}

// bindDirectory binds the files that are named after tensors. If there are none, and only one tensor, each file is a sample.
func (r *resultReader) bindDirectory(directory string) error {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return prefixFileName(directory, err)
	}
	// A golden case or an output directory also holds files with these prefixes, which need no note.
	knownPrefixes := []string{"", "input", "output", "tensor", "layers"}
	didBind := false
	var skippedPaths []string
	for _, entry := range entries {
		path := filepath.Join(directory, entry.Name())
		stem := getStem(entry.Name())
		index := findTensor(r.specs, stem)
		// A bare number is more likely the index of a sample or an operator than that of a tensor.
		isNumbered := strings.Trim(stem, digits) == ""
		isReadable := entry.IsDir() || formatsByExtension[getExtension(path)] != formatUnknown || slices.Contains(logExtensions, getExtension(path))
		prefix, _, _ := strings.Cut(stem, "_")
		switch {
		case index >= 0 && !isNumbered && isReadable && r.tensors[index] != nil:
			didBind = true
			if err := r.bindPath(index, path); err != nil {
				return err
			}
		case prefix == r.role || isReadable && !entry.IsDir() && !slices.Contains(knownPrefixes, prefix):
			skippedPaths = append(skippedPaths, path)
		}
	}
	switch {
	case didBind:
		r.skippedPaths = append(r.skippedPaths, skippedPaths...)
		return nil
	case len(r.specs) == 1 && len(skippedPaths) > 0:
		return r.bindPath(0, directory)
	}
	return fmt.Errorf("%s: no file is named after one of the model's %ss, as %s_NUMBER.npy, .bin or .csv", directory, r.role, r.role)
}

// bindMembers binds each array of an .npz archive to the tensor that it is named after.
func (r *resultReader) bindMembers(path string) error {
	files, err := r.expandPath(path)
	if err != nil {
		return err
	}
	members, err := listMembers(files[0].file)
	if err != nil {
		return prefixFileName(path, err)
	}
	didBind := false
	for _, m := range members {
		index := m.findTensor(r.specs)
		if index < 0 || r.tensors[index] == nil {
			r.skippedPaths = append(r.skippedPaths, m.name)
			continue
		}
		if err := r.bindFiles(index, []inputFile{{file: m.file, format: formatNPY}}); err != nil {
			return err
		}
		r.results[index].Files = []string{path}
		didBind = true
	}
	if !didBind {
		return prefixFileName(path, r.newUnknownKeysError(members))
	}
	return nil
}

func (r *resultReader) bindPath(index int, path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		files, err := r.expandPath(path)
		if err != nil {
			return err
		}
		return r.bindFiles(index, files)
	}
	f, err := r.newFile(path)
	if err != nil {
		return prefixFileName(path, err)
	}
	// A log may have any name. If the file is unreadable, addLog reports that.
	format, _ := f.detectFormat()
	return r.bindFiles(index, []inputFile{{file: f, format: cmp.Or(format, formatTable)}})
}

func (r *resultReader) bindFiles(index int, files []inputFile) error {
	spec := r.specs[index]
	switch {
	case spec.elementType == schema.String:
		return schema.Unsupportedf("the results for %v cannot be read from these files; store its strings in a case", spec)
	case r.tensors[index] == nil:
		return fmt.Errorf("%s: no operator computes %s", files[0].name, spec.names[0])
	case len(r.sources[index]) > 0:
		return fmt.Errorf("%s and %s both hold %v", r.sources[index][0].name, files[0].name, spec)
	case slices.ContainsFunc(files, func(f inputFile) bool { return f.format == formatImage }):
		return fmt.Errorf("%s: an image cannot hold the values of %v", files[0].name, spec)
	}
	result := &Result{File: files[0].name}
	r.results[index] = result
	for _, f := range files {
		result.Files = append(result.Files, f.name)
		sourceCount := len(r.sources[index])
		if f.format == formatTable {
			// Each of the other files has at least one sample.
			if err := r.addLog(index, f, max(1, r.sampleCount-len(files)+1)); err != nil {
				return prefixFileName(f.name, err)
			}
		} else if err := r.addFiles(index, []inputFile{f}); err != nil {
			return err
		}
		sampleCount := int64(len(result.ElementCounts))
		if f.format != formatTable {
			sampleCount += countSamples(r.sources[index][sourceCount:])
		}
		if sampleCount > int64(r.sampleCount) {
			return fmt.Errorf("%s has %d steps, but the inputs have %d", result.File, sampleCount, r.sampleCount)
		}
		for len(result.ElementCounts) < int(sampleCount) {
			result.ElementCounts = append(result.ElementCounts, spec.shape.Elements())
		}
	}
	return nil
}

func (r *resultReader) loadResult(index int) error {
	spec, sources, result := r.specs[index], r.sources[index], r.results[index]
	sampleCount := len(result.ElementCounts)
	if sampleCount == 0 {
		return fmt.Errorf("%s holds no samples", result.File)
	}
	result.Shape = append(schema.Shape{sampleCount}, spec.shape...)
	stream := &fileStream{sources: sources}
	defer stream.close()
	for sampleIndex := range sampleCount {
		value, fileName, err := stream.readNext()
		if err == nil {
			err = r.storeSample(result, spec, sampleIndex, value)
		}
		if err != nil {
			return prefixFileName(fileName, err)
		}
	}
	return nil
}

// storeSample copies one sample into result. The first sample determines the result's type.
func (r *resultReader) storeSample(result *Result, spec *tensorSpec, sampleIndex int, value *lazyValue) error {
	v, err := value.load()
	if err != nil {
		return err
	}
	if sampleIndex == 0 {
		totalBytes := int64(len(v.data)) * int64(result.Shape[0])
		if totalBytes > r.options.MaxBytes {
			return newLimitError(fmt.Sprintf("loading all %d samples", result.Shape[0]), totalBytes, r.options.MaxBytes)
		}
		stacked, err := newTensorValue(v.elementType, result.Shape)
		if err != nil {
			return err
		}
		result.Type = v.elementType
		result.Data = stacked.data
		result.Real = spec.quantization != nil && v.quantization == nil
	}
	if v.elementType != result.Type {
		return fmt.Errorf("the file holds %v values, but %s holds %v", v.elementType, result.File, result.Type)
	}
	copy(result.Data[sampleIndex*len(v.data):], v.data)
	return nil
}
