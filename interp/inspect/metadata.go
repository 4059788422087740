package inspect

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/schema"
)

// TensorMetadata holds the signature name and the TFLITE_METADATA entry of an input or output.
type TensorMetadata struct {
	SignatureName string `json:"signature_name,omitempty"`
	Description   string `json:"description,omitempty"`
	// Mean and Std normalize a raw value x to (x - mean) / std.
	Mean []float32 `json:"mean,omitempty"`
	Std  []float32 `json:"std,omitempty"`
	// Labels names the embedded file of labels.
	Labels string `json:"labels,omitempty"`
}

// Blob is a metadata entry or an embedded file.
type Blob struct {
	Name  string `json:"name"`
	Bytes int    `json:"bytes"`
	// Lines counts the lines of text, and Head holds the first few. Both are empty for binary content.
	Lines int      `json:"lines,omitempty"`
	Head  []string `json:"head,omitempty"`
}

const (
	headLineCount    = 5
	maxHeadLineRunes = 200
	// maxFileCount and maxDecompressedBytes bound the work on embedded files.
	maxFileCount         = 1000
	maxDecompressedBytes = 256 << 20
)

func describeBlob(name string, content []byte) Blob {
	blob := Blob{Name: name, Bytes: len(content)}
	lines := text.NewLineScanner(bytes.NewReader(bytes.TrimRight(content, "\x00")), len(content)+2)
	for lines.Scan() {
		line := lines.Text()
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' }) {
			return Blob{Name: name, Bytes: len(content)}
		}
		blob.Lines++
		if blob.Lines <= headLineCount {
			runes := []rune(line[:min(len(line), utf8.UTFMax*maxHeadLineRunes)])
			blob.Head = append(blob.Head, string(runes[:min(len(runes), maxHeadLineRunes)]))
		}
	}
	return blob
}

func (r *Report) addBlobs(parsed *schema.Model) {
	r.Metadata, r.Files = []Blob{}, []Blob{}
	totalBytes := 0
	for _, entry := range parsed.Metadata {
		blob := Blob{Name: entry.Name, Bytes: len(entry.Data)}
		totalBytes += len(entry.Data)
		if totalBytes <= maxDecompressedBytes {
			blob = describeBlob(entry.Name, entry.Data)
		}
		r.Metadata = append(r.Metadata, blob)
	}
	names, err := parsed.EmbeddedFiles()
	r.addNote(err)
	for i, name := range names {
		if i == maxFileCount || totalBytes > maxDecompressedBytes {
			r.Notes = append(r.Notes, "the remaining embedded files are too many or too large to list")
			return
		}
		content, err := parsed.ReadEmbeddedFile(name)
		totalBytes += len(content)
		if err != nil {
			totalBytes += schema.MaxEmbeddedFileBytes // Decompression may have failed only at the end of the file.
		}
		r.addNote(err)
		r.Files = append(r.Files, describeBlob(name, content))
	}
}

func (r *Report) addNote(err error) {
	if err != nil {
		r.Notes = append(r.Notes, err.Error())
	}
}

func isNonFinite(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }

// addInputsAndOutputs describes the inputs and outputs of the entry point.
func (r *Report) addInputsAndOutputs(parsed *schema.Model, entry int) {
	metadataByTensor, err := parsed.TensorMetadata(entry)
	r.addNote(err)
	var signature Signature
	i := slices.IndexFunc(r.Signatures, func(s Signature) bool { return s.Subgraph == entry })
	if i >= 0 {
		signature = r.Signatures[i]
	}
	graph := &r.Subgraphs[entry]
	describe := func(indices []int, namedTensors []NamedTensor) []Tensor {
		names := map[int]string{}
		for _, namedTensor := range namedTensors {
			names[namedTensor.Tensor] = namedTensor.Name
		}
		tensors := make([]Tensor, len(indices))
		for i, index := range indices {
			u := metadataByTensor[index]
			if slices.ContainsFunc(slices.Concat(u.Mean, u.Std), isNonFinite) {
				u.Mean, u.Std = nil, nil
				r.Notes = append(r.Notes, "the metadata has a mean or std that is not finite")
			}
			tensors[i] = graph.Tensors[index]
			tensors[i].TensorMetadata = &TensorMetadata{
				SignatureName: names[index], Description: u.Description, Mean: u.Mean, Std: u.Std, Labels: u.AxisLabels,
			}
			if u.ValueLabels != "" {
				tensors[i].Labels = u.ValueLabels
			}
		}
		return tensors
	}
	r.Inputs, r.Outputs = describe(graph.Inputs, signature.Inputs), describe(graph.Outputs, signature.Outputs)
}
