// Package schema converts between the bytes of a .tflite file and validated plain structs.
package schema

// Model is the content of a model file. Constant data points into the parsed bytes, which must stay unchanged.
type Model struct {
	Description string
	// Subgraphs holds at least one graph; the first is the main one.
	Subgraphs  []*Subgraph
	Signatures []Signature
	Metadata   []Metadata
	// Archive is nil, or ends with the zip of embedded files. Parse sets it to the entire file, since the zip's offsets
	// count from the file's start.
	Archive []byte
	// Circle reports that the file was in Samsung's Circle format.
	Circle bool

	// hasUnknownFields reports that the file has fields that these structs lack, which Marshal would drop.
	hasUnknownFields bool
	// validationErrors is set in the model of a ValidationError, so that Validate rejects the model.
	validationErrors []error
	// unnamedMetadata holds the buffers of the deprecated metadata_buffer field.
	unnamedMetadata [][]byte
}

// Subgraph is a list of operators in execution order, with the tensors that they index.
type Subgraph struct {
	Name      string
	Tensors   []*Tensor
	Inputs    []int
	Outputs   []int
	Operators []*Operator

	// debugIndexPlusOne is debug_metadata_index + 1, so that the zero value means no debug metadata.
	debugIndexPlusOne int
}

// Tensor describes one value of a subgraph.
type Tensor struct {
	Name  string
	Type  Type
	Shape Shape
	// ShapeSignature is Shape with -1 for each dynamic dimension, or nil if the file has none.
	ShapeSignature Shape
	// Data holds a constant's little-endian bytes, and is nil for any other tensor. It may be unaligned.
	Data []byte
	// Quantization is nil unless the tensor has scales.
	Quantization *Quantization
	// Sparsity is nil for a dense tensor.
	Sparsity *Sparsity
	// Variable marks state that an operator updates in place and that persists across invocations.
	Variable bool
	// WasCompressed says that Parse decoded Data from the lookup table that the compression metadata names.
	WasCompressed bool

	passthrough tensorPassthrough
}

// tensorPassthrough holds the fields that do not affect execution, which Marshal writes back unchanged.
type tensorPassthrough struct {
	hasRank      bool
	variantTypes []wireVariantType
	// blockSize is the file's block_size field, which block_shape overrides if both are present.
	blockSize int
	// multiAxes holds the quantized dimensions if Blocks was converted from multi-axis quantization.
	multiAxes []int
	// quantization holds the range or unused scale of a tensor that is not quantized.
	quantization *wireQuantization
}

// Quantization holds affine quantization parameters: real value = scale * (quantized value - zero point).
type Quantization struct {
	// Scales and ZeroPoints have one entry, or one for each index along Axis. They are empty if Blocks is set.
	Scales     []float32
	ZeroPoints []int64
	Axis       int
	Blocks     *BlockwiseQuantization
	// Min and Max are the calibrated range, if the file records it.
	Min, Max []float32
}

// BlockwiseQuantization describes blockwise quantization: each block of values has a separate scale. A block has Size
// values along the last axis. Parse converts multi-axis quantization to this form. See Tensor.NewBlockIndexer.
type BlockwiseQuantization struct {
	// Scales and ZeroPoints index tensors of the same subgraph. ZeroPoints is Absent if all are zero.
	Scales, ZeroPoints int
	Size               int
	// Shape is the block's extent along each axis (block_shape), and ends with Size. It is nil if the file has only
	// block_size. LiteRT selects different kernels for the two encodings, so they are not interchangeable.
	Shape Shape
}

// Sparsity describes how the stored values of a sparse constant map to its dense shape.
type Sparsity struct {
	TraversalOrder []int
	BlockMap       []int
	Dimensions     []SparseDimension
}

// SparseDimension is one level of a sparse tensor's traversal: dense with Size entries, or in compressed sparse row
// (CSR) format.
type SparseDimension struct {
	Compressed        bool
	Size              int
	Segments, Indices []int
}

// Absent is the tensor index of an omitted optional operand.
const Absent = -1

// Operator is one node of a subgraph.
type Operator struct {
	Code OpCode
	// CustomName identifies the operator when Code is OpCustom.
	CustomName string
	Version    int
	// Inputs, Outputs and Intermediates index the subgraph's tensors; an input may be Absent.
	Inputs, Outputs, Intermediates []int
	// Options points to the options struct that belongs to Code, such as *Conv2DOptions. As in TFLite, it is
	// zeroed if the file has no options. It is nil only if Code has no options struct.
	Options       any
	CustomOptions []byte
	// Circle says that the operator follows Circle's rules where they differ from TFLite's.
	Circle bool

	passthrough operatorPassthrough
}

// operatorPassthrough holds the fields that do not affect execution, which Marshal writes back unchanged.
type operatorPassthrough struct {
	customFormat      uint8
	mutatedInputs     []byte
	debugIndexPlusOne int
	// optionsMember is the options union member of an operator that has no options struct. hasUnknownOptions reports that
	// the member's table has fields, which Marshal cannot reproduce.
	optionsMember     int
	hasUnknownOptions bool
}

// Signature is a named entry point: a subgraph, with public names for its inputs and outputs.
type Signature struct {
	Key             string
	Subgraph        int
	Inputs, Outputs []NamedTensor
}

// NamedTensor is the name that a signature gives to a tensor of its subgraph.
type NamedTensor struct {
	Name   string
	Tensor int
}

// Metadata is a named blob stored with the model.
type Metadata struct {
	Name string
	Data []byte
}
