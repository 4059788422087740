package compare

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/text"
)

//go:embed page.html
var pageTemplate string

// worstLayerCount is the number of layers whose cause the page explains.
const worstLayerCount = 5

// WriteHTML writes a self-contained page without scripts. It shows the error of each layer, the causes, and the
// histograms if the report has them. candidateName and referenceName appear in its heading.
func (r *Report) WriteHTML(w io.Writer, candidateName, referenceName string) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"printable":        text.EscapeNonPrintable,
		"formatPercent":    formatPercent,
		"newHistogramPlot": newHistogramPlot,
		"formatNumber":     func(value Metric) string { return fmt.Sprintf("%.3g", value) },
		"formatDecibels": func(value Metric) string {
			return strings.NewReplacer("+Inf", "exact", "-Inf", "no signal").Replace(fmt.Sprintf("%.1f", value))
		},
	}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	tensors := slices.Concat(r.Inputs, r.Layers)
	return page.Execute(w, map[string]any{
		"Report":        r,
		"CandidateName": candidateName,
		"ReferenceName": referenceName,
		"Tensors":       tensors,
		"Worst":         r.Worst(worstLayerCount),
		"Chart":         newSQNRChart(tensors),
	})
}

// The size of the chart's plot area, in SVG user units.
const chartWidth, chartHeight = 1000, 240

// sqnrChart shows each layer's local SQNR as a bar that extends down from the top edge, so that a larger error gives a
// longer bar, and the total SQNR as a polyline.
type sqnrChart struct {
	Bars           []chartBar
	PolylinePoints string
	XTicks, YTicks []axisTick
}

type chartBar struct {
	*Tensor
	X, Width, Height float64
	// IsHighlighted marks one of the worst layers whose cause is not Rounding.
	IsHighlighted bool
}

type axisTick struct {
	Position float64
	Label    string
}

// chooseAxisRange returns the range of the SQNR axis, in multiples of 10 dB.
func chooseAxisRange(tensors []*Tensor) (minDB, maxDB float64) {
	values := []float64{30} // The initial value keeps the list non-empty.
	for _, tensor := range tensors {
		values = append(values, float64(tensor.SQNR))
		if tensor.LocalError != nil {
			values = append(values, float64(tensor.OwnSQNR))
		}
	}
	values = slices.DeleteFunc(values, func(value float64) bool { return !isFinite(value) })
	slices.Sort(values)
	// The maximum is based on the upper quartile, so that a few nearly exact layers do not compress the axis.
	maxDB = 10 * math.Ceil(max(values[len(values)*3/4]+15, 40)/10)
	minDB = 10 * math.Floor(max(-40, min(values[0], 0))/10)
	return minDB, maxDB
}

func newSQNRChart(tensors []*Tensor) sqnrChart {
	const maxXTickCount = 40
	minDB, maxDB := chooseAxisRange(tensors)
	computeY := func(sqnr Metric) float64 {
		if math.IsNaN(float64(sqnr)) {
			return chartHeight
		}
		return roundCoordinate(chartHeight * (maxDB - max(minDB, min(float64(sqnr), maxDB))) / (maxDB - minDB))
	}
	var chart sqnrChart
	tickIntervalDB := 10 * math.Ceil((maxDB-minDB)/80)
	for level := maxDB; level >= minDB; level -= tickIntervalDB {
		chart.YTicks = append(chart.YTicks, axisTick{Position: computeY(Metric(level)), Label: fmt.Sprintf("%.0f dB", level)})
	}
	barSpacing := chartWidth / float64(len(tensors))
	var points strings.Builder
	for i, tensor := range tensors {
		centerX := roundCoordinate(barSpacing * (float64(i) + 0.5))
		bar := chartBar{Tensor: tensor, X: roundCoordinate(centerX - 0.4*barSpacing), Width: roundCoordinate(0.8 * barSpacing)}
		if tensor.LocalError != nil {
			bar.Height = computeY(tensor.OwnSQNR)
			bar.IsHighlighted = tensor.Rank > 0 && tensor.Rank <= worstLayerCount && tensor.Cause != Rounding
		}
		chart.Bars = append(chart.Bars, bar)
		fmt.Fprintf(&points, "%g,%g ", centerX, computeY(tensor.SQNR))
		if i%(len(tensors)/maxXTickCount+1) == 0 {
			label := "in"
			if tensor.Index >= 0 {
				label = fmt.Sprint(tensor.Index)
			}
			chart.XTicks = append(chart.XTicks, axisTick{Position: centerX, Label: label})
		}
	}
	chart.PolylinePoints = points.String()
	return chart
}

// roundCoordinate rounds to two decimals, which keeps the SVG small.
func roundCoordinate(value float64) float64 { return math.Round(100*value) / 100 }

// The size of a histogram's plot area in SVG user units, and its maximum number of bars.
const plotWidth, plotHeight, maxBarCount = 300, 80, 48

// histogramPlot holds the SVG paths of both histograms on a logarithmic scale, and a rectangle for the quantization range.
type histogramPlot struct {
	ReferencePath, CandidatePath string
	RangeX, RangeWidth           float64
	AxisMin, AxisMax             Metric
}

func newHistogramPlot(tensor *Tensor) histogramPlot {
	histogram := tensor.Histogram
	axisMin := histogram.Start
	axisMax := histogram.Start + histogram.Width*float64(len(histogram.Reference))
	computeX := func(value float64) float64 {
		return roundCoordinate(plotWidth * (value - axisMin) / (axisMax - axisMin))
	}
	var plot histogramPlot
	if tensor.Range != nil {
		axisMin = min(axisMin, float64(tensor.RangeMin))
		axisMax = max(axisMax, float64(tensor.RangeMax))
		plot.RangeX = computeX(float64(tensor.RangeMin))
		plot.RangeWidth = roundCoordinate(computeX(float64(tensor.RangeMax)) - plot.RangeX)
	}
	plot.AxisMin = Metric(axisMin)
	plot.AxisMax = Metric(axisMax)
	binsPerBar := (len(histogram.Reference)-1)/maxBarCount + 1
	referenceHeights := computeBarHeights(histogram.Reference, binsPerBar)
	candidateHeights := computeBarHeights(histogram.Candidate, binsPerBar)
	maxHeight := max(slices.Max(referenceHeights), slices.Max(candidateHeights))
	formatPath := func(heights []float64) string {
		var path strings.Builder
		fmt.Fprintf(&path, "M%g %d", computeX(histogram.Start), plotHeight)
		for i, height := range heights {
			barEnd := min(axisMax, histogram.Start+histogram.Width*float64(binsPerBar*(i+1)))
			fmt.Fprintf(&path, "V%.1fH%g", plotHeight*(1-0.95*height/maxHeight), computeX(barEnd))
		}
		return fmt.Sprintf("%sV%d", &path, plotHeight)
	}
	plot.ReferencePath = formatPath(referenceHeights)
	plot.CandidatePath = formatPath(candidateHeights)
	return plot
}

// computeBarHeights returns log(1 + count) for each group of binsPerBar bins.
func computeBarHeights(counts []int64, binsPerBar int) (heights []float64) {
	for bins := range slices.Chunk(counts, binsPerBar) {
		var barCount int64
		for _, count := range bins {
			barCount += count
		}
		heights = append(heights, math.Log1p(float64(barCount)))
	}
	return heights
}
