package compare

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/classes"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp/internal/quality"
	"github.com/tflrun/tflrun/schema"
)

func (p *plan) buildReport(sampleCount int, totals measurements) *Report {
	// The slices are not nil, so that they encode as [] in JSON.
	report := &Report{SampleCount: sampleCount, IsReferenceDequantized: p.dequantized != nil, Inputs: []*Tensor{}, Layers: []*Tensor{}, Notes: append([]string{}, p.notes...)}
	report.EffectSampleCount = p.effects.sampleCount
	tensorsByIndex := make([]*Tensor, len(p.candidate.Tensors))
	for i, probe := range p.probes {
		tensor := p.computeMetrics(probe, &totals.errorStats[i])
		tensorsByIndex[probe.candidateTensor] = tensor
		if totals.histograms != nil {
			tensor.Histogram = totals.histograms[i].build()
		}
		if totals.outputs[i] != nil {
			tensor.OutputQuality = newOutputQuality(totals.outputs[i].Evaluate())
		}
		if tensor.Index == schema.Absent {
			report.Inputs = append(report.Inputs, tensor)
		} else {
			report.Layers = append(report.Layers, tensor)
		}
	}
	slices.SortStableFunc(report.Layers, func(a, b *Tensor) int { return cmp.Compare(a.Index, b.Index) })
	for _, info := range slices.Concat(p.candidate.model.Inputs(), p.candidate.model.Outputs()) {
		if p.isProbed(info.Index) {
			tensorsByIndex[info.Index].SignatureName = info.SignatureName
		}
	}
	for _, output := range p.candidate.model.Outputs() {
		if p.isProbed(output.Index) {
			report.Outputs = append(report.Outputs, tensorsByIndex[output.Index])
		}
	}
	report.Unpaired = listUnpairedTensors(p.candidate, p.isProbed)
	report.UnpairedReference = listUnpairedTensors(p.reference, func(tensor int) bool { return p.isReferenceProbed[tensor] })
	analyzer := newErrorAnalyzer(p, report.Outputs)
	for i, probe := range p.probes {
		if tensor := tensorsByIndex[probe.candidateTensor]; tensor.LocalError != nil && tensor.OwnMSE > 0 {
			tensor.Cause, tensor.Advice = analyzer.findCause(tensor, &totals.errorStats[i].local, &totals.effectStats[i])
		}
	}
	p.assignEffects(tensorsByIndex, totals)
	p.assignRanks(report, tensorsByIndex)
	p.assignFixes(tensorsByIndex)
	report.Verdict = computeVerdict(report.Outputs)
	p.addNotes(report, analyzer)
	return report
}

func newOutputQuality(result quality.Result) *OutputQuality {
	output := &OutputQuality{hasLostDetections: result.Entire.LosesDetections()}
	if worst := result.FindWorst(); worst.IsDestroyed {
		output.Fault = worst.DescribeFault()
	}
	for _, group := range result.Groups {
		output.Groups = append(output.Groups, Group{Name: group.Name, SQNR: Metric(group.SQNR)})
		output.hasLostDetections = output.hasLostDetections || group.LosesDetections()
	}
	return output
}

func newTensorID(g *graph, tensor int) TensorID {
	id := TensorID{
		Name:     g.Tensors[tensor].Name,
		Tensor:   tensor,
		Index:    g.properties[tensor].producer,
		Operator: "input",
		IsOutput: slices.Contains(g.Outputs, tensor),
	}
	if op := g.getProducer(tensor); op != nil {
		id.Operator = op.Name()
	}
	return id
}

func computeDecibels(signalPower, noisePower float64) Metric {
	if noisePower == 0 {
		return Metric(math.Inf(1))
	}
	return Metric(10 * math.Log10(signalPower/noisePower))
}

// computeCosine derives the cosine similarity from the squared distance with the law of cosines. Unlike a dot product,
// that keeps its precision when the result is close to 1.
func computeCosine(s *errorStats) Metric {
	expectedNorm := math.Sqrt(s.expected.SumSquares)
	actualNorm := math.Sqrt(s.actual.SumSquares)
	switch {
	case s.difference.SumSquares == 0:
		return 1
	case expectedNorm == 0 || actualNorm == 0:
		return 0
	}
	normDifference := expectedNorm - actualNorm
	cosine := 1 - (s.difference.SumSquares-normDifference*normDifference)/(2*expectedNorm*actualNorm)
	return Metric(max(-1, min(1, cosine)))
}

// computeMetrics converts the accumulated statistics of a probe into the metrics of the report.
func (p *plan) computeMetrics(probe *probe, s *errorStats) *Tensor {
	divisor := float64(max(s.valueCount, 1))
	tensor := &Tensor{
		TensorID:      newTensorID(p.candidate, probe.candidateTensor),
		Type:          p.candidate.Tensors[probe.candidateTensor].Type.String(),
		ReferenceName: p.reference.Tensors[probe.referenceTensor].Name,
		PairedBy:      probe.method,
		ValueCount:    s.valueCount,
		SQNR:          computeDecibels(s.expected.SumSquares, s.difference.SumSquares),
		MSE:           Metric(s.difference.SumSquares / divisor),
		MAE:           Metric(s.difference.Sum / divisor),
		MaxError:      Metric(s.difference.Max),
		Cosine:        computeCosine(s),
		AnomalyCounts: s.anomalies,
	}
	if s.valueCount == 0 {
		// An empty tensor has no error. If all values were excluded, the metrics are undefined.
		if s.anomalies != (AnomalyCounts{}) {
			for _, metric := range []*Metric{&tensor.SQNR, &tensor.MSE, &tensor.MAE, &tensor.MaxError, &tensor.Cosine} {
				*metric = Metric(math.NaN())
			}
		}
		return tensor
	}
	tensor.ReferenceMin = Metric(s.expected.Min)
	tensor.ReferenceMax = Metric(s.expected.Max)
	if probe.quantizer != nil {
		scale := float64(probe.quantizer.Scale)
		countLevels := func(minValue, maxValue float64) float64 { return math.Round((maxValue-minValue)/scale) + 1 }
		tensor.Range = &Range{
			Scale:           Metric(scale),
			RangeMin:        Metric(probe.quantizer.rangeMin),
			RangeMax:        Metric(probe.quantizer.rangeMax),
			RMSEOverScale:   Metric(math.Sqrt(float64(tensor.MSE)) / scale),
			ClippedFraction: Metric(s.expected.ClippedCount / divisor),
			UsedFraction:    Metric(countLevels(s.actual.Min, s.actual.Max) / countLevels(probe.quantizer.rangeMin, probe.quantizer.rangeMax)),
		}
	}
	if s.rowCount > 0 {
		tensor.Agreement = &Agreement{
			Top1:          Metric(s.top1Count) / Metric(s.rowCount),
			IsProbability: classes.IsProbabilityTensor(p.candidate.Subgraph, probe.candidateTensor),
		}
		if probe.classCount > topK {
			tensor.Top5 = new(Metric(s.top5Count) / Metric(s.rowCount))
		}
	}
	if s.local.valueCount > 0 {
		signalPower := s.expected.SumSquares / divisor
		localMSE := s.local.totalError / float64(s.local.valueCount)
		tensor.LocalError = &LocalError{
			OwnSQNR:       computeDecibels(signalPower, localMSE),
			OwnMSE:        Metric(localMSE),
			InheritedSQNR: computeDecibels(signalPower, max(0, float64(tensor.MSE)-localMSE)),
		}
	}
	return tensor
}

// listUnpairedTensors returns the layers and outputs of g that are not probed. Tensors with the same source count as one.
func listUnpairedTensors(g *graph, isProbed func(tensor int) bool) []TensorID {
	visitedSources := map[int]bool{}
	for tensor := range g.Tensors {
		if isProbed(tensor) {
			visitedSources[g.getSource(tensor)] = true
		}
	}
	unpaired := []TensorID{}
	for _, tensor := range slices.Concat(g.listLayers(), g.Outputs) {
		if !visitedSources[g.getSource(tensor)] && !g.properties[tensor].isConstant {
			visitedSources[g.getSource(tensor)] = true
			unpaired = append(unpaired, newTensorID(g, tensor))
		}
	}
	return unpaired
}

func (p *plan) addNotes(report *Report, analyzer *errorAnalyzer) {
	addNote := func(format string, args ...any) { report.Notes = append(report.Notes, fmt.Sprintf(format, args...)) }
	if p.dequantized != nil {
		addNote("The reference is the quantized graph itself in float, so the error of the weights is not included; %v includes it.", option.ReferenceModel)
		if p.dequantized.impliedActivationCount > 0 {
			addNote("Layers without an activation whose range starts at zero are assumed to end in RELU or RELU6: %d.", p.dequantized.impliedActivationCount)
		}
		operators := analyzer.findPerChannelCandidates()
		if len(operators) > 0 {
			addNote("These operators have one weight scale for channels with very different ranges, and may need per-channel scales: %s.", strings.Join(operators, ", "))
		}
	}
	unmeasured := slices.DeleteFunc(slices.Clone(report.Layers), func(layer *Tensor) bool { return layer.LocalError != nil })
	if len(unmeasured) > 0 {
		addNote("Layers whose own error is unknown, because they share state, read an unpaired tensor or fail in isolation: %d.", len(unmeasured))
	}
	if p.EffectSampleCount == 0 && p.effects.sampleCount == 0 {
		addNote("The model is too large to measure each layer's effect by default, so layers are ranked by their own error; %v measures it.", option.EffectSampleCount.WithValue(1))
	}
	for _, overflow := range analyzer.overflows {
		addNote("Operator %d (%s) can overflow: %s.", overflow.Operator, overflow.Name, overflow.Message)
	}
	if len(analyzer.violations) > 0 {
		addNote("Operators that violate a quantization rule: %d. Inspect the model to list them.", len(analyzer.violations))
	}
	firstNonFinite := slices.IndexFunc(report.Layers, func(layer *Tensor) bool {
		return layer.NaNCount+layer.ReferenceNaNCount+layer.NonFiniteMismatchCount > 0
	})
	if firstNonFinite >= 0 {
		layer := report.Layers[firstNonFinite]
		addNote("Non-finite values are excluded from the metrics. They first appear in the output of operator %d (%s).", layer.Index, layer.Operator)
	}
	if slices.ContainsFunc(report.Layers, func(layer *Tensor) bool { return layer.ShapeMismatchCount > 0 }) {
		addNote("Steps in which a tensor and its reference tensor differ in size are excluded from its metrics.")
	}
}
