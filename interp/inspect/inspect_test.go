package inspect_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inspect"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// The tensors of buildConvModel.
const (
	input = iota
	weights
	bias
	convOutput
	pooled
	scores
)

// buildConvModel returns a valid int8 CONV_2D of two filters, then MAX_POOL_2D and SOFTMAX.
func buildConvModel(depth int) *schema.Model {
	out := schema.Shape{1, 1, 1, 2}
	return &schema.Model{Subgraphs: []*schema.Subgraph{{
		Tensors: []*schema.Tensor{
			input:      {Name: "x", Type: schema.Int8, Shape: schema.Shape{1, 1, 1, depth}, Quantization: testfiles.NewQuantization(0.5, -128)},
			weights:    {Name: "w", Type: schema.Int8, Shape: schema.Shape{2, 1, 1, depth}, Quantization: testfiles.NewQuantization(0.25, 0), Data: bytes.Repeat([]byte{127}, 2*depth)},
			bias:       {Name: "b", Type: schema.Int32, Shape: schema.Shape{2}, Quantization: testfiles.NewQuantization(0.125, 0), Data: make([]byte, 8)},
			convOutput: {Name: "sums", Type: schema.Int8, Shape: out, Quantization: testfiles.NewQuantization(1, 3)},
			pooled:     {Name: "pooled", Type: schema.Int8, Shape: out, Quantization: testfiles.NewQuantization(1, 3)},
			scores:     {Name: "scores", Type: schema.Int8, Shape: out, Quantization: testfiles.NewQuantization(1.0/256, -128)},
		},
		Inputs: []int{input}, Outputs: []int{scores},
		Operators: []*schema.Operator{
			{Code: schema.OpConv2D, Inputs: []int{input, weights, bias}, Outputs: []int{convOutput}, Options: &schema.Conv2DOptions{StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}},
			{Code: schema.OpMaxPool2D, Inputs: []int{convOutput}, Outputs: []int{pooled}, Options: &schema.Pool2DOptions{StrideW: 1, StrideH: 1, FilterW: 1, FilterH: 1}},
			{Code: schema.OpSoftmax, Inputs: []int{pooled}, Outputs: []int{scores}, Options: &schema.SoftmaxOptions{Beta: 1}},
		},
	}}}
}

func mustDescribe(t *testing.T, model *schema.Model) *inspect.Report {
	t.Helper()
	r, err := inspect.Describe(model)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func joinKinds(findings []inspect.Finding) string {
	var list []string
	for _, f := range findings {
		list = append(list, f.Kind)
	}
	return strings.Join(slices.Compact(list), " ")
}

func TestEachRuleIsChecked(t *testing.T) {
	// The largest sum of four products is 4 * 127 * 255.
	withBias := func(value int32) func([]*schema.Tensor) {
		return func(ts []*schema.Tensor) { ts[bias].Data = schema.BytesOf([]int32{0, value}) }
	}
	for name, c := range map[string]struct {
		expected string
		mutate   func([]*schema.Tensor)
	}{
		"valid":       {"", func([]*schema.Tensor) {}},
		"bias":        {inspect.BiasScale, func(ts []*schema.Tensor) { ts[bias].Quantization = testfiles.NewQuantization(0.13, 0) }},
		"pool scale":  {inspect.SameScale, func(ts []*schema.Tensor) { ts[pooled].Quantization = testfiles.NewQuantization(1.1, 3) }},
		"pool zero":   {inspect.SameScale, func(ts []*schema.Tensor) { ts[pooled].Quantization = testfiles.NewQuantization(1, 4) }},
		"softmax":     {inspect.FixedRange, func(ts []*schema.Tensor) { ts[scores].Quantization = testfiles.NewQuantization(1.0/255, -128) }},
		"weight zero": {inspect.WeightZeroPoint, func(ts []*schema.Tensor) { ts[weights].Quantization = testfiles.NewQuantization(0.25, 1) }},
		"just fits":   {"", withBias(math.MaxInt32 - 4*127*255)},
		"overflows":   {inspect.Overflow, withBias(math.MaxInt32 - 4*127*255 + 1)},
		"axis": {inspect.WeightAxis, func(ts []*schema.Tensor) {
			ts[weights].Quantization = &schema.Quantization{Scales: []float32{1, 2, 3, 4}, ZeroPoints: make([]int64, 4), Axis: 3}
		}},
		"one channel's bias": {inspect.BiasScale, func(ts []*schema.Tensor) {
			ts[weights].Quantization = &schema.Quantization{Scales: []float32{0.25, 0.5}, ZeroPoints: make([]int64, 2)}
		}},
		"int16": {inspect.Int16ZeroPoint, func(ts []*schema.Tensor) { ts[convOutput].Type = schema.Int16 }},
	} {
		model := buildConvModel(4)
		c.mutate(model.Subgraphs[0].Tensors)
		r := mustDescribe(t, model)
		if joinKinds(r.Violations) != c.expected {
			t.Errorf("%s: got %v, expected %q", name, r.Violations, c.expected)
		}
	}
	// 2^31 / (127 * 255) is 66311.06.
	for depth, expected := range map[int]string{66311: "", 66312: inspect.Overflow} {
		r := mustDescribe(t, buildConvModel(depth))
		if joinKinds(r.Violations) != expected {
			t.Errorf("depth %d: got %v, expected %q", depth, r.Violations, expected)
		}
	}
}

func TestUnsupportedModelIsStillDescribed(t *testing.T) {
	model := buildConvModel(4)
	*model.Subgraphs[0].Operators[1] = schema.Operator{Code: schema.OpCustom, CustomName: "FlexErf", Inputs: []int{convOutput}, Outputs: []int{pooled}}
	r := mustDescribe(t, model)
	if r.Runs || !errors.Is(r.Err, interp.ErrUnsupported) || len(r.Errors) != 1 || r.Errors[0].Operator != 1 {
		t.Errorf("runs %v, with %v", r.Runs, r.Errors)
	}
	if r.MACs != 2*4 || r.WeightBytes != 2*4+2*4 || r.Outputs[0].Name != "scores" {
		t.Errorf("%d MACs, %d bytes, outputs %v", r.MACs, r.WeightBytes, r.Outputs)
	}
}

func TestFilesWithValidationErrorsAreDescribed(t *testing.T) {
	model := buildConvModel(4)
	// Marshal omits the compression metadata, so its name is patched in the file. Its one table has the version 2.
	const placeholderName = "COMPRESSION-METADATA"
	model.Metadata = []schema.Metadata{{Name: placeholderName, Data: []byte{12, 0, 0, 0, 6, 0, 8, 0, 4, 0, 0, 0, 8, 0, 0, 0, 2, 0, 0, 0}}}
	file, err := model.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	r, err := inspect.Open(testfiles.WriteFile(t, "compressed.tflite", bytes.Replace(file, []byte(placeholderName), []byte(schema.CompressionMetadataName), 1)))
	if err != nil || joinKinds(r.Errors) != inspect.Unsupported || len(r.Subgraphs[0].Operators) != 3 {
		t.Fatalf("got %+v, %v", r, err)
	}

	// Marshal writes no invalid block size, so a valid one is patched in the file.
	const size = 0x1234
	model = buildConvModel(2 * size)
	graph := model.Subgraphs[0]
	graph.Tensors[weights].Quantization = &schema.Quantization{Blocks: &schema.BlockwiseQuantization{Scales: len(graph.Tensors), ZeroPoints: schema.Absent, Size: size}}
	graph.Tensors = append(graph.Tensors, &schema.Tensor{Type: schema.Float16, Shape: schema.Shape{2, 2}, Data: make([]byte, 8)})
	file, err = model.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	r, err = inspect.Open(testfiles.WriteFile(t, "blocks.tflite", bytes.Replace(file, []byte{0x34, 0x12, 0, 0}, []byte{0x35, 0x12, 0, 0}, 1)))
	if err != nil || joinKinds(r.Violations) != inspect.BlockSize || !errors.Is(r.Err, interp.ErrInvalidModel) {
		t.Fatalf("got %v, %v", r.Violations, err)
	}
}

func TestZeroPointOutOfRangeIsAViolation(t *testing.T) {
	model := buildConvModel(4)
	model.Subgraphs[0].Tensors[input].Quantization = testfiles.NewQuantization(0.5, 200)
	r := mustDescribe(t, model)
	if joinKinds(r.Violations) != inspect.ParameterRange || !errors.Is(r.Err, interp.ErrUnsupported) {
		t.Errorf("violations %v, error %v", r.Violations, r.Err)
	}
}

func TestCorpusHasNoFindings(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(shared.Path(t, "corpus"), "*", "model.tflite"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("%d models, %v", len(paths), err)
	}
	for _, path := range paths {
		if r, err := inspect.Open(path); err != nil {
			t.Errorf("%s: %v", path, err)
		} else if !r.Runs || len(r.Violations)+len(r.Notes) > 0 {
			t.Errorf("%s: %v %v %v", path, r.Errors, r.Violations, r.Notes)
		}
	}
}

func FuzzOpen(f *testing.F) {
	file, err := buildConvModel(4).Marshal()
	if err != nil {
		f.Fatal(err)
	}
	for position := range file {
		corrupted := slices.Clone(file)
		corrupted[position] ^= []byte{1, 0x7f, 0xff}[position%3]
		f.Add(corrupted)
	}
	path := filepath.Join(f.TempDir(), "model.tflite")
	f.Fuzz(func(t *testing.T, content []byte) {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		if r, err := inspect.Open(path, interp.WithLimits(interp.Limits{Memory: 1 << 20})); err == nil {
			if _, err := json.Marshal(r); err != nil || r.Runs != (len(r.Errors) == 0) {
				t.Errorf("runs %v with %v: %v", r.Runs, r.Errors, err)
			}
		}
	})
}

// LiteRT runs these models, whose block_shape quantization has broadcast scales or a partial last block.
func TestValidBlockShapesAreNotReportedAsInvalid(t *testing.T) {
	for _, name := range []string{"block_shape_broadcast_scales", "block_shape_partial_block"} {
		r, err := inspect.Open(shared.Path(t, "cases/operators/"+name+"/model.tflite"))
		if err != nil {
			t.Fatal(err)
		}
		if !r.Runs || len(r.Violations) > 0 {
			t.Errorf("%s: error %v, violations %v", name, r.Err, r.Violations)
		}
	}
}

func TestModelWithDynamicDimensionsRuns(t *testing.T) {
	model := buildConvModel(4)
	graph := model.Subgraphs[0]
	graph.Tensors[input].ShapeSignature = schema.Shape{1, -1, -1, 4}
	// A 3x3 VALID window does not fit the stored height and width of 1.
	graph.Tensors[weights].Shape = schema.Shape{2, 3, 3, 4}
	graph.Tensors[weights].Data = make([]byte, 2*3*3*4)
	graph.Operators[0].Options.(*schema.Conv2DOptions).Padding = schema.PaddingValid
	r := mustDescribe(t, model)
	if !r.Runs || r.ArenaBytes != 0 || r.MACs != 0 || len(r.Notes) != 1 {
		t.Errorf("errors %v, arena %d, %d MACs, notes %q", r.Errors, r.ArenaBytes, r.MACs, r.Notes)
	}
	r, err := inspect.Describe(model, interp.WithInputShapes(schema.Shape{1, 4, 5, 4}))
	if err != nil {
		t.Fatal(err)
	}
	const outputElementCount, windowElementCount = 2 * 3 * 2, 3 * 3 * 4
	if !r.Runs || r.ArenaBytes == 0 || r.MACs != outputElementCount*windowElementCount || len(r.Notes) != 0 {
		t.Errorf("with a shape: errors %v, arena %d, %d MACs, notes %q", r.Errors, r.ArenaBytes, r.MACs, r.Notes)
	}
}

func TestRuleOfCustomOperatorIsChecked(t *testing.T) {
	identity := &ops.Operator{
		Code: schema.OpCustom, CustomName: "Identity", Inputs: 1, Outputs: 1,
		Quantization: ops.QuantizationRule{Scales: ops.OutputTakesInputScale},
		Prepare: func(n *ops.Node) (ops.Eval, error) {
			return func(f *ops.Frame) error {
				copy(ops.Out[int8](f, 0), ops.In[int8](f, 0))
				return nil
			}, n.SetShape(0, n.Inputs[0].Shape)
		},
	}
	model := buildConvModel(4)
	graph := model.Subgraphs[0]
	*graph.Operators[1] = schema.Operator{Code: schema.OpCustom, CustomName: "Identity", Inputs: []int{convOutput}, Outputs: []int{pooled}}
	graph.Tensors[pooled].Quantization.Scales[0] = 2
	r, err := inspect.Describe(model, interp.WithOperators(identity))
	if err != nil {
		t.Fatal(err)
	}
	if !r.Runs || joinKinds(r.Violations) != inspect.SameScale {
		t.Errorf("errors %v, violations %v", r.Errors, r.Violations)
	}
}
