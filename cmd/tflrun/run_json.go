package main

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/run"
	"github.com/tflrun/tflrun/schema"
)

// jsonReport streams one document, with a line for each sample.
type jsonReport struct {
	*runCommand
	model   *interp.Model
	set     *inputs.Set
	outputs []outputFormatter
}

type outputJSON struct {
	Name       string    `json:"name"`
	Type       string    `json:"dtype"`
	Scales     []float32 `json:"scales,omitempty"`
	ZeroPoints []int64   `json:"zero_points,omitempty"`
}

type classJSON struct {
	Index int       `json:"index"`
	Label string    `json:"label,omitempty"`
	Score jsonFloat `json:"score"`
}

func newClassJSON(class run.Class) classJSON {
	return classJSON{Index: class.Index, Label: class.Label, Score: jsonFloat(class.Score)}
}

type detectionJSON struct {
	classJSON
	Box run.Box `json:"box"`
}

// encodeJSON encodes values that hold only strings, integers, finite floats and jsonFloats, which cannot fail.
func encodeJSON(value any) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}

// appendPrologue starts the document. It is printed with the first sample, so that a run that fails at once prints nothing.
func (j *jsonReport) appendPrologue(buffer []byte) []byte {
	outputs := []outputJSON{}
	for _, output := range j.outputs {
		described := outputJSON{Name: output.name(), Type: output.Type.String()}
		if q := output.Quantization; q != nil {
			described.Scales, described.ZeroPoints = q.Scales, q.ZeroPoints
		}
		outputs = append(outputs, described)
	}
	return fmt.Appendf(buffer, "{\n\"numerics\": %s,\n\"isa\": %s,\n\"dequantized\": %t,\n\"outputs\": %s,\n\"steps\": [",
		encodeJSON(j.model.Numerics()), encodeJSON(j.model.ISA()), j.options.Dequantize, encodeJSON(outputs))
}

// appendSample writes the object's keys itself, since encoding/json would copy the text of large tensors twice more.
func (j *jsonReport) appendSample(buffer []byte, sample *inputs.Sample, it *interp.Interpreter) (_ []byte, err error) {
	if sample.Index == 0 {
		buffer = j.appendPrologue(buffer)
	} else {
		buffer = append(buffer, ',')
	}
	buffer = fmt.Appendf(buffer, "\n{\"step\":%d", sample.Index)
	if sample.File != "" {
		buffer = fmt.Appendf(buffer, `,"file":%s`, encodeJSON(sample.File))
	}
	if window := sample.AudioWindow(); window != nil {
		buffer = fmt.Appendf(buffer, `,"start_time":%s,"end_time":%s`, encodeJSON(window.Start), encodeJSON(window.End))
	}
	if decoder := j.options.Draw.Decoder; decoder != nil {
		detections, err := decoder.ReadSampleDetections(sample, it, j.options.Draw.MinScore)
		if err != nil {
			return nil, err
		}
		converted := make([]detectionJSON, len(detections))
		for i, detection := range detections {
			converted[i] = detectionJSON{newClassJSON(detection.Class), detection.Box}
		}
		buffer = fmt.Appendf(buffer, `,"detections":%s`, encodeJSON(converted))
	}
	buffer = append(buffer, `,"outputs":[`...)
	for position := range j.outputs {
		if position > 0 {
			buffer = append(buffer, ',')
		}
		if buffer, err = j.appendTensor(buffer, &j.outputs[position], it.Output(position)); err != nil {
			return nil, err
		}
	}
	return append(buffer, "]}"...), nil
}

func (j *jsonReport) appendTensor(buffer []byte, output *outputFormatter, t *interp.Tensor) ([]byte, error) {
	buffer = fmt.Appendf(buffer, `{"shape":%s`, encodeJSON(append([]int{}, t.Shape()...)))
	if output.topCount > 0 {
		_, scores, err := readDequantized(t)
		if err != nil {
			return nil, err
		}
		var rows [][]classJSON
		for _, classes := range output.findTopRows(t.Shape(), scores) {
			row := make([]classJSON, len(classes))
			for i, class := range classes {
				row[i] = newClassJSON(class)
			}
			rows = append(rows, row)
		}
		if rows != nil {
			buffer = fmt.Appendf(buffer, `,"top":%s`, encodeJSON(rows))
		}
	}
	if j.options.OutputDirectory == "" && t.Type() == schema.String {
		buffer, err := appendJSONStrings(append(buffer, `,"values":`...), t)
		return append(buffer, '}'), err
	}
	if j.options.OutputDirectory == "" {
		values, err := readValues(t, j.options.Dequantize)
		if err != nil {
			return nil, err
		}
		if buffer, err = appendJSONValues(append(buffer, `,"values":`...), values); err != nil {
			return nil, err
		}
	}
	return append(buffer, '}'), nil
}

// appendJSONValues appends a JSON array. It grows buffer only within the process memory limit.
func appendJSONValues(buffer []byte, values numbers.List) ([]byte, error) {
	// maxValueBytes bounds a comma and the longest number, a float64.
	const maxValueBytes = 32
	buffer = append(buffer, '[')
	for i := range values.Len() {
		if cap(buffer)-len(buffer) < maxValueBytes {
			// From a few KiB up, append grows a slice by a quarter.
			if err := memlimit.Allocate(int64(cap(buffer))*5/4, func() { buffer = slices.Grow(buffer, maxValueBytes) }); err != nil {
				return nil, err
			}
		}
		if i > 0 {
			buffer = append(buffer, ',')
		}
		buffer = values.Append(buffer, i, text.AppendJSONFloat)
	}
	return append(buffer, ']'), nil
}

func (j *jsonReport) printSuccess(files []string) {
	if j.set.Len() == 0 {
		j.print(j.appendPrologue(nil))
	}
	j.print(fmt.Appendf(nil, "\n],\n\"files\": %s\n}\n", encodeJSON(append([]string{}, files...))))
}

func (j *jsonReport) printFailure(err error) {
	j.print(fmt.Appendf(nil, "\n],\n\"error\": %s\n}\n", encodeJSON(err.Error())))
}
