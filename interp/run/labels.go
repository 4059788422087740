package run

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/classes"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

const (
	maxLabelCount = 1 << 22
	maxLabelBytes = 64 << 10
)

// Labels holds class names by class index.
type Labels []string

// Lookup returns the label of a class, or "" if index is out of range.
func (l Labels) Lookup(index int) string {
	if index < 0 || index >= len(l) {
		return ""
	}
	return l[index]
}

// Output describes one output of a model, with its labels.
type Output struct {
	interp.TensorInfo
	// ClassCount is the length of the last axis if the output has the shape of class scores, and otherwise 0.
	ClassCount int
	// IsClassifier reports that the output has AxisLabels, or is the result of a softmax over several classes.
	IsClassifier bool
	// AxisLabels names the indices of the last axis. ValueLabels names the values, as for a detector's classes.
	// Either may be nil.
	AxisLabels, ValueLabels Labels
	// DetectionRole is 0 unless the model is an object detector, and this is one of the outputs that a DetectionDecoder reads.
	DetectionRole DetectionRole
	detector      *detectorLayout
}

// DescribeOutputs describes a model's outputs with the labels in labelFile, one per line, or, if labelFile is empty,
// with those that the model embeds. Unreadable embedded labels are reported in notes, since the model runs without them.
func DescribeOutputs(model *interp.Model, labelFile string) (outputs []Output, notes []string, err error) {
	fileLabels, err := readLabelFile(labelFile)
	if err != nil {
		return nil, nil, err
	}
	addNote := func(err error) {
		if err != nil {
			notes = append(notes, "no labels: "+err.Error())
		}
	}
	parsed := model.Schema()
	metadata, err := parsed.TensorMetadata(model.Subgraph())
	addNote(err)
	detector := findDetectorLayout(model, metadata)
	for position, info := range model.Outputs() {
		output := Output{TensorInfo: info, AxisLabels: fileLabels, DetectionRole: detector.getRole(position), detector: detector}
		if output.DetectionRole == 0 {
			output.ClassCount = classes.Count(info)
		}
		if fileLabels == nil {
			output.AxisLabels, err = readEmbeddedLabels(parsed, metadata[info.Index].AxisLabels)
			addNote(err)
			output.ValueLabels, err = readEmbeddedLabels(parsed, metadata[info.Index].ValueLabels)
			addNote(err)
		} else if metadata[info.Index].ValueLabels != "" {
			output.ValueLabels = fileLabels
		}
		if fileLabels != nil && output.DetectionRole == DetectionClasses {
			if output.ValueLabels, err = detector.matchLabels(fileLabels); err != nil {
				return nil, notes, fmt.Errorf("%s: %w", labelFile, err)
			}
		}
		if len(output.AxisLabels) != output.ClassCount || output.DetectionRole != 0 {
			output.AxisLabels = nil
		}
		output.IsClassifier = output.AxisLabels != nil ||
			output.ClassCount > 1 && classes.IsProbabilityTensor(parsed.Subgraphs[model.Subgraph()], info.Index)
		outputs = append(outputs, output)
	}
	hasLabels := func(o Output) bool { return o.AxisLabels != nil || o.ValueLabels != nil }
	if fileLabels != nil && !slices.ContainsFunc(outputs, hasLabels) {
		return nil, notes, newLabelCountError(labelFile, len(fileLabels), outputs)
	}
	return outputs, notes, nil
}

func newLabelCountError(labelFile string, labelCount int, outputs []Output) error {
	var classCounts []int
	for _, output := range outputs {
		if output.ClassCount > 0 {
			classCounts = append(classCounts, output.ClassCount)
		}
	}
	hint := ""
	switch {
	case len(classCounts) == 0:
		return fmt.Errorf("%s: no output of the model is a list of class scores", labelFile)
	case slices.Contains(classCounts, labelCount+1):
		hint = "; if class 0 is the background, add a first line for it"
	case slices.Contains(classCounts, labelCount-1):
		hint = "; if the first line is a header or the background, remove it"
	}
	return fmt.Errorf("%s has %d labels, but the model scores %s classes%s", labelFile, labelCount, strings.Trim(fmt.Sprint(classCounts), "[]"), hint)
}

// readLabelFile returns nil for an empty path.
func readLabelFile(path string) (Labels, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	labels, err := readLabels(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return labels, nil
}

// readEmbeddedLabels returns nil for an empty name.
func readEmbeddedLabels(model *schema.Model, name string) (Labels, error) {
	if name == "" {
		return nil, nil
	}
	content, err := model.ReadEmbeddedFile(name)
	if err != nil {
		return nil, err
	}
	return readLabels(bytes.NewReader(content))
}

// readLabels reads one label per line. An empty line is a class without a name, except at the end of the file.
func readLabels(r io.Reader) (Labels, error) {
	labels, labelCount := Labels{}, 0
	lines := text.NewLineScanner(io.LimitReader(r, schema.MaxEmbeddedFileBytes), maxLabelBytes)
	for lines.Scan() {
		label := strings.TrimSpace(lines.Text())
		labels = append(labels, label)
		if label != "" {
			labelCount = len(labels)
		}
		if len(labels) > maxLabelCount {
			return nil, fmt.Errorf("the label count exceeds the limit of %d", maxLabelCount)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("label %d: %w", len(labels)+1, err)
	}
	return labels[:labelCount], nil
}

// Class is a class with its score.
type Class struct {
	Index int `json:"index"`
	// Label is empty if the model has no label for the class.
	Label string  `json:"label,omitempty"`
	Score float32 `json:"score"`
}

// FindTopClasses returns the top count classes of one row of scores, in descending order. Equal scores are ordered by
// index, and NaN comes last.
func (o *Output) FindTopClasses(scores []float32, count int) (top []Class) {
	for index, score := range scores {
		rank := len(top)
		for rank > 0 && cmp.Less(top[rank-1].Score, score) {
			rank--
		}
		if rank < count {
			top = slices.Insert(top[:min(len(top), count-1)], rank, Class{Index: index, Label: o.AxisLabels.Lookup(index), Score: score})
		}
	}
	return top
}

// ReadTopClasses is FindTopClasses for the dequantized values of tensor, which must hold the scores of one item.
func (o *Output) ReadTopClasses(tensor *interp.Tensor, count int) ([]Class, error) {
	scores, err := tensor.Floats(nil)
	if err != nil {
		return nil, err
	}
	if shape := tensor.Shape(); len(shape) == 0 || shape[len(shape)-1] != len(scores) {
		return nil, fmt.Errorf("output %q has shape %v, which is not the class scores of one item", tensor.Name(), shape)
	}
	return o.FindTopClasses(scores, count), nil
}

// FindClassifierOutput returns the position of a classifier's scores: the only output that is known to be a classifier's
// or, if there is none, the only one with the shape of class scores.
func FindClassifierOutput(outputs []Output) (position int, err error) {
	hasClassifier := slices.ContainsFunc(outputs, func(o Output) bool { return o.IsClassifier })
	var positions []int
	for position, output := range outputs {
		if output.IsClassifier || !hasClassifier && output.ClassCount > 0 {
			positions = append(positions, position)
		}
	}
	switch len(positions) {
	case 0:
		return 0, errors.New("no output of the model is a list of class scores")
	case 1:
		return positions[0], nil
	}
	return 0, fmt.Errorf("the class scores are ambiguous: outputs %v could each hold them", positions)
}
