package schema

import (
	"bytes"
	"hash/maphash"
	"math"

	"github.com/tflrun/tflrun/schema/internal/flat"
)

// maxInlineBytes is the maximum size of the constant data inside the flatbuffer. The rest of the 2 GB limit is
// reserved for tables.
const maxInlineBytes = 7 << 28

// Marshal serializes the model as a .tflite file, or as a Circle file if it needs that format's operators or rules.
// Constants are stored in the file, aligned to 16 bytes and deduplicated. If serialization would drop information, the error wraps ErrUnsupported.
func (m *Model) Marshal() ([]byte, error) { return m.marshal(maxInlineBytes) }

// EstimateMarshalBytes returns the approximate memory that Marshal allocates, so that a caller can apply a limit first.
func (m *Model) EstimateMarshalBytes() (totalBytes int64) {
	counted := map[sliceKey]bool{}
	for _, graph := range m.Subgraphs {
		totalBytes += estimatedTableBytes * int64(len(graph.Tensors)+len(graph.Operators))
		for _, t := range graph.Tensors {
			if !counted[newSliceKey(t.Data)] {
				counted[newSliceKey(t.Data)] = true
				totalBytes += int64(len(t.Data))
			}
		}
	}
	for _, entry := range m.Metadata {
		totalBytes += int64(len(entry.Data))
	}
	if m.Archive != nil {
		totalBytes *= 3 // Appending the archive copies the flatbuffer into a buffer of twice its size.
	}
	return totalBytes
}

func (m *Model) marshal(inlineLimitBytes int64) ([]byte, error) {
	if m.hasUnknownFields {
		return nil, Unsupportedf("the model cannot be written: the file has fields that tflrun does not know")
	}
	if err := m.Validate(); err != nil {
		return nil, err
	}
	w := writer{
		wire:            wireModel{Version: formatVersion, Description: m.Description, OperatorCodes: []wireOpCode{}, Buffers: []wireBuffer{{}}},
		identifier:      tfliteIdentifier,
		opCodes:         map[wireOpCode]int{},
		bufferByAddress: map[sliceKey]int{},
		bufferByHash:    map[uint64]int{},
		seed:            maphash.MakeSeed(),
	}
	for i, graph := range m.Subgraphs {
		if err := w.addSubgraph(i, graph); err != nil {
			return nil, err
		}
	}
	w.firstMetadataBuffer = len(w.wire.Buffers)
	w.addMetadata(m)
	for _, s := range m.Signatures {
		w.wire.Signatures = append(w.wire.Signatures, wireSignature{
			Key: s.Key, Subgraph: s.Subgraph, Inputs: encodeNamedTensors(s.Inputs), Outputs: encodeNamedTensors(s.Outputs),
		})
	}
	if m.needsCircleFormat() {
		w.identifier = circleIdentifier
		w.wire.convertToCircle()
	}
	encode := w.encodeInline
	if w.bufferBytes > inlineLimitBytes {
		encode = w.encodeTrailing
	}
	data, err := encode()
	if err != nil {
		return nil, Unsupportedf("the model cannot be written: %v", err)
	}
	return m.appendArchive(data)
}

type writer struct {
	wire       wireModel
	identifier string
	opCodes    map[wireOpCode]int
	// bufferByAddress and bufferByHash map data that was already added to its buffer index.
	bufferByAddress map[sliceKey]int
	bufferByHash    map[uint64]int
	seed            maphash.Seed
	// firstMetadataBuffer is the index of the first buffer that holds metadata. Those before it hold constants.
	firstMetadataBuffer int
	// bufferBytes includes worst-case padding; tableBytes is an estimate.
	bufferBytes, tableBytes int64
}

// ensureNonNil makes the encoder write an empty vector, for fields that runtimes require to be present.
func ensureNonNil[S ~[]E, E any](list S) S {
	if list == nil {
		return S{}
	}
	return list
}

func encodeNamedTensors(named []NamedTensor) []wireNamedIndex {
	entries := make([]wireNamedIndex, len(named))
	for i, n := range named {
		entries[i] = wireNamedIndex{n.Name, n.Tensor}
	}
	return entries
}

// internBuffer returns the index of a buffer that holds data, and adds a buffer if no equal one exists.
func (w *writer) internBuffer(data []byte) int {
	if data == nil {
		return 0
	}
	index, ok := w.bufferByAddress[newSliceKey(data)]
	if ok {
		return index
	}
	hash := maphash.Bytes(w.seed, data)
	index, ok = w.bufferByHash[hash]
	if !ok || !bytes.Equal(w.wire.Buffers[index].Data, data) {
		index = len(w.wire.Buffers)
		w.wire.Buffers = append(w.wire.Buffers, wireBuffer{Data: data})
		w.bufferBytes += int64(len(data)) + flat.BlobAlignment
	}
	w.bufferByAddress[newSliceKey(data)] = index
	w.bufferByHash[hash] = index
	return index
}

func (w *writer) addMetadata(m *Model) {
	// Tools replace metadata in place, so it never shares a constant's buffer.
	clear(w.bufferByAddress)
	clear(w.bufferByHash)
	for _, entry := range m.Metadata {
		if entry.Name != CompressionMetadataName {
			w.wire.Metadata = append(w.wire.Metadata, wireNamedIndex{entry.Name, w.internBuffer(entry.Data)})
		}
	}
	for _, data := range m.unnamedMetadata {
		w.wire.UnnamedMetadata = append(w.wire.UnnamedMetadata, w.internBuffer(data))
	}
}

func (w *writer) addSubgraph(index int, graph *Subgraph) (err error) {
	out := wireSubgraph{
		Name: graph.Name, Inputs: ensureNonNil(graph.Inputs), Outputs: ensureNonNil(graph.Outputs), DebugIndex: graph.debugIndexPlusOne - 1,
		Tensors: make([]wireTensor, len(graph.Tensors)), Operators: make([]wireOperator, len(graph.Operators)),
	}
	for i, t := range graph.Tensors {
		if out.Tensors[i], err = w.encodeTensor(t); err != nil {
			return wrapTensorError(index, i, t.Name, err)
		}
	}
	for i, op := range graph.Operators {
		if out.Operators[i], err = w.encodeOperator(op); err != nil {
			return wrapOperatorError(index, i, op, err)
		}
	}
	w.wire.Subgraphs = append(w.wire.Subgraphs, out)
	return nil
}

// estimatedTableBytes is an upper estimate for a tensor or operator table, excluding its name and its vectors.
const estimatedTableBytes = 256

func (w *writer) encodeTensor(t *Tensor) (wireTensor, error) {
	if t.Type > math.MaxInt8 {
		return wireTensor{}, Unsupportedf("%v exists only in Circle files", t.Type)
	}
	out := wireTensor{
		Name: t.Name, Type: t.Type, Shape: ensureNonNil(t.Shape), ShapeSignature: t.ShapeSignature, Variable: t.Variable,
		Buffer: w.internBuffer(t.Data), HasRank: t.passthrough.hasRank, Quantization: t.passthrough.quantization,
		VariantTypes: t.passthrough.variantTypes,
	}
	w.tableBytes += estimatedTableBytes + int64(len(t.Name))
	q := t.Quantization
	if q != nil {
		out.Quantization = &wireQuantization{Min: q.Min, Max: q.Max, Scales: q.Scales, ZeroPoints: q.ZeroPoints, Axis: q.Axis}
		if q.Blocks != nil {
			out.Quantization.Details = encodeBlocks(t)
		}
		w.tableBytes += 12*int64(len(q.Scales)) + 8*int64(len(q.Min))
	}
	s := t.Sparsity
	if s != nil {
		out.Sparsity = &wireSparsity{TraversalOrder: ensureNonNil(s.TraversalOrder), BlockMap: s.BlockMap}
		for _, d := range s.Dimensions {
			level := wireDimension{Compressed: d.Compressed, Size: d.Size}
			if d.Compressed {
				level.Segments, level.Indices = encodeSparseIndices(d.Segments), encodeSparseIndices(d.Indices)
			}
			out.Sparsity.Dimensions = append(out.Sparsity.Dimensions, level)
		}
	}
	return out, nil
}

// encodeBlocks returns the blockwise quantization of t in the encoding that the file had.
func encodeBlocks(t *Tensor) flat.Union {
	b := t.Quantization.Blocks
	if t.passthrough.multiAxes != nil {
		details := &wireMultiAxisQuantization{Scales: b.Scales, ZeroPoints: b.ZeroPoints, BlockSize: t.passthrough.blockSize, Axes: t.passthrough.multiAxes}
		return flat.Union{Member: multiAxisMember, Value: details}
	}
	details := &wireBlockwiseQuantization{Scales: b.Scales, ZeroPoints: b.ZeroPoints, Size: b.Size}
	if len(b.Shape) > 0 {
		details.Shape = b.Shape
		details.Size = t.passthrough.blockSize
	}
	return flat.Union{Member: blockwiseMember, Value: details}
}

// encodeSparseIndices stores values in the narrowest index type that holds them all.
func encodeSparseIndices(values []int) flat.Union {
	maxIndex := 0
	for _, value := range values {
		maxIndex = max(maxIndex, value)
	}
	switch {
	case maxIndex <= math.MaxUint8:
		return flat.Union{Member: uint8Indices, Value: &wireIndices[uint8]{convertIndices[uint8](values)}}
	case maxIndex <= math.MaxUint16:
		return flat.Union{Member: uint16Indices, Value: &wireIndices[uint16]{convertIndices[uint16](values)}}
	}
	return flat.Union{Member: int32Indices, Value: &wireIndices[int]{values}}
}

func (w *writer) encodeOperator(op *Operator) (wireOperator, error) {
	if op.passthrough.hasUnknownOptions {
		return wireOperator{}, Unsupportedf("the operator has options that tflrun does not know and cannot write")
	}
	code := wireOpCode{
		Code: op.Code, DeprecatedCode: int8(min(max(op.Code, math.MinInt8), placeholderOpCode)), CustomName: op.CustomName, Version: max(op.Version, 1),
	}
	index, ok := w.opCodes[code]
	if !ok {
		index = len(w.wire.OperatorCodes)
		w.opCodes[code] = index
		w.wire.OperatorCodes = append(w.wire.OperatorCodes, code)
	}
	out := wireOperator{
		OpCode: index, Inputs: ensureNonNil(op.Inputs), Outputs: ensureNonNil(op.Outputs), Intermediates: op.Intermediates,
		CustomOptions: op.CustomOptions, CustomFormat: op.passthrough.customFormat, MutatedInputs: op.passthrough.mutatedInputs,
		DebugIndex: op.passthrough.debugIndexPlusOne - 1,
	}
	w.tableBytes += estimatedTableBytes + int64(len(op.CustomOptions))
	member := op.Code.lookupOptionsType().member
	options := withRequiredVectors(op.Options)
	if member == 0 {
		member, options = op.passthrough.optionsMember, &struct{}{}
	}
	switch {
	case member == 0 || options == nil:
	case member > builtinOptions2Base:
		out.Options2 = flat.Union{Member: uint8(member - builtinOptions2Base), Value: options}
	default:
		out.Options = flat.Union{Member: uint8(member), Value: options}
	}
	return out, nil
}

// withRequiredVectors returns options in which the vectors that LiteRT requires are present, even if they are empty.
func withRequiredVectors(options any) any {
	switch o := options.(type) {
	case *StableHLOCompositeOptions:
		complete := *o
		complete.Attributes = ensureNonNil(o.Attributes)
		return &complete
	case *BucketizeOptions:
		return &BucketizeOptions{Boundaries: ensureNonNil(o.Boundaries)}
	}
	return options
}

func (w *writer) encodeInline() ([]byte, error) {
	size := w.bufferBytes + w.tableBytes + 4*estimatedTableBytes*int64(8+len(w.wire.Subgraphs))
	return flat.Encode(&w.wire, w.identifier, int(min(size, math.MaxInt32-flat.BlobAlignment)))
}

// encodeTrailing stores the constants after the flatbuffer. A first pass with placeholder offsets measures the
// flatbuffer's size. Metadata stays inside the flatbuffer, because LiteRT reads it only from there.
func (w *writer) encodeTrailing() ([]byte, error) {
	contents := make([][]byte, len(w.wire.Buffers))
	for i, b := range w.wire.Buffers[:w.firstMetadataBuffer] {
		if len(b.Data) > 0 {
			contents[i] = b.Data
			w.wire.Buffers[i] = wireBuffer{Offset: 1, Size: uint64(len(b.Data))}
		}
	}
	tables, err := flat.Encode(&w.wire, w.identifier, 0)
	if err != nil {
		return nil, err
	}
	totalBytes := int64(len(tables)) + w.bufferBytes
	if totalBytes > math.MaxInt {
		return nil, Unsupportedf("model size %d bytes exceeds the 32-bit limit of %d bytes", totalBytes, math.MaxInt)
	}
	data := make([]byte, len(tables), totalBytes)
	for i, content := range contents {
		if content != nil {
			data = data[:(len(data)+flat.BlobAlignment-1)&^(flat.BlobAlignment-1)]
			w.wire.Buffers[i].Offset = uint64(len(data))
			data = append(data, content...)
		}
	}
	tables, err = flat.Encode(&w.wire, w.identifier, 0)
	copy(data, tables)
	return data, err
}
