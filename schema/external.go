package schema

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tflrun/tflrun/schema/internal/flat"
)

// ExternalReader returns the content of a file that holds external buffers. name has no directory part.
type ExternalReader func(name string) ([]byte, error)

type wireExternalGroup struct {
	FileName string `slot:"0"`
}

type wireExternalBuffer struct {
	ID      uint32 `slot:"0"`
	Group   int    `slot:"1"`
	Offset  uint64 `slot:"2"`
	Length  uint64 `slot:"3"`
	Packing string `slot:"4"`
}

// InlineExternalBuffers returns a model file that holds all of its constants. That is data itself, unless the model has
// external buffers.
func InlineExternalBuffers(data []byte, readExternal ExternalReader) ([]byte, error) {
	var root struct {
		ExternalBuffers []struct{} `slot:"9"`
	}
	_, _ = flat.NewDecoder(data).DecodeRoot(&root) // Parse reports a damaged file.
	if len(root.ExternalBuffers) == 0 {
		return data, nil
	}
	model, err := ParseWithExternalBuffers(data, readExternal)
	if err != nil {
		return nil, err
	}
	return model.Marshal()
}

// externalBuffers resolves the external buffers of a model, and reads each of their files once.
type externalBuffers struct {
	read   ExternalReader
	groups []wireExternalGroup
	byID   map[uint32]wireExternalBuffer
	files  map[string][]byte
	// slices holds the distinct buffers in use. unusedBytes is the size of the files minus that of those buffers.
	slices      map[sliceKey]bool
	unusedBytes int64
}

func newExternalBuffers(w *wireModel, read ExternalReader) *externalBuffers {
	e := &externalBuffers{
		read: read, groups: w.ExternalGroups,
		byID: map[uint32]wireExternalBuffer{}, files: map[string][]byte{}, slices: map[sliceKey]bool{},
	}
	for _, buffer := range w.ExternalBuffers {
		e.byID[buffer.ID] = buffer
	}
	return e
}

// resolve returns the data of the buffer with the given id.
func (e *externalBuffers) resolve(id uint32) ([]byte, error) {
	buffer, ok := e.byID[id]
	switch {
	case !ok:
		return nil, Invalidf("no external buffer has the id %d", id)
	case !isInRange(buffer.Group, len(e.groups)):
		return nil, Invalidf("external buffer %d is in group %d of %d", id, buffer.Group, len(e.groups))
	case buffer.Packing != "" && buffer.Packing != "unpacked":
		return nil, Unsupportedf("external buffer %d has the packing %.200q, which is not supported", id, buffer.Packing)
	}
	name := e.groups[buffer.Group].FileName
	file, err := e.readFile(name)
	if err != nil {
		return nil, err
	}
	fileBytes := uint64(len(file))
	if buffer.Offset > fileBytes || buffer.Length > fileBytes-buffer.Offset {
		return nil, Invalidf("%d bytes at offset %d lie outside the weights file %.200q of %d bytes", buffer.Length, buffer.Offset, name, fileBytes)
	}
	data := file[buffer.Offset:][:buffer.Length:buffer.Length]
	if !e.slices[newSliceKey(data)] {
		e.slices[newSliceKey(data)] = true
		e.unusedBytes -= int64(len(data))
	}
	if e.unusedBytes < 0 {
		return nil, wrapDecodeError(errors.New("external buffers overlap"))
	}
	return data, nil
}

func (e *externalBuffers) readFile(name string) ([]byte, error) {
	if file, ok := e.files[name]; ok {
		return file, nil
	}
	baseName := strings.TrimPrefix(name, "./")
	switch {
	case baseName == "" || baseName[0] == '.' || strings.ContainsAny(baseName, `/\:`):
		return nil, Unsupportedf("the weights file %.200q is not supported: the name must have no directory part and no leading dot", name)
	case e.read == nil:
		return nil, Unsupportedf("the weights are in the separate file %.200q, so the model must be opened by its path", name)
	}
	file, err := e.read(baseName)
	if err != nil {
		return nil, fmt.Errorf("reading the weights file %.200q: %w", name, err)
	}
	e.files[name] = file
	e.unusedBytes += int64(len(file))
	return file, nil
}
