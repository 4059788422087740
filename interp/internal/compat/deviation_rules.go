package compat

import "github.com/tflrun/tflrun/schema"

const (
	linearOperators     = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL"
	lstmOperators       = "LSTM UNIDIRECTIONAL_SEQUENCE_LSTM"
	recurrentOperators  = lstmOperators + " RNN UNIDIRECTIONAL_SEQUENCE_RNN SVDF BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN"
	comparisonOperators = "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"
)

// deviationRules holds, by kind, the differences of docs/numerics.md and testdata/oracle/known_bugs.py that are visible in
// a model file.
var deviationRules = map[string][]deviationRule{
	RuntimeBug: {
		{
			runtimes: tflite, operators: "BATCH_MATMUL",
			condition: func(n node) bool {
				return n.input(0).Type != schema.Float32 && isPerChannel(n.input(1)) && !isBlockwise(n.input(1))
			},
			message: "the runtime does not apply per-channel scales to integer inputs",
		},
		{
			runtimes: tensorFlow, operators: "BATCH_MATMUL", condition: flattensAdjointBatches,
			message: "the runtime flattens the batch axis as if adj_x were not set",
		},
		{
			runtimes: tflite, operators: "BATCH_MATMUL", condition: hasMultipleHybridBatchAxes,
			message: "the runtime indexes the scales of the rows as if there were one batch axis",
		},
		{
			runtimes: xnnpack, operators: "BATCH_MATMUL",
			condition: func(n node) bool { return isHybrid(n) && getBatchShape(n.input(1)).Elements() > 1 },
			message:   "the runtime scales only the first weight matrix of the batch",
		},
		{
			runtimes: tflite, operators: "CONV_2D FULLY_CONNECTED TRANSPOSE_CONV", condition: hasMismatchedBiasType,
			message: "the runtime misreads a bias whose type differs from the one that quantized_bias_type implies",
		},
		{
			runtimes: tflite, operators: "CONV_2D DEPTHWISE_CONV_2D", condition: hasInputType(1, "int2"),
			message: "the runtime reads int2 weights as floats",
		},
		{
			runtimes: tflite, operators: "DEPTHWISE_CONV_2D",
			condition: func(n node) bool { return n.input(0).Type == schema.Int16 && n.input(1).Type == schema.Int4 },
			message:   "the runtime reads the int4 weights of an int16 input as int8",
		},
		{
			runtimes: tensorFlow, operators: "TRANSPOSE_CONV", condition: hasInputType(1, "int4"),
			message: "the runtime reads int4 weights as int8",
		},
		{
			runtimes: tensorFlow, operators: "FULLY_CONNECTED BATCH_MATMUL EMBEDDING_LOOKUP DEQUANTIZE",
			condition: func(n node) bool { return isBlockwise(n.input(0)) || isBlockwise(n.input(1)) },
			message:   "the runtime does not read blockwise scales",
		},
		{
			runtimes: tensorFlow, operators: "FULLY_CONNECTED",
			condition: func(n node) bool { return len(getOptions[schema.FullyConnectedOptions](n).QuantSpec) > 0 },
			message:   "the runtime does not read quant_spec",
		},
		{
			runtimes: liteRTReference, operators: "FULLY_CONNECTED", condition: hasBlockSizeWeights,
			message: "the reference kernel does not read blockwise scales",
		},
		{
			runtimes: liteRTOptimized, operators: "FULLY_CONNECTED",
			condition: func(n node) bool { return hasBlockSizeWeights(n) && n.input(1).Type != schema.Int4 },
			message:   "the runtime reads blockwise weights as int4",
		},
		{
			runtimes: optimizedKernels, operators: "FULLY_CONNECTED", condition: skipsBlockwiseActivation,
			message: "the blockwise kernel of the runtime skips the fused activation",
		},
		{
			runtimes: xnnpack, operators: "FULLY_CONNECTED", condition: func(n node) bool { return n.input(1).Sparsity != nil },
			message: "the runtime reads sparse weights as dense",
		},
		{
			runtimes: tflite, operators: "EMBEDDING_LOOKUP", condition: hasUnalignedInt4Rows,
			message: "the runtime assumes that each int4 row starts on a byte boundary",
		},
		{
			runtimes: tflite, operators: "PRELU", condition: hasInputType(1, "int16"),
			message: "the runtime reads an int16 alpha tensor as int8",
		},
		{
			runtimes: tflite, operators: "NEG", condition: hasQuantizedInput,
			message: "the runtime negates the quantized value, and tflrun the real value",
		},
		{
			runtimes: tflite, operators: comparisonOperators, condition: hasLargeComparisonScale,
			message: "with a scale of 1 or more, the runtime aborts or gives arbitrary results",
		},
		{
			runtimes: referenceKernels, operators: "SUM", condition: hasInputType(0, "int8"),
			message: "the reference kernel reads an int8 input as uint8",
		},
		{
			runtimes: liteRTReference, operators: "SUM", condition: hasInputType(0, "int16"),
			message: "the reference kernel reads an int16 input as uint8",
		},
		{
			runtimes: optimizedKernels, operators: "REDUCE_PROD", condition: onlyRequantizes,
			message: "the runtime copies a product of one element without requantizing it",
		},
		{
			runtimes: allRuntimes, operators: "MEAN SUM REDUCE_PROD", condition: reducesEmptyAxis,
			message: "over an empty axis, the runtime stores the quantized value 0 or nothing",
		},
		{
			runtimes: allRuntimes, operators: "RESIZE_BILINEAR", condition: readsPastLastPixel,
			message: "the Q10 coordinates of the runtime pass the last pixel, and it reads beyond the row or image",
		},
		{
			runtimes: tflite, operators: "SLICE", condition: func(n node) bool { return checkSlice(n) != "" },
			message: "the runtime reads beyond a begin tensor that is shorter than the input rank",
		},
		{
			runtimes: tflite, operators: "SVDF", condition: hasInputType(4, "int8"),
			message: "the runtime reads an int8 state as int16",
		},
		{
			runtimes: tflite, operators: lstmOperators, condition: overrunsPeepholes,
			message: "the runtime overruns its peephole buffers, since the projection has more outputs than there are cells",
		},
		{
			runtimes: tflite, operators: lstmOperators,
			condition: func(n node) bool { return n.input(0).Type == schema.Float32 && n.Activation() == schema.ActivationNone },
			message:   "with the activation NONE, the runtime reads stale buffers",
		},
		{
			runtimes: tflite, operators: "BIDIRECTIONAL_SEQUENCE_LSTM", condition: overrunsMergedLSTMState,
			message: "with merged batch-major outputs, the runtime reads and writes beyond the hidden state",
		},
		{
			runtimes: tensorFlow, operators: "BIDIRECTIONAL_SEQUENCE_LSTM", condition: misreadsAuxiliaryLSTMInput,
			message: "the runtime advances through the auxiliary input by the size of the main input",
		},
		{
			runtimes: tflite, operators: "BIDIRECTIONAL_SEQUENCE_RNN", condition: repeatsHybridRNNSequence,
			message: "the hybrid time-major kernel of the runtime runs the entire sequence once for each time step",
		},
		{
			runtimes: tflite, operators: "BIDIRECTIONAL_SEQUENCE_RNN", condition: ignoresBackwardRNNInput,
			message: "the batch-major kernel of the runtime feeds the backward direction with the forward input",
		},
		{
			runtimes: tflite, operators: "BIDIRECTIONAL_SEQUENCE_RNN", condition: misreadsAuxiliaryRNNInput,
			message: "the runtime advances through the auxiliary input by the size of the main input",
		},
	},
	InputDependent: {
		{
			runtimes: tflite, operators: "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
			condition: func(n node) bool {
				options := getOptions[schema.RandomOptions](n)
				return int32(options.Seed|options.Seed2) == 0
			},
			message: "both seeds are 0, so the results differ in every run, in the runtime and in tflrun",
		},
		{
			runtimes: tensorFlow, operators: "STABLEHLO_GATHER STABLEHLO_SCATTER", condition: hasInputType(1, "int32 int64"),
			message: "for a negative index, the runtime accesses memory outside the operand",
		},
		{
			runtimes: tflite, operators: linearOperators, condition: hasHybridMinimumWeight,
			message: "the hybrid x86 kernels of the runtime give other results for a weight of -128",
		},
		{
			runtimes: xnnpack, operators: linearOperators,
			condition: func(n node) bool {
				return n.profile.DelegatedUint8PreShifts && n.input(1).Type == schema.Uint8 && n.input(1).Data == nil
			},
			message: "on a Cortex-A53, the kernel for dynamic weights overflows if two inputs and their weights are all 0",
		},
		{
			runtimes: xnnpack, operators: "LSTM",
			condition: func(n node) bool { return n.profile.DelegatedUint8PreShifts && n.input(0).Type == schema.Uint8 },
			message:   "on a Cortex-A53, the basic kernel overflows if two inputs or states and their weights are all 0",
		},
		{
			runtimes: allRuntimes, operators: "DIV", condition: hasQuantizedInput,
			message: "a shift in the runtime can overflow, as it does for a quotient below half a quantization step",
		},
		{
			runtimes: optimizedKernels, operators: "ADD", condition: canOverflowVectorAdd,
			message: "if a result exceeds 16 bits before clamping, the SIMD loop of the runtime wraps around, and tflrun saturates",
		},
		{
			runtimes: referenceKernels | micro, operators: "SOFTMAX LOG_SOFTMAX",
			condition: func(n node) bool { return getExpSumLimit(n) > 0 },
			message:   "the runtime aborts or overflows if the exponentials of a row sum to 512 or more (4096 for LOG_SOFTMAX and int16 outputs)",
		},
		{
			runtimes: tensorFlow, operators: "SUM", condition: hasInputType(0, "int16"),
			message: "if the result exceeds 16 bits, the runtime wraps around, and tflrun saturates",
		},
		{
			runtimes: allRuntimes, operators: "CAST",
			condition: func(n node) bool {
				return hasType(n.input(0), "float16 float32 float64") && hasType(n.output(), "int8 uint8 int16 uint16 int32 uint32 int64")
			},
			message: "the runtime's result is undefined for NaN and for a value outside the output type, where tflrun saturates",
		},
		{
			runtimes: micro, operators: "SignalFramer SignalStacker", condition: func(n node) bool { return len(n.Outputs) == 2 },
			message: "the runtime does not write the first output while the second says that it is invalid",
		},
		{
			runtimes: micro, operators: "CIRCULAR_BUFFER",
			condition: func(n node) bool { return len(n.Outputs) == 1 && getIntAttribute(n, "cycles_max") != 1 },
			message:   "if the operator ends an invocation, the later outputs are undefined in the runtime, and keep their values in tflrun",
		},
		{
			runtimes: micro, operators: "SignalEnergy", condition: skipsEnergyBins,
			message: "the runtime does not write the bins outside its range, where tflrun writes 0",
		},
		{
			runtimes: micro, operators: "TFLite_Detection_PostProcess", condition: usesRegularNMS,
			message: "the runtime orders equal scores differently",
		},
	},
	Inexact: {
		{
			runtimes: tflite, operators: linearOperators + " " + recurrentOperators, condition: isHybrid,
			message: "a hybrid operator quantizes its float input, so a difference in the last bit can grow to a quantization step",
		},
		{
			runtimes: tflite, operators: "GELU", condition: hasInputType(0, "int16"),
			message: "an entry of the lookup table can differ by 1, since the runtime uses the C library's erfcf and tanhf",
		},
		{
			runtimes: allRuntimes, operators: "EXP LOG SIN COS TANH LOGISTIC ELU GELU POW ATAN2 RSQRT HARD_SWISH",
			condition: hasInputType(0, "float32"),
			message:   "the last bits of the float32 function depend on the implementation and the instruction set",
		},
		{
			runtimes: xnnpack, operators: "SIN COS TANH LOGISTIC GELU SOFTMAX", condition: hasInputType(0, "float16"),
			message: "XNNPACK approximates the float16 function, with an error of several units in the last place",
		},
		{
			runtimes: liteRTOptimized, operators: "LOGISTIC", condition: hasInputType(0, "float16"),
			message: "the optimized kernel approximates the float16 function, with an error of several units in the last place",
		},
		{
			runtimes: xnnpack, operators: "STABLEHLO_COMPOSITE", condition: isDelegatedComposite,
			message: "XNNPACK can replace this odml composite with its own kernel, and tflrun runs the decomposition in the model",
		},
	},
}
