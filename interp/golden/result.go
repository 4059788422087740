package golden

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/pal"
)

// Status is the outcome of a check.
type Status string

// The values of Status.
const (
	// Passed means that all values are within their tolerance.
	Passed Status = "passed"
	// Close means that the only differences are small, and downstream of a QUANTIZE operator whose float input is inexact.
	Close Status = "close"
	// Skipped means that there were no expected results.
	Skipped Status = "skipped"
	// Failed means that values differ.
	Failed Status = "failed"
	// Errored means that the check could not run.
	Errored Status = "error"
)

// Result is the outcome of checking one case under one numerics profile.
type Result struct {
	Case string `json:"case"`
	// Profile is empty if the result applies to the entire case.
	Profile string `json:"profile"`
	Status  Status `json:"status"`
	// Err is the reason for the status Errored or Skipped.
	Err error `json:"-"`

	StepCount           int `json:"steps"`
	CheckedOutputCount  int `json:"outputs_checked"`
	CheckedLayerCount   int `json:"layers_checked"`
	DifferingLayerCount int `json:"layers_differing"`
	// CheckedValueCount is the number of elements in the expected arrays. TotalValueCount is larger if those lack some
	// steps, or the last values of a step.
	CheckedValueCount int64 `json:"values_checked"`
	TotalValueCount   int64 `json:"values_total"`
	// MeasuredTolerance is the largest RMS tolerance of an output that passed only by measurement, relative to its RMS.
	MeasuredTolerance float64 `json:"measured_tolerance,omitempty"`
	// Layers has a row for each dumped tensor, in execution order. It is nil for a case's own results if they pass.
	Layers []*Layer `json:"layers,omitempty"`
	// Suspect is the element of Layers that most likely holds a bug. It is nil if rounding explains all isolated errors.
	Suspect *Layer `json:"suspect,omitempty"`
	// UncheckedOperators lists the operators that have neither a row in Layers nor a checksum.
	UncheckedOperators []int `json:"unchecked_operators,omitempty"`
	// FirstLayer is the first operator output that differs from its dump or checksum, or nil.
	FirstLayer *Difference `json:"first_layer,omitempty"`
	// Outputs describes each output that differs.
	Outputs []*Difference `json:"outputs,omitempty"`
	// Matches lists the other profiles that reproduce the expected values that Profile does not, its closest relative first.
	Matches []string `json:"matches,omitempty"`
	// Divergence is the first layer in which Profile (computed) differs from Matches[0] (stored). It is nil if
	// FirstLayer already shows those values.
	Divergence *Difference `json:"departure,omitempty"`

	// Elapsed is the duration of the check. Only Verify sets it.
	Elapsed time.Duration `json:"-"`
}

// OK reports whether the status is neither Failed nor Errored.
func (r Result) OK() bool { return r.Status != Failed && r.Status != Errored }

func (r Result) applyStrictMode(options Options) Result {
	switch {
	case options.Strict && r.Status == Close:
		r.Status = Failed
	case options.Strict && r.Status == Skipped:
		r.Status = Errored
	}
	return r
}

// Details explains the result in one or more lines, with control characters escaped.
func (r Result) Details() []string {
	if r.Err != nil {
		return []string{text.EscapeNonPrintable(r.Err.Error())}
	}
	lines := r.describeLayers()
	var coverage []string
	if r.CheckedValueCount < r.TotalValueCount {
		coverage = []string{fmt.Sprintf("checked %d of %d values; the files lack the others", r.CheckedValueCount, r.TotalValueCount)}
	}
	if r.Status == Passed {
		summary := fmt.Sprintf("%s and %s agree over %s", text.FormatCount(r.CheckedOutputCount, "output", "outputs"),
			text.FormatCount(r.CheckedLayerCount, "layer", "layers"), text.FormatCount(r.StepCount, "step", "steps"))
		if r.MeasuredTolerance > 0 {
			summary += fmt.Sprintf(", within a measured RMS tolerance of %.2g%%", 100*r.MeasuredTolerance)
		}
		return slices.Concat([]string{summary}, coverage, lines)
	}
	differingKinds := "outputs"
	if r.FirstLayer != nil {
		// The first difference may be only rounding, so a later suspect replaces it, unless it is that of a checksum.
		if r.Suspect == nil || r.Suspect.Operator == r.FirstLayer.Operator || r.FirstLayer.ValueCount == 0 {
			firstLayer := fmt.Sprintf("first differing layer (%d of %d differ): %v", r.DifferingLayerCount, r.CheckedLayerCount, r.FirstLayer)
			lines = slices.Insert(lines, 0, firstLayer)
		}
		differingKinds = "layers"
		if len(r.Outputs) > 0 {
			differingKinds = "layers and outputs"
		}
	}
	for _, difference := range r.Outputs {
		lines = append(lines, difference.String())
	}
	if r.Status == Close {
		lines = append(lines, "a QUANTIZE operator has an inexact float input, so small differences downstream of it are normal")
	}
	switch {
	case len(r.Matches) > 0:
		for _, name := range r.Matches {
			line := fmt.Sprintf("these %s match %s", differingKinds, name)
			if profile, err := pal.LookupProfile(name); err == nil {
				line += ": " + profile.Description
			}
			lines = append(lines, line)
		}
	case r.Status == Close, r.FirstLayer == nil && len(r.Outputs) == 0:
	case r.CheckedLayerCount == 0:
		lines = append(lines, "no other profile matches; a layer dump would show the first operator that differs")
	default:
		lines = append(lines, "no other profile matches")
	}
	if r.Divergence != nil {
		lines = append(lines, fmt.Sprintf("%s first differs from %s at %v", r.Matches[0], r.Profile, r.Divergence))
	}
	return append(lines, coverage...)
}

// String returns the status, the case and the profile, followed by an explanation.
func (r Result) String() string {
	title := strings.TrimSpace(text.EscapeNonPrintable(r.Case))
	if r.Profile != "" {
		title = strings.TrimSpace(title + " [" + r.Profile + "]")
	}
	status := strings.ToUpper(string(r.Status))
	details := r.Details()
	if len(details) == 1 {
		return fmt.Sprintf("%-7s %s: %s", status, title, details[0])
	}
	return fmt.Sprintf("%-7s %s\n  %s", status, title, strings.Join(details, "\n  "))
}

// MarshalJSON adds the message of Err under the key "reason".
func (r Result) MarshalJSON() ([]byte, error) {
	type fields Result
	document := struct {
		fields
		Reason string `json:"reason,omitempty"`
	}{fields: fields(r)}
	if r.Err != nil {
		document.Reason = r.Err.Error()
	}
	return json.Marshal(document)
}

// Report is a list of results.
type Report []Result

// Count returns the number of results with the given status.
func (r Report) Count(status Status) (count int) {
	for _, result := range r {
		if result.Status == status {
			count++
		}
	}
	return count
}
