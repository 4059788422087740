package gemm

import (
	"testing"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

func TestHighHalfRuleSelection(t *testing.T) {
	for _, c := range []struct {
		name         string
		rounding     pal.Rounding
		factor       float64
		minOutput    int32
		expectedRule int
	}{
		{name: "ReLU", rounding: pal.RoundTwice, factor: 0.75, minOutput: 0, expectedRule: requant.ScaleHighHalfUp},
		{name: "no activation", rounding: pal.RoundTwice, factor: 0.003, minOutput: -128, expectedRule: requant.ScaleHighHalfAway},
		{name: "ties up", rounding: pal.RoundTwiceUp, factor: 0.003, minOutput: -128, expectedRule: requant.ScaleHighHalfUp},
		{name: "no right shift", rounding: pal.RoundTwice, factor: 0.75, minOutput: -128, expectedRule: requant.ScaleAway},
		{name: "left shift", rounding: pal.RoundTwice, factor: 1.5, minOutput: 0, expectedRule: requant.ScaleUp},
		{name: "float32", rounding: pal.RoundFloat32, factor: 0.003, minOutput: 0, expectedRule: requant.ScaleFloat32},
	} {
		multipliers := []pal.Scaler{pal.NewScaler(c.rounding, 0.01), pal.NewScaler(c.rounding, c.factor)}
		r := &pal.Requantization{Multipliers: multipliers, Min: c.minOutput, Max: 127}
		epilogue := newGeneralEpilogue(Arithmetic{Output: schema.Int8, Requantization: r}, 4, false)
		epilogue.tryHighHalfRule()
		if epilogue.Rule() != c.expectedRule {
			t.Errorf("%s: the rule is %d, expected %d", c.name, epilogue.Rule(), c.expectedRule)
		}
	}
}
