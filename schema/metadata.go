package schema

import (
	"slices"

	"github.com/tflrun/tflrun/schema/internal/flat"
)

// TensorMetadata is the entry for one input or output in a model's TFLITE_METADATA. Every field is optional.
type TensorMetadata struct {
	Name, Description string
	// Mean and Std normalize a raw value x to (x - mean) / std, before any quantization. Each has one entry, or one for
	// each channel.
	Mean, Std []float32
	// AxisLabels names the embedded file that labels each position along the last axis, as of a classifier's scores.
	AxisLabels string
	// ValueLabels names the embedded file that the values index, as a detector's classes do.
	ValueLabels string
	// Audio is nil unless the tensor holds a waveform.
	Audio *AudioProperties
	// Boxes is nil unless the tensor holds bounding boxes.
	Boxes *BoxProperties
}

// AudioProperties describes a waveform whose channels are interleaved. A field that is not specified is 0.
type AudioProperties struct {
	SampleRate   uint32 `slot:"0"`
	ChannelCount uint32 `slot:"1"`
}

// BoxProperties describes the four values of a bounding box.
type BoxProperties struct {
	// Order holds the index in the tensor of each value that Format lists. It is empty for 0, 1, 2, 3.
	Order  []uint32  `slot:"0"`
	Format BoxFormat `slot:"1"`
	// IsInPixels reports coordinates in pixels of the input tensor, instead of fractions of its size.
	IsInPixels bool `slot:"2"`
}

// BoxFormat is the meaning of a bounding box's four values. The zero value is unspecified.
type BoxFormat uint8

// The formats of bounding boxes.
const (
	BoxBoundaries BoxFormat = 1 // left, top, right, bottom
	BoxUpperLeft  BoxFormat = 2 // left, top, width, height
	BoxCenter     BoxFormat = 3 // the center's x and y, width, height
)

const (
	modelMetadataName       = "TFLITE_METADATA"
	modelMetadataIdentifier = "M001"
	normalizationMember     = 1
	boxPropertiesMember     = 3
	audioPropertiesMember   = 4
	axisLabelsKind          = 2
	valueLabelsKind         = 3
)

type wireModelMetadata struct {
	Subgraphs []wireSubgraphMetadata `slot:"3"`
}

type wireSubgraphMetadata struct {
	Inputs  []wireTensorMetadata `slot:"2"`
	Outputs []wireTensorMetadata `slot:"3"`
}

type wireTensorMetadata struct {
	Name         string               `slot:"0"`
	Description  string               `slot:"1"`
	Content      *wireContent         `slot:"3"`
	ProcessUnits []wireProcessUnit    `slot:"4"`
	Files        []wireAssociatedFile `slot:"6"`
}

type wireContent struct {
	Properties flat.Union `slot:"0"`
}

type wireProcessUnit struct {
	Options flat.Union `slot:"0"`
}

type wireNormalization struct {
	Mean []float32 `slot:"0"`
	Std  []float32 `slot:"1"`
}

type wireAssociatedFile struct {
	Name string `slot:"0"`
	Kind uint8  `slot:"2"`
}

// TensorMetadata returns the metadata of a subgraph's inputs and outputs, keyed by tensor index. The map is empty if the model
// has no TFLITE_METADATA.
func (m *Model) TensorMetadata(subgraph int) (map[int]TensorMetadata, error) {
	byTensor := map[int]TensorMetadata{}
	index := slices.IndexFunc(m.Metadata, func(entry Metadata) bool { return entry.Name == modelMetadataName })
	// Some models keep other data under the same name.
	if index < 0 || readIdentifier(m.Metadata[index].Data) != modelMetadataIdentifier {
		return byTensor, nil
	}
	decoder := flat.NewDecoder(m.Metadata[index].Data)
	var wire wireModelMetadata
	if _, err := decoder.DecodeRoot(&wire); err != nil {
		return nil, Invalidf("%s is damaged: %v", modelMetadataName, err)
	}
	if !isInRange(subgraph, min(len(wire.Subgraphs), len(m.Subgraphs))) {
		return byTensor, nil
	}
	graph, graphMetadata := m.Subgraphs[subgraph], wire.Subgraphs[subgraph]
	for _, list := range []struct {
		tensors []int
		entries []wireTensorMetadata
	}{{graph.Outputs, graphMetadata.Outputs}, {graph.Inputs, graphMetadata.Inputs}} {
		// Entries match tensors by position alone, so a list of another length describes some other graph.
		if len(list.entries) != len(list.tensors) {
			continue
		}
		for i, entry := range list.entries {
			metadata, err := entry.decode(decoder)
			if err != nil {
				return nil, Invalidf("%s is damaged: %v", modelMetadataName, err)
			}
			byTensor[list.tensors[i]] = metadata
		}
	}
	return byTensor, nil
}

func (w *wireTensorMetadata) decode(decoder *flat.Decoder) (TensorMetadata, error) {
	metadata := TensorMetadata{Name: w.Name, Description: w.Description}
	// Later files of a kind are translations, so the first takes precedence.
	for _, file := range slices.Backward(w.Files) {
		switch file.Kind {
		case axisLabelsKind:
			metadata.AxisLabels = file.Name
		case valueLabelsKind:
			metadata.ValueLabels = file.Name
		}
	}
	if w.Content != nil {
		if err := w.Content.decode(decoder, &metadata); err != nil {
			return metadata, err
		}
	}
	for _, unit := range w.ProcessUnits {
		if unit.Options.Member == normalizationMember {
			var normalization wireNormalization
			_, err := decoder.DecodeUnion(unit.Options, &normalization)
			metadata.Mean, metadata.Std = normalization.Mean, normalization.Std
			return metadata, err
		}
	}
	return metadata, nil
}

func (w *wireContent) decode(decoder *flat.Decoder, metadata *TensorMetadata) (err error) {
	switch w.Properties.Member {
	case boxPropertiesMember:
		metadata.Boxes = &BoxProperties{}
		_, err = decoder.DecodeUnion(w.Properties, metadata.Boxes)
	case audioPropertiesMember:
		metadata.Audio = &AudioProperties{}
		_, err = decoder.DecodeUnion(w.Properties, metadata.Audio)
	}
	return err
}
