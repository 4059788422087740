package quantize_test

import (
	"bytes"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/internal/equalize"
	"github.com/tflrun/tflrun/interp/quantize"
	"github.com/tflrun/tflrun/schema"
)

const (
	digitsModel  = "../../testdata/digits/float/model.tflite"
	digitsImages = "../../testdata/digits/pictures.npy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openImages(t *testing.T, model *interp.Model) *inputs.Set {
	t.Helper()
	set := must(inputs.Open(model, []string{digitsImages}, inputs.Options{SplitBatches: true}))
	t.Cleanup(set.Close)
	return set
}

// quantizeDigits quantizes the digits classifier with options, and returns the serialized model.
func quantizeDigits(t *testing.T, options quantize.Options) []byte {
	t.Helper()
	model := must(interp.Open(digitsModel))
	if options.NeedsCalibration() {
		options.Calibration = []quantize.Data{quantize.FromFiles(model, openImages(t, model))}
	}
	return must(must(quantize.Quantize(t.Context(), model.Schema(), options)).Model.Marshal())
}

func runDigitsModel(t *testing.T, parsed *schema.Model) (all []float32) {
	t.Helper()
	model := must(interp.CompileModel(parsed))
	it, set := must(model.NewInterpreter()), openImages(t, model)
	for range set.Len() {
		if err := must(set.Next()).Fill(it); err != nil {
			t.Fatal(err)
		}
		if err := it.Invoke(t.Context()); err != nil {
			t.Fatal(err)
		}
		all = append(all, must(it.Output(0).Floats(nil))...)
	}
	return all
}

func computeSQNR(expected, actual []float32) float64 {
	var signal, noise float64
	for i, x := range expected {
		signal, noise = signal+math.Pow(float64(x), 2), noise+math.Pow(float64(x-actual[i]), 2)
	}
	return 10 * math.Log10(signal/noise)
}

// layerWeights holds the weight data and scales of one layer.
type layerWeights struct {
	dtype       schema.Type
	data        []byte
	scales      []float32
	blockScales []byte
}

func collectWeights(model *schema.Model) (all []layerWeights) {
	graph, expanded := model.Subgraphs[0], map[int]int{}
	for _, op := range graph.Operators {
		switch op.Code {
		case schema.OpDequantize:
			expanded[op.Outputs[0]] = op.Inputs[0]
		case schema.OpConv2D, schema.OpDepthwiseConv2D, schema.OpFullyConnected:
			index, ok := expanded[op.Inputs[1]]
			if !ok {
				index = op.Inputs[1]
			}
			t := graph.Tensors[index]
			w := layerWeights{dtype: t.Type, data: t.Data}
			q := t.Quantization
			if q != nil && q.Blocks != nil {
				w.blockScales = graph.Tensors[q.Blocks.Scales].Data
			} else if q != nil {
				w.scales = q.Scales
			}
			all = append(all, w)
		}
	}
	return all
}

// The files in testdata are ai-edge-quantizer's output for the same model and images.
func TestMatchesAIEdgeQuantizer(t *testing.T) {
	variants := map[string]quantize.Options{
		"static_wi8_ai8.tensor":     {Recipe: quantize.StaticInt8, PerTensor: true},
		"dynamic_wi4_afp32.block32": {Recipe: quantize.DynamicInt4, BlockSize: 32},
	}
	for _, name := range []quantize.Recipe{
		quantize.StaticInt8, quantize.StaticInt16, quantize.DynamicInt8, quantize.DynamicInt4, quantize.WeightOnlyInt8, quantize.WeightOnlyInt4,
	} {
		variants[string(name)] = quantize.Options{Recipe: name}
	}
	expected := runDigitsModel(t, must(interp.ReadModel(digitsModel)))
	for name, options := range variants {
		t.Run(name, func(t *testing.T) {
			options.Algorithm = quantize.MinMaxAlgorithm
			candidate, reference := must(schema.Parse(quantizeDigits(t, options))), must(interp.ReadModel("testdata/"+name+".tflite"))
			actual := collectWeights(candidate)
			for layer, w := range collectWeights(reference) {
				if !reflect.DeepEqual(actual[layer], w) {
					t.Errorf("layer %d has %v, expected %v", layer, actual[layer], w)
				}
			}
			sqnr := computeSQNR(expected, runDigitsModel(t, candidate))
			minSQNR := computeSQNR(expected, runDigitsModel(t, reference)) - 0.5
			if sqnr < minSQNR {
				t.Errorf("SQNR %.2f dB, expected at least %.2f", sqnr, minSQNR)
			}
		})
	}
}

func TestAverageRangesMatchAIEdgeQuantizer(t *testing.T) {
	candidate := must(schema.Parse(quantizeDigits(t, quantize.Options{Recipe: quantize.StaticInt8, Algorithm: quantize.MinMaxAlgorithm, Ranges: quantize.AverageRanges}))).Subgraphs[0]
	reference := must(interp.ReadModel("testdata/static_wi8_ai8.tflite")).Subgraphs[0]
	for i, op := range reference.Operators {
		expected, actual := reference.Tensors[op.Outputs[0]].Quantization, candidate.Tensors[candidate.Operators[i].Outputs[0]].Quantization
		if math.Abs(float64(actual.Scales[0]/expected.Scales[0])-1) > 1e-5 || actual.ZeroPoints[0] != expected.ZeroPoints[0] {
			t.Errorf("operator %d writes %v, expected %v", i, actual, expected)
		}
	}
}

// The int8 model in testdata/digits is the output of TensorFlow's converter.
func TestVersionsMatchConverter(t *testing.T) {
	expected := map[schema.OpCode]int{}
	for _, op := range must(interp.ReadModel("../../testdata/digits/int8/model.tflite")).Subgraphs[0].Operators {
		expected[op.Code] = op.Version
	}
	for _, op := range must(schema.Parse(quantizeDigits(t, quantize.Options{Recipe: quantize.StaticInt8, Algorithm: quantize.MinMaxAlgorithm}))).Subgraphs[0].Operators {
		if op.Version != expected[op.Code] {
			t.Errorf("%v has version %d, expected %d", op.Code, op.Version, expected[op.Code])
		}
	}
}

func TestResultDoesNotDependOnWorkers(t *testing.T) {
	for _, ranges := range []quantize.Ranges{quantize.BestRanges, quantize.AverageRanges} {
		one := quantizeDigits(t, quantize.Options{Recipe: quantize.StaticInt8, Ranges: ranges, Workers: 1})
		if !bytes.Equal(one, quantizeDigits(t, quantize.Options{Recipe: quantize.StaticInt8, Ranges: ranges, Workers: 7})) {
			t.Errorf("%s ranges differ between 1 and 7 workers", ranges)
		}
	}
}

func TestSignaturesMetadataAndFilesArePreserved(t *testing.T) {
	float := must(interp.ReadModel(digitsModel))
	for _, recipe := range quantize.Recipes() {
		actual := must(schema.Parse(quantizeDigits(t, quantize.Options{Recipe: quantize.Recipe(recipe)})))
		actual.Metadata = slices.DeleteFunc(actual.Metadata, func(m schema.Metadata) bool { return m.Name == equalize.MetadataName })
		if !reflect.DeepEqual(actual.Metadata, float.Metadata) || !reflect.DeepEqual(actual.Signatures, float.Signatures) {
			t.Errorf("%s changed the metadata or signatures", recipe)
		}
		files := must(float.EmbeddedFiles())
		if len(files) == 0 || !slices.Equal(must(actual.EmbeddedFiles()), files) {
			t.Errorf("%s lost the embedded files %v", recipe, files)
		}
	}
}
