package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/run"
)

// textReport prints several lines for each output of a single sample, or one line for each output of several samples.
type textReport struct {
	*runCommand
	set     *inputs.Set
	outputs []outputFormatter
}

func (t *textReport) appendSample(buffer []byte, sample *inputs.Sample, it *interp.Interpreter) ([]byte, error) {
	brief := t.set.Len() > 1 || sample.File != ""
	if brief && sample.Index == 0 {
		for position, output := range t.outputs {
			if output.DetectionRole == 0 {
				buffer = append(buffer, output.formatHeader(position, it.Output(position).Shape())...)
			}
		}
	}
	if brief && t.options.OutputDirectory != "" {
		return buffer, nil
	}
	for position, output := range t.outputs {
		if output.DetectionRole != 0 {
			continue
		}
		tensor := it.Output(position)
		lines, err := output.summarizeTensor(tensor, brief)
		if err != nil {
			return nil, err
		}
		if !brief {
			buffer = fmt.Appendf(buffer, "%s  %s\n", output.formatHeader(position, tensor.Shape()), strings.Join(lines, "\n  "))
			continue
		}
		prefix := formatPrintable("%s", run.DescribeSample(sample))
		if len(t.outputs) > 1 {
			prefix += fmt.Sprintf(", output %d", position)
		}
		for _, line := range lines {
			buffer = fmt.Appendf(buffer, "%s: %s\n", prefix, line)
		}
	}
	if t.options.Draw.Decoder != nil {
		return t.appendDetections(buffer, sample, it, brief)
	}
	return buffer, nil
}

func (t *textReport) printSuccess(files []string) {
	if t.set.Len() == 0 {
		t.notef("the inputs hold no steps")
	}
	// A dump has hundreds of files, so tensors and drawn images are only counted.
	tensorCount, imageCount := 0, 0
	for _, file := range files {
		name := filepath.Base(file)
		switch {
		case file == t.options.Draw.Path || strings.HasPrefix(name, "output_"):
			t.notef("wrote %s", file)
		case strings.HasPrefix(name, "tensor_"):
			tensorCount++
		default:
			imageCount++
		}
	}
	if imageCount > 0 {
		t.notef("wrote %s to %s", text.FormatCount(imageCount, "image", "images"), t.options.Draw.Path)
	}
	if t.options.DumpDirectory != "" {
		t.notef("wrote %d tensors to %s", tensorCount, t.options.DumpDirectory)
	}
}

func (*textReport) printFailure(error) {}

// appendDetections appends a table. With brief, the sample's name precedes it.
func (t *textReport) appendDetections(buffer []byte, sample *inputs.Sample, it *interp.Interpreter, brief bool) ([]byte, error) {
	detections, err := t.options.Draw.Decoder.ReadSampleDetections(sample, it, t.options.Draw.MinScore)
	if err != nil {
		return nil, err
	}
	if brief {
		buffer = append(buffer, formatPrintable("%s: ", run.DescribeSample(sample))...)
	}
	buffer = fmt.Appendf(buffer, "%s with a score of at least %g\n", text.FormatCount(len(detections), "detection", "detections"), t.options.Draw.MinScore)
	if len(detections) == 0 {
		return buffer, nil
	}
	rows := [][]any{{"", "label", "class", "score", "left", "top", "right", "bottom"}}
	for _, d := range detections {
		row := []any{"", truncateName(d.Label, maxNameWidth), d.Index, fmt.Sprintf("%.4f", d.Score)}
		for _, coordinate := range []float32{d.Box.Left, d.Box.Top, d.Box.Right, d.Box.Bottom} {
			row = append(row, fmt.Sprintf("%.1f", coordinate))
		}
		rows = append(rows, row)
	}
	return appendColumns(buffer, "<<>>>>>>", rows), nil
}
