package conv

import (
	"bytes"
	"testing"

	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

func TestStrategyChoice(t *testing.T) {
	new3x3 := func(stride int, isDepthwise bool) Params {
		axis := window.Axis{InputSize: 56, OutputSize: 56 / stride, KernelSize: 3, Stride: stride, Dilation: 1, Padding: 1}
		params := Params{BatchSize: 1, Y: axis, X: axis, InputChannelCount: 64, OutputChannelCount: 64, GroupCount: 1, IsDepthwise: isDepthwise}
		if isDepthwise {
			params.GroupCount = 64
		}
		return params
	}
	for _, c := range []struct {
		name      string
		params    Params
		inputType schema.Type
		expected  strategy
		source    inputSource
	}{
		{"one row", NewMatMulParams(1, 64, 64), schema.Float32, strategyGEMV, inputInPlace},
		{"few rows", NewMatMulParams(4, 64, 64), schema.Float32, strategySingleTileGEMM, inputInPlace},
		{"many rows", NewMatMulParams(4000, 64, 64), schema.Float32, strategyTiledGEMM, inputInPlace},
		{"float32 3x3", new3x3(1, false), schema.Float32, strategyTiledGEMM, inputPacked},
		{"depthwise", new3x3(1, true), schema.Float32, strategyDepthwise, inputPacked},
		{"strided float32 depthwise", new3x3(2, true), schema.Float32, strategyClippedDepthwise, inputUnpadded},
		{"strided int8 depthwise", new3x3(2, true), schema.Int8, strategyDepthwise, inputPacked},
		{"int8 3x3", new3x3(1, false), schema.Int8, strategyWinograd, inputPacked},
	} {
		c.params.Arithmetic = gemm.Arithmetic{Input: c.inputType, Weights: c.inputType, Output: schema.Float32}
		if c.inputType == schema.Int8 {
			c.params.Output = schema.Int32
		}
		c.params.Constants = &gemm.Constants{Weights: bytes.Repeat([]byte{1}, c.params.weightBytes())}
		c.params.ThreadCount = 1
		for _, isa := range simd.Supported()[1:] {
			if c.expected == strategyWinograd && isa.Name != "avx2" && isa.Name != "neon" {
				continue // with 8-bit dot products, GEMM may be faster
			}
			plan, err := SelectPlanner(isa).NewPlan(c.params)
			if err != nil {
				t.Fatal(err)
			}
			if plan.strategy != c.expected || plan.input.source != c.source {
				t.Errorf("%s on %s: strategy %d and input source %d, expected %d and %d", c.name, isa.Name, plan.strategy, plan.input.source, c.expected, c.source)
			}
		}
	}
}
