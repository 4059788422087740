package quality_test

import (
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/quality"
	"github.com/tflrun/tflrun/schema"
)

func newFloatTensor(shape ...int) schema.Tensor {
	return schema.Tensor{Type: schema.Float32, Shape: shape}
}

func newUnaryModel(code schema.OpCode, length int) *schema.Model {
	var builder testfiles.GraphBuilder
	builder.AddOperator(code, nil, newFloatTensor(1, length), builder.AddTensor(newFloatTensor(1, length)))
	return builder.Model()
}

func evaluateSample(t *testing.T, model *schema.Model, expected, actual []float32) quality.Result {
	t.Helper()
	compiled, err := interp.CompileModel(model)
	if err != nil {
		t.Fatal(err)
	}
	layouts, err := quality.NewLayouts(compiled)
	if err != nil {
		t.Fatal(err)
	}
	sample, total := layouts[0].NewAccumulator(), layouts[0].NewAccumulator()
	sample.Add(expected, actual)
	total.MoveFrom(sample)
	return total.Evaluate()
}

func TestConcatenatedPartIsJudgedThroughTranspose(t *testing.T) {
	// Two anchors with two box coordinates and one score each, transposed to [3, 2].
	var builder testfiles.GraphBuilder
	boxes := builder.AddTensor(newFloatTensor(2, 2))
	scores := builder.AddTensor(newFloatTensor(2, 1))
	builder.Inputs = []int{boxes, scores}
	joined := builder.AddOperator(schema.OpConcatenation, &schema.ConcatenationOptions{Axis: -1}, newFloatTensor(2, 3), boxes, scores)
	permutation := builder.AddTensor(schema.Tensor{Type: schema.Int32, Shape: schema.Shape{2}, Data: schema.BytesOf([]int32{1, 0})})
	builder.AddOperator(schema.OpTranspose, nil, newFloatTensor(3, 2), joined, permutation)
	result := evaluateSample(t, builder.Model(), []float32{100, 100, 100, 100, 0.25, 0.5}, []float32{100, 100, 100, 100, 0, 0})
	worst := result.FindWorst()
	if result.Entire.IsDestroyed || !worst.IsDestroyed || worst.SQNR != 0 || worst.Concatenation != 0 || worst.Tensor != scores {
		t.Errorf("result is %+v, expected destroyed scores at 0 dB", result)
	}
	if expected := "has an SQNR of only 0.0 dB in input 1 of operator 0 (CONCATENATION)"; worst.DescribeFault() != expected {
		t.Errorf("fault is %q, expected %q", worst.DescribeFault(), expected)
	}
	if expected := 1 + 0.3125/40000.3125; math.Abs(result.ComputeDistortion()-expected) > 1e-9 {
		t.Errorf("distortion is %v, expected %v", result.ComputeDistortion(), expected)
	}
}

func TestOnlySmallChannelsAreJudgedSeparately(t *testing.T) {
	result := evaluateSample(t, newUnaryModel(schema.OpNeg, 3), []float32{1000, 100, 2}, []float32{1000, 90, 0})
	if len(result.Groups) != 1 || result.Groups[0].Name != "channel 2" || !result.Groups[0].IsDestroyed {
		t.Errorf("groups are %+v, expected the destroyed channel 2", result.Groups)
	}
}

func TestProbabilitiesNearZeroAreNotDestroyed(t *testing.T) {
	for code, expected := range map[schema.OpCode]bool{schema.OpLogistic: false, schema.OpNeg: true} {
		result := evaluateSample(t, newUnaryModel(code, 2), []float32{0.001, 0.0015}, []float32{0, 0})
		if actual := result.FindWorst().IsDestroyed; actual != expected {
			t.Errorf("%v: IsDestroyed is %t, expected %t", code, actual, expected)
		}
	}
}

func TestLostDetectionsDestroyOutput(t *testing.T) {
	expected := slices.Concat(slices.Repeat([]float32{-80}, 195), slices.Repeat([]float32{2}, 5))
	for maxValue, expectedCount := range map[float32]int64{0: 0, 1: 5} {
		actual := slices.Concat(expected[:195], slices.Repeat([]float32{maxValue}, 5))
		group := evaluateSample(t, newUnaryModel(schema.OpNeg, 200), expected, actual).FindWorst()
		if group.SQNR < 40 || group.DetectionCount != 5 || group.RetainedCount != expectedCount || group.IsDestroyed != (expectedCount == 0) {
			t.Errorf("maximum %g: group is %+v, expected %d of 5 detections", maxValue, group, expectedCount)
		}
	}
}
