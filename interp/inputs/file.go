package inputs

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp/inputs/internal/audiofile"
	"github.com/tflrun/tflrun/interp/inputs/internal/imagefile"
)

type fileFormat int

const (
	formatUnknown fileFormat = iota
	formatNPY
	formatNPZ
	formatRaw
	formatTable
	formatImage
	formatAudio
)

var formatsByExtension = map[string]fileFormat{
	".npy": formatNPY, ".npz": formatNPZ, ".bin": formatRaw, ".raw": formatRaw,
	".csv": formatTable, ".tsv": formatTable, ".txt": formatTable,
	".png": formatImage, ".jpg": formatImage, ".jpeg": formatImage, ".bmp": formatImage, ".webp": formatImage,
	".wav": formatAudio, ".wave": formatAudio,
}

const (
	supportedFormats = ".npy, .npz, .bin, .csv, .wav, or a PNG, JPEG, BMP or WebP image"
	maxPipeBytes     = 1 << 30
	digits           = "0123456789"
)

// getExtension returns a path's extension in lowercase, with the dot.
func getExtension(path string) string { return strings.ToLower(filepath.Ext(path)) }

// getStem returns a path's last element without its extension.
func getStem(path string) string { return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)) }

// file is content that can be opened repeatedly: first to validate it, then to stream it.
// No descriptor stays open in between, since a data set may have more files than a process can open.
type file struct {
	name string
	size int64
	open func() (io.ReadCloser, error)
}

// memoryFile is an io.ReadCloser that, like os.File, is also an io.ReaderAt.
type memoryFile struct{ *bytes.Reader }

func (memoryFile) Close() error { return nil }

// newFile describes the file at path. A pipe can be read only once, so it is buffered in memory.
func (b *binder) newFile(path string) (file, error) {
	info, err := os.Stat(path)
	if err != nil {
		return file{}, err
	}
	f := file{name: path, size: info.Size(), open: func() (io.ReadCloser, error) { return os.Open(path) }}
	if info.Mode().IsRegular() {
		return f, nil
	}
	content, err := readFile(f, func(r io.Reader) ([]byte, error) { return readPipe(r, min(maxPipeBytes, b.options.MaxBytes)) })
	b.pipeBytes += int64(len(content))
	f.size = int64(len(content))
	f.open = func() (io.ReadCloser, error) { return memoryFile{bytes.NewReader(content)}, nil }
	return f, err
}

// readPipe reads in blocks, so that it can check the process memory limit as the content grows.
func readPipe(r io.Reader, maxBytes int64) ([]byte, error) {
	const blockBytes = 1 << 20
	var blocks [][]byte
	for totalBytes := int64(0); ; {
		block, err := io.ReadAll(io.LimitReader(r, blockBytes))
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, block)
		totalBytes += int64(len(block))
		if totalBytes > maxBytes {
			return nil, fmt.Errorf("a pipe may hold at most %d bytes; save the data to a file, which is streamed", maxBytes)
		}
		// Concatenation copies all blocks.
		if err := memlimit.Check(totalBytes); err != nil {
			return nil, fmt.Errorf("cannot buffer the pipe; save the data to a file, which is streamed: %w", err)
		}
		if len(block) < blockBytes {
			return slices.Concat(blocks...), nil
		}
	}
}

// readFile opens f, calls read, and closes f.
func readFile[T any](f file, read func(io.Reader) (T, error)) (result T, err error) {
	r, err := f.open()
	if err != nil {
		return result, err
	}
	defer func() { _ = r.Close() }()
	return read(r)
}

// detectFormat uses the extension. By signature, it also recognizes an array under any extension but an image's, and
// an archive, an image or a WAV file under an unknown one.
func (f file) detectFormat() (fileFormat, error) {
	format := formatsByExtension[getExtension(f.name)]
	if format == formatImage {
		return format, nil
	}
	prefix, err := readFile(f, func(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, 16)) })
	switch {
	case err != nil:
		return formatUnknown, err
	case bytes.HasPrefix(prefix, []byte("\x93NUMPY")):
		return formatNPY, nil
	case bytes.HasPrefix(prefix, []byte("PK\x03\x04")) && (format == formatUnknown || format == formatNPY):
		return formatNPZ, nil
	case format != formatUnknown:
		return format, nil
	case imagefile.HasSignature(prefix):
		return formatImage, nil
	case audiofile.HasSignature(prefix):
		return formatAudio, nil
	}
	return formatUnknown, fmt.Errorf("unknown file format; expected %s", supportedFormats)
}

// listDirectory returns a directory's input files in natural order. It recurses only if the directory has none itself,
// as in a data set with one subdirectory per class.
func (b *binder) listDirectory(directory string) (paths []string, err error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(entries, func(x, y fs.DirEntry) int { return compareNatural(x.Name(), y.Name()) })
	var subdirectories []string
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(directory, name)
		switch {
		case strings.HasPrefix(name, ".") || name == "__MACOSX" || name == "Thumbs.db":
		case entry.IsDir():
			subdirectories = append(subdirectories, path)
		case formatsByExtension[getExtension(name)] == formatUnknown || getExtension(name) == ".txt":
			b.skippedPaths = append(b.skippedPaths, path)
		default:
			paths = append(paths, path)
		}
	}
	if len(paths) > 0 {
		b.skippedPaths = append(b.skippedPaths, subdirectories...)
		return paths, nil
	}
	for _, subdirectory := range subdirectories {
		nestedPaths, err := b.listDirectory(subdirectory)
		if err != nil {
			return nil, err
		}
		paths = append(paths, nestedPaths...)
	}
	return paths, nil
}

// compareNatural orders runs of digits by value, so that frame2 comes before frame10.
func compareNatural(a, b string) int {
	for a != "" && b != "" {
		restA, restB := strings.TrimLeft(a, digits), strings.TrimLeft(b, digits)
		order := cmp.Compare(a[0], b[0])
		if len(restA) < len(a) && len(restB) < len(b) {
			numberA := strings.TrimLeft(a[:len(a)-len(restA)], "0")
			numberB := strings.TrimLeft(b[:len(b)-len(restB)], "0")
			order = cmp.Or(cmp.Compare(len(numberA), len(numberB)), cmp.Compare(numberA, numberB))
		} else {
			restA, restB = a[1:], b[1:]
		}
		if order != 0 {
			return order
		}
		a, b = restA, restB
	}
	return cmp.Compare(len(a), len(b))
}
