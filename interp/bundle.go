package interp

import (
	"fmt"
	"io/fs"
	"os"

	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/bundle"
)

// WithBundleModel names the model that Open, ReadModel and ReadModelBytes read from a .litertlm or .task file. A bundle of
// one model needs no name. ListBundle returns the names.
func WithBundleModel(name string) Option {
	return func(s *settings) error {
		s.bundleModel = name
		return nil
	}
}

// ListBundle returns the entries of a .litertlm or .task file, or nil if the file is not a bundle.
func ListBundle(path string) (entries []bundle.Entry, err error) {
	err = withBundle(path, func(b *bundle.Bundle) error {
		if b != nil {
			entries = append([]bundle.Entry{}, b.Entries...)
		}
		return nil
	})
	return entries, err
}

// withBundle calls read with the bundle at path, or with nil if the file is not one. Only a regular file can be a bundle.
func withBundle(path string, read func(*bundle.Bundle) error) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return read(nil)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	b, err := bundle.Open(file, info.Size())
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := read(b); err != nil || b == nil {
		return err
	}
	return checkUnmodified(file, info)
}

// readBundleModel returns the bytes of the model with that name, and the reader of its external buffers.
func readBundleModel(b *bundle.Bundle, name string) ([]byte, schema.ExternalReader, error) {
	model, ok := b.FindModel(name)
	if !ok {
		return nil, nil, newBundleModelError(b, name)
	}
	data, err := readEntry(model)
	return data, func(fileName string) ([]byte, error) {
		entry, ok := b.FindExternalFile(model, fileName)
		if !ok {
			return nil, fmt.Errorf("the bundle has no such entry: %w", fs.ErrNotExist)
		}
		return readEntry(entry)
	}, err
}

func newBundleModelError(b *bundle.Bundle, name string) error {
	const maxNameCount = 16
	models := b.Models()
	var names []string
	for _, model := range models[:min(len(models), maxNameCount)] {
		names = append(names, model.Name)
	}
	switch {
	case len(models) == 0:
		return schema.Invalidf("not a TFLite model: this is a zip archive or a bundle that holds none")
	case name == "":
		return fmt.Errorf("the bundle has %d models, so %v must name one of %q", len(models), option.BundleModel, names)
	}
	return fmt.Errorf("%v is %q, but must name one of the bundle's models, %q", option.BundleModel, name, names)
}

func readEntry(entry bundle.Entry) ([]byte, error) {
	if entry.Bytes > maxFileBytes {
		return nil, schema.Unsupportedf("entry %q has %d bytes, which exceeds the limit of %d", entry.Name, entry.Bytes, maxFileBytes)
	}
	data, err := graph.AllocateBuffer(entry.Bytes)
	if err != nil {
		return nil, err
	}
	if stored := entry.Stored(); stored != nil {
		return data, readInParallel(stored, data)
	}
	return data, entry.Decompress(data)
}
