package bundle

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/internal/flat"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func buildModelBytes(text string) string { return "\x10\x00\x00\x00TFL3" + text }

// buildZip returns an archive of alternating names and contents, after two zero bytes as in MediaPipe's files.
func buildZip(method uint16, namesAndContents ...string) []byte {
	buffer := bytes.NewBuffer([]byte{0, 0})
	archive := zip.NewWriter(buffer)
	archive.SetOffset(2)
	for pair := range slices.Chunk(namesAndContents, 2) {
		must(io.WriteString(must(archive.CreateHeader(&zip.FileHeader{Name: pair[0], Method: method})), pair[1]))
	}
	must(0, archive.Close())
	return buffer.Bytes()
}

func buildLitertlm() []byte {
	const sectionStart = 1024
	var sections []wireSection
	var contents []byte
	addSection := func(sectionType uint8, modelType, content string) {
		begin := uint64(sectionStart + len(contents))
		items := []wireItem{{Key: "model_type", Value: flat.Union{Member: stringMember, Value: &wireString{modelType}}}}
		sections = append(sections, wireSection{Items: items, Begin: begin, End: begin + uint64(len(content)), Type: sectionType})
		contents = append(contents, content...)
	}
	addSection(4, "", "vocabulary")
	addSection(sectionModel, "tf_lite_embedder", buildModelBytes("embedder"))
	addSection(sectionModel, "tf_lite_prefill_decode", buildModelBytes("decoder"))
	addSection(sectionWeights, "tf_lite_prefill_decode", "weights")
	header := must(flat.Encode(&wireHeader{Sections: &wireSectionList{sections}}, "NONE", 0))
	preamble := litertlmPreamble{Magic: [8]byte([]byte(litertlmMagic)), Major: 1, HeaderEnd: uint64(32 + len(header))}
	file := append(must(binary.Append(nil, binary.LittleEndian, preamble)), header...)
	return slices.Concat(file, make([]byte, sectionStart-len(file)), contents)
}

func openBytes(file []byte) (*Bundle, error) { return Open(bytes.NewReader(file), int64(len(file))) }

func readEntry(e Entry) (string, error) {
	if e.Stored() != nil {
		content, err := io.ReadAll(e.Stored())
		return string(content), err
	}
	content := make([]byte, e.Bytes)
	err := e.Decompress(content)
	return string(content), err
}

func buildTask() []byte {
	nested := buildZip(zip.Deflate, "detector.tflite", buildModelBytes("detector"))
	return buildZip(zip.Store, "TF_LITE_PREFILL_DECODE", buildModelBytes("decoder"), "labels.txt", "a\nb", "hand.task", string(nested))
}

func TestFindModelReadsSelectedModel(t *testing.T) {
	for _, c := range []struct {
		file           []byte
		name, expected string
	}{
		{buildLitertlm(), "tf_lite_embedder", "embedder"},
		{buildLitertlm(), "prefill_decode", "decoder"},
		{buildLitertlm(), "", ""},
		{buildTask(), "prefill_decode", "decoder"},
		{buildTask(), "hand.task/detector", "detector"},
		{buildTask(), "labels.txt", ""},
		{buildZip(zip.Store, "labels.txt", "a", "only.tflite", buildModelBytes("only")), "", "only"},
	} {
		entry, ok := must(openBytes(c.file)).FindModel(c.name)
		if ok != (c.expected != "") || ok && must(readEntry(entry)) != buildModelBytes(c.expected) {
			t.Errorf("FindModel(%q) returned %q and %v, expected the model %q", c.name, entry.Name, ok, c.expected)
		}
	}
}

func TestFindExternalFileResolvesWeightSections(t *testing.T) {
	b := must(openBytes(buildLitertlm()))
	embedder, decoder := b.Models()[0], b.Models()[1]
	own, hasOwn := b.FindExternalFile(decoder, "tflite_weights")
	shared, hasShared := b.FindExternalFile(embedder, "tflite_weights:tf_lite_prefill_decode")
	_, hasMissing := b.FindExternalFile(embedder, "tflite_weights")
	if !hasOwn || !hasShared || hasMissing || own.Name != shared.Name || must(readEntry(own)) != "weights" {
		t.Errorf("found %q (%v), %q (%v) and %v, expected the decoder's weights twice and then nothing", own.Name, hasOwn, shared.Name, hasShared, hasMissing)
	}
}

func TestDamagedBundlesGiveModelErrors(t *testing.T) {
	for _, file := range [][]byte{buildLitertlm(), buildTask()} {
		for offset := range file {
			damaged := bytes.Clone(file)
			damaged[offset] ^= 0xff
			if _, err := openBytes(damaged); err != nil && !errors.Is(err, schema.ErrInvalidModel) && !errors.Is(err, schema.ErrUnsupported) {
				t.Fatalf("byte %d inverted: the error %q has no kind", offset, err)
			}
			if b, err := openBytes(file[:offset]); b != nil || offset >= 16 && !errors.Is(err, schema.ErrInvalidModel) {
				t.Fatalf("truncated to %d bytes: the error is %v, expected an invalid model", offset, err)
			}
		}
	}
}
