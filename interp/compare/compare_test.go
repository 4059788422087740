package compare_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/compare"
	"github.com/tflrun/tflrun/schema"
)

const (
	digitsInt8Dir   = "../../testdata/digits/int8"
	digitsFloatDir  = "../../testdata/digits/float"
	digitsInputFile = digitsFloatDir + "/input_0.npy"
)

// digitsMetrics holds the metrics of each layer, computed with NumPy from the tensors of TensorFlow 2.19.1's reference
// kernels.
var digitsMetrics = []struct{ sqnr, mse, mae, maxError, cosine float64 }{
	{45.3733, 9.61812e-06, 2.19129e-03, 1.26787e-02, 0.9999857},
	{43.1242, 2.99169e-05, 3.52514e-03, 2.88631e-02, 0.9999757},
	{39.5578, 1.26432e-04, 6.69420e-03, 5.88543e-02, 0.9999457},
	{41.7214, 1.79744e-04, 9.72871e-03, 5.88543e-02, 0.9999670},
	{41.7214, 1.79744e-04, 9.72871e-03, 5.88543e-02, 0.9999670},
	{40.0203, 1.69110e-02, 7.29413e-02, 1.02921e+00, 0.9999504},
	{48.8566, 1.29956e-06, 3.77454e-04, 3.90553e-03, 0.9999989},
}

func TestMetricsMatchNumPyForAnyTensorNames(t *testing.T) {
	for name, renameTensor := range map[string]func(index int, oldName string) string{
		"original names": func(_ int, oldName string) string { return oldName },
		"empty names":    func(int, string) string { return "" },
		"numbered names": func(index int, _ string) string { return fmt.Sprint("t", index) },
	} {
		t.Run(name, func(t *testing.T) {
			candidate := readModel(digitsInt8Dir)
			reference := readModel(digitsFloatDir)
			for offset, model := range []*schema.Model{candidate, reference} {
				for index, tensor := range model.Subgraphs[0].Tensors {
					tensor.Name = renameTensor(index+offset, tensor.Name)
				}
			}
			report := compareModels(t, candidate, reference, digitsInputFile)
			if len(report.Layers) != len(digitsMetrics) || len(report.Unpaired)+len(report.UnpairedReference) > 0 || report.Verdict != compare.Close {
				t.Fatalf("%d layers, unpaired %v and %v, verdict %s", len(report.Layers), report.Unpaired, report.UnpairedReference, report.Verdict)
			}
			for i, expected := range digitsMetrics {
				actual := report.Layers[i]
				layer := fmt.Sprint("layer ", i)
				assertNear(t, layer+" SQNR", actual.SQNR, expected.sqnr, 0.01)
				assertNear(t, layer+" MSE", actual.MSE, expected.mse, expected.mse/1000)
				assertNear(t, layer+" MAE", actual.MAE, expected.mae, expected.mae/1000)
				assertNear(t, layer+" MaxError", actual.MaxError, expected.maxError, expected.maxError/1000)
				assertNear(t, layer+" Cosine", actual.Cosine, expected.cosine, 2e-7)
			}
		})
	}
}

// scaleOutputRange multiplies the output scale of an operator by factor, and that of the following operators that must
// have the same scale. If requantizeBias is set, it also requantizes the bias of the consumer, as a quantizer would.
func scaleOutputRange(graph *schema.Subgraph, operatorIndex int, factor float32, requantizeBias bool) {
	multiplyScales := func(tensor int) {
		quantization := *graph.Tensors[tensor].Quantization
		quantization.Scales = slices.Clone(quantization.Scales)
		for i := range quantization.Scales {
			quantization.Scales[i] *= factor
		}
		graph.Tensors[tensor].Quantization = &quantization
	}
	multiplyScales(graph.Operators[operatorIndex].Outputs[0])
	consumer := graph.Operators[operatorIndex+1]
	switch {
	case consumer.Code == schema.OpMaxPool2D || consumer.Code == schema.OpReshape:
		scaleOutputRange(graph, operatorIndex+1, factor, requantizeBias)
	case len(consumer.Inputs) == 3 && requantizeBias:
		bias := graph.Tensors[consumer.Inputs[2]]
		values := schema.View[int32](must(numbers.ReadConstant(bias)).Data)
		for i := range values {
			values[i] = int32(math.Round(float64(values[i]) / float64(factor)))
		}
		bias.Data = schema.BytesOf(values)
		multiplyScales(consumer.Inputs[2])
	}
}

func TestMiscalibratedRangeRanksFirstWithItsCause(t *testing.T) {
	for _, reference := range []*schema.Model{readModel(digitsFloatDir), nil} {
		for _, operatorIndex := range []int{0, 1, 2, 5} {
			for factor, expectedCause := range map[float32]compare.Cause{0.25: compare.Clipping, 16: compare.WastedRange} {
				for _, requantizeBias := range []bool{true, false} {
					candidate := readModel(digitsInt8Dir)
					scaleOutputRange(candidate.Subgraphs[0], operatorIndex, factor, requantizeBias)
					worst := compareModels(t, candidate, reference, digitsInputFile).Worst(1)[0]
					if worst.Index != operatorIndex || worst.Cause != expectedCause {
						t.Errorf("factor %g, float reference %t, requantizeBias %t: actual operator %d with %q, expected %d with %q",
							factor, reference != nil, requantizeBias, worst.Index, worst.Cause, operatorIndex, expectedCause)
					}
				}
			}
		}
	}
}

func TestUnnormalizedInputIsReported(t *testing.T) {
	// The model expects pixels that are divided by 255.
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{8, 8, 1}, slices.Repeat([]float32{0, 255, 128, 0}, 16))
	worst := compareModels(t, readModel(digitsInt8Dir), nil, input).Worst(1)[0]
	if worst.Cause != compare.InputRange || worst.ClippedFraction != 0.5 {
		t.Errorf("cause %q with %v clipped, expected %q with 0.5", worst.Cause, worst.ClippedFraction, compare.InputRange)
	}
}

func TestReportIsIndependentOfWorkerCount(t *testing.T) {
	const sampleCount = 300
	values := make([]float32, sampleCount*64)
	for i := range values {
		values[i] = float32(math.Abs(math.Sin(float64(i * i))))
	}
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{sampleCount, 8, 8, 1}, values)
	var firstReport *compare.Report
	for workerCount := 1; workerCount <= 4; workerCount++ {
		finishedCount := 0
		options := compare.Options{WorkerCount: workerCount, Histograms: true, Progress: func(done, _ int) { finishedCount = done }}
		report := must(compareWithOptions(t, readModel(digitsInt8Dir), readModel(digitsFloatDir), options, input))
		if firstReport == nil {
			firstReport = report
		}
		if !reflect.DeepEqual(report, firstReport) || finishedCount != sampleCount {
			t.Errorf("the report of %d workers differs from that of 1, after %d samples", workerCount, finishedCount)
		}
	}
}

func TestSamplesAllocateNoTensors(t *testing.T) {
	countAllocations := func(sampleCount int) float64 {
		input := testfiles.WriteNPY(t, "x.npy", schema.Shape{sampleCount, 8, 8, 1}, make([]float32, sampleCount*64))
		return testing.AllocsPerRun(1, func() { compareModels(t, readModel(digitsInt8Dir), readModel(digitsFloatDir), input) })
	}
	// Reading a sample makes a few allocations. Measuring its layers must make none.
	allocationsPerSample := (countAllocations(1200) - countAllocations(200)) / 1000
	if allocationsPerSample > 30 {
		t.Errorf("%.0f allocations per sample, expected at most 30", allocationsPerSample)
	}
}

func TestIncomparableModelsAreRejected(t *testing.T) {
	var builder testfiles.GraphBuilder
	builder.AddOperator(schema.OpCast, nil, newFloatTensor(2), builder.AddTensor(newQuantizedTensor(2, schema.Int8, 0.5, 0)))
	input := writeSamples(t, 2, 1, 2)
	_, err := compareWithOptions(t, builder.Model(), nil, compare.Options{}, input)
	if !errors.Is(err, interp.ErrUnsupported) || !strings.Contains(err.Error(), "operator 0 (CAST)") {
		t.Errorf("error is %v, expected ErrUnsupported for the CAST operator", err)
	}
	for expectedText, models := range map[string][2]*schema.Model{
		"no quantized tensor":                            {testfiles.NewIdentityModel(newFloatTensor(2)), nil},
		"[1,2] in the model, and [1,3] in the reference": {newQuantizeModel(2), newQuantizeModel(3)},
	} {
		if _, err := compareWithOptions(t, models[0], models[1], compare.Options{}, input); err == nil || !strings.Contains(err.Error(), expectedText) {
			t.Errorf("error is %v, expected %q", err, expectedText)
		}
	}
}

func TestDequantizedModelRestoresImpliedActivation(t *testing.T) {
	// Before the activation, the outputs are -5, 3 and 11.
	input := writeSamples(t, 1, -3, 1, 5)
	for rangeMax, expectedMax := range map[float32]float64{6: 6, 8: 11} {
		output := compareModels(t, newUint8LinearModel(rangeMax), nil, input).Outputs[0]
		assertNear(t, "ReferenceMin", output.ReferenceMin, 0, 0)
		assertNear(t, "ReferenceMax", output.ReferenceMax, expectedMax, 0)
	}
}

// For each quantization scheme, the dequantized model must reproduce the quantized one up to quantization noise.
func TestDequantizedCorpusModelsMatchOriginals(t *testing.T) {
	for _, name := range []string{
		"mobilenet_v1_uint8", "hello_world_int8", "einsum_int16", "dtln_hybrid", "tiny_kws_hybrid", "fc_blockwise_int4",
		"mnist_weight_only", "mnist_lstm_int8", "wakeword_stream_int8",
	} {
		dir := shared.Path(t, "corpus", name)
		report := compareModels(t, readModel(dir), nil, must(filepath.Glob(filepath.Join(dir, "input_*.npy")))...)
		if report.Verdict == compare.Far || !report.IsReferenceDequantized || len(report.Unpaired) > 0 {
			t.Errorf("%s: %s Unpaired: %v", name, report.Summary(), report.Unpaired)
		}
	}
}
