package schema

import "github.com/tflrun/tflrun/schema/internal/flat"

// The tables of the file format. Parse and Marshal convert between these and the public structs.

const (
	tfliteIdentifier = "TFL3"
	circleIdentifier = "CIR0"
	formatVersion    = 3
	// placeholderOpCode is the value of the one-byte deprecated_builtin_code field for every larger code.
	placeholderOpCode = 127
)

type wireModel struct {
	Version         uint32               `slot:"0"`
	OperatorCodes   []wireOpCode         `slot:"1"`
	Subgraphs       []wireSubgraph       `slot:"2"`
	Description     string               `slot:"3"`
	Buffers         []wireBuffer         `slot:"4"`
	UnnamedMetadata []int                `slot:"5"`
	Metadata        []wireNamedIndex     `slot:"6"`
	Signatures      []wireSignature      `slot:"7"`
	ExternalGroups  []wireExternalGroup  `slot:"8"`
	ExternalBuffers []wireExternalBuffer `slot:"9"`
}

type wireOpCode struct {
	DeprecatedCode int8   `slot:"0"`
	CustomName     string `slot:"1"`
	Version        int    `slot:"2" default:"1"`
	Code           OpCode `slot:"3"`
}

type wireBuffer struct {
	Data flat.Blob `slot:"0"`
	// An Offset above 1 is the file offset of data stored after the flatbuffer, which cannot itself exceed 2 GB.
	Offset uint64 `slot:"1"`
	Size   uint64 `slot:"2"`
}

// wireNamedIndex names a buffer in the metadata, and a tensor in a signature.
type wireNamedIndex struct {
	Name  string `slot:"0"`
	Index int    `slot:"1"`
}

type wireSignature struct {
	Inputs   []wireNamedIndex `slot:"0"`
	Outputs  []wireNamedIndex `slot:"1"`
	Key      string           `slot:"2"`
	Subgraph int              `slot:"4"`
}

type wireSubgraph struct {
	Tensors   []wireTensor   `slot:"0"`
	Inputs    []int          `slot:"1"`
	Outputs   []int          `slot:"2"`
	Operators []wireOperator `slot:"3"`
	Name      string         `slot:"4"`
	// Circle keeps a one-byte data layout in the slot of DebugIndex, and the index in the next.
	DebugIndex       int `slot:"5" default:"-1"`
	CircleDebugIndex int `slot:"6"`
}

type wireTensor struct {
	Shape          Shape             `slot:"0"`
	Type           Type              `slot:"1"`
	Buffer         int               `slot:"2"`
	Name           string            `slot:"3"`
	Quantization   *wireQuantization `slot:"4"`
	Variable       bool              `slot:"5"`
	Sparsity       *wireSparsity     `slot:"6"`
	ShapeSignature Shape             `slot:"7"`
	HasRank        bool              `slot:"8"`
	VariantTypes   []wireVariantType `slot:"9"`
	// Circle keeps a one-byte kind of compression in this slot.
	ExternalBuffer uint32 `slot:"10"`
}

// wireVariantType describes the elements of a variant tensor, such as a tensor list.
type wireVariantType struct {
	Shape   Shape `slot:"0"`
	Type    Type  `slot:"1"`
	HasRank bool  `slot:"2"`
}

type wireQuantization struct {
	Min        []float32  `slot:"0"`
	Max        []float32  `slot:"1"`
	Scales     []float32  `slot:"2"`
	ZeroPoints []int64    `slot:"3"`
	Details    flat.Union `slot:"4"`
	Axis       int        `slot:"6"`
}

// The members of wireQuantization.Details that hold a wireBlockwiseQuantization and a wireMultiAxisQuantization.
const (
	blockwiseMember = 2
	multiAxisMember = 3
)

type wireBlockwiseQuantization struct {
	Scales     int   `slot:"0"`
	ZeroPoints int   `slot:"1"`
	Size       int   `slot:"2"`
	Shape      Shape `slot:"3"`
}

type wireMultiAxisQuantization struct {
	Scales     int   `slot:"0"`
	ZeroPoints int   `slot:"1"`
	BlockSize  int   `slot:"2"`
	Axes       []int `slot:"3"`
}

type wireSparsity struct {
	TraversalOrder []int           `slot:"0"`
	BlockMap       []int           `slot:"1"`
	Dimensions     []wireDimension `slot:"2"`
}

type wireDimension struct {
	Compressed bool       `slot:"0"`
	Size       int        `slot:"1"`
	Segments   flat.Union `slot:"2"`
	Indices    flat.Union `slot:"4"`
}

// The members of a wireDimension's unions, each a wireIndices of that type.
const (
	int32Indices = 1 + iota
	uint16Indices
	uint8Indices
)

type wireIndices[T any] struct {
	Values []T `slot:"0"`
}

type wireOperator struct {
	OpCode        int        `slot:"0"`
	Inputs        []int      `slot:"1"`
	Outputs       []int      `slot:"2"`
	Options       flat.Union `slot:"3"`
	CustomOptions []byte     `slot:"5"`
	CustomFormat  uint8      `slot:"6"`
	MutatedInputs []byte     `slot:"7"`
	Intermediates []int      `slot:"8"`
	CustomOffset  uint64     `slot:"9"`
	CustomSize    uint64     `slot:"10"`
	Options2      flat.Union `slot:"11"`
	DebugIndex    int        `slot:"13" default:"-1"`
}
