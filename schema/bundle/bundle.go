// Package bundle lists and reads the files in a bundle of models: a LiteRT-LM .litertlm file, or a MediaPipe .task file, which
// is a zip archive.
package bundle

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/tflrun/tflrun/schema"
)

// maxEntryCount limits the entries of a bundle, including those of nested archives.
const maxEntryCount = 4096

// Entry is a file in a bundle.
type Entry struct {
	// Name is unique in the bundle, and untrusted.
	Name    string `json:"name"`
	Bytes   int64  `json:"bytes"`
	IsModel bool   `json:"model"`

	// stored is nil for a compressed entry, which open decompresses.
	stored *io.SectionReader
	open   func() (io.ReadCloser, error)
}

// Bundle is an opened bundle. It reads from the file that Open was given.
type Bundle struct {
	Entries []Entry
	// weights holds the sections with external weights of a .litertlm file, by normalized model name.
	weights      map[string]Entry
	names        map[string]bool
	archiveCount int
}

// Open reads the directory of a bundle of size bytes. It returns nil if the file is not a bundle.
func Open(file io.ReaderAt, size int64) (*Bundle, error) {
	section := io.NewSectionReader(file, 0, size)
	prefix, err := readPrefix(section)
	b := &Bundle{weights: map[string]Entry{}, names: map[string]bool{}}
	switch {
	case err != nil:
	case bytes.HasPrefix(prefix, []byte(litertlmMagic)):
		err = b.addSections(section)
	case isZip(prefix):
		err = b.addArchive(section, "", 0)
	default:
		b = nil
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

// prefixBytes is the number of bytes that identify the format of a file.
const prefixBytes = 16

func readPrefix(file io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(file, prefixBytes)) }

func isModel(prefix []byte) bool { return len(prefix) >= 8 && string(prefix[4:8]) == "TFL3" }

// addEntry appends e, with a numeric suffix if its name is taken.
func (b *Bundle) addEntry(e Entry) error {
	if len(b.Entries) == maxEntryCount {
		return schema.Unsupportedf("the bundle has more than %d entries", maxEntryCount)
	}
	if b.names[e.Name] {
		e.Name = fmt.Sprintf("%s#%d", e.Name, len(b.Entries))
	}
	b.names[e.Name] = true
	b.Entries = append(b.Entries, e)
	return nil
}

// Models returns the entries that are models.
func (b *Bundle) Models() []Entry {
	var models []Entry
	for _, e := range b.Entries {
		if e.IsModel {
			models = append(models, e)
		}
	}
	return models
}

// normalizeName returns a model's name in lower case, without the prefix tf_lite_ and the extension.
func normalizeName(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(name), "tf_lite_"), ".tflite")
}

// FindModel returns the model with that name, of which the case, a prefix tf_lite_ and the extension may be left out. The
// empty name selects the only model. FindModel returns false unless exactly one model matches.
func (b *Bundle) FindModel(name string) (Entry, bool) {
	var matches []Entry
	for _, e := range b.Models() {
		if e.Name == name && name != "" {
			return e, true
		}
		if name == "" || normalizeName(e.Name) == normalizeName(name) {
			matches = append(matches, e)
		}
	}
	if len(matches) != 1 {
		return Entry{}, false
	}
	return matches[0], true
}

// FindExternalFile returns the entry that holds the external buffers which model refers to by name.
func (b *Bundle) FindExternalFile(model Entry, name string) (Entry, bool) {
	// A name GROUP:MODEL refers to the weights of another model.
	owner := model.Name
	if _, other, ok := strings.Cut(name, ":"); ok {
		owner = other
	}
	if e, ok := b.weights[normalizeName(owner)]; ok {
		return e, true
	}
	directory := model.Name[:strings.LastIndexByte(model.Name, '/')+1]
	for _, e := range b.Entries {
		if e.Name == directory+name {
			return e, true
		}
	}
	return Entry{}, false
}

// Stored returns the bytes of an entry that is not compressed, and otherwise nil.
func (e Entry) Stored() *io.SectionReader { return e.stored }

// Decompress fills data, of e.Bytes bytes, from an entry that is not Stored.
func (e Entry) Decompress(data []byte) error {
	reader, err := e.open()
	if err == nil {
		defer func() { _ = reader.Close() }()
		_, err = io.ReadFull(reader, data)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, reader) // The checksum is verified at the end.
	}
	if err != nil {
		return schema.Invalidf("entry %q of the bundle is damaged: %v", e.Name, err)
	}
	return nil
}
