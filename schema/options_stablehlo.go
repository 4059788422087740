package schema

// StableHLOGatherOptions configures STABLEHLO_GATHER.
type StableHLOGatherOptions struct {
	OffsetDims         []int64 `slot:"0"`
	CollapsedSliceDims []int64 `slot:"1"`
	StartIndexMap      []int64 `slot:"2"`
	IndexVectorDim     int64   `slot:"3"`
	SliceSizes         []int64 `slot:"4"`
	IndicesAreSorted   bool    `slot:"5"`
}

// StableHLOScatterOptions configures STABLEHLO_SCATTER.
type StableHLOScatterOptions struct {
	IndicesAreSorted         bool    `slot:"0"`
	UpdateWindowDims         []int64 `slot:"1"`
	InsertedWindowDims       []int64 `slot:"2"`
	ScatterDimsToOperandDims []int64 `slot:"3"`
	IndexVectorDim           int64   `slot:"4"`
	UniqueIndices            bool    `slot:"5"`
	UpdateSubgraph           int     `slot:"6"`
}

// StableHLOPadOptions configures STABLEHLO_PAD. A negative edge padding removes elements.
type StableHLOPadOptions struct {
	EdgePaddingLow  []int64 `slot:"0"`
	EdgePaddingHigh []int64 `slot:"1"`
	InteriorPadding []int64 `slot:"2"`
}

// StableHLOReduceWindowOptions configures STABLEHLO_REDUCE_WINDOW.
type StableHLOReduceWindowOptions struct {
	WindowDimensions []int64 `slot:"0"`
	WindowStrides    []int64 `slot:"1"`
	BaseDilations    []int64 `slot:"2"`
	WindowDilations  []int64 `slot:"3"`
	// Padding holds the low and then the high padding of each axis.
	Padding      []int64 `slot:"4"`
	BodySubgraph int     `slot:"5"`
}

// StableHLORngBitGeneratorOptions configures STABLEHLO_RNG_BIT_GENERATOR.
type StableHLORngBitGeneratorOptions struct {
	Algorithm RngAlgorithm `slot:"0"`
}

// RngAlgorithm is a counter-based random number generator.
type RngAlgorithm uint8

// The algorithms of STABLEHLO_RNG_BIT_GENERATOR. The default is Philox.
const (
	RngDefault RngAlgorithm = iota
	RngPhilox
	RngThreefry
)

// String returns the name in the file format.
func (a RngAlgorithm) String() string { return formatEnum(a, "DEFAULT", "PHILOX", "THREEFRY") }

// ReduceWindowOptions configures REDUCE_WINDOW.
type ReduceWindowOptions struct {
	Function ReduceFunction `slot:"0"`
}

// ReduceFunction combines the elements of a window.
type ReduceFunction int32

// The functions of REDUCE_WINDOW. The zero value is invalid.
const (
	ReduceAdd ReduceFunction = iota + 1
	ReduceMul
	ReduceMinimum
	ReduceMaximum
	ReduceAll
	ReduceAny
)
