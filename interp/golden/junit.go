package golden

import (
	"cmp"
	"io"

	"github.com/tflrun/tflrun/internal/junit"
)

var junitStatuses = map[Status]junit.Status{Failed: junit.Failed, Errored: junit.Errored, Skipped: junit.Skipped}

// WriteJUnit writes the report as JUnit XML, with one test case per result.
func (r Report) WriteJUnit(w io.Writer) error {
	cases := make([]junit.Case, len(r))
	for i, result := range r {
		cases[i] = junit.Case{ClassName: result.Case, Name: cmp.Or(result.Profile, "case"), Elapsed: result.Elapsed, Status: junitStatuses[result.Status]}
		if result.Status != Passed {
			cases[i].Details = result.Details()
		}
	}
	return junit.Write(w, "tflrun verify", cases)
}
