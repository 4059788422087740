package schema

import (
	"io/fs"
	"reflect"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/schema/internal/flat"
)

// buildModelWithMetadata serializes buildTestModel with TFLITE_METADATA and an embedded label file.
func buildModelWithMetadata(t testing.TB) []byte {
	t.Helper()
	normalization := flat.Union{Member: normalizationMember, Value: &wireNormalization{[]float32{1, 2, 3}, []float32{4}}}
	usage := wireModelMetadata{[]wireSubgraphMetadata{{
		Inputs:  []wireTensorMetadata{{Name: "image", ProcessUnits: []wireProcessUnit{{normalization}}}},
		Outputs: []wireTensorMetadata{{Files: []wireAssociatedFile{{"readme", 1}, {"en.txt", axisLabelsKind}, {"fr.txt", axisLabelsKind}}}},
	}}}
	w := buildTestModel()
	w.Metadata[0].Name, w.Buffers[3].Data = modelMetadataName, mustEncode(t, &usage, modelMetadataIdentifier)
	return appendZip(t, mustEncode(t, w, tfliteIdentifier), "en.txt", []byte("cat\ndog\n"))
}

func TestTensorMetadataAndEmbeddedFiles(t *testing.T) {
	model := mustParse(t, buildModelWithMetadata(t))
	expected := map[int]TensorMetadata{
		inputTensor:  {Name: "image", Mean: []float32{1, 2, 3}, Std: []float32{4}},
		outputTensor: {AxisLabels: "en.txt"},
	}
	if actual, err := model.TensorMetadata(0); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %+v, %v", actual, err)
	}
	if labels, err := model.ReadEmbeddedFile("en.txt"); err != nil || string(labels) != "cat\ndog\n" {
		t.Errorf("got %q, %v", labels, err)
	}
	_, err := model.ReadEmbeddedFile("fr.txt")
	checkError(t, err, fs.ErrNotExist, "fr.txt")
	model.Metadata[0].Data = model.Metadata[0].Data[:20]
	_, err = model.TensorMetadata(0)
	checkError(t, err, ErrInvalidModel, "damaged")
}

func TestOversizedEmbeddedFileIsRejected(t *testing.T) {
	model := mustParse(t, appendZip(t, mustEncode(t, buildTestModel(), tfliteIdentifier), "bomb", make([]byte, MaxEmbeddedFileBytes+1)))
	_, err := model.ReadEmbeddedFile("bomb")
	checkError(t, err, ErrUnsupported, "more than 64 MiB")
}

func TestTensorMetadataOfPublishedModel(t *testing.T) {
	model := mustParse(t, readFile(t, shared.Path(t, "corpus/mobilenet_v1_float/model.tflite")))
	usages, err := model.TensorMetadata(0)
	in := usages[model.Subgraphs[0].Inputs[0]]
	if err != nil || len(in.Mean) != 1 || in.Mean[0] != 127.5 || in.Std[0] != 127.5 {
		t.Errorf("got %+v, %v", in, err)
	}
	labels, err := model.ReadEmbeddedFile(usages[model.Subgraphs[0].Outputs[0]].AxisLabels)
	if err != nil || !strings.HasPrefix(string(labels), "background\ntench\n") {
		t.Errorf("got %.30q, %v", labels, err)
	}
}

func TestContentPropertiesOfPublishedModels(t *testing.T) {
	model := mustParse(t, readFile(t, shared.Path(t, "corpus/yamnet_int8/model.tflite")))
	metadata, err := model.TensorMetadata(0)
	audio := metadata[model.Subgraphs[0].Inputs[0]].Audio
	if err != nil || !reflect.DeepEqual(audio, &AudioProperties{SampleRate: 16000, ChannelCount: 1}) {
		t.Errorf("audio properties are %+v, error %v", audio, err)
	}
	model = mustParse(t, readFile(t, shared.Path(t, "corpus/ssd_mobilenet_uint8/model.tflite")))
	metadata, err = model.TensorMetadata(0)
	boxes := metadata[model.Subgraphs[0].Outputs[0]].Boxes
	if err != nil || !reflect.DeepEqual(boxes, &BoxProperties{Order: []uint32{1, 0, 3, 2}, Format: BoxBoundaries}) {
		t.Errorf("box properties are %+v, error %v", boxes, err)
	}
}
