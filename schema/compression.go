package schema

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/decompress"
	"github.com/tflrun/tflrun/schema/internal/flat"
)

// CompressionMetadataName names the metadata that lists the constants that TFLite Micro's compressor has replaced by
// lookup table indices. Parse decodes those constants, and Marshal therefore omits this metadata.
const CompressionMetadataName = "COMPRESSION_METADATA"

const (
	maxCompressionVersion = 1
	// The decoded constants of a file are limited to maxDecodedBytes, and to maxCompressionRatio times its size. That is
	// the ratio of int64 elements to 1-bit indices.
	maxDecodedBytes     = 256 << 20
	maxCompressionRatio = 64
)

type wireCompression struct {
	Version   uint32                   `slot:"0" default:"1"`
	Subgraphs []wireCompressedSubgraph `slot:"1"`
}

type wireCompressedSubgraph struct {
	Tensors []wireCompressedTensor `slot:"0"`
}

type wireCompressedTensor struct {
	Tensor      int   `slot:"0"`
	ValueBuffer int   `slot:"1"`
	IndexBits   uint8 `slot:"2"`
}

// decodeCompressedTensors replaces the data of the tensors that the compression metadata lists.
func (p *parser) decodeCompressedTensors() error {
	m := p.model
	position := slices.IndexFunc(m.Metadata, func(entry Metadata) bool { return entry.Name == CompressionMetadataName })
	if position < 0 {
		return nil
	}
	var w wireCompression
	complete, err := flat.NewDecoder(m.Metadata[position].Data).DecodeRoot(&w)
	switch {
	case err != nil:
		return wrapDecodeError(fmt.Errorf("%s: %w", CompressionMetadataName, err))
	case !complete || w.Version > maxCompressionVersion:
		return Unsupportedf("%s of version %d is newer than tflrun", CompressionMetadataName, w.Version)
	case len(w.Subgraphs) > len(m.Subgraphs):
		return Invalidf("%s describes %d subgraphs, but the model has %d", CompressionMetadataName, len(w.Subgraphs), len(m.Subgraphs))
	}
	budgetBytes := min(maxDecodedBytes, maxCompressionRatio*int64(len(p.data)))
	for graphIndex, graph := range w.Subgraphs {
		tensors := m.Subgraphs[graphIndex].Tensors
		for _, entry := range graph.Tensors {
			if !isInRange(entry.Tensor, len(tensors)) {
				return wrapSubgraphError(graphIndex, Invalidf("%s lists tensor %d of %d", CompressionMetadataName, entry.Tensor, len(tensors)))
			}
			t := tensors[entry.Tensor]
			indices := p.getBuffer(p.wire.Subgraphs[graphIndex].Tensors[entry.Tensor].Buffer)
			if err := decodeTensor(t, indices, p.getBuffer(entry.ValueBuffer), int(entry.IndexBits), budgetBytes); err != nil {
				return wrapTensorError(graphIndex, entry.Tensor, t.Name, err)
			}
			budgetBytes -= int64(len(t.Data))
		}
	}
	return nil
}

// getBuffer returns nil if index is out of range.
func (p *parser) getBuffer(index int) []byte {
	if !isInRange(index, len(p.wire.Buffers)) {
		return nil
	}
	return p.wire.Buffers[index].Data
}

func decodeTensor(t *Tensor, indices, values []byte, indexBits int, budgetBytes int64) error {
	size, isDense := t.computeDenseBytes()
	switch {
	case !isDense || t.Type.Size() == 0 || t.Data == nil:
		return Invalidf("%s lists a %v%.200v tensor that is not a dense constant of byte-aligned elements", CompressionMetadataName, t.Type, t.Shape)
	case int64(size) > budgetBytes:
		return Unsupportedf("the compressed weights exceed %d bytes or %d times the file size when decoded", maxDecodedBytes, maxCompressionRatio)
	}
	layout := decompress.Layout{ElementBytes: t.Type.Size(), ChannelCount: 1, ChannelStride: 1}
	if q := t.Quantization; q != nil && len(q.Scales) > 1 {
		if err := t.validateScales(); err != nil {
			return err
		}
		layout.ChannelCount = len(q.Scales)
		layout.ChannelStride = t.Shape[q.Axis+1:].Elements()
	}
	lut := decompress.LUT{Layout: layout, IndexBits: indexBits, Values: values, ValuesPerChannel: len(values) / layout.ElementBytes / layout.ChannelCount}
	t.Data = make([]byte, size)
	t.WasCompressed = true
	if err := lut.Decode(t.Data, indices); err != nil {
		return Invalidf("the compressed weights are damaged: %v", err)
	}
	return nil
}
