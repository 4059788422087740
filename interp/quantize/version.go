package quantize

import (
	"github.com/tflrun/tflrun/interp/internal/quantrules"
	"github.com/tflrun/tflrun/schema"
)

// integerVersions holds the operator versions that introduced int8 and int16, for operators where either is above 1.
// TILE, REVERSE_V2 and DEPTH_TO_SPACE are omitted: their reference kernels run integers, but register no later
// version.
var integerVersions = map[schema.OpCode][2]int{
	schema.OpAbs: {2, 3}, schema.OpAdd: {2, 3}, schema.OpAveragePool2D: {2, 3}, schema.OpBatchMatMul: {2, 3},
	schema.OpBatchToSpaceND: {2, 4}, schema.OpBroadcastTo: {3, 3}, schema.OpConcatenation: {2, 3}, schema.OpConv2D: {3, 4},
	schema.OpDepthwiseConv2D: {3, 5}, schema.OpDequantize: {2, 3},
	schema.OpDynamicUpdateSlice: {1, 4}, schema.OpEqual: {2, 5}, schema.OpExp: {2, 2}, schema.OpFill: {3, 3},
	schema.OpFullyConnected: {4, 7}, schema.OpGather: {2, 4}, schema.OpGatherND: {1, 3}, schema.OpGelu: {2, 2},
	schema.OpLeakyRelu: {1, 2}, schema.OpLog: {2, 2}, schema.OpLogistic: {2, 3}, schema.OpMaxPool2D: {2, 3},
	schema.OpMaximum: {2, 4}, schema.OpMean: {2, 3}, schema.OpMinimum: {2, 4}, schema.OpMirrorPad: {2, 3}, schema.OpMul: {2, 4},
	schema.OpNotEqual: {2, 4}, schema.OpPack: {2, 3}, schema.OpPad: {2, 3}, schema.OpPadV2: {2, 3}, schema.OpQuantize: {1, 2},
	schema.OpReduceMax: {2, 3}, schema.OpReduceMin: {2, 3}, schema.OpRelu: {2, 3}, schema.OpRelu6: {2, 3},
	schema.OpResizeBilinear: {2, 4}, schema.OpResizeNearestNeighbor: {2, 4}, schema.OpRsqrt: {2, 3},
	schema.OpSelect: {2, 2}, schema.OpSlice: {2, 4}, schema.OpSoftmax: {2, 3}, schema.OpSpaceToBatchND: {2, 4},
	schema.OpSpaceToDepth: {2, 2}, schema.OpSplit: {2, 4}, schema.OpSplitV: {2, 2}, schema.OpSqrt: {2, 2},
	schema.OpSquaredDifference: {2, 2}, schema.OpStridedSlice: {2, 2}, schema.OpSub: {2, 5}, schema.OpSum: {2, 2},
	schema.OpTanh: {2, 3}, schema.OpTranspose: {2, 5}, schema.OpTransposeConv: {2, 2}, schema.OpUnpack: {2, 4},
}

// weightVersions holds the operator version that introduced each kind of integer weights with float outputs. No entry
// exceeds the version that the reference kernels of TensorFlow 2.19 register, since they run these configurations.
var weightVersions = map[schema.OpCode]struct{ perTensor, perChannel, int4 int }{
	schema.OpConv2D: {2, 5, 7}, schema.OpDepthwiseConv2D: {6, 6, 6}, schema.OpTransposeConv: {2, 2, 2},
	schema.OpFullyConnected: {3, 11, 11}, schema.OpEmbeddingLookup: {3, 3, 3}, schema.OpDequantize: {2, 4, 4},
}

// staticInt4Versions and int2Versions hold the operator versions that introduced those weights.
var (
	staticInt4Versions = map[schema.OpCode]int{schema.OpConv2D: 7, schema.OpFullyConnected: 10}
	int2Versions       = map[schema.OpCode]int{schema.OpFullyConnected: 14, schema.OpDequantize: 7}
)

// asymmetricInputVersions holds the operator versions that introduced asymmetric_quantize_inputs.
var asymmetricInputVersions = map[schema.OpCode]int{schema.OpFullyConnected: 9, schema.OpBatchMatMul: 4}

func hasAsymmetricInputs(op *schema.Operator) bool {
	switch o := op.Options.(type) {
	case *schema.FullyConnectedOptions:
		return o.AsymmetricInputs
	case *schema.BatchMatMulOptions:
		return o.AsymmetricInputs
	}
	return false
}

const float16DequantizeVersion = 3

// blockwiseVersion is the version of blockwise FULLY_CONNECTED. It makes the reference kernels of TensorFlow 2.19
// reject the operator instead of misreading its weights.
const blockwiseVersion = 13

// computeMinVersion returns the minimum operator version for op's quantized tensors, so that older runtimes reject the
// model.
func (r *rewriter) computeMinVersion(op *schema.Operator) int {
	if op.Code == schema.OpCustom {
		return 1
	}
	input, output := quantrules.Input(r.out, op, 0), r.out.Tensors[op.Outputs[0]]
	rule := r.rules.Lookup(op).Weights
	if rule != nil {
		input = quantrules.Input(r.out, op, rule.Input)
	}
	if v, ok := weightVersions[op.Code]; ok && output.Type == schema.Float32 && input.Data != nil {
		switch {
		case input.Type == schema.Float16:
			return float16DequantizeVersion
		case input.Type == schema.Int2:
			return max(int2Versions[op.Code], v.int4)
		case input.Quantization.Blocks != nil && op.Code == schema.OpFullyConnected:
			return blockwiseVersion
		case input.Type == schema.Int4:
			return v.int4
		case len(input.Quantization.Scales) > 1:
			return v.perChannel
		case hasAsymmetricInputs(op):
			return asymmetricInputVersions[op.Code]
		}
		return v.perTensor
	}
	if rule != nil && input.Type == schema.Int4 {
		return staticInt4Versions[op.Code]
	}
	if output.Type == schema.Float32 && hasAsymmetricInputs(op) {
		return asymmetricInputVersions[op.Code]
	}
	activations := output.Type
	if output.Quantization == nil && op.Code != schema.OpBatchMatMul {
		activations = input.Type
	}
	switch activations {
	case schema.Int8:
		return max(integerVersions[op.Code][0], 1)
	case schema.Int16:
		return max(integerVersions[op.Code][1], 1)
	}
	return 1
}
