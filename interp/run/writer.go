package run

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/tflrun/tflrun/internal/atomicfile"
	"github.com/tflrun/tflrun/internal/lazyregexp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

func formatOutputStem(position int) string { return fmt.Sprintf("output_%d", position) }
func formatTensorStem(index int) string    { return fmt.Sprintf("tensor_%d", index) }

var getResultNamePattern = lazyregexp.New(`^((output|tensor)_(0|[1-9]\d*)\.np[yz]|detections_(0|[1-9]\d*)\.jpg)$`)

// resultLayout is the same for all directories, so that new outputs never stay beside an old dump, or the reverse.
var resultLayout = atomicfile.Layout{
	IsResult: func(name string) bool { return getResultNamePattern().MatchString(name) },
	Marker:   formatOutputStem(0) + ".npy",
}

const (
	// maxFileBufferBytes and maxTotalBufferBytes bound the unwritten data of one file, and of all files.
	maxFileBufferBytes  = 64 << 10
	maxTotalBufferBytes = 4 << 20
)

// arrayKey identifies a file by its directory, as the caller spelled it, and its name without an extension.
type arrayKey struct{ directory, stem string }

// sampleArray is the value of one tensor for one sample.
type sampleArray struct {
	key         arrayKey
	elementType schema.Type
	shape       schema.Shape
	data        []byte
}

// arrayFile is a staged .npy file that grows by one sample at a time. Its header is written last.
type arrayFile struct {
	arrayKey
	staged      *atomicfile.Directory
	elementType schema.Type
	// shape is that of the latest sample.
	shape schema.Shape
	// shapeChanges maps sample 0, and each sample whose shape differs from the previous one, to its shape.
	shapeChanges map[int]schema.Shape
	sampleCount  int
	headerBytes  int64
	// buffer holds the data that is not yet written, which belongs at offset.
	buffer []byte
	offset int64
	// stringWidth is the size of the longest string so far. isFramed is set until padStrings has run.
	stringWidth int
	isFramed    bool
}

func (f *arrayFile) name() string {
	if f.isFramed {
		return f.stem + ".strings"
	}
	return f.stem + ".npy"
}

func (f *arrayFile) writeHeader(destination io.Writer, shape schema.Shape) error {
	if f.elementType == schema.String {
		return npy.WriteStringHeader(destination, f.stringWidth, shape)
	}
	return npy.WriteHeader(destination, f.elementType, shape)
}

func (f *arrayFile) getElementBytes() int {
	if f.elementType == schema.String {
		return f.stringWidth
	}
	return f.elementType.Size()
}

// arrayWriter streams samples into .npy files, which all appear at commit.
type arrayWriter struct {
	set *inputs.Set
	// directories has no duplicates, and directoryByPath may have several paths for one of them.
	directories     []*atomicfile.Directory
	directoryByPath map[string]*atomicfile.Directory
	files           []*arrayFile
	fileByKey       map[arrayKey]*arrayFile
	// maxBufferBytes is the buffer size at which a file is written to.
	maxBufferBytes int
}

// newArrayWriter fails if a directory is not writable, or if a commit would replace an input. It skips empty paths.
func newArrayWriter(set *inputs.Set, inputFiles []string, paths ...string) (*arrayWriter, error) {
	w := &arrayWriter{set: set, directoryByPath: map[string]*atomicfile.Directory{}, fileByKey: map[arrayKey]*arrayFile{}}
	for _, path := range paths {
		if path == "" {
			continue
		}
		if err := w.openDirectory(path, slices.Concat(inputFiles, set.Files())); err != nil {
			w.discard()
			return nil, err
		}
	}
	return w, nil
}

func (w *arrayWriter) openDirectory(path string, inputFiles []string) error {
	oldResults, err := resultLayout.ListResults(path)
	if err != nil {
		return err
	}
	if err := atomicfile.CheckOverwrite(oldResults, inputFiles); err != nil {
		return err
	}
	directory, err := atomicfile.OpenDirectory(path, resultLayout)
	if err != nil {
		return err
	}
	if index := slices.IndexFunc(w.directories, directory.IsSame); index >= 0 {
		directory.Discard()
		directory = w.directories[index]
	} else {
		w.directories = append(w.directories, directory)
	}
	w.directoryByPath[path] = directory
	return nil
}

// encodeHeader returns the file's header, whose length does not depend on sampleCount.
func (w *arrayWriter) encodeHeader(f *arrayFile) ([]byte, error) {
	shape := f.shape
	if w.set.IsSplitBatch() && len(shape) > 0 && shape[0] == 1 {
		shape = shape[1:]
	}
	if w.set.Stacked() {
		shape = append(schema.Shape{f.sampleCount}, shape...)
	}
	var header bytes.Buffer
	err := f.writeHeader(&header, shape)
	return header.Bytes(), err
}

// getFile returns the file for key. On first use it starts one with the given element type and shape.
func (w *arrayWriter) getFile(key arrayKey, elementType schema.Type, shape schema.Shape) (*arrayFile, error) {
	if f := w.fileByKey[key]; f != nil {
		return f, nil
	}
	f := &arrayFile{
		arrayKey:     key,
		staged:       w.directoryByPath[key.directory],
		elementType:  elementType,
		shape:        shape,
		shapeChanges: map[int]schema.Shape{0: shape},
		stringWidth:  1,
		isFramed:     elementType == schema.String,
	}
	header, err := w.encodeHeader(f)
	f.headerBytes = int64(len(header))
	f.offset = f.headerBytes
	w.files = append(w.files, f)
	w.fileByKey[key] = f
	w.maxBufferBytes = min(maxFileBufferBytes, maxTotalBufferBytes/len(w.files))
	return f, err
}

// appendArrays appends each array to its file, and takes ownership of its data.
func (w *arrayWriter) appendArrays(arrays []sampleArray) error {
	for _, array := range arrays {
		f, err := w.getFile(array.key, array.elementType, array.shape)
		if err != nil {
			return err
		}
		if !slices.Equal(f.shape, array.shape) {
			f.shape = array.shape
			f.shapeChanges[f.sampleCount] = array.shape
		}
		f.sampleCount++
		if f.isFramed {
			array.data = f.frameStrings(array)
		}
		if len(f.buffer)+len(array.data) < w.maxBufferBytes {
			f.buffer = append(f.buffer, array.data...)
		} else if err := cmp.Or(f.flush(), f.write(array.data)); err != nil {
			return err
		}
	}
	return nil
}

func (f *arrayFile) write(data []byte) error {
	err := f.staged.WriteAt(f.name(), data, f.offset)
	f.offset += int64(len(data))
	return err
}

func (f *arrayFile) flush() error {
	if len(f.buffer) == 0 {
		return nil
	}
	err := f.write(f.buffer)
	f.buffer = f.buffer[:0]
	return err
}

// finalizeFile completes a file and returns its name. Samples of different shapes cannot form one array, so those
// become the members of an .npz archive.
func (w *arrayWriter) finalizeFile(f *arrayFile) (string, error) {
	if err := f.write(f.buffer); err != nil {
		return "", err
	}
	if f.isFramed {
		if err := w.padStrings(f); err != nil {
			return "", err
		}
	}
	if len(f.shapeChanges) > 1 {
		name := f.stem + ".npz"
		err := f.writeArchive(f.staged.Create(name))
		f.staged.Remove(f.name())
		return name, err
	}
	header, err := w.encodeHeader(f)
	if err != nil {
		return "", err
	}
	return f.name(), f.staged.WriteAt(f.name(), header, 0)
}

// writeArchive copies each sample of the staged .npy file into a member of an .npz archive.
func (f *arrayFile) writeArchive(destination io.Writer) error {
	file, err := f.staged.Files().Open(f.name())
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	source := bufio.NewReader(file)
	if _, err := source.Discard(int(f.headerBytes)); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(destination, maxFileBufferBytes)
	archive := zip.NewWriter(buffered)
	var shape schema.Shape
	for index := range f.sampleCount {
		if changed, ok := f.shapeChanges[index]; ok {
			shape = changed
		}
		member, err := archive.CreateHeader(&zip.FileHeader{Name: fmt.Sprintf("step_%d.npy", index)})
		if err != nil {
			return err
		}
		if err := f.writeHeader(member, shape); err != nil {
			return err
		}
		if _, err := io.CopyN(member, source, int64(f.getElementBytes()*shape.Elements())); err != nil {
			return err
		}
	}
	return cmp.Or(archive.Close(), buffered.Flush())
}

// commit completes the files, moves them into their directories, and returns their paths.
func (w *arrayWriter) commit(ctx context.Context) (paths []string, err error) {
	for _, f := range w.files {
		name, err := w.finalizeFile(f)
		if err != nil {
			return nil, err
		}
		paths = append(paths, filepath.Join(f.directory, name))
	}
	for _, directory := range w.directories {
		if err := directory.Commit(ctx); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func (w *arrayWriter) discard() {
	// The first directory may have been created as the parent of the second.
	for _, directory := range slices.Backward(w.directories) {
		directory.Discard()
	}
}
