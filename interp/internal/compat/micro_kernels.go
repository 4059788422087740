package compat

import "github.com/tflrun/tflrun/schema"

// kernel describes one kernel of TFLite Micro.
type kernel struct {
	// method is the method of MicroMutableOpResolver that registers the kernel.
	method string
	// types lists, separated by spaces, the types that the kernel implements for the input at position dataInput. It is
	// empty if the kernel implements every type that tflrun accepts.
	types     string
	dataInput int
	// rules holds the kernel's other restrictions.
	rules []rule
	// infersOutputShape reports that Prepare computes the shape of output 0, and stores it in a persistent buffer.
	infersOutputShape bool

	// optionBytes is the size of the parsed builtin options, and stateBytes that of the struct that Init allocates.
	optionBytes, stateBytes int
	// reserve adds the buffers whose sizes depend on the operands.
	reserve func(node, *bufferRequests)
}

const castTypes = "float32 int8 int16 int32 uint32 bool"

var builtinKernels = map[schema.OpCode]*kernel{
	schema.OpAbs: {
		method: "AddAbs", types: "float32 int8 int16", stateBytes: 28,
		rules: []rule{checkInt16ZeroPoints, checkAbs},
	},
	schema.OpAdd: {
		method: "AddAdd", types: "float32 int8 int16 int32", optionBytes: 8, stateBytes: 60,
		rules: []rule{checkQuantized, checkInt32Arithmetic},
	},
	schema.OpAddN: {method: "AddAddN", types: "float32 int8", rules: []rule{checkZeroPoint}, reserve: reserveAddN},
	schema.OpArgMax: {
		method: "AddArgMax", types: "float32 int8", optionBytes: 4,
		rules: []rule{requireInt32(1), checkInt32Output},
	},
	schema.OpArgMin: {
		method: "AddArgMin", types: "float32 int8", optionBytes: 4,
		rules: []rule{requireInt32(1), checkInt32Output},
	},
	schema.OpAssignVariable: {method: "AddAssignVariable", stateBytes: 4},
	schema.OpAveragePool2D: {
		method: "AddAveragePool2D", types: "float32 int8 int16", optionBytes: 40, stateBytes: 32,
		rules: []rule{checkPool},
	},
	schema.OpBatchMatMul: {
		method: "AddBatchMatMul", types: "float32 int8 int16", optionBytes: 3, stateBytes: 32, infersOutputShape: true,
		rules: []rule{checkBatchMatMul, limitRank(5), checkInt16ZeroPoints}, reserve: reserveBatchMatMul,
	},
	schema.OpBatchToSpaceND: {method: "AddBatchToSpaceNd", types: "float32 int8"},
	schema.OpBroadcastArgs:  {method: "AddBroadcastArgs"},
	schema.OpBroadcastTo:    {method: "AddBroadcastTo", rules: []rule{requireConstant(1), limitRank(5)}},
	schema.OpCallOnce:       {method: "AddCallOnce", optionBytes: 4, stateBytes: 8},
	schema.OpCast:           {method: "AddCast", types: castTypes, optionBytes: 8, rules: []rule{checkCastOutput}},
	schema.OpCeil:           {method: "AddCeil", types: "float32"},
	schema.OpConcatenation: {
		method: "AddConcatenation", types: "float32 int8 int16 int32 int64 bool", optionBytes: 8, stateBytes: 80,
		rules: []rule{checkConcatenation, checkInt16ZeroPoints},
	},
	schema.OpConv2D: {
		method: "AddConv2D", types: "float32 int8 int16", optionBytes: 28, stateBytes: 80,
		rules: []rule{checkWeights, checkInt16ZeroPoints}, reserve: reserveConvolution,
	},
	schema.OpCos: {method: "AddCos", types: "float32"},
	schema.OpCumsum: {
		method: "AddCumSum", types: "float32 int8", optionBytes: 2,
		rules: []rule{requireInt32(1), checkZeroPoint}, reserve: reserveInt8State(36),
	},
	schema.OpDepthToSpace: {method: "AddDepthToSpace", types: "float32 int8", optionBytes: 4, infersOutputShape: true},
	schema.OpDepthwiseConv2D: {
		method: "AddDepthwiseConv2D", types: "float32 int8 int16", optionBytes: 28, stateBytes: 80,
		rules: []rule{checkWeights, checkInt16ZeroPoints}, reserve: reserveConvolution,
	},
	schema.OpDequantize: {method: "AddDequantize", types: "int8 int16 uint8", stateBytes: 32, rules: []rule{checkPerTensor(0)}},
	schema.OpDiv: {
		method: "AddDiv", types: "float32 int8 int32", optionBytes: 4, stateBytes: 28,
		rules: []rule{checkQuantized, checkInt32Arithmetic},
	},
	schema.OpDynamicUpdateSlice: {method: "AddDynamicUpdateSlice", types: "float32 int8 int16 int32"},
	schema.OpElu:                {method: "AddElu", types: "float32 int8", stateBytes: 256},
	schema.OpEmbeddingLookup: {
		method: "AddEmbeddingLookup", types: "float32 int8", dataInput: 1, stateBytes: 16, infersOutputShape: true,
		rules: []rule{requireInt32(0), checkEmbeddingLookup},
	},
	schema.OpEqual: {
		method: "AddEqual", types: "float32 int8 int16 int32 int64 bool", stateBytes: 32,
		rules: []rule{checkComparison},
	},
	schema.OpExp: {method: "AddExp", types: "float32"},
	schema.OpExpandDims: {
		method: "AddExpandDims", types: "float32 int8 int16",
		rules: []rule{requireInt32(1), requireConstant(1)},
	},
	schema.OpFill:     {method: "AddFill", types: "float32 int8 int32", dataInput: 1, rules: []rule{requireConstant(0)}},
	schema.OpFloor:    {method: "AddFloor", types: "float32"},
	schema.OpFloorDiv: {method: "AddFloorDiv", types: "float32"},
	schema.OpFloorMod: {method: "AddFloorMod", types: "float32"},
	schema.OpFullyConnected: {
		method: "AddFullyConnected", types: "float32 int8 int16", optionBytes: 32, stateBytes: 72,
		rules: []rule{checkWeights, checkFullyConnected, checkBiasScale}, reserve: reserveFullyConnected,
	},
	schema.OpGather: {
		method: "AddGather", types: "float32 int8", optionBytes: 8, infersOutputShape: true,
		rules: []rule{requireInt32(1)},
	},
	schema.OpGatherND: {method: "AddGatherNd", types: "float32 int8", infersOutputShape: true, rules: []rule{requireInt32(1)}},
	schema.OpGreater: {
		method: "AddGreater", types: "float32 int8 int32 int64", stateBytes: 32,
		rules: []rule{checkComparison},
	},
	schema.OpGreaterEqual: {
		method: "AddGreaterEqual", types: "float32 int8 int32 int64", stateBytes: 32,
		rules: []rule{checkComparison},
	},
	schema.OpHardSwish: {method: "AddHardSwish", types: "float32 int8", stateBytes: 20},
	schema.OpIf:        {method: "AddIf", optionBytes: 8, stateBytes: 8, rules: []rule{checkStaticOutputs}},
	schema.OpL2Normalization: {
		method: "AddL2Normalization", types: "float32 int8", optionBytes: 4, stateBytes: 4,
		rules: []rule{limitRank(4)},
	},
	schema.OpL2Pool2D:  {method: "AddL2Pool2D", types: "float32", optionBytes: 40, infersOutputShape: true},
	schema.OpLeakyRelu: {method: "AddLeakyRelu", types: "float32 int8 int16", optionBytes: 4, stateBytes: 24},
	schema.OpLess:      {method: "AddLess", types: "float32 int8 int32 int64", stateBytes: 32, rules: []rule{checkComparison}},
	schema.OpLessEqual: {
		method: "AddLessEqual", types: "float32 int8 int32 int64", stateBytes: 32,
		rules: []rule{checkComparison},
	},
	schema.OpLog:        {method: "AddLog", types: "float32"},
	schema.OpLogSoftmax: {method: "AddLogSoftmax", types: "float32 int8", reserve: reserveInt8State(40)},
	schema.OpLogicalAnd: {method: "AddLogicalAnd", types: "bool"},
	schema.OpLogicalNot: {method: "AddLogicalNot", types: "bool"},
	schema.OpLogicalOr:  {method: "AddLogicalOr", types: "bool"},
	schema.OpLogistic: {
		method: "AddLogistic", types: "float32 int8 int16", stateBytes: 16,
		rules: []rule{checkInt16ZeroPoints, checkLogistic},
	},
	schema.OpMaxPool2D: {
		method: "AddMaxPool2D", types: "float32 int8 int16", optionBytes: 40, stateBytes: 32,
		rules: []rule{checkPool},
	},
	schema.OpMaximum: {method: "AddMaximum", types: "float32 int8 int16 int32 int64"},
	schema.OpMean: {
		method: "AddMean", types: "float32 int8 int16", optionBytes: 1, stateBytes: 44,
		rules: []rule{requireInt32(1), checkQuantized}, reserve: reserveReduction,
	},
	schema.OpMinimum: {method: "AddMinimum", types: "float32 int8 int16 int32 int64"},
	schema.OpMirrorPad: {
		method: "AddMirrorPad", types: "float32 int8", optionBytes: 4, stateBytes: 20,
		reserve: reserveMirrorPad,
	},
	schema.OpMul: {
		method: "AddMul", types: "float32 int8 int16 int32", optionBytes: 4, stateBytes: 36,
		rules: []rule{checkQuantized, checkInt16ZeroPoints},
	},
	schema.OpNeg: {method: "AddNeg", types: "float32"},
	schema.OpNotEqual: {
		method: "AddNotEqual", types: "float32 int8 int16 int32 int64 bool", stateBytes: 32,
		rules: []rule{checkComparison},
	},
	schema.OpPack: {method: "AddPack", types: "float32 int8 int16 int32 int64", optionBytes: 8},
	schema.OpPad: {
		method: "AddPad", types: "float32 int8 int16 int32", stateBytes: 56,
		rules: []rule{requireConstant(1), checkPaddings, limitRank(5), checkInt16ZeroPoints},
	},
	schema.OpPadV2: {
		method: "AddPadV2", types: "float32 int8 int16 int32", stateBytes: 56,
		rules: []rule{requireConstant(1), checkPaddings, limitRank(5), checkInt16ZeroPoints},
	},
	schema.OpPrelu:        {method: "AddPrelu", types: "float32 int8 int16", stateBytes: 28, rules: []rule{checkPrelu, limitRank(4)}},
	schema.OpQuantize:     {method: "AddQuantize", stateBytes: 32, rules: []rule{checkQuantize}},
	schema.OpReadVariable: {method: "AddReadVariable"},
	schema.OpReduceAll: {
		method: "AddReduceAll", types: "bool", optionBytes: 1, stateBytes: 44,
		rules: []rule{requireInt32(1)}, reserve: reserveReduction,
	},
	schema.OpReduceMax: {
		method: "AddReduceMax", types: "float32 int8", optionBytes: 1, stateBytes: 44,
		rules: []rule{requireInt32(1), checkSameQuantization}, reserve: reserveReduction,
	},
	schema.OpReduceMin: {
		method: "AddReduceMin", types: "float32 int8", optionBytes: 1, stateBytes: 44,
		rules: []rule{requireInt32(1), checkSameQuantization}, reserve: reserveReduction,
	},
	schema.OpRelu:    {method: "AddRelu", types: "float32 int8 int16", stateBytes: 28, rules: []rule{checkInt16ZeroPoints}},
	schema.OpRelu6:   {method: "AddRelu6", types: "float32 int8 int16", stateBytes: 8},
	schema.OpReshape: {method: "AddReshape", optionBytes: 36},
	schema.OpResizeBilinear: {
		method: "AddResizeBilinear", types: "float32 int8", optionBytes: 2,
		rules: []rule{requireConstant(1)},
	},
	schema.OpResizeNearestNeighbor: {
		method: "AddResizeNearestNeighbor", types: "float32 int8 int16", optionBytes: 2,
		rules: []rule{requireConstant(1)},
	},
	schema.OpReverseV2: {
		method: "AddReverseV2", types: "float32 int8 int16 int32 int64 bool uint8",
		rules: []rule{requireInt32(1), limitRank(6)},
	},
	schema.OpRound:    {method: "AddRound", types: "float32"},
	schema.OpRsqrt:    {method: "AddRsqrt", types: "float32 int8 int16", stateBytes: 28, rules: []rule{checkInt16ZeroPoints}},
	schema.OpSelectV2: {method: "AddSelectV2", types: "float32 int8 int16", dataInput: 1, stateBytes: 1},
	schema.OpShape:    {method: "AddShape", optionBytes: 4, rules: []rule{checkInt32Output}},
	schema.OpSin:      {method: "AddSin", types: "float32"},
	schema.OpSlice:    {method: "AddSlice", types: "float32 int8 int16 int32 bool", rules: []rule{limitRank(5), checkSlice}},
	schema.OpSoftmax: {
		method: "AddSoftmax", types: "float32 int8 int16", optionBytes: 4, stateBytes: 80,
		rules: []rule{checkSoftmax}, reserve: reserveSoftmax,
	},
	schema.OpSpaceToBatchND: {method: "AddSpaceToBatchNd", types: "float32 int8", stateBytes: 4, rules: []rule{checkSpaceToBatch}},
	schema.OpSpaceToDepth:   {method: "AddSpaceToDepth", types: "float32 int8", optionBytes: 4, infersOutputShape: true},
	schema.OpSplit: {
		method: "AddSplit", types: "float32 int8 int16 int32", dataInput: 1, optionBytes: 4,
		rules: []rule{requireConstant(0)},
	},
	schema.OpSplitV: {
		method: "AddSplitV", types: "float32 int8 int16 int32", optionBytes: 4,
		rules: []rule{requireConstant(2)},
	},
	schema.OpSqrt:   {method: "AddSqrt", types: "float32"},
	schema.OpSquare: {method: "AddSquare", types: "float32"},
	schema.OpSquaredDifference: {
		method: "AddSquaredDifference", types: "float32 int8 int16 int32", stateBytes: 112,
		rules: []rule{checkInt16ZeroPoints},
	},
	schema.OpSqueeze: {method: "AddSqueeze", optionBytes: 36},
	schema.OpStridedSlice: {
		method: "AddStridedSlice", types: "float32 int8 int16 int32 bool", optionBytes: 24, stateBytes: 84,
		rules: []rule{requireConstant(1, 2, 3), requireInt32(1), checkStridedSlice},
	},
	schema.OpSub: {
		method: "AddSub", types: "float32 int8 int16 int32", optionBytes: 8, stateBytes: 52,
		rules: []rule{checkQuantized, checkInt32Arithmetic},
	},
	schema.OpSum: {
		method: "AddSum", types: "float32 int8 int16", optionBytes: 1, stateBytes: 44,
		rules: []rule{requireInt32(1), checkQuantized}, reserve: reserveReduction,
	},
	schema.OpSVDF: {
		method: "AddSvdf", types: "float32 int8", optionBytes: 12, stateBytes: 36,
		rules: []rule{checkWeights, checkSVDF}, reserve: reserveSVDF,
	},
	schema.OpTanh: {method: "AddTanh", types: "float32 int8 int16", stateBytes: 16, rules: []rule{checkInt16ZeroPoints}},
	schema.OpTranspose: {
		method: "AddTranspose", types: "float32 int8 int16",
		rules: []rule{requireConstant(1), limitRank(5), checkTranspose},
	},
	schema.OpTransposeConv: {
		method: "AddTransposeConv", types: "float32 int8 int16", dataInput: 2, optionBytes: 20, stateBytes: 88,
		rules: []rule{checkWeights, checkTransposeConv, checkInt16ZeroPoints}, reserve: reserveConvolution,
	},
	schema.OpUnidirectionalSequenceLSTM: {
		method: "AddUnidirectionalSequenceLSTM", types: "float32 int8 int16", optionBytes: 16, stateBytes: 688,
		rules: []rule{checkCoupledGates, checkWeights, checkLSTM}, reserve: reserveLSTM,
	},
	schema.OpUnpack:    {method: "AddUnpack", types: "float32 int8 int16 int32", optionBytes: 8},
	schema.OpVarHandle: {method: "AddVarHandle", optionBytes: 16, stateBytes: 4},
	schema.OpWhile:     {method: "AddWhile", optionBytes: 8, stateBytes: 8, rules: []rule{checkStaticOutputs}},
	schema.OpZerosLike: {method: "AddZerosLike", types: "float32 int8 int32 int64"},
}

var customKernels = map[string]*kernel{
	"TFLite_Detection_PostProcess": {
		method: "AddDetectionPostprocess", types: "float32", stateBytes: 104,
		rules: []rule{checkDetection}, reserve: reserveDetection,
	},

	"SignalEnergy":                        {method: "AddEnergy", stateBytes: 8},
	"SignalFftAutoScale":                  {method: "AddFftAutoScale"},
	"SignalFilterBank":                    {method: "AddFilterBank", stateBytes: 64, reserve: reserveFilterBank},
	"SignalFilterBankLog":                 {method: "AddFilterBankLog", stateBytes: 8},
	"SignalFilterBankSpectralSubtraction": {method: "AddFilterBankSpectralSubtraction", stateBytes: 64, reserve: reserveNoiseEstimate},
	"SignalFilterBankSquareRoot":          {method: "AddFilterBankSquareRoot"},
	"SignalPCAN":                          {method: "AddPCAN", stateBytes: 4},
	"SignalRfft":                          {method: "AddRfft", stateBytes: 48, reserve: reserveRFFT},
	"SignalWindow":                        {method: "AddWindow", stateBytes: 8},

	"BasicClassifier":  {method: "AddBasicClassifier"},
	"CIRCULAR_BUFFER":  {method: "AddCircularBuffer", types: "int8", stateBytes: 8},
	"SignalDelay":      {method: "AddDelay", stateBytes: 32, reserve: reserveDelay},
	"SignalFramer":     {method: "AddFramer", stateBytes: 40, reserve: reserveFramer},
	"SignalIrfft":      {method: "AddIrfft", stateBytes: 32, reserve: reserveInverseRFFT},
	"SignalOverlapAdd": {method: "AddOverlapAdd", stateBytes: 32, reserve: reserveOverlapAdd},
	"SignalStacker":    {method: "AddStacker", stateBytes: 56, reserve: reserveStacker},
	"TFLM_DECODE":      {method: "AddDecode", rules: []rule{checkDecodeAxes}, reserve: reserveDecode},

	// tflrun has no kernel for this operator, so only its resolver method is listed.
	"ethos-u": {method: "AddEthosU"},
}
