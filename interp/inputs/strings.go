package inputs

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

const (
	// maxStringLineBytes limits a line of a text file.
	maxStringLineBytes = 64 << 20
	// stringCopyCount is the number of copies of a sample's strings: padded, as Go strings, and in the interpreter.
	stringCopyCount = 3
)

// newStringValue returns a value whose data has the layout of npy.Array.
func newStringValue(shape schema.Shape, values []string) (*lazyValue, error) {
	array, err := npy.NewStringArray(shape, values)
	return &lazyValue{value: &tensorValue{elementType: schema.String, shape: shape, data: array.Data}}, err
}

func (v *tensorValue) decodeStrings() []string {
	return (&npy.Array{Type: schema.String, Shape: v.shape, Data: v.data}).Strings()
}

// selectStringSource returns the constructor of the source of a file for a string tensor.
func (b *binder) selectStringSource(f inputFile) func(file, *tensorSpec) (source, error) {
	switch {
	case f.format == formatNPY:
		return b.newArraySource
	case f.format == formatNPZ:
		return b.newArchiveSource
	case getExtension(f.name) == ".txt":
		return b.newLineSource
	}
	return func(_ file, spec *tensorSpec) (source, error) {
		return source{}, fmt.Errorf("%v takes a .npy or .npz array of strings, or a .txt file with one string on each line", spec)
	}
}

// newLineSource reads each line of a text file as one string, without its line ending.
func (b *binder) newLineSource(f file, spec *tensorSpec) (source, error) {
	maxLineBytes := 0
	lineCount, err := readFile(f, func(r io.Reader) (lineCount int64, err error) {
		lines := text.NewLineScanner(r, maxStringLineBytes)
		for ; lines.Scan(); lineCount++ {
			maxLineBytes = max(maxLineBytes, len(lines.Bytes()))
		}
		if err := lines.Err(); err != nil {
			return 0, fmt.Errorf("line %d, which may have up to %d bytes: %w", lineCount+1, maxStringLineBytes, err)
		}
		return lineCount, nil
	})
	if err != nil {
		return source{}, err
	}
	layout, err := spec.inferFlatLayout(lineCount, fmt.Sprintf("%d lines", lineCount))
	if err != nil {
		return source{}, err
	}
	sampleBytes := int64(layout.shape.Elements()) * int64(maxLineBytes)
	if sampleBytes > b.options.MaxBytes {
		return source{}, newLimitError(fmt.Sprintf("one sample of %v", spec), sampleBytes, b.options.MaxBytes)
	}
	newReader := func(r io.Reader) (valueReader, error) {
		lines := text.NewLineScanner(r, maxStringLineBytes)
		return func() (*lazyValue, error) {
			values := make([]string, layout.shape.Elements())
			for i := range values {
				if !lines.Scan() {
					return nil, cmp.Or(lines.Err(), errFileChanged)
				}
				values[i] = lines.Text()
			}
			return newStringValue(layout.shape, values)
		}, nil
	}
	memory := MemoryUsage{ResidentBytes: 2 * int64(maxLineBytes), SampleBytes: stringCopyCount * sampleBytes}
	return source{file: f, sampleLayout: layout, memory: memory, newReader: newReader}, nil
}

// generateStrings returns a value whose elements are each one to four common English words.
func generateStrings(generator *rand.PCG, shape schema.Shape) (*lazyValue, error) {
	const maxWordCount = 4
	vocabulary := strings.Fields("the of and to in is it that not good bad one two day time people")
	values := make([]string, shape.Elements())
	for i := range values {
		words := make([]string, 1+generator.Uint64()%maxWordCount)
		for k := range words {
			words[k] = vocabulary[generator.Uint64()%uint64(len(vocabulary))]
		}
		values[i] = strings.Join(words, " ")
	}
	return newStringValue(shape, values)
}
