package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp/compare"
)

// maxListedUnpaired is the number of unpaired tensors that the report lists without --layers.
const maxListedUnpaired = 8

func (m *compareCommand) printReport(r *compare.Report, missed []string) error {
	if m.json || slices.Contains(m.listReportPaths(), "-") {
		for _, note := range r.Notes {
			m.notef("%s", note)
		}
		if !m.json {
			return nil
		}
		return m.printJSON(struct {
			*compare.Report
			Missed []string `json:"missed_thresholds"`
		}{r, missed})
	}
	m.printf("%s\n\n", r.Summary())
	m.printOutputs(r.Outputs)
	m.printWorstLayers(r)
	if m.layers {
		m.printLayers(slices.Concat(r.Inputs, r.Layers))
	}
	m.printUnpaired("the model", r.Unpaired)
	m.printUnpaired("the reference", r.UnpairedReference)
	if len(r.Notes) > 0 {
		m.printf("\n")
	}
	for _, note := range r.Notes {
		m.printf("%s\n", note)
	}
	if len(missed) > 1 {
		m.printf("\nMissed thresholds:\n")
		for _, line := range missed {
			m.printf("  %s\n", line)
		}
	}
	return nil
}

func formatDecibels(f compare.Metric) string {
	if math.IsInf(float64(f), 1) {
		return "exact"
	}
	return fmt.Sprintf("%.1f dB", f)
}

func formatOperator(s compare.TensorID) string {
	return strings.TrimPrefix(fmt.Sprintf("%d %s", s.Index, truncateName(s.Operator, maxNameWidth)), "-1 ")
}

var errorColumnNames = []any{"MSE", "MAE", "max error", "cosine"}

func formatErrorCells(t *compare.Tensor) []any {
	return []any{fmt.Sprintf("%.3g", t.MSE), fmt.Sprintf("%.3g", t.MAE), fmt.Sprintf("%.3g", t.MaxError), fmt.Sprintf("%.5f", t.Cosine)}
}

func (m *compareCommand) printOutputs(outputs []*compare.Tensor) {
	rows := [][]any{slices.Concat([]any{"output", "SQNR"}, errorColumnNames, []any{"", ""})}
	for _, t := range outputs {
		row := slices.Concat([]any{truncateName(cmp.Or(t.SignatureName, t.Name), maxNameWidth), formatDecibels(t.SQNR)}, formatErrorCells(t))
		if t.Agreement != nil {
			row = append(row, formatPercent(float64(t.Top1)))
			rows[0][6] = "top-1"
			if t.Top5 != nil {
				row = append(row, formatPercent(float64(*t.Top5)))
				rows[0][7] = "top-5"
			}
		}
		rows = append(rows, row)
		for _, group := range t.Groups {
			rows = append(rows, []any{"  " + group.Name, formatDecibels(group.SQNR)})
		}
	}
	m.printColumns("<>>>>>>>", rows)
	for _, t := range outputs {
		if t.Fault != "" {
			m.printf("Output %s %s.\n", cmp.Or(t.SignatureName, t.Name), t.Fault)
		}
	}
}

func (m *compareCommand) printWorstLayers(r *compare.Report) {
	worst := r.Worst(m.worstCount)
	if len(worst) > 0 {
		order := "their own (local) error"
		if worst[0].Effect != nil {
			order = "their effect on the outputs in " + text.FormatCount(r.EffectSampleCount, "step", "steps")
		}
		m.printf("\nWorst of %s, by %s:\n", text.FormatCount(len(r.Layers), "layer", "layers"), order)
	}
	for _, t := range worst {
		location := fmt.Sprintf("operator %d (%s)", t.Index, truncateName(t.Operator, maxNameWidth))
		if t.Index < 0 {
			location = "input"
		}
		m.printf("%2d. %s %s\n", t.Rank, location, t.Name)
		effect := ""
		if t.Effect != nil {
			effect = formatPercent(float64(*t.Effect)) + " of the output error; "
		}
		m.printf("    %sown %s, total %s: %s\n", effect, formatDecibels(t.OwnSQNR), formatDecibels(t.SQNR), t.Cause)
		if t.Cause != compare.Rounding || t.Rank == 1 {
			m.printf("    %s\n", t.Advice)
		}
		if t.Fix != nil {
			m.printFix(t.Fix)
		}
	}
}

func (m *compareCommand) printFix(fix *compare.Fix) {
	gain := ""
	if fix.GainDB != nil {
		gain = fmt.Sprintf("gains about %.1f dB, ", *fix.GainDB)
	}
	m.printf("    fix (%scosts %s): %s\n", gain, formatBytes(fix.CostBytes), fix.Flags)
}

func (m *compareCommand) printLayers(tensors []*compare.Tensor) {
	rows := [][]any{slices.Concat([]any{"layer", "SQNR", "own", "inherited"}, errorColumnNames, []any{"RMSE/scale", "clipped", "used", "NaNs", "tensor"})}
	for _, t := range tensors {
		localCells, rangeCells := []any{"", ""}, []any{"", "", ""}
		if t.LocalError != nil {
			localCells = []any{formatDecibels(t.OwnSQNR), formatDecibels(t.InheritedSQNR)}
		}
		if t.Range != nil {
			rangeCells = []any{fmt.Sprintf("%.3f", t.RMSEOverScale), formatPercent(float64(t.ClippedFraction)), formatPercent(float64(t.UsedFraction))}
		}
		nanCounts := fmt.Sprintf("%d/%d", t.NaNCount, t.ReferenceNaNCount)
		rows = append(rows, slices.Concat([]any{formatOperator(t.TensorID), formatDecibels(t.SQNR)}, localCells, formatErrorCells(t), rangeCells, []any{nanCounts, truncateName(t.Name, maxNameWidth)}))
	}
	m.printf("\n")
	m.printColumns("<>>>>>>>>>>><", rows)
}

func (m *compareCommand) printUnpaired(modelName string, tensors []compare.TensorID) {
	if len(tensors) > 0 {
		m.printf("\nWithout a counterpart, in %s:\n", modelName)
	}
	for i, s := range tensors {
		if i == maxListedUnpaired && !m.layers {
			m.printf("  and %d more, which --layers lists\n", len(tensors)-i)
			return
		}
		m.printf("  %s  %s\n", formatOperator(s), truncateName(s.Name, maxNameWidth))
	}
}
