package schema

// Conv2DOptions configures CONV_2D.
type Conv2DOptions struct {
	Padding    Padding    `slot:"0"`
	StrideW    int        `slot:"1"`
	StrideH    int        `slot:"2"`
	Activation Activation `slot:"3"`
	DilationW  int        `slot:"4" default:"1"`
	DilationH  int        `slot:"5" default:"1"`
	BiasType   Type       `slot:"6"`
}

// DepthwiseConv2DOptions configures DEPTHWISE_CONV_2D.
type DepthwiseConv2DOptions struct {
	Padding         Padding    `slot:"0"`
	StrideW         int        `slot:"1"`
	StrideH         int        `slot:"2"`
	DepthMultiplier int        `slot:"3"`
	Activation      Activation `slot:"4"`
	DilationW       int        `slot:"5" default:"1"`
	DilationH       int        `slot:"6" default:"1"`
}

// Conv3DOptions configures CONV_3D and CONV_3D_TRANSPOSE.
type Conv3DOptions struct {
	Padding    Padding    `slot:"0"`
	StrideD    int        `slot:"1"`
	StrideW    int        `slot:"2"`
	StrideH    int        `slot:"3"`
	Activation Activation `slot:"4"`
	DilationD  int        `slot:"5" default:"1"`
	DilationW  int        `slot:"6" default:"1"`
	DilationH  int        `slot:"7" default:"1"`
}

// TransposeConvOptions configures TRANSPOSE_CONV.
type TransposeConvOptions struct {
	Padding    Padding    `slot:"0"`
	StrideW    int        `slot:"1"`
	StrideH    int        `slot:"2"`
	Activation Activation `slot:"3"`
	BiasType   Type       `slot:"4"`
}

// Pool2DOptions configures AVERAGE_POOL_2D, MAX_POOL_2D and L2_POOL_2D.
type Pool2DOptions struct {
	Padding    Padding    `slot:"0"`
	StrideW    int        `slot:"1"`
	StrideH    int        `slot:"2"`
	FilterW    int        `slot:"3"`
	FilterH    int        `slot:"4"`
	Activation Activation `slot:"5"`
}

// FullyConnectedOptions configures FULLY_CONNECTED.
type FullyConnectedOptions struct {
	Activation       Activation    `slot:"0"`
	WeightsFormat    WeightsFormat `slot:"1"`
	KeepNumDims      bool          `slot:"2"`
	AsymmetricInputs bool          `slot:"3"`
	BiasType         Type          `slot:"4"`
	// QuantSpec is empty, or a FlexBuffers map that names a quantization scheme which the tensors cannot express.
	QuantSpec []byte `slot:"5"`
}

// BatchMatMulOptions configures BATCH_MATMUL.
type BatchMatMulOptions struct {
	AdjX             bool `slot:"0"`
	AdjY             bool `slot:"1"`
	AsymmetricInputs bool `slot:"2"`
}

// SVDFOptions configures SVDF.
type SVDFOptions struct {
	Rank             int        `slot:"0"`
	Activation       Activation `slot:"1"`
	AsymmetricInputs bool       `slot:"2"`
}

// RNNOptions configures RNN.
type RNNOptions struct {
	Activation       Activation `slot:"0"`
	AsymmetricInputs bool       `slot:"1"`
}

// SequenceRNNOptions configures UNIDIRECTIONAL_SEQUENCE_RNN.
type SequenceRNNOptions struct {
	TimeMajor        bool       `slot:"0"`
	Activation       Activation `slot:"1"`
	AsymmetricInputs bool       `slot:"2"`
}

// BidirectionalSequenceRNNOptions configures BIDIRECTIONAL_SEQUENCE_RNN.
type BidirectionalSequenceRNNOptions struct {
	TimeMajor        bool       `slot:"0"`
	Activation       Activation `slot:"1"`
	MergeOutputs     bool       `slot:"2"`
	AsymmetricInputs bool       `slot:"3"`
}

// LSTMOptions configures LSTM.
type LSTMOptions struct {
	Activation       Activation `slot:"0"`
	CellClip         float32    `slot:"1"`
	ProjClip         float32    `slot:"2"`
	KernelType       LSTMKernel `slot:"3"`
	AsymmetricInputs bool       `slot:"4"`
}

// UnidirectionalSequenceLSTMOptions configures UNIDIRECTIONAL_SEQUENCE_LSTM.
type UnidirectionalSequenceLSTMOptions struct {
	Activation        Activation `slot:"0"`
	CellClip          float32    `slot:"1"`
	ProjClip          float32    `slot:"2"`
	TimeMajor         bool       `slot:"3"`
	AsymmetricInputs  bool       `slot:"4"`
	DiagonalRecurrent bool       `slot:"5"`
}

// BidirectionalSequenceLSTMOptions configures BIDIRECTIONAL_SEQUENCE_LSTM.
type BidirectionalSequenceLSTMOptions struct {
	Activation       Activation `slot:"0"`
	CellClip         float32    `slot:"1"`
	ProjClip         float32    `slot:"2"`
	MergeOutputs     bool       `slot:"3"`
	TimeMajor        bool       `slot:"4" default:"1"`
	AsymmetricInputs bool       `slot:"5"`
}

// SoftmaxOptions configures SOFTMAX.
type SoftmaxOptions struct {
	Beta float32 `slot:"0"`
}

// L2NormOptions configures L2_NORMALIZATION.
type L2NormOptions struct {
	Activation Activation `slot:"0"`
}

// LocalResponseNormalizationOptions configures LOCAL_RESPONSE_NORMALIZATION.
type LocalResponseNormalizationOptions struct {
	Radius int     `slot:"0"`
	Bias   float32 `slot:"1"`
	Alpha  float32 `slot:"2"`
	Beta   float32 `slot:"3"`
}

// LeakyReluOptions configures LEAKY_RELU.
type LeakyReluOptions struct {
	Alpha float32 `slot:"0"`
}

// GeluOptions configures GELU.
type GeluOptions struct {
	Approximate bool `slot:"0"`
}

// ResizeBilinearOptions configures RESIZE_BILINEAR.
type ResizeBilinearOptions struct {
	AlignCorners     bool `slot:"2"`
	HalfPixelCenters bool `slot:"3"`
}

// ResizeNearestNeighborOptions configures RESIZE_NEAREST_NEIGHBOR.
type ResizeNearestNeighborOptions struct {
	AlignCorners     bool `slot:"0"`
	HalfPixelCenters bool `slot:"1"`
}

// FakeQuantOptions configures FAKE_QUANT.
type FakeQuantOptions struct {
	Min         float32 `slot:"0"`
	Max         float32 `slot:"1"`
	NumBits     int     `slot:"2"`
	NarrowRange bool    `slot:"3"`
}

// LSHProjectionOptions configures LSH_PROJECTION.
type LSHProjectionOptions struct {
	Kind uint8 `slot:"0"`
}

// EmbeddingLookupSparseOptions configures EMBEDDING_LOOKUP_SPARSE.
type EmbeddingLookupSparseOptions struct {
	Combiner uint8 `slot:"0"`
}

// SkipGramOptions configures SKIP_GRAM.
type SkipGramOptions struct {
	NgramSize        int  `slot:"0"`
	MaxSkipSize      int  `slot:"1"`
	IncludeAllNgrams bool `slot:"2"`
}
