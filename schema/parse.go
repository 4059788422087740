package schema

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/schema/internal/flat"
)

// Parse reads and validates a .tflite or Circle file, in time and memory linear in its size. Constants, scales and
// zero points are not copied, so data must stay unchanged and they must not be written to.
//
// Unknown operators and types parse. Any other feature that the structs cannot express is an ErrUnsupported.
// If the errors are confined to tensors or options, the error is a *ValidationError.
func Parse(data []byte) (*Model, error) { return ParseWithExternalBuffers(data, nil) }

// ParseWithExternalBuffers is Parse for a model whose constants may be in separate files, which it reads with readExternal.
func ParseWithExternalBuffers(data []byte, readExternal ExternalReader) (*Model, error) {
	circle, err := detectFormat(data)
	if err != nil {
		return nil, err
	}
	p := parser{data: data, decoder: flat.NewDecoder(data), model: &Model{Circle: circle}}
	complete, err := p.decoder.DecodeRoot(&p.wire)
	if err != nil {
		return nil, wrapDecodeError(err)
	}
	p.model.hasUnknownFields = !complete
	if circle {
		if err := p.wire.convertFromCircle(); err != nil {
			return nil, err
		}
	}
	p.external = newExternalBuffers(&p.wire, readExternal)
	if err = p.convertModel(); err == nil {
		err = p.model.validate(p.recordError)
	}
	if hasZipTrailer(data) {
		p.model.Archive = data
	}
	switch {
	case err != nil && p.model.validationErrors != nil:
		return nil, p.model.validationErrors[0]
	case err != nil:
		return nil, err
	case p.model.validationErrors != nil:
		return nil, &ValidationError{Model: p.model, Errors: p.model.validationErrors}
	}
	return p.model, nil
}

// recordError records a recoverable error, after which the rest of the model is still readable. It returns nil.
func (p *parser) recordError(err error) error {
	if len(p.model.validationErrors) < maxValidationErrors {
		p.model.validationErrors = append(p.model.validationErrors, err)
	}
	return nil
}

// recordIfUnsupported records err if it wraps ErrUnsupported, and returns any other error.
func (p *parser) recordIfUnsupported(err error) error {
	if errors.Is(err, ErrUnsupported) {
		return p.recordError(err)
	}
	return err
}

// otherFormats lists the magic numbers of files that are often mistaken for a model.
var otherFormats = []struct{ prefix, description string }{
	{"version https://git-lfs", "a Git LFS pointer; run git lfs pull"},
	{"PK\x03\x04", "a zip archive or a .task bundle, which must be opened as a file"},
	{"LITERTLM", "a .litertlm bundle, which must be opened as a file"},
	{"\x1f\x8b", "a gzip archive; unpack it first"},
	{"\x89HDF", "an HDF5 file; convert the Keras model first"},
	{"\x93NUMPY", "a NumPy array; the model comes before its inputs"},
	{"<!DOCTYPE", "an HTML page"},
	{"<!doctype", "an HTML page"},
}

func readIdentifier(data []byte) string { return string(data[min(4, len(data)):min(8, len(data))]) }

func detectFormat(data []byte) (circle bool, err error) {
	if len(data) == 0 {
		return false, Invalidf("not a TFLite model: the file is empty")
	}
	identifier := readIdentifier(data)
	if identifier == tfliteIdentifier || identifier == circleIdentifier {
		return identifier == circleIdentifier, nil
	}
	for _, other := range otherFormats {
		if bytes.HasPrefix(data, []byte(other.prefix)) {
			return false, Invalidf("not a TFLite model: this is %s", other.description)
		}
	}
	return false, Invalidf("not a TFLite model: the file lacks the %s identifier", tfliteIdentifier)
}

// wrapDecodeError classifies an error of the FlatBuffers decoder. A file that exceeds a resource limit may be valid.
func wrapDecodeError(err error) error {
	for _, limit := range []error{flat.ErrTooManyTables, flat.ErrExpansionLimit} {
		if errors.Is(err, limit) {
			return Unsupportedf("the model is too large: %v", limit)
		}
	}
	return Invalidf("the model is truncated or damaged: %v", err)
}

type parser struct {
	data     []byte
	decoder  *flat.Decoder
	wire     wireModel
	model    *Model
	external *externalBuffers
	// customOptionBytes is the total size of the custom options stored after the flatbuffer.
	customOptionBytes int64
}

func (p *parser) convertModel() error {
	if p.wire.Version != formatVersion {
		return Invalidf("the model has format version %d, not %d", p.wire.Version, formatVersion)
	}
	if err := p.resolveBuffers(); err != nil {
		return err
	}
	m := p.model
	m.Description = p.wire.Description
	// As in TFLite, metadata and signatures with an index out of range do not prevent the model from running.
	for _, entry := range p.wire.Metadata {
		if isInRange(entry.Index, len(p.wire.Buffers)) {
			m.Metadata = append(m.Metadata, Metadata{entry.Name, p.wire.Buffers[entry.Index].Data})
		}
	}
	for _, index := range p.wire.UnnamedMetadata {
		if isInRange(index, len(p.wire.Buffers)) {
			m.unnamedMetadata = append(m.unnamedMetadata, p.wire.Buffers[index].Data)
		}
	}
	for i := range p.wire.Subgraphs {
		graph, err := p.parseSubgraph(i)
		if err != nil {
			return err
		}
		m.Subgraphs = append(m.Subgraphs, graph)
	}
	for _, w := range p.wire.Signatures {
		s := Signature{Key: w.Key, Subgraph: w.Subgraph, Inputs: decodeNamedTensors(w.Inputs), Outputs: decodeNamedTensors(w.Outputs)}
		if m.validateSignature(s) == nil {
			m.Signatures = append(m.Signatures, s)
		}
	}
	return p.recordIfUnsupported(p.decodeCompressedTensors())
}

func decodeNamedTensors(entries []wireNamedIndex) (named []NamedTensor) {
	for _, entry := range entries {
		named = append(named, NamedTensor{entry.Name, entry.Index})
	}
	return named
}

// sliceTrailingData returns data that is stored by offset, after the flatbuffer.
func (p *parser) sliceTrailingData(offset, size uint64) ([]byte, error) {
	length := uint64(len(p.data))
	if offset > length || size > length-offset {
		return nil, wrapDecodeError(fmt.Errorf("%d bytes at offset %d lie outside the file", size, offset))
	}
	return p.data[offset : offset+size : offset+size], nil
}

// sliceKey identifies a byte slice by its address and length.
type sliceKey struct {
	address *byte
	length  int
}

func newSliceKey(data []byte) sliceKey {
	if len(data) == 0 {
		return sliceKey{}
	}
	return sliceKey{&data[0], len(data)}
}

func (p *parser) resolveBuffers() (err error) {
	var total int64
	for i := range p.wire.Buffers {
		b := &p.wire.Buffers[i]
		if b.Data == nil && b.Offset > 1 {
			if b.Data, err = p.sliceTrailingData(b.Offset, b.Size); err != nil {
				return err
			}
		}
		total += int64(len(b.Data))
	}
	if total <= int64(len(p.data)) {
		return nil
	}
	// Buffers may alias each other exactly, but partial overlaps would let a small file hold any amount of distinct data.
	seen := map[sliceKey]bool{}
	for _, b := range p.wire.Buffers {
		if seen[newSliceKey(b.Data)] {
			total -= int64(len(b.Data))
		}
		seen[newSliceKey(b.Data)] = true
	}
	if total > int64(len(p.data)) {
		return wrapDecodeError(errors.New("buffers overlap"))
	}
	return nil
}

func (p *parser) parseSubgraph(index int) (*Subgraph, error) {
	w := &p.wire.Subgraphs[index]
	graph := &Subgraph{
		Name: w.Name, Inputs: w.Inputs, Outputs: w.Outputs, debugIndexPlusOne: w.DebugIndex + 1,
		Tensors: make([]*Tensor, len(w.Tensors)), Operators: make([]*Operator, len(w.Operators)),
	}
	tensors := make([]Tensor, len(w.Tensors))
	for i := range tensors {
		graph.Tensors[i] = &tensors[i]
		if err := p.parseTensor(&w.Tensors[i], &tensors[i]); err != nil {
			if err := p.recordIfUnsupported(wrapTensorError(index, i, w.Tensors[i].Name, err)); err != nil {
				return nil, err
			}
			tensors[i].Quantization = nil
		}
	}
	operators := make([]Operator, len(w.Operators))
	for i := range operators {
		graph.Operators[i] = &operators[i]
		w := &w.Operators[i]
		if !isInRange(w.OpCode, len(p.wire.OperatorCodes)) {
			return nil, wrapSubgraphError(index, Invalidf("operator %d has opcode entry %d of %d", i, w.OpCode, len(p.wire.OperatorCodes)))
		}
		if err := p.parseOperator(w, &operators[i]); err != nil {
			if err := p.recordIfUnsupported(wrapOperatorError(index, i, &operators[i], err)); err != nil {
				return nil, err
			}
		}
	}
	markEmptyConstants(graph)
	resolveDefaultBlockZeroPoints(graph)
	ignoreUnusedQuantization(graph, w.Tensors)
	return graph, nil
}

// markEmptyConstants sets a non-nil Data on each tensor that has no elements and no producer. The file format does not
// distinguish such a constant from a computed tensor.
func markEmptyConstants(graph *Subgraph) {
	isEmpty := func(t *Tensor) bool { return slices.Contains(t.Shape, 0) && !t.Variable }
	if !slices.ContainsFunc(graph.Tensors, isEmpty) {
		return
	}
	written := map[int]bool{}
	for _, index := range graph.Inputs {
		written[index] = true
	}
	for _, op := range graph.Operators {
		for _, index := range slices.Concat(op.Outputs, op.Intermediates) {
			written[index] = true
		}
	}
	for i, t := range graph.Tensors {
		if isEmpty(t) && !written[i] && t.Data == nil {
			t.Data = []byte{}
		}
	}
}

func (p *parser) parseOperator(w *wireOperator, op *Operator) (err error) {
	code := p.wire.OperatorCodes[w.OpCode]
	*op = Operator{
		Code: max(OpCode(code.DeprecatedCode), code.Code), Version: code.Version, Circle: p.model.Circle,
		Inputs: w.Inputs, Outputs: w.Outputs, Intermediates: w.Intermediates, CustomOptions: w.CustomOptions,
		passthrough: operatorPassthrough{customFormat: w.CustomFormat, mutatedInputs: w.MutatedInputs, debugIndexPlusOne: w.DebugIndex + 1},
	}
	if op.Code == OpCustom {
		op.CustomName = code.CustomName
	}
	if op.Code.IsCircleOnly() && !p.model.Circle {
		return Invalidf("opcode %d is negative", op.Code)
	}
	if w.CustomOptions == nil && w.CustomOffset > 1 {
		if op.CustomOptions, err = p.sliceTrailingData(w.CustomOffset, w.CustomSize); err != nil {
			return err
		}
		p.customOptionBytes += int64(w.CustomSize)
		if p.customOptionBytes > int64(len(p.data)) {
			return wrapDecodeError(errors.New("custom options overlap"))
		}
	}
	return p.parseOptions(w, op)
}

func (p *parser) parseOptions(w *wireOperator, op *Operator) error {
	expectedMember := op.Code.lookupOptionsType().member
	union, member := w.Options, int(w.Options.Member)
	if w.Options2.Member != 0 && (member == 0 || member != expectedMember) {
		union, member = w.Options2, builtinOptions2Base+int(w.Options2.Member)
	}
	op.Options = op.Code.NewOptions()
	destination := op.Options
	if destination == nil {
		destination = &struct{}{}
		op.passthrough.optionsMember = member
	} else if member != expectedMember {
		return nil // As in TFLite, options of another operator's type are ignored.
	}
	complete, err := p.decoder.DecodeUnion(union, destination)
	if op.Activation() > ActivationSignBit {
		*op.findActivationField() = ActivationNone // Every TFLite runtime does this for an unknown value.
	}
	switch {
	case err != nil:
		return wrapDecodeError(fmt.Errorf("options: %w", err))
	case complete:
	case op.Options != nil:
		return Unsupportedf("the options table has a field that is newer than tflrun")
	default:
		op.passthrough.hasUnknownOptions = true
	}
	return nil
}
