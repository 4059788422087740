package inputs_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

type shape = schema.Shape

func newFloatInput(dimensions ...int) schema.Tensor {
	t := schema.Tensor{Name: "x", Shape: slices.Clone(dimensions), ShapeSignature: dimensions}
	for i, size := range dimensions {
		if size < 0 {
			t.Shape[i] = 1
		}
	}
	return t
}

func newInput(elementType schema.Type, q *schema.Quantization, dimensions ...int) schema.Tensor {
	t := newFloatInput(dimensions...)
	t.Type, t.Quantization = elementType, q
	return t
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func compileIdentity(tensors ...schema.Tensor) *interp.Model {
	return must(interp.CompileModel(testfiles.NewIdentityModel(tensors...)))
}

// describeInputs describes an interpreter's inputs: the shape and the raw values of each.
func describeInputs(it *interp.Interpreter) string {
	var parts []string
	for i := range it.NumInputs() {
		var values any
		t := it.Input(i)
		switch t.Type() {
		case schema.Int8:
			values = must(interp.Data[int8](t))
		case schema.Uint8:
			values = t.Bytes()
		case schema.Int64:
			values = must(interp.Data[int64](t))
		case schema.Float64:
			values = must(interp.Data[float64](t))
		default:
			values = must(t.Floats(nil))
		}
		parts = append(parts, fmt.Sprint(it.Input(i).Shape(), values))
	}
	return strings.Join(parts, " & ")
}

// describeSet lists the samples, in braces if they are stacked, and then any notes; or returns the error.
func describeSet(model *interp.Model, options inputs.Options, args ...string) string {
	set, err := inputs.Open(model, args, options)
	if err != nil {
		return "error: " + err.Error()
	}
	defer set.Close()
	it := must(model.NewInterpreter())
	var samples []string
	for range set.Len() {
		sample, err := set.Next()
		if err == nil {
			err = sample.Fill(it)
		}
		if err != nil {
			return "error: " + err.Error()
		}
		samples = append(samples, describeInputs(it))
	}
	text := strings.Join(samples, "; ")
	if set.Stacked() {
		text = "{" + text + "}"
	}
	return strings.Join(slices.Concat([]string{text}, set.Notes(), set.DescribeClipping()), " | ")
}

// matchesPattern reports whether text matches a pattern in which ... stands for any text.
func matchesPattern(text, pattern string) bool {
	expression := strings.ReplaceAll(regexp.QuoteMeta(pattern), `\.\.\.`, ".*")
	return regexp.MustCompile("(?s)^" + expression + "$").MatchString(text)
}

func checkPattern(t *testing.T, actual, expected string) {
	t.Helper()
	if !matchesPattern(actual, expected) {
		t.Errorf("\nactual   %s\nexpected %s", actual, expected)
	}
}

// encodeRange returns an .npy file of the floats 0, 1, 2 and so on.
func encodeRange(t *testing.T, dimensions ...int) []byte {
	t.Helper()
	values := make([]float32, shape(dimensions).Elements())
	for i := range values {
		values[i] = float32(i)
	}
	return testfiles.EncodeNPY(t, dimensions, values)
}

func TestShapes(t *testing.T) {
	for _, c := range []struct {
		input, file []int
		expected    string
	}{
		{shape{1, 2}, shape{1, 2}, "[1,2] [0 1]"},
		{shape{1, 2}, shape{2}, "[1,2] [0 1]"},
		{shape{1, 2}, shape{2, 1, 2}, "{[1,2] [0 1]; [1,2] [2 3]}"},
		{shape{1, 2}, shape{1, 1, 2}, "{[1,2] [0 1]}"},
		{shape{1, 2}, shape{2, 2}, "{[1,2] [0 1]; [1,2] [2 3]}"},
		{shape{2}, shape{2, 2}, "{[2] [0 1]; [2] [2 3]}"},
		{shape{-1, 2}, shape{2, 2}, "[2,2] [0 1 2 3]"},
		{shape{-1, 2}, shape{0, 2}, "[0,2] []"},
		{shape{1, -1}, shape{3}, "[1,3] [0 1 2]"},
		{shape{1, -1}, shape{2, 2}, "{[1,2] [0 1]; [1,2] [2 3]}"},
		{shape{-1}, shape{2, 2}, "{[2] [0 1]; [2] [2 3]}"},
		{nil, nil, "[] [0]"},
		{shape{1}, nil, "[1] [0]"},
		{nil, shape{2}, "{[] [0]; [] [1]}"},
		{shape{1, 2}, shape{0, 2}, "error: the input files hold no samples"},
		{shape{2, 2}, shape{4, 2}, `error: ...x.npy: float32[4,2] does not fit input "x" (float32[2,2]); ...WithInputShape = 4,2`},
		{shape{-1, 2}, shape{1, 3}, "error: ...(float32[?,2]); ...WithInputShape = 1,3"},
		{shape{1, 4, 5, 3}, shape{1, 3, 4, 5}, "error: ...file has its channels first (NCHW)..."},
		{shape{1, 3, 4, 5}, shape{7, 4, 5, 3}, "error: ...file has its channels last (NHWC)..."},
		{shape{1, 4, 5, 1}, shape{7, 4, 5}, "error: ...lacks the last axis..."},
		{shape{1, 4, 5}, shape{20}, "error: ...reshaping"},
	} {
		checkPattern(t, describeSet(compileIdentity(newFloatInput(c.input...)), inputs.Options{}, testfiles.WriteFile(t, "x.npy", encodeRange(t, c.file...))), c.expected)
	}
	batch := testfiles.WriteFile(t, "x.npy", encodeRange(t, 2, 2))
	for _, options := range []inputs.Options{{SplitBatches: true}, {FixedShapes: true}} {
		checkPattern(t, describeSet(compileIdentity(newFloatInput(-1, 2)), options, batch), "{[1,2] [0 1]; [1,2] [2 3]}")
	}
}

func TestLargeBatchIsSplitOnlyIfItemsAreIndependent(t *testing.T) {
	batch, small := testfiles.WriteFile(t, "x.npy", encodeRange(t, 2, 2)), inputs.Options{MaxBytes: 8}
	model := testfiles.NewIdentityModel(newFloatInput(-1, 2))
	checkPattern(t, describeSet(must(interp.CompileModel(model)), small, batch), "{[1,2] [0 1]; [1,2] [2 3]} | ...each is run as a separate sample")

	graph := model.Subgraphs[0]
	graph.Tensors = append(graph.Tensors, &schema.Tensor{Type: schema.Int32, Shape: shape{1}, Data: make([]byte, 4)})
	graph.Operators[0] = &schema.Operator{Code: schema.OpReverseV2, Inputs: []int{0, 2}, Outputs: []int{1}}
	checkPattern(t, describeSet(must(interp.CompileModel(model)), small, batch), "error: ...memory limit...WithInputShape = x=1,2")
}

func encodePair[T schema.Element](t *testing.T, a, b T) []byte {
	t.Helper()
	return testfiles.EncodeNPY(t, shape{2}, []T{a, b})
}

func TestTypes(t *testing.T) {
	q := testfiles.NewQuantization(0.5, 1)
	int8s, uint8s, floats := newInput(schema.Int8, q, 2), newInput(schema.Uint8, q, 2), newFloatInput(2)
	replaceOnce := func(content []byte, from, to string) []byte {
		return bytes.Replace(content, []byte(from), []byte(to), 1)
	}
	for _, c := range []struct {
		input    schema.Tensor
		file     []byte
		integers inputs.Integers
		expected string
	}{
		{int8s, encodePair[int8](t, -128, 127), "", "[2] [-128 127]"},
		{int8s, encodePair[float32](t, 0.25, -1.25), "", "[2] [2 -2]"},
		{int8s, encodePair[float64](t, 63, 64), "", "[2] [127 127] | 1 of 2 values were clipped ..., -64.5 to 63"},
		{int8s, encodePair(t, 0, math.NaN()), "", "error: ...NaN at index 1..."},
		{floats, encodePair(t, 0.5, -2.0), "", "[2] [0.5 -2]"},
		{floats, replaceOnce(encodePair[uint16](t, 0x3800, 0xc000), "<u2", "<f2"), "", "[2] [0.5 -2]"},
		{floats, replaceOnce(encodePair[int16](t, 0x0100, 0x0200), "<i2", ">i2"), "", "[2] [1 2]"},
		{floats, encodePair[uint8](t, 0, 255), "", "[2] [0 255]"},
		{newInput(schema.Float64, nil, 2), encodePair[int32](t, 1<<30+1, 0), "", "[2] [1.073741825e+09 0]"},
		{newInput(schema.Float16, nil, 2), encodePair(t, 0.5, 3.0), "", "[2] [0.5 3]"},
		{int8s, encodePair[int64](t, -128, 127), "", "[2] [-128 127]"},
		{int8s, encodePair[int64](t, 0, 128), "", "error: ...value 128 at index 1 does not fit...Integers = shift..."},
		{int8s, encodePair[int64](t, 0, 255), inputs.IntegersShift, "[2] [-128 127]"},
		{newInput(schema.Int32, nil, 2), encodePair[int64](t, -5, 5), "", "[2] [-5 5]"},
		{newInput(schema.Int64, nil, 2), encodePair[uint64](t, 0, 1<<63), "", "error: ...9223372036854775808..."},
		{newInput(schema.Bool, nil, 2), encodePair[int64](t, 0, 1), "", "[2] [0 1]"},
		{newInput(schema.Int32, nil, 2), encodePair[float32](t, 0, 1), "", `error: ...float32 values do not fit input "x" (int32[2])`},
		{floats, encodePair[complex64](t, 0, 1), "", "error: ...complex64 values do not fit..."},
		{int8s, encodePair[uint8](t, 0, 255), "", "error: ...ambiguous: ...Integers = shift...Integers = bits..."},
		{uint8s, encodePair[int8](t, 0, -1), "", "error: ...ambiguous: ...Integers = shift...Integers = bits..."},
		{int8s, encodePair[uint8](t, 0, 255), inputs.IntegersShift, "[2] [-128 127]"},
		{int8s, encodePair[uint8](t, 0, 255), inputs.IntegersBits, "[2] [0 -1]"},
		{int8s, encodePair[uint8](t, 0, 10), inputs.IntegersReal, "[2] [1 21]"},
		{uint8s, encodePair[int8](t, -128, 127), inputs.IntegersShift, "[2] [0 255]"},
		{uint8s, encodePair[int8](t, 0, -1), inputs.IntegersBits, "[2] [0 255]"},
		{newInput(schema.Int16, testfiles.NewQuantization(0.5, 0), 2), encodePair[uint8](t, 0, 9), "", "error: ...Integers = stored...Integers = real..."},
		{newFloatInput(2, 2), replaceOnce(encodeRange(t, 2, 2), "False", "True "), "", "[2,2] [0 2 1 3]"},
		{floats, encodeRange(t, 2)[:130], "", "error: ...truncated..."},
		{floats, append(encodeRange(t, 2), encodeRange(t, 2)...), "", "error: ...one array in each file"},
		{floats, encodeRange(t, 2), "other", "error: inputs.Options.Integers must be..."},
	} {
		checkPattern(t, describeSet(compileIdentity(c.input), inputs.Options{Integers: c.integers}, testfiles.WriteFile(t, "x.npy", c.file)), c.expected)
	}
}

func TestRawFiles(t *testing.T) {
	raw := testfiles.WriteFile(t, "x.BIN", []byte{0, 1, 254, 255})
	compileInt8Model := func(dimensions ...int) *interp.Model {
		return compileIdentity(newInput(schema.Int8, nil, dimensions...))
	}
	checkPattern(t, describeSet(compileInt8Model(1, 4), inputs.Options{}, raw), "[1,4] [0 1 -2 -1]")
	checkPattern(t, describeSet(compileInt8Model(2), inputs.Options{}, raw), "{[2] [0 1]; [2] [-2 -1]} | ...read as 2 samples of int8[2]")
	checkPattern(t, describeSet(compileInt8Model(4), inputs.Options{Integers: inputs.IntegersShift}, raw), "[4] [-128 -127 126 127]")
	checkPattern(t, describeSet(compileInt8Model(3), inputs.Options{}, raw), "error: ...4 bytes...takes 3 values per sample")
	checkPattern(t, describeSet(compileInt8Model(1, -1), inputs.Options{}, raw), "error: ...WithInputShape")
}

// writeArchive takes alternating names and contents.
func writeArchive(t *testing.T, path string, members ...any) string {
	t.Helper()
	var content bytes.Buffer
	w := zip.NewWriter(&content)
	for member := range slices.Chunk(members, 2) {
		must(must(w.Create(member[0].(string) + ".npy")).Write(member[1].([]byte)))
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return testfiles.WriteFile(t, path, content.Bytes())
}

func TestBinding(t *testing.T) {
	a, b := newFloatInput(1), newFloatInput(1)
	a.Name, b.Name = "serve_a:0", "b=c"
	parsed := testfiles.NewIdentityModel(a, b)
	parsed.Signatures = []schema.Signature{{Key: "serve", Inputs: []schema.NamedTensor{{Name: "b=c", Tensor: 2}, {Name: "a", Tensor: 0}}}}
	twoInputs, oneInput := must(interp.CompileModel(parsed)), compileIdentity(newFloatInput(1))
	t.Chdir(t.TempDir())
	directory := must(filepath.Abs("."))
	values := func(x ...float32) []byte { return testfiles.EncodeNPY(t, shape{len(x)}, x) }
	for name, content := range map[string][]byte{
		"1.npy": values(1), "2.npy": values(2), "a=é 3.NPY": values(3), "array": values(4), "12.npy": values(1, 2), "123.npy": values(1, 2, 3),
		"frames/f10.npy": values(10), "frames/f9.npy": values(9), "frames/.f1.npy": nil, "frames/notes.txt": nil,
		"named/a.npy": values(1), "named/input_1.npy": values(2), "classes/cat/0.npy": values(5), "nothing/readme": nil,
	} {
		testfiles.WriteFile(t, filepath.Join(directory, name), content)
	}
	writeArchive(t, filepath.Join(directory, "keyed.npz"), "b=c", values(2), "a", values(1))
	writeArchive(t, filepath.Join(directory, "unnamed.npz"), "arr_0", values(1, 3), "arr_1", values(2, 4))
	writeArchive(t, filepath.Join(directory, "other.npz"), "p", values(7))
	writeArchive(t, filepath.Join(directory, "labeled.npz"), "y", values(0), "x", values(8))
	for _, c := range []struct {
		model          *interp.Model
		args, expected string
	}{
		{twoInputs, "1.npy,2.npy", "[1] [1] & [1] [2]"},
		{twoInputs, "b=c=1.npy,2.npy", "[1] [2] & [1] [1]"},
		{twoInputs, "1.npy,serve_a:0=2.npy", "[1] [2] & [1] [1]"},
		{twoInputs, "1=1.npy,a=a=é 3.NPY", "[1] [3] & [1] [1]"},
		{twoInputs, "1.npy,a=é 3.NPY", "[1] [1] & [1] [3]"},
		{twoInputs, "12.npy,2.npy", "{[1] [1] & [1] [2]; [1] [2] & [1] [2]}"},
		{twoInputs, "keyed.npz", "[1] [1] & [1] [2]"},
		{twoInputs, "unnamed.npz", "{[1] [1] & [1] [2]; [1] [3] & [1] [4]}"},
		{twoInputs, "a=other.npz,array", "[1] [7] & [1] [4]"},
		{twoInputs, "named", "[1] [1] & [1] [2]"},
		{twoInputs, "frames,12.npy", "{[1] [9] & [1] [1]; [1] [10] & [1] [2]} | skipped..."},
		{twoInputs, "12.npy,123.npy", "error: ...has 2 samples, but...has 3"},
		{twoInputs, "1.npy", `error: no file for input "b=c"...`},
		{twoInputs, "1.npy,2.npy,12.npy", "error: 12.npy: no input is left..."},
		{twoInputs, "z=1.npy,2.npy", `error: the model has no input "z"; its inputs are "a", "b=c"`},
		{twoInputs, "other.npz", `error: other.npz: the archive's arrays are named "p", but...`},
		{oneInput, "2.npy,12.npy", "{[1] [2]; [1] [1]; [1] [2]}"},
		{oneInput, "frames", "{[1] [9]; [1] [10]} | skipped...notes.txt..."},
		{oneInput, "classes", "{[1] [5]}"},
		{oneInput, "other.npz", "[1] [7]"},
		{oneInput, "labeled.npz", `[1] [8] | labeled.npz: using array "x" of 2`},
		{oneInput, "nothing", "error: nothing: the directory has no input files..."},
		{oneInput, "nothing/readme", "error: ...unknown file format..."},
	} {
		checkPattern(t, describeSet(c.model, inputs.Options{}, strings.Split(c.args, ",")...), c.expected)
	}
}

func TestOneSampleFeedsFloatAndQuantizedModels(t *testing.T) {
	quantized, float := compileIdentity(newInput(schema.Int8, testfiles.NewQuantization(0.5, 1), 2)), compileIdentity(newFloatInput(2))
	for expected, content := range map[string][]byte{
		"[2] [3 -1], [2] [1 -1]":   encodePair[int8](t, 3, -1),
		"[2] [3 1], [2] [1.1 0.2]": encodePair[float32](t, 1.1, 0.2),
	} {
		set := must(inputs.Open(quantized, []string{testfiles.WriteFile(t, "x.npy", content)}, inputs.Options{}))
		sample, q, f := must(set.Next()), must(quantized.NewInterpreter()), must(float.NewInterpreter())
		set.Close()
		if err := errors.Join(sample.Fill(q), sample.Fill(f)); err != nil {
			t.Fatal(err)
		}
		checkPattern(t, describeInputs(q)+", "+describeInputs(f), expected)
	}
}

func TestConcurrentReadersGetEachSampleOnce(t *testing.T) {
	const samples = 500
	model := compileIdentity(newFloatInput(1))
	set := must(inputs.Open(model, []string{testfiles.WriteFile(t, "x.npy", encodeRange(t, samples))}, inputs.Options{}))
	defer set.Close()
	seen := make([]string, samples)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			it := must(model.NewInterpreter())
			for sample, err := set.Next(); err == nil && sample.Fill(it) == nil; sample, err = set.Next() {
				seen[sample.Index] += describeInputs(it)
			}
		})
	}
	workers.Wait()
	for i, actual := range seen {
		checkPattern(t, actual, fmt.Sprintf("[1] [%d]", i))
	}
	if _, err := set.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("Next returned %v after the last sample, expected io.EOF", err)
	}
}

func TestDataSetsAreStreamed(t *testing.T) {
	const samples, size = 1024, 16 << 10
	model, content := compileIdentity(newInput(schema.Int8, nil, size)), testfiles.EncodeNPY(t, shape{samples, size}, make([]int8, samples*size))
	for _, path := range []string{testfiles.WriteFile(t, "x.npy", content), writeArchive(t, "x.npz", "x", content), testfiles.WriteFile(t, "x.bin", content[128:])} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		set := must(inputs.Open(model, []string{path}, inputs.Options{}))
		must(set.Next())
		set.Close()
		runtime.ReadMemStats(&after)
		allocatedBytes := after.TotalAlloc - before.TotalAlloc
		if set.Len() != samples || allocatedBytes > samples*size/16 {
			t.Errorf("%s: the first of %d samples allocated %d bytes", path, set.Len(), allocatedBytes)
		}
	}
}

func TestRandomIsSeededAndInRange(t *testing.T) {
	model := compileIdentity(newFloatInput(999), newInput(schema.Int8, testfiles.NewQuantization(1, 0), 9999), newInput(schema.Int32, nil, 99))
	it := must(model.NewInterpreter())
	var results []string
	for _, seed := range []uint64{1, 1, 2} {
		if err := must(must(inputs.Random(model, 1, seed)).Next()).Fill(it); err != nil {
			t.Fatal(err)
		}
		results = append(results, describeInputs(it))
	}
	if results[0] != results[1] || results[0] == results[2] {
		t.Error("the values do not follow the seed")
	}
	for i, expected := range []string{"-1.0 1.0", "-128.0 127.0", "0.0 1.0"} {
		values := must(it.Input(i).Floats(nil))
		checkPattern(t, fmt.Sprintf("%.1f %.1f", slices.Min(values), slices.Max(values)), expected)
	}
}

func TestFilesListsExpandedPaths(t *testing.T) {
	t.Chdir(t.TempDir())
	directory := must(filepath.Abs("."))
	testfiles.WriteFile(t, filepath.Join(directory, "frames", "1.npy"), encodeRange(t, 1))
	testfiles.WriteFile(t, filepath.Join(directory, "frames", "notes.txt"), nil)
	writeArchive(t, filepath.Join(directory, "more.npz"), "x", encodeRange(t, 1))
	set := must(inputs.Open(compileIdentity(newFloatInput(1)), []string{"frames", "more.npz"}, inputs.Options{}))
	defer set.Close()
	expected := []string{filepath.Join("frames", "1.npy"), "more.npz"}
	if !slices.Equal(set.Files(), expected) {
		t.Errorf("files are %q, expected %q", set.Files(), expected)
	}
}
