package schema

import (
	"bytes"
	"io/fs"
	"math"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/tflrun/tflrun/schema/internal/flat"
)

func TestBlockIndexer(t *testing.T) {
	tensor := &Tensor{Shape: Shape{3, 5}, Quantization: &Quantization{Blocks: &BlockwiseQuantization{Size: 3, Shape: Shape{2, 3}}}}
	for _, c := range []struct {
		parameterShape Shape
		expected       []int
	}{
		{Shape{2, 2}, []int{0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 2, 2, 2, 3, 3}},
		{Shape{4}, []int{0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 2, 2, 2, 3, 3}},
		{Shape{1, 2}, []int{0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1}},
		{Shape{2, 1}, []int{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1}},
	} {
		indexer, err := tensor.NewBlockIndexer(c.parameterShape)
		if err != nil {
			t.Fatal(err)
		}
		for element, expected := range c.expected {
			if actual := indexer.FindIndex(element); actual != expected {
				t.Errorf("shape %v: element %d has index %d, expected %d", c.parameterShape, element, actual, expected)
			}
		}
	}
}

func TestMultiAxisQuantizationBecomesBlockShape(t *testing.T) {
	for _, c := range []struct {
		axes                  []int
		blockSize             int
		scalesShape, expected Shape
	}{
		{[]int{0, 1}, 0, Shape{2, 2}, Shape{1, 1, 4}},
		{[]int{2}, 0, Shape{4}, Shape{2, 2, 1}},
		{[]int{0}, 2, Shape{2, 2}, Shape{1, 2, 2}},
	} {
		w := buildTestModel()
		w.tensor(blockTensor).Shape = Shape{2, 2, 4}
		w.tensor(blockScalesTensor).Shape = c.scalesShape
		w.tensor(blockTensor).Quantization.Details = flat.Union{Member: multiAxisMember, Value: &wireMultiAxisQuantization{
			Scales: blockScalesTensor, ZeroPoints: Absent, BlockSize: c.blockSize, Axes: c.axes,
		}}
		model := mustParse(t, mustEncode(t, w, tfliteIdentifier))
		if actual := model.Subgraphs[0].Tensors[blockTensor].Quantization.Blocks.Shape; !slices.Equal(actual, c.expected) {
			t.Errorf("axes %v give the block shape %v, expected %v", c.axes, actual, c.expected)
		}
		checkRoundTrip(t, model, maxInlineBytes)
	}
}

func TestExternalBuffers(t *testing.T) {
	files := fstest.MapFS{"weights.bin": {Data: []byte{0, 0, 9, 8, 7, 6, 5, 4, 0}}}
	encode := func(mutate func(*wireModel)) []byte {
		w := buildTestModel()
		w.tensor(weightsTensor).Buffer = 0
		w.tensor(weightsTensor).ExternalBuffer = 70
		w.ExternalGroups = []wireExternalGroup{{"weights.bin"}}
		w.ExternalBuffers = []wireExternalBuffer{{ID: 70, Offset: 2, Length: 6, Packing: "unpacked"}}
		mutate(w)
		return mustEncode(t, w, tfliteIdentifier)
	}
	valid := encode(func(*wireModel) {})
	inlined, err := InlineExternalBuffers(valid, files.ReadFile)
	if err != nil {
		t.Fatal(err)
	}
	if actual := mustParse(t, inlined).Subgraphs[0].Tensors[weightsTensor].Data; !bytes.Equal(actual, []byte{9, 8, 7, 6, 5, 4}) {
		t.Errorf("the weights are %v", actual)
	}
	_, err = Parse(valid)
	checkError(t, err, ErrUnsupported, "opened by its path")

	rename := func(name string) func(*wireModel) { return func(w *wireModel) { w.ExternalGroups[0].FileName = name } }
	for kind, cases := range map[error]map[string]func(*wireModel){
		fs.ErrNotExist: {"other.bin": rename("other.bin")},
		ErrUnsupported: {
			`"../weights.bin"`: rename("../weights.bin"), `"/weights.bin"`: rename("/weights.bin"), `"a\\b"`: rename(`a\b`), `".env"`: rename(".env"),
			"packing": func(w *wireModel) { w.ExternalBuffers[0].Packing = "tiled" },
		},
		ErrInvalidModel: {
			"the id 70":     func(w *wireModel) { w.ExternalBuffers[0].ID = 1 },
			"group 1 of 1":  func(w *wireModel) { w.ExternalBuffers[0].Group = 1 },
			"lie outside":   func(w *wireModel) { w.ExternalBuffers[0].Length = math.MaxUint64 },
			"takes 6 bytes": func(w *wireModel) { w.ExternalBuffers[0].Length = 5 },
			"overlap": func(w *wireModel) {
				w.tensor(blockTensor).ExternalBuffer = 71
				w.ExternalBuffers = append(w.ExternalBuffers, wireExternalBuffer{ID: 71, Length: 8})
			},
		},
	} {
		for text, mutate := range cases {
			_, err := ParseWithExternalBuffers(encode(mutate), files.ReadFile)
			checkError(t, err, kind, text)
		}
	}
}

// encodeCompressedModel returns the test model with 2-bit indices for its weights, after mutate has changed it.
func encodeCompressedModel(t testing.TB, mutate func(*wireModel, *wireCompression)) []byte {
	w := buildTestModel()
	w.Buffers[1].Data = []byte{0b10_00_01_01, 0b10_00_0000}
	w.Buffers = append(w.Buffers, wireBuffer{Data: []byte{10, 11, 12, 20, 21, 22}})
	compression := &wireCompression{Version: 1, Subgraphs: []wireCompressedSubgraph{
		{Tensors: []wireCompressedTensor{{Tensor: weightsTensor, ValueBuffer: 4, IndexBits: 2}}},
	}}
	mutate(w, compression)
	w.Metadata[0].Name = CompressionMetadataName
	w.Buffers[3].Data = mustEncode(t, compression, tfliteIdentifier)
	return mustEncode(t, w, tfliteIdentifier)
}

func TestCompressionMetadata(t *testing.T) {
	written, err := mustParse(t, encodeCompressedModel(t, func(*wireModel, *wireCompression) {})).Marshal()
	if err != nil {
		t.Fatal(err)
	}
	if actual := mustParse(t, written).Subgraphs[0].Tensors[weightsTensor].Data; !bytes.Equal(actual, []byte{12, 10, 11, 21, 22, 20}) {
		t.Errorf("the weights are %v", actual)
	}
	for kind, cases := range map[error]map[string]func(*wireModel, *wireCompression){
		ErrInvalidModel: {
			"tensor 9 of 6":         func(_ *wireModel, c *wireCompression) { c.Subgraphs[0].Tensors[0].Tensor = 9 },
			"not a dense constant":  func(_ *wireModel, c *wireCompression) { c.Subgraphs[0].Tensors[0].Tensor = inputTensor },
			"width is 8 bits":       func(_ *wireModel, c *wireCompression) { c.Subgraphs[0].Tensors[0].IndexBits = 8 },
			"6 fields of 3 bits":    func(_ *wireModel, c *wireCompression) { c.Subgraphs[0].Tensors[0].IndexBits = 3 },
			"with 0 entries":        func(_ *wireModel, c *wireCompression) { c.Subgraphs[0].Tensors[0].ValueBuffer = 9 },
			"refers to entry 6":     func(w *wireModel, _ *wireCompression) { w.Buffers[1].Data[1] = 0xff },
			"describes 2 subgraphs": func(_ *wireModel, c *wireCompression) { c.Subgraphs = slices.Repeat(c.Subgraphs, 2) },
		},
		ErrUnsupported: {
			"version 2":           func(_ *wireModel, c *wireCompression) { c.Version = 2 },
			"times the file size": func(w *wireModel, _ *wireCompression) { w.tensor(weightsTensor).Shape = Shape{2, 1 << 20} },
		},
	} {
		for text, mutate := range cases {
			_, err := Parse(encodeCompressedModel(t, mutate))
			checkError(t, err, kind, text)
		}
	}
}
