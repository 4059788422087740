package ops

// All returns every operator that tflrun implements. A program that never calls it links only those that it names.
func All() []*Operator {
	return []*Operator{
		// Convolution and matrix products.
		Conv2D,
		DepthwiseConv2D,
		FullyConnected,
		BatchMatMul, TransposeConv, Conv3D, Conv3DTranspose,

		// Recurrent layers.
		UnidirectionalSequenceLSTM, LSTM, UnidirectionalSequenceRNN, RNN, SVDF,
		BidirectionalSequenceLSTM, BidirectionalSequenceRNN,

		// Arithmetic, comparison and logic.
		Add, Sub, Mul, Div, SquaredDifference, Prelu, AddN,
		Maximum, Minimum, Pow, Atan2, FloorDiv, FloorMod,
		Equal, NotEqual, Greater, GreaterEqual, Less, LessEqual, Select, SelectV2,
		LogicalAnd, LogicalOr, LogicalNot, BitwiseXor, RightShift,

		// Unary functions, and conversions.
		Quantize, Dequantize, FakeQuant, Cast,
		Relu, Relu6, ReluN1To1, Relu0To1, LeakyRelu, Elu, Gelu, HardSwish, Logistic, Tanh,
		Abs, Neg, Sign, Square, Sqrt, Rsqrt, Exp, Log, Sin, Cos, Floor, Ceil, Round,

		// Pooling, reductions and normalization.
		AveragePool2D, MaxPool2D, L2Pool2D,
		Mean, Sum, ReduceProd, ReduceMax, ReduceMin, ReduceAny, ReduceAll,
		Softmax, LogSoftmax, L2Normalization, LocalResponseNormalization,
		Cumsum, SegmentSum, ArgMax, ArgMin, TopKV2, Bucketize, ReduceWindow,
		UnsortedSegmentSum, UnsortedSegmentProd, UnsortedSegmentMax, UnsortedSegmentMin,

		// Resizing, detection and signal processing.
		ResizeBilinear, NonMaxSuppressionV4, NonMaxSuppressionV5, DetectionPostProcess,
		RFFT2D, ComplexAbs, Real, Imag,

		// LiteRT's custom operators.
		AudioSpectrogram, Mfcc, NumericVerify, HadamardRotation,

		// MediaPipe's custom operators.
		Convolution2DTransposeBias, MaxPoolingWithArgmax2D, MaxUnpooling2D,
		Landmarks2TransformMatrix, TransformTensorBilinear, TransformLandmarks,

		// Circle's operators.
		GRU, InstanceNorm, RMSNorm, RoPE,

		// TFLite Micro's custom operators.
		Decode, CircularBuffer, BasicClassifier,

		// TFLite Micro's audio front end.
		SignalDelay, SignalFramer, SignalStacker, SignalOverlapAdd,
		SignalWindow, SignalFftAutoScale, SignalRfft, SignalIrfft, SignalEnergy,
		SignalFilterBank, SignalFilterBankSquareRoot, SignalFilterBankSpectralSubtraction, SignalPCAN, SignalFilterBankLog,

		// Shapes and data movement.
		Reshape, Squeeze, ExpandDims, Bitcast,
		Pad, PadV2, MirrorPad, Dilate,
		Concatenation, Pack, Split, SplitV, Unpack,
		Slice, StridedSlice, DynamicUpdateSlice, MatrixDiag, MatrixSetDiag,
		Transpose, ReverseV2, Tile, BroadcastTo, SpaceToDepth, DepthToSpace, SpaceToBatchND, BatchToSpaceND,
		Gather, GatherND, ReverseSequence, EmbeddingLookup, EmbeddingLookupSparse, ResizeNearestNeighbor,
		ScatterND, SparseToDense, OneHot, Where, Unique, Densify,
		Shape, Rank, BroadcastArgs, Fill, ZerosLike, Range,

		// Tables, text and random numbers.
		Hashtable, HashtableImport, HashtableFind, HashtableSize, HashtableLookup, SkipGram, LSHProjection,
		RandomUniform, RandomStandardNormal, Multinomial,

		// StableHLO.
		StablehloAdd, StablehloMultiply, StablehloMaximum, StablehloMinimum, StablehloAnd, StablehloShiftLeft,
		StablehloGather, StablehloScatter, StablehloPad, StablehloReduceWindow, StablehloRngBitGenerator,

		// Control flow and variables.
		If, While, CallOnce, StablehloCase, StablehloComposite, VarHandle, ReadVariable, AssignVariable,
	}
}
