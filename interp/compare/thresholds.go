package compare

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/junit"
)

// Thresholds are the limits that CheckThresholds applies. A nil limit is not checked.
type Thresholds struct {
	// MinSQNR (in dB), MinCosine and MaxError apply to every output. MinSQNR also applies to each of its groups, and is
	// missed if one loses its detections.
	MinSQNR, MinCosine, MaxError *float64
	// MinTop1 is a fraction from 0 to 1, and applies to every output with class scores.
	MinTop1 *float64
	// MinOwnSQNR (in dB) applies to every input and layer.
	MinOwnSQNR *float64
}

// thresholdCheck collects the violations of one output, or of the model.
type thresholdCheck struct {
	name       string
	violations []string
}

func (c *thresholdCheck) addViolation(format string, args ...any) {
	c.violations = append(c.violations, fmt.Sprintf(format, args...))
}

// checkMin also rejects NaN.
func (c *thresholdCheck) checkMin(tensor *Tensor, metricName string, actual Metric, limit *float64) {
	if limit != nil && !(float64(actual) >= *limit) {
		c.addViolation("%q: actual %s %.6g, expected at least %g", tensor.Name, metricName, actual, *limit)
	}
}

func checkOutput(output *Tensor, thresholds Thresholds) thresholdCheck {
	c := thresholdCheck{name: "output " + cmp.Or(output.SignatureName, output.Name)}
	c.checkMin(output, "SQNR", output.SQNR, thresholds.MinSQNR)
	for _, group := range output.Groups {
		c.checkMin(output, "SQNR of "+group.Name, group.SQNR, thresholds.MinSQNR)
	}
	if thresholds.MinSQNR != nil && len(c.violations) == 0 && output.losesDetections() {
		c.addViolation("%q %s", output.Name, output.Fault)
	}
	c.checkMin(output, "cosine", output.Cosine, thresholds.MinCosine)
	if thresholds.MaxError != nil && !(float64(output.MaxError) <= *thresholds.MaxError) {
		c.addViolation("%q: actual maximum error %.6g, expected at most %g", output.Name, output.MaxError, *thresholds.MaxError)
	}
	if output.Agreement != nil {
		c.checkMin(output, "top-1 agreement", output.Top1, thresholds.MinTop1)
	}
	if thresholds != (Thresholds{}) && output.hasAnomalyMismatch() {
		c.addViolation("%q has NaNs, infinities or sizes that do not match the reference's", output.Name)
	}
	return c
}

// runChecks returns a check for each output, and then one for the model.
func (r *Report) runChecks(thresholds Thresholds) (checks []thresholdCheck) {
	for _, output := range r.Outputs {
		checks = append(checks, checkOutput(output, thresholds))
	}
	c := thresholdCheck{name: "model"}
	if thresholds.MinTop1 != nil && !slices.ContainsFunc(r.Outputs, func(output *Tensor) bool { return output.Agreement != nil }) {
		c.addViolation("no output holds class scores, so top-1 agreement is undefined")
	}
	for _, id := range slices.Concat(r.Unpaired, r.UnpairedReference) {
		if id.IsOutput && thresholds != (Thresholds{}) {
			c.addViolation("output %q is not paired with a tensor of the other model", id.Name)
		}
	}
	for _, tensor := range r.Worst(math.MaxInt) {
		c.checkMin(tensor, "own SQNR", tensor.OwnSQNR, thresholds.MinOwnSQNR)
	}
	return append(checks, c)
}

// CheckThresholds returns a message for each violated threshold. If any threshold is set, it also reports each output
// that is unpaired, or that differs from the reference in size or in its non-finite values.
func (r *Report) CheckThresholds(thresholds Thresholds) []string {
	violations := []string{}
	for _, check := range r.runChecks(thresholds) {
		violations = append(violations, check.violations...)
	}
	return violations
}

// WriteJUnit writes JUnit XML with a test case for each output, and one for the model. A case fails with the messages
// of CheckThresholds. candidateName is their class name.
func (r *Report) WriteJUnit(w io.Writer, candidateName string, thresholds Thresholds) error {
	var cases []junit.Case
	for position, check := range r.runChecks(thresholds) {
		metrics := r.Summary()
		if position < len(r.Outputs) {
			metrics = fmt.Sprintf("SQNR %.1f dB", r.Outputs[position].SQNR)
		}
		testCase := junit.Case{ClassName: candidateName, Name: check.name, Details: append(check.violations, metrics)}
		if len(check.violations) > 0 {
			testCase.Status = junit.Failed
		}
		cases = append(cases, testCase)
	}
	return junit.Write(w, "tflrun compare", cases)
}
