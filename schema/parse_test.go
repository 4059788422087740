package schema

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/tflrun/tflrun/schema/internal/flat"
)

func TestParseRejectsInvalidAndUnsupportedModels(t *testing.T) {
	type newerOptions struct {
		Future int `slot:"9"`
	}
	weights := func(w *wireModel) *wireQuantization { return w.tensor(weightsTensor).Quantization }
	sparsity := func(w *wireModel) *wireSparsity { return w.tensor(sparseTensor).Sparsity }
	blocks := func(w *wireModel) *wireBlockwiseQuantization {
		return w.tensor(blockTensor).Quantization.Details.Value.(*wireBlockwiseQuantization)
	}
	for kind, cases := range map[error]map[string]func(*wireModel){
		ErrInvalidModel: {
			"format version 2":              func(w *wireModel) { w.Version = 2 },
			"no subgraph":                   func(w *wireModel) { w.Subgraphs = nil },
			`"weights"): buffer index 4`:    func(w *wireModel) { w.tensor(weightsTensor).Buffer = 4 },
			"takes 6 bytes":                 func(w *wireModel) { w.Buffers[1].Data = []byte{1} },
			"lie outside the file":          func(w *wireModel) { w.Buffers[1] = wireBuffer{Offset: 8, Size: math.MaxUint64} },
			"[1,-3] is negative":            func(w *wireModel) { w.tensor(inputTensor).Shape[1] = -3 },
			"too large":                     func(w *wireModel) { w.tensor(inputTensor).Shape = Shape{1 << 30, 1 << 30, 1 << 30} },
			"graph input 0 is tensor 6":     func(w *wireModel) { w.Subgraphs[0].Inputs[0] = 6 },
			"graph output 0 is tensor -1":   func(w *wireModel) { w.Subgraphs[0].Outputs[0] = -1 },
			"opcode entry 2 of 2":           func(w *wireModel) { w.firstOperator().OpCode = 2 },
			"opcode -2 is negative":         func(w *wireModel) { w.OperatorCodes[0] = wireOpCode{DeprecatedCode: -2, Code: -2} },
			"needs a name":                  func(w *wireModel) { w.OperatorCodes[1].CustomName = "" },
			"(FULLY_CONNECTED): input 2 is": func(w *wireModel) { w.firstOperator().Inputs[2] = -2 },
			"a constant":                    func(w *wireModel) { w.firstOperator().Outputs[0] = weightsTensor },
			"intermediate 0":                func(w *wireModel) { w.firstOperator().Intermediates = []int{9} },
			"calls subgraph 1 of 1": func(w *wireModel) {
				w.OperatorCodes[0].Code, w.firstOperator().Options = OpWhile, flat.Union{Member: 93, Value: &WhileOptions{BodySubgraph: 1}}
			},
			"2 scales and 3 zero points": func(w *wireModel) { weights(w).ZeroPoints = []int64{0, 0, 0} },
			"quantized axis 2":           func(w *wireModel) { weights(w).Axis = 2 },
			"2 scales for axis 1":        func(w *wireModel) { weights(w).Axis = 1 },
			"scale NaN":                  func(w *wireModel) { weights(w).Scales[1] = float32(math.NaN()) },
			"scale +Inf":                 func(w *wireModel) { weights(w).Scales[1] = float32(math.Inf(1)) },
			"zero point 4294967296":      func(w *wireModel) { weights(w).ZeroPoints[1] = 1 << 32 },
			"quantized axes [2]": func(w *wireModel) {
				weights(w).Details = flat.Union{Member: multiAxisMember, Value: &wireMultiAxisQuantization{Axes: []int{2}}}
			},
			"blocks of 3":              func(w *wireModel) { blocks(w).Size = 3 },
			"block shape [4] with":     func(w *wireModel) { blocks(w).Shape = Shape{4} },
			"block shape [0,4] with":   func(w *wireModel) { blocks(w).Shape = Shape{0, 4} },
			"there are [2,4] blocks":   func(w *wireModel) { blocks(w).Shape = Shape{1, 2} },
			"there are [2,1] blocks":   func(w *wireModel) { blocks(w).Size = 8 },
			"zero points are tensor 8": func(w *wireModel) { blocks(w).ZeroPoints = 8 },
			"not a permutation":        func(w *wireModel) { sparsity(w).TraversalOrder[1] = 0 },
			"describe 3 levels":        func(w *wireModel) { sparsity(w).BlockMap = []int{0} },
			"level 0 has size 3":       func(w *wireModel) { sparsity(w).Dimensions[0].Size = 3 },
			"segments":                 func(w *wireModel) { sparsity(w).Dimensions[1].Segments = flat.Union{} },
			"outside the size of 3":    func(w *wireModel) { w.tensor(sparseTensor).Shape[1] = 3 },
			"2 sparse values take 8":   func(w *wireModel) { w.tensor(sparseTensor).Buffer = 1 },
			"buffers overlap": func(w *wireModel) {
				for i := range uint64(100) {
					w.Buffers = append(w.Buffers, wireBuffer{Offset: 2 + i, Size: 500})
				}
			},
		},
		ErrUnsupported: {
			"newer than tflrun":         func(w *wireModel) { w.firstOperator().Options.Value = &newerOptions{1} },
			"custom quantization":       func(w *wireModel) { weights(w).Details = flat.Union{Member: 1, Value: &struct{}{}} },
			"not a dense constant":      func(w *wireModel) { w.tensor(blockScalesTensor).Buffer = 0 },
			"output 1 is omitted":       func(w *wireModel) { w.firstOperator().Outputs = []int{outputTensor, Absent} },
			"intermediate 0 is omitted": func(w *wireModel) { w.firstOperator().Intermediates = []int{Absent} },
			"graph input 0 is omitted":  func(w *wireModel) { w.Subgraphs = append(w.Subgraphs, wireSubgraph{Inputs: []int{Absent}}) },
		},
	} {
		for text, mutate := range cases {
			w := buildTestModel()
			mutate(w)
			_, err := Parse(mustEncode(t, w, tfliteIdentifier))
			checkError(t, err, kind, text)
		}
	}
}

func TestParseIdentifiesOtherFormats(t *testing.T) {
	for content, text := range map[string]string{
		"": "empty", "abc": "TFL3", "version https://git-lfs.github.com/spec/v1": "Git LFS", "\x93NUMPY\x01\x00": "NumPy",
		"\xff\xff\xff\xffTFL3": "truncated or damaged",
	} {
		_, err := Parse([]byte(content))
		checkError(t, err, ErrInvalidModel, text)
	}
}

func TestParseAcceptsConverterQuirks(t *testing.T) {
	w := buildTestModel()
	w.Buffers[1].Data = append(w.Buffers[1].Data, 0, 0)
	w.tensor(weightsTensor).Quantization.Scales[0] = 0
	w.tensor(outputTensor).ShapeSignature = Shape{-1}
	w.Subgraphs[0].Tensors = append(w.Subgraphs[0].Tensors,
		wireTensor{Type: Int32, Shape: Shape{2}, Buffer: 2, Quantization: &wireQuantization{
			Scales: []float32{1, 2}, ZeroPoints: []int64{0, 0}, Axis: 3,
		}},
		wireTensor{Type: Float32, Quantization: &wireQuantization{Min: []float32{0}, Scales: []float32{-1}}},
		wireTensor{Type: Int32, Shape: Shape{0}},
		wireTensor{Type: 100},
	)
	w.OperatorCodes[1] = wireOpCode{DeprecatedCode: placeholderOpCode, Code: 999, Version: 1}
	model := mustParse(t, mustEncode(t, w, tfliteIdentifier))
	tensors, operators := model.Subgraphs[0].Tensors, model.Subgraphs[0].Operators
	for property, ok := range map[string]bool{
		"a padded buffer is trimmed":      len(tensors[weightsTensor].Data) == 6,
		"a stale signature is dropped":    tensors[outputTensor].ShapeSignature == nil,
		"a bias has axis 0":               tensors[6].Quantization.Axis == 0,
		"a float tensor is not quantized": tensors[7].Quantization == nil,
		"an empty constant has data":      tensors[8].Data != nil,
		"an unknown type has a name":      tensors[9].Type.String() == "type 100",
		"the deprecated opcode is used":   operators[0].Code == OpFullyConnected && operators[0].Version == 4,
		"an unknown operator has a name":  operators[1].Name() == "BUILTIN_999",
	} {
		if !ok {
			t.Errorf("expected: %s", property)
		}
	}
	checkRoundTrip(t, model, maxInlineBytes)
}

// LiteRT 2.5.1 or TFLite Micro runs a model with each of these quantization tables.
func TestParseAcceptsAbbreviatedQuantization(t *testing.T) {
	nan := float32(math.NaN())
	w := buildTestModel()
	w.tensor(weightsTensor).Quantization.ZeroPoints = []int64{5}
	w.tensor(inputTensor).Quantization.Axis = 5
	w.tensor(blockTensor).Quantization.Details.Value = &wireBlockwiseQuantization{Scales: blockScalesTensor, Size: 4}
	w.Subgraphs[0].Tensors = append(w.Subgraphs[0].Tensors,
		wireTensor{Type: Int32, Shape: Shape{2}, Buffer: 2, Quantization: &wireQuantization{Scales: []float32{1, 2}}},
		wireTensor{Type: Int32, Shape: Shape{2}, Buffer: 2, Quantization: &wireQuantization{Scales: []float32{nan}, ZeroPoints: []int64{0}}},
		wireTensor{Type: Int8, Quantization: &wireQuantization{Scales: []float32{nan}, ZeroPoints: []int64{0}}},
	)
	w.Subgraphs[0].Operators[1].Inputs = []int{6, 7}
	model := mustParse(t, mustEncode(t, w, tfliteIdentifier))
	tensors := model.Subgraphs[0].Tensors
	for property, ok := range map[string]bool{
		"one zero point applies to all channels":   slices.Equal(tensors[weightsTensor].Quantization.ZeroPoints, []int64{5, 5}),
		"a per-tensor scale has axis 0":            tensors[inputTensor].Quantization.Axis == 0,
		"unset block zero points are absent":       tensors[blockTensor].Quantization.Blocks.ZeroPoints == Absent,
		"a bias has zero points of 0":              slices.Equal(tensors[6].Quantization.ZeroPoints, []int64{0, 0}),
		"indices with a NaN scale are unquantized": tensors[7].Quantization == nil,
		"an unused tensor is unquantized":          tensors[8].Quantization == nil,
	} {
		if !ok {
			t.Errorf("expected: %s", property)
		}
	}
	checkArbitraryBytes(t, mustEncode(t, w, tfliteIdentifier))
}

// TensorFlow 2.19.1, LiteRT 2.5.1 and TFLite Micro run a model with any of these values.
func TestParseAcceptsValuesThatRuntimesIgnore(t *testing.T) {
	w := buildTestModel()
	w.firstOperator().Options.Value = &FullyConnectedOptions{Activation: 9}
	w.Metadata = append(w.Metadata, wireNamedIndex{"dangling", 9})
	w.UnnamedMetadata = []int{9}
	w.Signatures = append(w.Signatures, wireSignature{Key: "a", Subgraph: 1}, wireSignature{Key: "b", Inputs: []wireNamedIndex{{"x", 7}}})
	w.tensor(inputTensor).Quantization = &wireQuantization{Scales: []float32{-1}, ZeroPoints: []int64{300}}
	model := mustParse(t, mustEncode(t, w, tfliteIdentifier))
	graph := model.Subgraphs[0]
	q := graph.Tensors[inputTensor].Quantization
	for property, ok := range map[string]bool{
		"an unknown activation is NONE":     graph.Operators[0].Activation() == ActivationNone,
		"dangling metadata is dropped":      len(model.Metadata) == 1 && model.unnamedMetadata == nil,
		"dangling signatures are dropped":   len(model.Signatures) == 1 && model.Signatures[0].Key == "serve",
		"the scale and zero point are kept": q.Scales[0] == -1 && q.ZeroPoints[0] == 300,
	} {
		if !ok {
			t.Errorf("expected: %s", property)
		}
	}
}

func TestMissingOptionsAreZero(t *testing.T) {
	w := buildTestModel()
	w.OperatorCodes[0].DeprecatedCode = int8(OpAdd)
	for member, expected := range map[uint8]AddOptions{0: {}, 8: {}, 11: {PotScaleInt16: true}} {
		w.firstOperator().Options = flat.Union{Member: member, Value: &struct{}{}}
		actual := mustParse(t, mustEncode(t, w, tfliteIdentifier)).Subgraphs[0].Operators[0].Options
		if !reflect.DeepEqual(actual, &expected) {
			t.Errorf("member %d gives %+v, expected %+v", member, actual, expected)
		}
	}
}

func TestParseAtAnyAlignment(t *testing.T) {
	data := mustEncode(t, buildTestModel(), tfliteIdentifier)
	for shift := range 8 {
		if !reflect.DeepEqual(mustParse(t, append(make([]byte, shift), data...)[shift:]), mustParse(t, data)) {
			t.Errorf("the model differs at offset %d", shift)
		}
	}
}

func TestParseLimitsSharedTableExpansion(t *testing.T) {
	// 200 kB that would expand to 16,000 subgraphs of 16,000 tensors of 16,000 dimensions.
	const count = 16000
	b := flatbuffers.NewBuilder(0)
	b.StartVector(4, count, 4)
	b.Pad(4 * count)
	next := b.EndVector(count)
	for level, slot := range []int{0, 0, 2} {
		b.StartObject(slot + 1)
		b.PrependUOffsetTSlot(slot, next, 0)
		next = b.EndObject()
		if level < 2 {
			offsets := make([]flatbuffers.UOffsetT, count)
			for i := range offsets {
				offsets[i] = next
			}
			next = b.CreateVectorOfTables(offsets)
		}
	}
	b.FinishWithFileIdentifier(next, []byte(tfliteIdentifier))
	_, err := Parse(b.FinishedBytes())
	checkError(t, err, ErrUnsupported, "shared offsets expand")
}

// checkArbitraryBytes requires an error of a known kind, or a model that can be written and read again.
func checkArbitraryBytes(t *testing.T, data []byte) {
	t.Helper()
	model, err := Parse(data)
	if err == nil {
		_, _ = model.TensorMetadata(0)
		if data, err = model.Marshal(); err == nil {
			mustParse(t, data)
		}
	}
	if err != nil && !errors.Is(err, ErrInvalidModel) && !errors.Is(err, ErrUnsupported) {
		t.Fatalf("error %v wraps neither ErrInvalidModel nor ErrUnsupported", err)
	}
}

func TestParseTruncatedAndCorruptedFiles(t *testing.T) {
	data := mustEncode(t, buildTestModel(), tfliteIdentifier)
	for offset := range data {
		// Only a string's terminator and padding follow the last content.
		if _, err := Parse(data[:offset:offset]); offset < len(data)-8 && !errors.Is(err, ErrInvalidModel) {
			t.Fatalf("%d of %d bytes give %v", offset, len(data), err)
		}
		for _, mask := range []byte{0x01, 0x04, 0x80, 0xff} {
			corrupted := bytes.Clone(data)
			corrupted[offset] ^= mask
			checkArbitraryBytes(t, corrupted)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(mustEncode(f, buildTestModel(), tfliteIdentifier))
	f.Add(mustEncode(f, buildTestModel(), circleIdentifier))
	f.Add(buildModelWithMetadata(f))
	f.Add(encodeCompressedModel(f, func(*wireModel, *wireCompression) {}))
	f.Fuzz(checkArbitraryBytes)
}

func TestCircle(t *testing.T) {
	parse := func(mutate func(*wireModel)) (*Model, error) {
		w := buildTestModel()
		w.Version, w.tensor(blockTensor).Type, w.tensor(blockTensor).Quantization.Details.Member = 0, 0xff, 3
		mutate(w)
		return Parse(mustEncode(t, w, circleIdentifier))
	}
	model, err := parse(func(*wireModel) {})
	if err != nil {
		t.Fatal(err)
	}
	tensor := model.Subgraphs[0].Tensors[blockTensor]
	if !model.Circle || tensor.Type != Uint4 || tensor.Quantization.Blocks.Size != 4 {
		t.Errorf("got %+v", tensor)
	}
	// Older files have only the deprecated one-byte opcode.
	for _, code := range []wireOpCode{{DeprecatedCode: -2, Version: 1}, {DeprecatedCode: -2, Code: -2, Version: 1}} {
		if model, err = parse(func(w *wireModel) { w.OperatorCodes[1] = code }); err != nil {
			t.Fatal(err)
		}
		checkRoundTrip(t, model, maxInlineBytes)
	}
	for text, mutate := range map[string]func(*wireModel){
		"channels-first": func(w *wireModel) { w.Subgraphs[0].DebugIndex = 1 },
		"compressed":     func(w *wireModel) { w.tensor(weightsTensor).ExternalBuffer = 1 },
		"MX":             func(w *wireModel) { w.tensor(blockTensor).Quantization.Details.Member = 2 },
	} {
		_, err := parse(mutate)
		checkError(t, err, ErrUnsupported, text)
	}
}

func TestOpCodeNames(t *testing.T) {
	for code, name := range map[OpCode]string{0: "ADD", 48: "TOPK_V2", 114: "QUANTIZE", 150: "GELU", 206: "STABLEHLO_COMPOSITE"} {
		if code.String() != name {
			t.Errorf("%d is %v, not %s", code, code, name)
		}
	}
}
