package benchmarks

import (
	"math/rand/v2"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

// layerConfig describes one operator with weights. A convolution's stride is its input height divided by its output height.
type layerConfig struct {
	name                                 string
	opCode                               schema.OpCode
	inputShape, weightShape, outputShape schema.Shape
}

var layerConfigs = []layerConfig{
	{
		name: "first", opCode: schema.OpConv2D,
		inputShape: schema.Shape{1, 224, 224, 3}, weightShape: schema.Shape{32, 3, 3, 3}, outputShape: schema.Shape{1, 112, 112, 32},
	},
	{
		name: "expand", opCode: schema.OpConv2D,
		inputShape: schema.Shape{1, 56, 56, 24}, weightShape: schema.Shape{144, 1, 1, 24}, outputShape: schema.Shape{1, 56, 56, 144},
	},
	{
		name: "project", opCode: schema.OpConv2D,
		inputShape: schema.Shape{1, 14, 14, 384}, weightShape: schema.Shape{64, 1, 1, 384}, outputShape: schema.Shape{1, 14, 14, 64},
	},
	{
		name: "dense3x3", opCode: schema.OpConv2D,
		inputShape: schema.Shape{1, 28, 28, 128}, weightShape: schema.Shape{128, 3, 3, 128}, outputShape: schema.Shape{1, 28, 28, 128},
	},
	{
		name: "depthwise3x3", opCode: schema.OpDepthwiseConv2D,
		inputShape: schema.Shape{1, 56, 56, 144}, weightShape: schema.Shape{1, 3, 3, 144}, outputShape: schema.Shape{1, 56, 56, 144},
	},
	{
		name: "depthwise5x5s2", opCode: schema.OpDepthwiseConv2D,
		inputShape: schema.Shape{1, 28, 28, 240}, weightShape: schema.Shape{1, 5, 5, 240}, outputShape: schema.Shape{1, 14, 14, 240},
	},
	{
		name: "matvec", opCode: schema.OpFullyConnected,
		inputShape: schema.Shape{1, 1280}, weightShape: schema.Shape{1000, 1280}, outputShape: schema.Shape{1, 1000},
	},
	{
		name: "matmul", opCode: schema.OpFullyConnected,
		inputShape: schema.Shape{128, 256}, weightShape: schema.Shape{1024, 256}, outputShape: schema.Shape{128, 1024},
	},
}

// quantizationScheme holds the types of a layer's tensors, and the zero point of its weights.
type quantizationScheme struct {
	activationType, weightType, biasType schema.Type
	weightZeroPoint                      int64
}

var quantizationSchemes = []quantizationScheme{
	{activationType: schema.Int8, weightType: schema.Int8, biasType: schema.Int32},
	{activationType: schema.Uint8, weightType: schema.Uint8, biasType: schema.Int32, weightZeroPoint: 121},
	{activationType: schema.Int16, weightType: schema.Int8, biasType: schema.Int64},
	{activationType: schema.Float32, weightType: schema.Float32, biasType: schema.Float32},
}

func (layer layerConfig) buildOptions() any {
	stride := layer.inputShape[1] / layer.outputShape[1]
	switch layer.opCode {
	case schema.OpConv2D:
		return &schema.Conv2DOptions{StrideW: stride, StrideH: stride, DilationW: 1, DilationH: 1}
	case schema.OpDepthwiseConv2D:
		return &schema.DepthwiseConv2DOptions{StrideW: stride, StrideH: stride, DilationW: 1, DilationH: 1, DepthMultiplier: 1}
	}
	return &schema.FullyConnectedOptions{}
}

func (layer layerConfig) buildModel(scheme quantizationScheme) *schema.Model {
	channelCount := layer.outputShape[len(layer.outputShape)-1]
	tensors := []*schema.Tensor{
		{Type: scheme.activationType, Shape: layer.inputShape},
		{Type: scheme.weightType, Shape: layer.weightShape, Data: generateWeights(scheme.weightType, layer.weightShape.Elements())},
		{Type: scheme.biasType, Shape: schema.Shape{channelCount}, Data: make([]byte, scheme.biasType.Bytes(channelCount))},
		{Type: scheme.activationType, Shape: layer.outputShape},
	}
	if scheme.activationType != schema.Float32 {
		for i, scale := range []float32{0.02, 0.003, 0.02 * 0.003, 0.07} {
			tensors[i].Quantization = testfiles.NewQuantization(scale, 0)
		}
		tensors[1].Quantization.ZeroPoints[0] = scheme.weightZeroPoint
	}
	operator := &schema.Operator{Code: layer.opCode, Version: 1, Inputs: []int{0, 1, 2}, Outputs: []int{3}, Options: layer.buildOptions()}
	graph := &schema.Subgraph{Tensors: tensors, Inputs: []int{0}, Outputs: []int{3}, Operators: []*schema.Operator{operator}}
	return &schema.Model{Subgraphs: []*schema.Subgraph{graph}}
}

// generateWeights returns the bytes of elementCount normally distributed weights, which resemble trained ones.
func generateWeights(weightType schema.Type, elementCount int) []byte {
	random := rand.New(rand.NewPCG(1, 2))
	floats := make([]float32, elementCount)
	quantized := make([]byte, elementCount)
	for i := range floats {
		value := max(-127, min(127, int(40*random.NormFloat64())))
		if weightType == schema.Uint8 {
			value += 128
		}
		floats[i] = float32(value) / 127
		quantized[i] = byte(value)
	}
	if weightType == schema.Float32 {
		return schema.BytesOf(floats)
	}
	return quantized
}

func BenchmarkLayer(b *testing.B) {
	for _, layer := range layerConfigs {
		for _, scheme := range quantizationSchemes {
			for _, isa := range interp.ISAs() {
				b.Run(layer.name+"/"+scheme.activationType.String()+"/"+isa, func(b *testing.B) {
					model, err := interp.CompileModel(layer.buildModel(scheme), interp.WithISA(isa))
					requireNoError(b, err)
					inputSet, err := inputs.Random(model, 1, 0)
					requireNoError(b, err)
					benchmarkInvoke(b, model, inputSet)
				})
			}
		}
	}
}
