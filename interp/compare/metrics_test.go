package compare_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/compare"
	"github.com/tflrun/tflrun/schema"
)

func TestMetricsMatchClosedForm(t *testing.T) {
	// The quantized values are 0, 2, 64 and 127, so the errors are 0.25, 0.25, 0 and 3.
	output := compareModels(t, newQuantizeModel(4), nil, writeSamples(t, 4, 0.25, 1.75, 64, 130)).Outputs[0]
	const signal, noise = 0.0625 + 3.0625 + 4096 + 16900, 9.125
	assertNear(t, "SQNR", output.SQNR, 10*math.Log10(signal/noise), 1e-9)
	assertNear(t, "OwnSQNR", output.OwnSQNR, 10*math.Log10(signal/noise), 1e-9)
	assertNear(t, "MAE", output.MAE, 3.5/4, 0)
	assertNear(t, "MaxError", output.MaxError, 3, 0)
	assertNear(t, "RMSEOverScale", output.RMSEOverScale, math.Sqrt(noise/4), 1e-12)
	assertNear(t, "ClippedFraction", output.ClippedFraction, 0.25, 0)
	assertNear(t, "UsedFraction", output.UsedFraction, 0.5, 0)
	assertNear(t, "Cosine", output.Cosine, (3.5+4096+130*127)/math.Sqrt(signal*(4+4096+127*127)), 1e-12)
}

func TestUniformInputHasOnlyRoundingError(t *testing.T) {
	values := make([]float32, 20000)
	for i := range values {
		values[i] = float32(i)/100 - 99.995
	}
	output := compareModels(t, newQuantizeModel(len(values)), nil, writeSamples(t, len(values), values...)).Outputs[0]
	assertNear(t, "RMSEOverScale", output.RMSEOverScale, math.Sqrt(1.0/12), 1e-3)
	if output.Cause != compare.Rounding {
		t.Errorf("cause is %q, expected %q", output.Cause, compare.Rounding)
	}
}

func TestAgreementBreaksTiesByClassIndex(t *testing.T) {
	model := newQuantizeModel(6)
	model.Subgraphs[0].Tensors[0].Shape = schema.Shape{1, 2, 3}
	builder := &testfiles.GraphBuilder{Subgraph: *model.Subgraphs[0]}
	shape := builder.AddTensor(schema.Tensor{Type: schema.Int32, Shape: schema.Shape{2}, Data: schema.BytesOf([]int32{1, 6})})
	builder.AddOperator(schema.OpReshape, nil, newQuantizedTensor(6, schema.Int8, 1, 0), 1, shape)
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{3, 2, 3}, []float32{
		0, 9, 0, 0, 0, 0, // After rounding, the top class still ranks first.
		1, 1.2, 0, 0, 0, 0, // The top class ties with one lower index.
		0, 0, 0, 0, 0, 0.2, // The top class ties with five lower indices.
	})
	output := compareModels(t, builder.Model(), nil, input).Outputs[0]
	assertNear(t, "Top1", output.Top1, 1.0/3, 1e-12)
	assertNear(t, "Top5", *output.Top5, 2.0/3, 1e-12)
}

func TestPerTensorWeightScaleIsReported(t *testing.T) {
	newModel := func(weights schema.Tensor) *schema.Model {
		var builder testfiles.GraphBuilder
		builder.AddOperator(schema.OpFullyConnected, nil, newFloatTensor(4), builder.AddTensor(newFloatTensor(2)), builder.AddTensor(weights))
		return builder.Model()
	}
	// The weight 127 forces a scale of 1, which rounds all other weights to 0. The input multiplies that weight by 0.
	candidate := newModel(newConstantMatrix(newQuantizedTensor(0, schema.Int8, 1, 0), 4, []int8{127, 0, 0, 0, 0, 0, 0, 0}...))
	reference := newModel(newConstantMatrix(newFloatTensor(0), 4, []float32{127, 0, 0.3, 0.4, 0.2, -0.4, 0.1, 0.3}...))
	worst := compareModels(t, candidate, reference, writeSamples(t, 2, 0, 1)).Worst(1)[0]
	if worst.Cause != compare.PerChannel {
		t.Errorf("cause is %q, expected %q", worst.Cause, compare.PerChannel)
	}
}

func TestNonFiniteValuesAreCountedAndExcluded(t *testing.T) {
	var builder testfiles.GraphBuilder
	builder.AddOperator(schema.OpSqrt, nil, newFloatTensor(2), builder.AddTensor(newFloatTensor(2)))
	for expectedSQNR, input := range map[string][]float32{`"Infinity"`: {-1, 1}, `"NaN"`: {-1, -1}} {
		report := compareModels(t, builder.Model(), testfiles.NewIdentityModel(newFloatTensor(2)), writeSamples(t, 2, input...))
		counts := report.Outputs[0].AnomalyCounts
		if counts.NaNCount == 0 || counts.NaNCount != counts.NonFiniteMismatchCount || counts.ReferenceNaNCount != 0 || report.Verdict != compare.Far {
			t.Errorf("input %v: counts %+v, verdict %s", input, counts, report.Verdict)
		}
		document := must(json.Marshal(report))
		if !bytes.Contains(document, []byte(`"sqnr_db":`+expectedSQNR)) {
			t.Errorf("expected the SQNR %s in %s", expectedSQNR, document)
		}
		if len(report.CheckThresholds(compare.Thresholds{MinSQNR: new(0.0)})) == 0 {
			t.Errorf("input %v: no threshold is violated", input)
		}
		if err := report.WriteHTML(&bytes.Buffer{}, "a", "b"); err != nil {
			t.Error(err)
		}
	}
}

func TestTensorNamesAreEscaped(t *testing.T) {
	for name, expectedField := range map[string]string{"<script>": "<script>", "=1+1": "'=1+1", "a;@b": "a;'@b", "\"><i>\n": `"><i>\n`} {
		model := newQuantizeModel(2)
		model.Subgraphs[0].Tensors[1].Name = name
		report := must(compareWithOptions(t, model, nil, compare.Options{Histograms: true}, writeSamples(t, 2, 0.25, 300)))
		var page, table bytes.Buffer
		if err := errors.Join(report.WriteHTML(&page, name, name), report.WriteCSV(&table)); err != nil {
			t.Fatal(err)
		}
		// html/template writes ZgotmplZ in place of a value that is unsafe in its context.
		hasRawMarkup := strings.Contains(name, "<") && strings.Contains(page.String(), strings.TrimSpace(name))
		if hasRawMarkup || strings.Contains(page.String(), "ZgotmplZ") {
			t.Errorf("name %q is not escaped in the HTML page", name)
		}
		rows := must(csv.NewReader(&table).ReadAll())
		header, outputRow := rows[0], rows[len(rows)-1]
		if outputRow[slices.Index(header, "name")] != expectedField || outputRow[slices.Index(header, "max_error")] != "173" {
			t.Errorf("CSV row is %q, expected the name %q and max_error 173", outputRow, expectedField)
		}
	}
}
