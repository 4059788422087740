package inputs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/schema"
)

// binder assigns files to tensors, and validates each file against its tensor.
type binder struct {
	options Options
	specs   []*tensorSpec
	// sources is indexed like specs.
	sources [][]source
	notes   []string
	// paths lists the files that are read, and skippedPaths the files and archive members that are not.
	paths, skippedPaths []string
	// pipeBytes is the total size of the pipes that were buffered.
	pipeBytes int64
	// imageConverters has an entry for each tensor that has been assigned an image.
	imageConverters map[*tensorSpec]*imageConverter
	// audioConverters is the same for WAV files.
	audioConverters map[*tensorSpec]*audioConverter
	// maxBatchSize is the batch size above which a batch is split into samples, or 0 if it must not be split.
	maxBatchSize  int64
	didSplitBatch bool
}

func newBinder(specs []*tensorSpec, options Options) *binder {
	return &binder{
		options:         options,
		specs:           specs,
		sources:         make([][]source, len(specs)),
		imageConverters: map[*tensorSpec]*imageConverter{},
		audioConverters: map[*tensorSpec]*audioConverter{},
	}
}

func (b *binder) addNote(format string, args ...any) {
	// A directory of similar files would otherwise give one note per file.
	const maxNoteCount = 8
	note := fmt.Sprintf(format, args...)
	if len(b.notes) < maxNoteCount && !slices.Contains(b.notes, note) {
		b.notes = append(b.notes, note)
	}
}

// prefixFileName prefixes err, which may be nil, with a file name. An fs.PathError supplies its path instead.
func prefixFileName(name string, err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		name, err = pathError.Path, pathError.Err
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

func pathExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// bindArguments binds the arguments that name an input first, and then the others in order.
func (b *binder) bindArguments(args []string) error {
	var unnamed [][]inputFile
	for _, arg := range args {
		index, path := cutTensorName(b.specs, arg)
		if !pathExists(path) && pathExists(arg) {
			index, path = -1, arg
		}
		if name, rest, ok := strings.Cut(arg, "="); ok && index < 0 && !pathExists(arg) && pathExists(rest) {
			return fmt.Errorf("the model has no input %q; its inputs are %s", name, quoteTensorNames(b.specs))
		}
		files, err := b.expandPath(path)
		if err != nil {
			return err
		}
		if index < 0 && len(b.specs) > 1 {
			if files, err = b.bindByFileName(files); err != nil {
				return err
			}
		}
		if index >= 0 {
			err = b.addFiles(index, files)
		} else if len(files) > 0 {
			unnamed = append(unnamed, files)
		}
		if err != nil {
			return err
		}
	}
	return b.bindInOrder(unnamed)
}

// inputFile is a file whose format is known.
type inputFile struct {
	file
	format fileFormat
	// isStacked reports one of a directory's samples. Outputs then have a sample axis, even for a single file.
	isStacked bool
}

// expandPath returns the file at path, or the input files of the directory at path. The result is not empty.
func (b *binder) expandPath(path string) ([]inputFile, error) {
	paths := []string{path}
	info, err := os.Stat(path)
	isDirectory := err == nil && info.IsDir()
	if isDirectory {
		if paths, err = b.listDirectory(path); err != nil {
			return nil, prefixFileName(path, err)
		}
		if len(paths) == 0 {
			return nil, fmt.Errorf("%s: the directory has no input files; expected %s", path, supportedFormats)
		}
		b.maxBatchSize = 0
	}
	files := make([]inputFile, len(paths))
	for i, path := range paths {
		f := inputFile{isStacked: isDirectory}
		if f.file, err = b.newFile(path); err == nil {
			f.format, err = f.detectFormat()
		}
		if err != nil {
			return nil, prefixFileName(path, err)
		}
		files[i] = f
	}
	b.paths = append(b.paths, paths...)
	return files, nil
}

// bindByFileName binds the members of archives, and a directory whose files are all named after inputs.
// It returns the other files.
func (b *binder) bindByFileName(files []inputFile) (unbound []inputFile, err error) {
	// Frames named 0.npy and 1.npy are samples, not inputs 0 and 1.
	areNamedAfterInputs := !slices.ContainsFunc(files, func(f inputFile) bool {
		return !f.isStacked || findTensor(b.specs, getStem(f.name)) < 0 || strings.ContainsAny(filepath.Base(f.name)[:1], digits)
	})
	for _, f := range files {
		switch {
		case f.format == formatNPZ:
			err = prefixFileName(f.name, b.bindArchive(f))
		case areNamedAfterInputs:
			f.isStacked = false
			err = b.addFiles(findTensor(b.specs, getStem(f.name)), []inputFile{f})
		default:
			unbound = append(unbound, f)
		}
		if err != nil {
			return nil, err
		}
	}
	return unbound, nil
}

// bindInOrder binds the files of each unnamed argument to the next input that has none.
func (b *binder) bindInOrder(unnamed [][]inputFile) error {
	unboundIndices := b.listUnboundInputs(len(unnamed))
	if len(b.specs) == 1 && len(unboundIndices) == 1 && len(unnamed) > 0 {
		unnamed = [][]inputFile{slices.Concat(unnamed...)}
	}
	if len(unnamed) > len(unboundIndices) {
		return fmt.Errorf("%s: no input is left for this file; the model has %d: %s",
			unnamed[len(unboundIndices)][0].name, len(b.specs), quoteTensorNames(b.specs))
	}
	if len(unnamed) < len(unboundIndices) {
		return fmt.Errorf("no file for %v; the model's inputs are %s", b.specs[unboundIndices[len(unnamed)]], quoteTensorNames(b.specs))
	}
	for i, files := range unnamed {
		if err := b.addFiles(unboundIndices[i], files); err != nil {
			return err
		}
	}
	return nil
}

// addFiles appends the files' samples to the tensor at index.
func (b *binder) addFiles(index int, files []inputFile) error {
	constructors := map[fileFormat]func(file, *tensorSpec) (source, error){
		formatNPY:   b.newArraySource,
		formatNPZ:   b.newArchiveSource,
		formatRaw:   b.newRawSource,
		formatTable: b.newTableSource,
		formatImage: b.newImageSource,
		formatAudio: b.newAudioSource,
	}
	for _, f := range files {
		newSource := constructors[f.format]
		if b.specs[index].elementType == schema.String {
			newSource = b.selectStringSource(f)
		}
		s, err := newSource(f.file, b.specs[index])
		if err != nil {
			return prefixFileName(f.name, err)
		}
		b.addSource(index, s, f)
	}
	return nil
}

func (b *binder) addSource(index int, s source, origin inputFile) {
	s.isStacked = s.isStacked || origin.isStacked
	b.sources[index] = append(b.sources[index], s)
}
