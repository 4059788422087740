package schema

import "reflect"

// optionsType associates a member of the builtin options unions with the Go struct that represents it.
type optionsType struct {
	member int
	goType reflect.Type
}

// builtinOptions2Base is added to members of the BuiltinOptions2 union, to distinguish them from those of
// BuiltinOptions.
const builtinOptions2Base = 256

func newOptionsType[T any](member int) optionsType { return optionsType{member, reflect.TypeFor[T]()} }

var optionsTypes = [len(opNames)]optionsType{
	OpConv2D:                     newOptionsType[Conv2DOptions](1),
	OpDepthwiseConv2D:            newOptionsType[DepthwiseConv2DOptions](2),
	OpConv3D:                     newOptionsType[Conv3DOptions](106),
	OpConv3DTranspose:            newOptionsType[Conv3DOptions](106),
	OpTransposeConv:              newOptionsType[TransposeConvOptions](49),
	OpAveragePool2D:              newOptionsType[Pool2DOptions](5),
	OpMaxPool2D:                  newOptionsType[Pool2DOptions](5),
	OpL2Pool2D:                   newOptionsType[Pool2DOptions](5),
	OpFullyConnected:             newOptionsType[FullyConnectedOptions](8),
	OpBatchMatMul:                newOptionsType[BatchMatMulOptions](101),
	OpSVDF:                       newOptionsType[SVDFOptions](6),
	OpRNN:                        newOptionsType[RNNOptions](7),
	OpUnidirectionalSequenceRNN:  newOptionsType[SequenceRNNOptions](31),
	OpBidirectionalSequenceRNN:   newOptionsType[BidirectionalSequenceRNNOptions](70),
	OpLSTM:                       newOptionsType[LSTMOptions](14),
	OpUnidirectionalSequenceLSTM: newOptionsType[UnidirectionalSequenceLSTMOptions](71),
	OpBidirectionalSequenceLSTM:  newOptionsType[BidirectionalSequenceLSTMOptions](69),
	OpSoftmax:                    newOptionsType[SoftmaxOptions](9),
	OpL2Normalization:            newOptionsType[L2NormOptions](12),
	OpLocalResponseNormalization: newOptionsType[LocalResponseNormalizationOptions](13),
	OpLeakyRelu:                  newOptionsType[LeakyReluOptions](75),
	OpGelu:                       newOptionsType[GeluOptions](116),
	OpResizeBilinear:             newOptionsType[ResizeBilinearOptions](15),
	OpResizeNearestNeighbor:      newOptionsType[ResizeNearestNeighborOptions](74),
	OpFakeQuant:                  newOptionsType[FakeQuantOptions](58),
	OpLSHProjection:              newOptionsType[LSHProjectionOptions](4),
	OpEmbeddingLookupSparse:      newOptionsType[EmbeddingLookupSparseOptions](20),
	OpSkipGram:                   newOptionsType[SkipGramOptions](18),
	OpAdd:                        newOptionsType[AddOptions](11),
	OpSub:                        newOptionsType[SubOptions](28),
	OpMul:                        newOptionsType[MulOptions](21),
	OpDiv:                        newOptionsType[DivOptions](29),
	OpConcatenation:              newOptionsType[ConcatenationOptions](10),
	OpReshape:                    newOptionsType[ReshapeOptions](17),
	OpSpaceToDepth:               newOptionsType[SpaceToDepthOptions](19),
	OpDepthToSpace:               newOptionsType[DepthToSpaceOptions](94),
	OpGather:                     newOptionsType[GatherOptions](23),
	OpMean:                       newOptionsType[ReducerOptions](27),
	OpSum:                        newOptionsType[ReducerOptions](27),
	OpReduceProd:                 newOptionsType[ReducerOptions](27),
	OpReduceMax:                  newOptionsType[ReducerOptions](27),
	OpReduceMin:                  newOptionsType[ReducerOptions](27),
	OpReduceAny:                  newOptionsType[ReducerOptions](27),
	OpReduceAll:                  newOptionsType[ReducerOptions](27),
	OpSqueeze:                    newOptionsType[SqueezeOptions](30),
	OpSplit:                      newOptionsType[SplitOptions](35),
	OpSplitV:                     newOptionsType[SplitVOptions](79),
	OpStridedSlice:               newOptionsType[StridedSliceOptions](32),
	OpCast:                       newOptionsType[CastOptions](37),
	OpArgMax:                     newOptionsType[ArgMaxOptions](40),
	OpArgMin:                     newOptionsType[ArgMinOptions](57),
	OpSparseToDense:              newOptionsType[SparseToDenseOptions](50),
	OpShape:                      newOptionsType[ShapeOptions](55),
	OpPack:                       newOptionsType[PackOptions](59),
	OpUnpack:                     newOptionsType[UnpackOptions](64),
	OpOneHot:                     newOptionsType[OneHotOptions](61),
	OpMirrorPad:                  newOptionsType[MirrorPadOptions](77),
	OpUnique:                     newOptionsType[UniqueOptions](80),
	OpReverseSequence:            newOptionsType[ReverseSequenceOptions](87),
	OpCumsum:                     newOptionsType[CumsumOptions](102),
	OpRandomStandardNormal:       newOptionsType[RandomOptions](114),
	OpRandomUniform:              newOptionsType[RandomOptions](114),
	OpMultinomial:                newOptionsType[RandomOptions](114),
	OpBucketize:                  newOptionsType[BucketizeOptions](115),
	OpIf:                         newOptionsType[IfOptions](92),
	OpWhile:                      newOptionsType[WhileOptions](93),
	OpCallOnce:                   newOptionsType[CallOnceOptions](103),
	OpStablehloComposite:         newOptionsType[StableHLOCompositeOptions](builtinOptions2Base + 21),
	OpStablehloCase:              newOptionsType[StableHLOCaseOptions](builtinOptions2Base + 23),
	OpStablehloScatter:           newOptionsType[StableHLOScatterOptions](builtinOptions2Base + 7),
	OpStablehloPad:               newOptionsType[StableHLOPadOptions](builtinOptions2Base + 10),
	OpStablehloReduceWindow:      newOptionsType[StableHLOReduceWindowOptions](builtinOptions2Base + 13),
	OpStablehloGather:            newOptionsType[StableHLOGatherOptions](builtinOptions2Base + 16),
	OpStablehloRngBitGenerator:   newOptionsType[StableHLORngBitGeneratorOptions](builtinOptions2Base + 19),
	OpReduceWindow:               newOptionsType[ReduceWindowOptions](builtinOptions2Base + 20),
	OpVarHandle:                  newOptionsType[VarHandleOptions](111),
	OpHashtable:                  newOptionsType[HashtableOptions](107),
}

func (c OpCode) lookupOptionsType() optionsType {
	if c.IsCircleOnly() && int(c) > -len(circleOptionsTypes) {
		return circleOptionsTypes[-c]
	}
	if !c.isKnown() {
		return optionsType{}
	}
	return optionsTypes[c]
}

// NewOptions returns a pointer to the operator's zeroed options struct, or nil if it has none.
func (c OpCode) NewOptions() any {
	t := c.lookupOptionsType().goType
	if t != nil {
		return reflect.New(t).Interface()
	}
	return nil
}
