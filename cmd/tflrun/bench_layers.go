package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/bench"
	"github.com/tflrun/tflrun/schema"
)

// layerProfile is what --profile adds to a measurement.
type layerProfile struct {
	PeakRates bench.PeakRates `json:"core_limit_macs_per_second"`
	Operators []layerTime     `json:"operators"`
}

// layerTime is the time of one scheduled operator, or the total of several.
type layerTime struct {
	Index        int      `json:"index"`
	Name         string   `json:"name"`
	Chained      []int    `json:"chained,omitempty"`
	Inputs       []string `json:"inputs"`
	Outputs      []string `json:"outputs"`
	Time         float64  `json:"median_us"`
	MACs         int64    `json:"macs"`
	Rate         float64  `json:"macs_per_second"`
	PeakFraction float64  `json:"limit_share,omitempty"`

	operatorCount int
}

func profileLayers(ctx context.Context, budget bench.Budget, model *interp.Model, it *interp.Interpreter) (*layerProfile, error) {
	layers, err := bench.Profile(ctx, budget, it)
	if err != nil {
		return nil, err
	}
	peakRates, err := bench.MeasurePeakRates(model.ISA())
	p := &layerProfile{PeakRates: peakRates, Operators: []layerTime{}}
	for _, layer := range layers {
		row := layerTime{Index: layer.Index, Name: layer.Name, Chained: layer.Chained, Time: layer.Time, MACs: layer.MACs}
		row.Inputs, row.Outputs = formatTensorTypes(layer.Inputs), formatTensorTypes(layer.Outputs)
		if row.Time > 0 {
			row.Rate = float64(row.MACs) / row.Time * 1e6
		}
		peakRate := peakRates.SelectRate(layer.Operator)
		if peakRate > 0 {
			row.PeakFraction = row.Rate / peakRate / float64(model.Threads())
		}
		p.Operators = append(p.Operators, row)
	}
	return p, err
}

func formatTensorTypes(tensors []interp.TensorInfo) []string {
	types := []string{}
	for _, t := range tensors {
		if t.Index != schema.Absent || t.Shape != nil {
			types = append(types, fmt.Sprintf("%v%v", t.Type, t.Shape))
		}
	}
	return types
}

// add adds another layer to a total, whose Rate and PeakFraction are time-weighted means.
func (l *layerTime) add(other layerTime) {
	total := l.Time + other.Time
	if total > 0 {
		l.Rate = (l.Rate*l.Time + other.Rate*other.Time) / total
		l.PeakFraction = (l.PeakFraction*l.Time + other.PeakFraction*other.Time) / total
	}
	l.Time = total
	l.MACs += other.MACs
	l.operatorCount++
}

func (l *layerTime) formatCells(firstCell any, totalTime float64) []any {
	cells := []any{firstCell, l.Name, fmt.Sprintf("%.2f", l.Time), formatPercent(l.Time / totalTime), "", "", ""}
	if l.MACs > 0 {
		cells[4], cells[5] = formatMACCount(l.MACs), fmt.Sprintf("%.1f", l.Rate/1e9)
	}
	if l.PeakFraction > 0 {
		cells[6] = formatPercent(l.PeakFraction)
	}
	return cells
}

func (b *benchCommand) printLayers(m *measurement) {
	total := layerTime{Name: "total"}
	indexByName := map[string]int{}
	var typeTotals []layerTime
	for _, layer := range m.Operators {
		if _, ok := indexByName[layer.Name]; !ok {
			indexByName[layer.Name] = len(typeTotals)
			typeTotals = append(typeTotals, layerTime{Name: layer.Name})
		}
		typeTotals[indexByName[layer.Name]].add(layer)
		total.add(layer)
	}
	slices.SortStableFunc(typeTotals, func(a, b layerTime) int { return cmp.Compare(b.Time, a.Time) })
	totalTime := cmp.Or(total.Time, 1)

	rows := [][]any{{"index", "operator", "us", "share", "MACs", "GMAC/s", "of limit", "tensors"}}
	for _, layer := range m.Operators {
		// The first two inputs are the data and the weights.
		tensors := strings.Join(layer.Inputs[:min(2, len(layer.Inputs))], " ") + " -> " + strings.Join(layer.Outputs[:min(1, len(layer.Outputs))], "")
		if layer.Chained != nil {
			tensors += fmt.Sprint(", chained to ", layer.Chained)
		}
		rows = append(rows, append(layer.formatCells(layer.Index, totalTime), tensors))
	}
	rows = append(rows, nil, append([]any{"count"}, rows[0][1:7]...))
	for _, typeTotal := range append(typeTotals, total) {
		rows = append(rows, typeTotal.formatCells(typeTotal.operatorCount, totalTime))
	}
	b.printf("\n%s, %s\n", m.ISA, formatThreadCount(m.Threads))
	b.printColumns("><>>>>><", rows)
	rates := m.PeakRates
	if rates.Int8 > 0 {
		b.printf("\nOne core's limit in GMAC/s: int8 %.0f, int16 %.0f, float32 %.0f\n", rates.Int8/1e9, rates.Int16/1e9, rates.Float32/1e9)
	}
}
