package schema

// AddOptions configures ADD.
type AddOptions struct {
	Activation    Activation `slot:"0"`
	PotScaleInt16 bool       `slot:"1" default:"1"`
}

// SubOptions configures SUB.
type SubOptions struct {
	Activation    Activation `slot:"0"`
	PotScaleInt16 bool       `slot:"1" default:"1"`
}

// MulOptions configures MUL.
type MulOptions struct {
	Activation Activation `slot:"0"`
}

// DivOptions configures DIV.
type DivOptions struct {
	Activation Activation `slot:"0"`
}

// ConcatenationOptions configures CONCATENATION.
type ConcatenationOptions struct {
	Axis       int        `slot:"0"`
	Activation Activation `slot:"1"`
}

// ReshapeOptions configures RESHAPE.
type ReshapeOptions struct {
	NewShape []int `slot:"0"`
}

// SpaceToDepthOptions configures SPACE_TO_DEPTH.
type SpaceToDepthOptions struct {
	BlockSize int `slot:"0"`
}

// DepthToSpaceOptions configures DEPTH_TO_SPACE.
type DepthToSpaceOptions struct {
	BlockSize int `slot:"0"`
}

// GatherOptions configures GATHER.
type GatherOptions struct {
	Axis      int `slot:"0"`
	BatchDims int `slot:"1"`
}

// ReducerOptions configures MEAN, SUM and the REDUCE operators.
type ReducerOptions struct {
	KeepDims bool `slot:"0"`
}

// SqueezeOptions configures SQUEEZE.
type SqueezeOptions struct {
	SqueezeDims []int `slot:"0"`
}

// SplitOptions configures SPLIT.
type SplitOptions struct {
	NumSplits int `slot:"0"`
}

// SplitVOptions configures SPLIT_V.
type SplitVOptions struct {
	NumSplits int `slot:"0"`
}

// StridedSliceOptions configures STRIDED_SLICE.
type StridedSliceOptions struct {
	BeginMask      int  `slot:"0"`
	EndMask        int  `slot:"1"`
	EllipsisMask   int  `slot:"2"`
	NewAxisMask    int  `slot:"3"`
	ShrinkAxisMask int  `slot:"4"`
	Offset         bool `slot:"5"`
}

// CastOptions configures CAST.
type CastOptions struct {
	InType  Type `slot:"0"`
	OutType Type `slot:"1"`
}

// ArgMaxOptions configures ARG_MAX.
type ArgMaxOptions struct {
	OutputType Type `slot:"0"`
}

// ArgMinOptions configures ARG_MIN.
type ArgMinOptions struct {
	OutputType Type `slot:"0"`
}

// SparseToDenseOptions configures SPARSE_TO_DENSE.
type SparseToDenseOptions struct {
	ValidateIndices bool `slot:"0"`
}

// ShapeOptions configures SHAPE.
type ShapeOptions struct {
	OutType Type `slot:"0"`
}

// PackOptions configures PACK.
type PackOptions struct {
	ValuesCount int `slot:"0"`
	Axis        int `slot:"1"`
}

// UnpackOptions configures UNPACK.
type UnpackOptions struct {
	Num  int `slot:"0"`
	Axis int `slot:"1"`
}

// OneHotOptions configures ONE_HOT.
type OneHotOptions struct {
	Axis int `slot:"0"`
}

// MirrorPadOptions configures MIRROR_PAD.
type MirrorPadOptions struct {
	Mode MirrorPadMode `slot:"0"`
}

// UniqueOptions configures UNIQUE.
type UniqueOptions struct {
	IndexType Type `slot:"0" default:"2"`
}

// ReverseSequenceOptions configures REVERSE_SEQUENCE.
type ReverseSequenceOptions struct {
	SeqDim   int `slot:"0"`
	BatchDim int `slot:"1"`
}

// CumsumOptions configures CUMSUM.
type CumsumOptions struct {
	Exclusive bool `slot:"0"`
	Reverse   bool `slot:"1"`
}

// RandomOptions configures RANDOM_STANDARD_NORMAL, RANDOM_UNIFORM and MULTINOMIAL.
type RandomOptions struct {
	Seed  int64 `slot:"0"`
	Seed2 int64 `slot:"1"`
}

// BucketizeOptions configures BUCKETIZE.
type BucketizeOptions struct {
	Boundaries []float32 `slot:"0"`
}
