package quantize

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/tflrun/tflrun/interp/internal/quality"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/schema"
)

// remedySQNR is the target, in dB, of a remedy that raises the precision of some operators.
const remedySQNR = 15

// Remedy is a change of Options. Each field that is not zero replaces the option of the same name.
type Remedy struct {
	Algorithm                 Algorithm
	Ranges                    Ranges
	FloatInputs, FloatOutputs bool
	MinSQNR                   float64
	MaxSize                   int64
}

// Apply returns options with the changes of r.
func (r Remedy) Apply(options Options) Options {
	options.Algorithm = cmp.Or(r.Algorithm, options.Algorithm)
	options.Ranges = cmp.Or(r.Ranges, options.Ranges)
	options.FloatInputs = options.FloatInputs || r.FloatInputs
	options.FloatOutputs = options.FloatOutputs || r.FloatOutputs
	options.MinSQNR = cmp.Or(r.MinSQNR, options.MinSQNR)
	options.MaxSize = cmp.Or(r.MaxSize, options.MaxSize)
	return options
}

// QualityError reports a quantized model that has a destroyed output, or that misses a target of the options.
type QualityError struct {
	// Fault says what is wrong, and Cause, which may be empty, why.
	Fault, Cause string
	// Remedy removed the fault when the quantizer tried it. It is nil if no attempt did.
	Remedy  *Remedy
	Outputs []Output
}

func (e *QualityError) Error() string {
	if e.Cause == "" {
		return e.Fault
	}
	return e.Fault + ": " + e.Cause
}

// describeLowSQNR returns how e misses Options.MinSQNR, or "" if it does not.
func (q *quantizer) describeLowSQNR(e *evaluation) string {
	for _, output := range e.outputs {
		worst := output.inliers.FindWorst()
		if output.hasHeldOut && !worst.IsDestroyed && output.heldOut.Entire.SQNR < worst.SQNR {
			worst = output.heldOut.Entire
		}
		if worst.IsDestroyed || worst.SQNR < q.MinSQNR {
			return fmt.Sprintf("output %q %s, below the target of %g dB", output.name, worst.DescribeFault(), q.MinSQNR)
		}
	}
	return ""
}

// describeFault returns why e is not acceptable, or "" if it is.
func (q *quantizer) describeFault(e *evaluation) string {
	if q.MinSQNR != 0 {
		if fault := q.describeLowSQNR(e); fault != "" {
			return fault
		}
	}
	if q.MaxSize != 0 && e.sizeBytes > q.MaxSize {
		return fmt.Sprintf("the model needs %d bytes, above the target of %d", e.sizeBytes, q.MaxSize)
	}
	for _, output := range e.result.Outputs {
		if output.Fault != "" && !q.SkipQualityCheck {
			return fmt.Sprintf("quantization destroys output %q, which %s", output.Name, output.Fault)
		}
	}
	return ""
}

// newQualityError tries remedies for the fault of e, from the cheapest on, and returns a *QualityError with the first
// that works.
func (q *quantizer) newQualityError(e *evaluation, fault string) error {
	qualityErr := &QualityError{Fault: fault, Outputs: e.result.Outputs}
	for _, remedy := range q.listRemedies(e) {
		changed, err := q.withOptions(remedy.Apply(q.Options))
		if err != nil {
			return err
		}
		repaired, err := changed.optimize()
		if err != nil {
			return err
		}
		if changed.MaxSize != 0 && repaired.sizeBytes > changed.MaxSize {
			remedy.MaxSize, changed.MaxSize = repaired.sizeBytes, repaired.sizeBytes
		}
		if changed.describeFault(repaired) == "" {
			qualityErr.Remedy = &remedy
			qualityErr.Cause = q.describeCause(e, repaired, remedy)
			break
		}
	}
	return qualityErr
}

// listRemedies returns the changes to try. Each includes the earlier ones that it is likely to need.
func (q *quantizer) listRemedies(e *evaluation) (remedies []Remedy) {
	var remedy Remedy
	if q.MaxSize != 0 && e.sizeBytes > q.MaxSize {
		remedies = append(remedies, remedy)
	}
	isStatic := q.recipe.IsStatic()
	isConcatenated := isStatic && !q.FloatOutputs && findWorstGroup(e).Concatenation != schema.Absent
	if isConcatenated {
		remedy.FloatOutputs = true
		remedies = append(remedies, remedy)
	}
	if q.recipe.Uses(func(c recipe.Config) bool { return c.Algorithm != recipe.Auto }) {
		remedy.Algorithm = AutoAlgorithm
	}
	if q.Ranges == ExtremeRanges || q.Ranges == AverageRanges {
		remedy.Ranges = BestRanges
	}
	if remedy.Algorithm != "" || remedy.Ranges != "" {
		remedies = append(remedies, remedy)
	}
	if q.MinSQNR == 0 {
		remedy.MinSQNR = remedySQNR
		remedies = append(remedies, remedy)
	}
	if isStatic && (!q.FloatInputs || !q.FloatOutputs) {
		remedy.FloatInputs, remedy.FloatOutputs = true, true
		remedies = append(remedies, remedy)
	}
	return remedies
}

// findWorstGroup returns the channel group or output of e that has the lowest SQNR.
func findWorstGroup(e *evaluation) quality.Group {
	all := quality.Result{Entire: quality.Group{SQNR: math.Inf(1), Origin: quality.Origin{Concatenation: schema.Absent}}}
	for _, output := range e.outputs {
		all.Groups = append(all.Groups, output.inliers.FindWorst())
	}
	return all.FindWorst()
}

// describeCause infers the cause of the fault of e from the remedy that gave repaired.
func (q *quantizer) describeCause(e, repaired *evaluation, remedy Remedy) string {
	switch {
	case remedy.FloatInputs:
		return "quantizing the inputs and outputs alone adds too much error"
	case remedy.MinSQNR != 0:
		return describeRaisedLayers(e.result.Layers, repaired.result.Layers)
	case (remedy.Algorithm != "" || remedy.Ranges != "") && q.recipe.IsStatic():
		return "the ranges cover outliers or masks, or the weights are rounded without correction"
	case remedy.Algorithm != "":
		return "the weights are rounded without correction"
	case remedy.FloatOutputs:
		return fmt.Sprintf("operator %d (CONCATENATION) gives one scale to inputs of very different ranges", findWorstGroup(e).Concatenation)
	}
	return ""
}

// describeRaisedLayers names the operators whose precision differs between two reports on the same model.
func describeRaisedLayers(before, after []Layer) string {
	const maxListedCount = 4
	var names []string
	for i, layer := range after {
		if layer.Precision != before[i].Precision {
			names = append(names, fmt.Sprintf("%d (%s)", layer.Index, layer.Operator))
		}
	}
	if len(names) == 0 {
		return ""
	}
	if len(names) > maxListedCount {
		names = append(names[:maxListedCount], fmt.Sprintf("and %d more", len(names)-maxListedCount))
	}
	return "the precision is too low for the operators " + strings.Join(names, ", ")
}
