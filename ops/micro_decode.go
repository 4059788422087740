package ops

import (
	"github.com/tflrun/tflrun/internal/decompress"
	"github.com/tflrun/tflrun/schema"
)

// Decode expands the weights that TFLite Micro's compressor has encoded. Each output has two constant inputs: the encoded
// elements, and the ancillary data, which is a header followed by a table.
var Decode = &Operator{
	Code: schema.OpCustom, CustomName: "TFLM_DECODE", Inputs: 2, OptionalInputs: Variadic, Outputs: Variadic, Prepare: prepareDecode,
	Notes: "lookup tables, Huffman codes and pruning",
}

// The byte offsets in the header of the ancillary data.
const (
	decodeMethodOffset        = 0
	decodeHeaderVersionOffset = 1
	decodeMethodVersionOffset = 4
	decodeParametersOffset    = 5
	decodeTableStrideOffset   = 6
	decodeHeaderBytes         = 16
)

// The compression methods.
const (
	decodeLUT = iota
	decodeHuffman
	decodePruning
)

// decodeFunc fills dst from the encoded elements.
type decodeFunc func(dst, encoded []byte) error

func prepareDecode(n *Node) (Eval, error) {
	if len(n.Inputs) != 2*len(n.Outputs) {
		return nil, schema.Invalidf("input count is %d, expected two for each of the %d outputs", len(n.Inputs), len(n.Outputs))
	}
	decoders := make([]decodeFunc, len(n.Outputs))
	for i, out := range n.Outputs {
		encoded, ancillary := n.Inputs[2*i], n.Inputs[2*i+1]
		if !encoded.IsConstant() || !ancillary.IsConstant() {
			return nil, schema.Invalidf("tensors %q and %q must be constants", encoded.Name, ancillary.Name)
		}
		var err error
		if decoders[i], err = newDecodeFunc(ancillary, out); err != nil {
			return nil, err
		}
	}
	outputs := n.Outputs
	return func(f *Frame) error {
		for i, decode := range decoders {
			if err := decode(f.Out[i], f.In[2*i]); err != nil {
				return schema.Invalidf("the compressed weights of tensor %q are damaged: %v", outputs[i].Name, err)
			}
		}
		return nil
	}, nil
}

func newDecodeFunc(ancillary, out *Tensor) (decodeFunc, error) {
	if len(ancillary.Data) < decodeHeaderBytes {
		return nil, schema.Invalidf("tensor %q has %d bytes, but its header takes %d", ancillary.Name, len(ancillary.Data), decodeHeaderBytes)
	}
	header, table := ancillary.Data[:decodeHeaderBytes], ancillary.Data[decodeHeaderBytes:]
	method, parameters := header[decodeMethodOffset], int(header[decodeParametersOffset])
	if method > decodePruning {
		return nil, schema.Unsupportedf("tensor %q names the decode type %d, which is not supported", ancillary.Name, method)
	}
	if header[decodeHeaderVersionOffset] != 1 || header[decodeMethodVersionOffset] != 1 {
		return nil, schema.Unsupportedf("tensor %q has the format versions %d and %d; only 1 is supported",
			ancillary.Name, header[decodeHeaderVersionOffset], header[decodeMethodVersionOffset])
	}
	layout := decompress.Layout{ElementBytes: out.Type.Size(), ChannelCount: 1, ChannelStride: 1}
	zeroPoints := []int64{int64(out.ZeroPoint())}
	if q := out.Quantization; q != nil && len(q.Scales) > 1 {
		layout.ChannelCount = len(q.Scales)
		layout.ChannelStride = out.Shape[q.Axis+1:].Elements()
		zeroPoints = q.ZeroPoints
	}
	const decodedTypes = Float32 | Bool | Int8 | Int16 | Int32 | Int64
	switch method {
	case decodeLUT:
		lut := decompress.LUT{Layout: layout, IndexBits: parameters & 7, Values: table, ValuesPerChannel: int(header[decodeTableStrideOffset])}
		return lut.Decode, out.WantType(decodedTypes)
	case decodePruning:
		return decompress.Pruning{Layout: layout, Values: table, ZeroPoints: zeroPoints}.Decode, out.WantType(decodedTypes)
	}
	huffman := decompress.Huffman{ElementBytes: layout.ElementBytes, EntryBytes: 2, Tables: table, RootIndexBits: parameters>>4 + 1}
	if parameters&1 == 0 {
		return huffman.Decode, out.WantType(Int8)
	}
	huffman.EntryBytes = 4
	return huffman.Decode, out.WantType(Int8 | Int16)
}
