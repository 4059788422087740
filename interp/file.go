package interp

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/internal/carray"
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/bundle"
)

const (
	// maxFileBytes leaves headroom for the alignment of the buffer. Only a 32-bit program can reach it.
	maxFileBytes   = math.MaxInt - 2*memory.CacheLine
	maxStreamBytes = 256 << 20
)

// ReadModel reads a model file into memory and parses it, without compiling it. The result does not depend on the file
// afterwards. External buffers are read from the file's directory or bundle. Of the options, only WithBundleModel applies.
func ReadModel(path string, options ...Option) (parsed *schema.Model, err error) {
	err = readModel(path, options, func(data []byte, readExternal schema.ExternalReader) error {
		parsed, err = schema.ParseWithExternalBuffers(data, readExternal)
		return err
	})
	if err != nil {
		return nil, err
	}
	return parsed, nil
}

// readModel calls use with the bytes of the model in a file, and the reader of its external buffers.
func readModel(path string, options []Option, use func([]byte, schema.ExternalReader) error) error {
	s, err := newSettings(nil, options)
	if err != nil {
		return err
	}
	return withBundle(path, func(b *bundle.Bundle) (err error) {
		var data []byte
		readExternal := NewExternalReader(filepath.Dir(path))
		if b != nil {
			data, readExternal, err = readBundleModel(b, s.bundleModel)
		} else if data, err = readSingleModel(path); err != nil {
			return err
		} else if s.bundleModel != "" {
			err = fmt.Errorf("%v is %q, but the file is not a bundle", option.BundleModel, s.bundleModel)
		}
		if err == nil {
			err = use(data, readExternal)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	})
}

// cSourceExtensions are those of files in which a missing array is the likely fault.
var cSourceExtensions = []string{".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inc", ".ino"}

// ReadModelBytes returns the .tflite or Circle bytes that a file holds, with any external buffers inlined. The file is the model
// itself, a bundle, or C source with the model in an array, as `xxd -i` writes it.
func ReadModelBytes(path string, options ...Option) (model []byte, err error) {
	err = readModel(path, options, func(data []byte, readExternal schema.ExternalReader) error {
		model, err = schema.InlineExternalBuffers(data, readExternal)
		return err
	})
	return model, err
}

// readSingleModel is ReadModelBytes for a file that is not a bundle.
func readSingleModel(path string) ([]byte, error) {
	data, err := readFile(path)
	if err != nil || carray.HasModelIdentifier(data) {
		return data, err
	}
	array, err := carray.Extract(data)
	if errors.Is(err, carray.ErrNoModel) && !slices.Contains(cSourceExtensions, strings.ToLower(filepath.Ext(path))) {
		return data, nil // The parser names the file's format.
	}
	if err != nil {
		return nil, schema.Invalidf("%s: %v", path, err)
	}
	if data, err = graph.AllocateBuffer(int64(len(array))); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	copy(data, array)
	return data, nil
}

// NewExternalReader returns the reader of the external buffers of a model in directory. It reads only regular files, and
// follows no symbolic link out of that directory.
func NewExternalReader(directory string) schema.ExternalReader {
	return func(name string) ([]byte, error) {
		root, err := os.OpenRoot(directory)
		if err != nil {
			return nil, err
		}
		defer func() { _ = root.Close() }()
		info, err := root.Stat(name)
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is not a regular file", name)
		}
		return readOpenedFile(root.Open(name))
	}
}

func readFile(path string) ([]byte, error) { return readOpenedFile(os.Open(path)) }

// readOpenedFile copies a file to the Go heap. A memory mapping would not do: even a private one shows later writes to the file,
// and the garbage collector does not track slices of it.
func readOpenedFile(file *os.File, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	path := file.Name()
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a directory, not a model file", path)
	case !info.Mode().IsRegular():
		return readStream(file)
	case info.Size() > maxFileBytes:
		return nil, schema.Unsupportedf("%s: file size %d bytes exceeds the 32-bit limit of %d bytes", path, info.Size(), maxFileBytes)
	}
	data, err := graph.AllocateBuffer(info.Size())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	readErr := readInParallel(file, data)
	return data, cmp.Or(checkUnmodified(file, info), readErr)
}

// checkUnmodified returns an error if file no longer has the size and the modification time in info.
func checkUnmodified(file *os.File, info os.FileInfo) error {
	infoAfter, err := file.Stat()
	if err == nil && (infoAfter.Size() != info.Size() || !infoAfter.ModTime().Equal(info.ModTime())) {
		return fmt.Errorf("%s was modified while it was being read", file.Name())
	}
	return err
}

// readInParallel fills data from the start of file on all cores, since page faults dominate the load time.
func readInParallel(file io.ReaderAt, data []byte) error {
	const minChunkBytes = 256 << 10
	chunkCount := max(min(len(data)/minChunkBytes, runtime.GOMAXPROCS(0)), 1)
	chunkBytes := len(data)/chunkCount + 1
	errs := make([]error, chunkCount)
	readChunk := func(index int) {
		offset := index * chunkBytes
		chunk := data[offset:][:min(chunkBytes, len(data)-offset)]
		memory.Populate(chunk)
		_, errs[index] = file.ReadAt(chunk, int64(offset))
	}
	var group sync.WaitGroup
	for index := 1; index < chunkCount; index++ {
		group.Go(func() { readChunk(index) })
	}
	readChunk(0)
	group.Wait()
	return cmp.Or(errs...)
}

// readStream reads a pipe or a device, which has no size and may be endless.
func readStream(file *os.File) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(file, maxStreamBytes))
	if len(data) == maxStreamBytes {
		return nil, fmt.Errorf("%s: a model of %d MiB or more must be a regular file", file.Name(), maxStreamBytes>>20)
	}
	return data, err
}
