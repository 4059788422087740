package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/interp/bench"
)

// maxRetryCount is how often the measurements are repeated while they show a regression, which a busy moment can cause.
const maxRetryCount = 2

func (b *benchCommand) buildRecord(results []*measurement) *bench.Record {
	record := &bench.Record{ModelHash: b.modelHash, Numerics: b.model.numerics, CPU: bench.DetectCPU()}
	for _, result := range results {
		record.Timings = append(record.Timings, result.Timing)
	}
	return record
}

// checkBaseline rejects a baseline of another model or CPU, given the untimed description of the first measurement.
func (b *benchCommand) checkBaseline(first *measurement) error {
	err := b.buildRecord([]*measurement{first}).CheckComparable(b.baseline)
	if err != nil && !b.forcesBaseline {
		return fmt.Errorf("%s: %w; --force-baseline compares anyway", b.baselinePath, err)
	}
	if err != nil {
		b.notef("%v", err)
	}
	if b.baseline.Numerics != b.model.numerics {
		b.notef("the baseline has %s numerics", b.baseline.Numerics)
	}
	return nil
}

func isRegression(change bench.Change) bool { return change.IsRegression }

// compareWithBaseline sets b.changes, and returns results with any repeated measurements.
func (b *benchCommand) compareWithBaseline(ctx context.Context, results []*measurement) ([]*measurement, error) {
	for retryCount := 0; ; retryCount++ {
		b.changes = b.buildRecord(results).Compare(b.baseline)
		if retryCount == maxRetryCount || !slices.ContainsFunc(b.changes, isRegression) || isPipe(b.modelPath) {
			return results, nil
		}
		repeated, err := b.measureAll(ctx, 1)
		if err != nil {
			return nil, err
		}
		results = append(results, repeated...)
	}
}

func formatEngine(engine bench.Engine) string {
	description := engine.ISA + ", " + formatThreadCount(engine.Threads)
	if engine.Interpreters > 1 {
		description += fmt.Sprintf(" for each of %d interpreters", engine.Interpreters)
	}
	return description
}

func describeChange(change bench.Change) string {
	baseline := formatDuration(change.BaselineMedian)
	if change.BaselineEngine != change.Engine {
		baseline += " (" + formatEngine(change.BaselineEngine) + ")"
	}
	return fmt.Sprintf("%s: median %s, baseline %s: %+.1f%%, with %s noise",
		formatEngine(change.Engine), formatDuration(change.Median), baseline, 100*(change.Median/change.BaselineMedian-1), formatPercent(change.Noise))
}

// newRegressionError returns nil unless one of changes is a regression.
func newRegressionError(changes []bench.Change) error {
	if index := slices.IndexFunc(changes, isRegression); index >= 0 {
		return newMismatchError("regression on %s", describeChange(changes[index]))
	}
	return nil
}
