package compare

import (
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/internal/text"
)

// csvHeader uses the JSON keys as column names.
const csvHeader = "kind,index,operator,name,reference_name,paired_by,dtype,values,sqnr_db,mse,mae,max_error,cosine," +
	"reference_min,reference_max,nan_count,reference_nan_count,non_finite_mismatches,shape_mismatches," +
	"scale,range_min,range_max,rmse_over_scale,clipped,range_used,top1_agreement,top5_agreement," +
	"own_sqnr_db,own_mse,inherited_sqnr_db,rank,cause,advice,effect,fix_flags,fix_gain_db,fix_cost_bytes"

// WriteCSV writes one row for each input, layer, output and unpaired tensor.
func (r *Report) WriteCSV(w io.Writer) error {
	header := strings.Split(csvHeader, ",")
	rows := [][]string{header}
	addRow := func(values ...any) {
		row := make([]string, len(header))
		for i, value := range values {
			row[i] = formatCSVField(value)
		}
		rows = append(rows, row)
	}
	addPaired := func(kind string, tensors []*Tensor) {
		for _, tensor := range tensors {
			addRow(tensor.listCSVValues(kind)...)
		}
	}
	addUnpaired := func(kind string, ids []TensorID) {
		for _, id := range ids {
			addRow(kind, id.Index, id.Operator, id.Name)
		}
	}
	addPaired("input", r.Inputs)
	addPaired("layer", r.Layers)
	addPaired("output", r.Outputs)
	addUnpaired("unpaired", r.Unpaired)
	addUnpaired("unpaired_reference", r.UnpairedReference)
	return csv.NewWriter(w).WriteAll(rows)
}

// listCSVValues returns one value for each column of csvHeader, with nil where a metric does not apply.
func (t *Tensor) listCSVValues(kind string) []any {
	rangeValues := make([]any, 6)
	if t.Range != nil {
		rangeValues = []any{t.Scale, t.RangeMin, t.RangeMax, t.RMSEOverScale, t.ClippedFraction, t.UsedFraction}
	}
	agreementValues := make([]any, 2)
	if t.Agreement != nil {
		agreementValues = []any{t.Top1, t.Top5}
	}
	localErrorValues := make([]any, 7)
	fixValues := make([]any, 3)
	if t.LocalError != nil {
		localErrorValues = []any{t.OwnSQNR, t.OwnMSE, t.InheritedSQNR, t.Rank, string(t.Cause), t.Advice, t.Effect}
		if t.Fix != nil {
			fixValues = []any{t.Fix.Flags, t.Fix.GainDB, t.Fix.CostBytes}
		}
	}
	return slices.Concat([]any{
		kind, t.Index, t.Operator, t.Name, t.ReferenceName, t.PairedBy, t.Type, t.ValueCount, t.SQNR, t.MSE, t.MAE, t.MaxError, t.Cosine,
		t.ReferenceMin, t.ReferenceMax, t.NaNCount, t.ReferenceNaNCount, t.NonFiniteMismatchCount, t.ShapeMismatchCount,
	}, rangeValues, agreementValues, localErrorValues, fixValues)
}

func formatCSVField(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case *Metric:
		if value == nil {
			return ""
		}
		return formatCSVField(*value)
	case Metric:
		return strings.TrimPrefix(strconv.FormatFloat(float64(value), 'g', 8, 64), "+")
	case string:
		return text.EscapeCell(value)
	}
	return fmt.Sprint(value)
}
