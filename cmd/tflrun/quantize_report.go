package main

import (
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/interp/quantize"
)

// quantizeSummary is the document of quantize --json.
type quantizeSummary struct {
	Output         string           `json:"output"`
	Recipe         quantize.Recipe  `json:"recipe"`
	InputBytes     int64            `json:"input_bytes"`
	OutputBytes    int              `json:"output_bytes"`
	SampleCount    int              `json:"calibration_steps"`
	Ranges         quantize.Ranges  `json:"ranges,omitempty"`
	QuantizedCount int              `json:"quantized"`
	FloatCount     int              `json:"float"`
	Layers         []quantize.Layer `json:"layers"`
	Corrections    []string         `json:"corrections"`
	Outputs        []outputQuality  `json:"outputs"`
	Notes          []string         `json:"notes"`
}

// outputQuality is quantize.Output in JSON, which has no infinity.
type outputQuality struct {
	Subgraph       int      `json:"subgraph"`
	Name           string   `json:"name"`
	SampleCount    int      `json:"steps"`
	SQNR           *float64 `json:"sqnr_db"`
	HeldOutSQNR    *float64 `json:"held_out_sqnr_db,omitempty"`
	WorstGroup     string   `json:"worst_group,omitempty"`
	WorstGroupSQNR *float64 `json:"worst_group_sqnr_db,omitempty"`
	Fault          string   `json:"fault,omitempty"`
}

func convertOutputs(outputs []quantize.Output) []outputQuality {
	keepFinite := func(value float64) *float64 {
		if math.IsInf(value, 0) || math.IsNaN(value) {
			return nil
		}
		return &value
	}
	converted := []outputQuality{}
	for _, o := range outputs {
		entry := outputQuality{
			Subgraph: o.Subgraph, Name: o.Name, SampleCount: o.SampleCount, SQNR: keepFinite(o.SQNR), HeldOutSQNR: keepFinite(o.HeldOutSQNR),
			WorstGroup: o.WorstGroup, Fault: o.Fault,
		}
		if o.WorstGroup != "" {
			entry.WorstGroupSQNR = keepFinite(o.WorstGroupSQNR)
		}
		converted = append(converted, entry)
	}
	return converted
}

func (q *quantizeCommand) printOutputs(outputs []quantize.Output) {
	for _, o := range outputs {
		line := fmt.Sprintf("SQNR %.1f dB on %d steps", o.SQNR, o.SampleCount)
		if !math.IsNaN(o.HeldOutSQNR) {
			line += fmt.Sprintf(", %.1f dB on those held out", o.HeldOutSQNR)
		}
		if o.WorstGroup != "" {
			line += fmt.Sprintf(", %.1f dB in %s", o.WorstGroupSQNR, o.WorstGroup)
		}
		if math.IsInf(o.SQNR, 1) {
			line = fmt.Sprintf("exact on %d steps", o.SampleCount)
		}
		if o.Fault != "" {
			line += "; destroyed"
		}
		q.printf("output %s: %s\n", o.Name, line)
	}
}

// formatRemedy returns the flags that apply a remedy.
func formatRemedy(r quantize.Remedy) string {
	var flags []string
	add := func(isSet bool, format string, args ...any) {
		if isSet {
			flags = append(flags, fmt.Sprintf(format, args...))
		}
	}
	add(r.Algorithm != "", "--algorithm %s", r.Algorithm)
	add(r.Ranges != "", "--ranges %s", r.Ranges)
	add(r.FloatInputs, "--float-inputs")
	add(r.FloatOutputs, "--float-outputs")
	add(r.MinSQNR != 0, "--min-sqnr %g", r.MinSQNR)
	add(r.MaxSize != 0, "--max-size %d", r.MaxSize)
	return strings.Join(flags, " ")
}

// reportQualityError prints the quality of the rejected model, and returns the command's error.
func (q *quantizeCommand) reportQualityError(e *quantize.QualityError) error {
	report := struct {
		Fault   string          `json:"fault"`
		Cause   string          `json:"cause,omitempty"`
		Remedy  string          `json:"remedy,omitempty"`
		Outputs []outputQuality `json:"outputs"`
	}{Fault: e.Fault, Cause: e.Cause, Outputs: convertOutputs(e.Outputs)}
	advice := ""
	if e.Remedy != nil {
		report.Remedy = formatRemedy(*e.Remedy)
		advice = "; quantize again with " + report.Remedy
	}
	if !q.json {
		q.printOutputs(e.Outputs)
	} else if err := q.printJSON(report); err != nil {
		return err
	}
	return newMismatchError("%w; nothing was written%s", e, advice)
}

// printPrecisions lists the layers of each precision, if the quantized layers have several.
func (q *quantizeCommand) printPrecisions(layers []quantize.Layer) {
	locations := map[quantize.Precision][]string{}
	for _, layer := range layers {
		if layer.Form != quantize.Float {
			locations[layer.Precision] = append(locations[layer.Precision], formatLayerLocation(layer))
		}
	}
	for _, precision := range slices.Sorted(maps.Keys(locations)) {
		if len(locations) > 1 {
			q.printf("  %s: %s\n", precision, joinLocations(locations[precision]))
		}
	}
}

func formatLayerLocation(layer quantize.Layer) string {
	if layer.Subgraph > 0 {
		return fmt.Sprintf("%d:%d", layer.Subgraph, layer.Index)
	}
	return strconv.Itoa(layer.Index)
}

func joinLocations(locations []string) string {
	const maxListedCount = 8
	if len(locations) > maxListedCount {
		return fmt.Sprintf("%s, and %d more", strings.Join(locations[:maxListedCount], ", "), len(locations)-maxListedCount)
	}
	return strings.Join(locations, ", ")
}

func (q *quantizeCommand) printReport(path string, result *quantize.Result, outputBytes int) error {
	s := quantizeSummary{
		Output: q.outputPath, Recipe: q.options.Recipe, OutputBytes: outputBytes, SampleCount: result.Steps, Ranges: result.Ranges,
		Layers: append([]quantize.Layer{}, result.Layers...), Notes: append([]string{}, result.Notes...),
		Corrections: append([]string{}, result.Corrections...), Outputs: convertOutputs(result.Outputs),
	}
	if info, err := os.Stat(path); err == nil {
		s.InputBytes = info.Size()
	}
	for _, layer := range s.Layers {
		if layer.Form == quantize.Float {
			s.FloatCount++
		}
	}
	s.QuantizedCount = len(s.Layers) - s.FloatCount
	if s.QuantizedCount == 0 {
		s.Notes = append(s.Notes, "the recipe quantized no operator of this model")
	}
	if q.json {
		return q.printJSON(s)
	}
	q.printf("wrote %s: %s, %d bytes from %d\n", s.Output, s.Recipe, s.OutputBytes, s.InputBytes)
	if s.Ranges != "" {
		q.printf("calibration steps: %d (ranges: %s)\n", s.SampleCount, s.Ranges)
	} else if s.SampleCount > 0 {
		q.printf("calibration steps: %d\n", s.SampleCount)
	}
	if len(s.Corrections) > 0 {
		q.printf("corrections: %s\n", strings.Join(s.Corrections, ", "))
	}
	q.printf("operators quantized: %d of %d\n", s.QuantizedCount, len(s.Layers))
	q.printPrecisions(s.Layers)
	q.printLayerNotes("left in float", s.Layers, true)
	q.printLayerNotes("quantized with a change", s.Layers, false)
	q.printOutputs(result.Outputs)
	for _, note := range s.Notes {
		q.notef("%s", note)
	}
	return nil
}

// printLayerNotes prints one line for each pair of operator type and reason, for either the float or the quantized layers.
func (q *quantizeCommand) printLayerNotes(title string, layers []quantize.Layer, isFloat bool) {
	type cause struct{ operator, note string }
	var causes []cause
	locations := map[cause][]string{}
	for _, layer := range layers {
		if layer.Note == "" || (layer.Form == quantize.Float) != isFloat {
			continue
		}
		c := cause{layer.Operator, layer.Note}
		if locations[c] == nil {
			causes = append(causes, c)
		}
		locations[c] = append(locations[c], formatLayerLocation(layer))
	}
	if len(causes) > 0 {
		q.printf("%s:\n", title)
	}
	for _, c := range causes {
		q.printf("  %s (%s): %s\n", c.operator, joinLocations(locations[c]), c.note)
	}
}
