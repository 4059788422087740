package eval

import (
	"fmt"
	"io"

	"github.com/tflrun/tflrun/internal/junit"
	"github.com/tflrun/tflrun/internal/option"
)

// topK is the k of the top-5 accuracy.
const topK = 5

// Accuracy holds the fractions of the items whose true class has the highest score, and one of the five highest.
type Accuracy struct {
	Top1 float64 `json:"top1_accuracy"`
	Top5 float64 `json:"top5_accuracy"`
}

// Result is the accuracy on some items.
type Result struct {
	ItemCount int `json:"count"`
	Accuracy
	// Reference is nil without Options.Reference.
	Reference *Accuracy `json:"float,omitempty"`
}

// ClassResult is the accuracy on the items of one true class.
type ClassResult struct {
	Index int `json:"index"`
	// Label is untrusted text, or empty.
	Label string `json:"label,omitempty"`
	Result
}

// Report is the result of Run.
type Report struct {
	Result
	// Classes lists the classes that have items, by index.
	Classes []ClassResult `json:"classes"`
	// Notes are messages for the user about how the truth was read.
	Notes []string `json:"notes"`
}

// computeResult returns the accuracy on the true classes from begin up to end.
func (e *evaluation) computeResult(begin, end int) (result Result) {
	for i, c := range e.classifiers {
		var total hitCounts
		for _, counts := range c.counts[begin:end] {
			total.itemCount += counts.itemCount
			total.top1Count += counts.top1Count
			total.top5Count += counts.top5Count
		}
		accuracy := Accuracy{Top1: float64(total.top1Count) / float64(total.itemCount), Top5: float64(total.top5Count) / float64(total.itemCount)}
		if i == 0 {
			result = Result{ItemCount: total.itemCount, Accuracy: accuracy}
		} else {
			result.Reference = &accuracy
		}
	}
	return result
}

func (e *evaluation) buildReport() *Report {
	c := e.classifiers[0]
	report := &Report{Result: e.computeResult(0, c.classCount), Notes: append(append([]string{}, e.notes...), e.truth.notes...)}
	for class, counts := range c.counts {
		if counts.itemCount > 0 {
			report.Classes = append(report.Classes, ClassResult{Index: class, Label: e.truth.getName(class), Result: e.computeResult(class, class+1)})
		}
	}
	// A truth that is numbered with or without a background class is off by one throughout.
	const minHitCount, minGain = 5, 4
	for i, offset := range []int{-1, 1} {
		accuracy := float64(c.offsetHitCounts[i]) / float64(report.ItemCount)
		if e.truth.names.usesIndices && c.classCount > 2 && c.offsetHitCounts[i] >= minHitCount && accuracy > minGain*max(report.Top1, 1/float64(c.classCount*2)) {
			report.Notes = append(report.Notes, fmt.Sprintf("the truth seems to number the classes differently: with %s, top-1 accuracy would be %.1f%%",
				option.TruthOffset.WithValue(e.TruthOffset+offset), 100*accuracy))
		}
	}
	return report
}

// Thresholds are the limits that CheckThresholds applies, as fractions from 0 to 1. A nil limit is not checked.
type Thresholds struct {
	MinTop1, MinTop5 *float64
	// MaxTop1Drop limits the reference's top-1 accuracy minus the model's. It is missed if there is no reference.
	MaxTop1Drop *float64
}

// buildTestCases returns a case for each accuracy, and one for the drop if that has a limit.
func (r *Report) buildTestCases(thresholds Thresholds) (cases []junit.Case) {
	addCase := func(name string, actual float64, relation string, limit *float64, isMissed bool) {
		testCase := junit.Case{Name: name, Details: []string{fmt.Sprintf("actual %s %.6g%%", name, 100*actual)}}
		if limit != nil {
			testCase.Details[0] += fmt.Sprintf(", expected %s %.6g%%", relation, 100**limit)
		}
		if isMissed {
			testCase.Status = junit.Failed
		}
		cases = append(cases, testCase)
	}
	// Fractions of equal value can differ in their last bits.
	const epsilon = 1e-12
	addCase("top-1 accuracy", r.Top1, "at least", thresholds.MinTop1, thresholds.MinTop1 != nil && r.Top1+epsilon < *thresholds.MinTop1)
	addCase("top-5 accuracy", r.Top5, "at least", thresholds.MinTop5, thresholds.MinTop5 != nil && r.Top5+epsilon < *thresholds.MinTop5)
	switch {
	case thresholds.MaxTop1Drop == nil:
	case r.Reference == nil:
		cases = append(cases, junit.Case{Name: "top-1 drop", Status: junit.Failed, Details: []string{"the top-1 drop is undefined without a reference model"}})
	default:
		drop := r.Reference.Top1 - r.Top1
		addCase("top-1 drop", drop, "at most", thresholds.MaxTop1Drop, drop-epsilon > *thresholds.MaxTop1Drop)
	}
	return cases
}

// CheckThresholds returns a message for each missed threshold.
func (r *Report) CheckThresholds(thresholds Thresholds) []string {
	violations := []string{}
	for _, testCase := range r.buildTestCases(thresholds) {
		if testCase.Status == junit.Failed {
			violations = append(violations, testCase.Details...)
		}
	}
	return violations
}

// WriteJUnit writes JUnit XML with a test case for each measurement that Thresholds can limit. modelName is their class name.
func (r *Report) WriteJUnit(w io.Writer, modelName string, thresholds Thresholds) error {
	cases := r.buildTestCases(thresholds)
	for i := range cases {
		cases[i].ClassName = modelName
	}
	return junit.Write(w, "tflrun eval", cases)
}
