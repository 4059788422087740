package compare

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/text"
)

// Report is the result of Run. The tensor and operator names in it come from the model files, and are untrusted text.
type Report struct {
	SampleCount int     `json:"steps"`
	Verdict     Verdict `json:"verdict"`
	// IsReferenceDequantized is set if the reference was the candidate converted to float. No metric then includes the
	// quantization error of the weights.
	IsReferenceDequantized bool `json:"float_twin"`
	// EffectSampleCount is the number of samples on which the effects of the layers were measured.
	EffectSampleCount int       `json:"effect_steps"`
	Outputs           []*Tensor `json:"outputs"`
	Inputs            []*Tensor `json:"inputs"`
	// Layers lists the paired operator outputs, in the candidate's execution order.
	Layers []*Tensor `json:"layers"`
	// Unpaired and UnpairedReference list the unpaired layers and outputs of the candidate and of the reference.
	Unpaired          []TensorID `json:"unpaired"`
	UnpairedReference []TensorID `json:"unpaired_reference"`
	// Notes are messages for the user about the limitations of this comparison.
	Notes []string `json:"notes"`
}

// TensorID identifies a tensor and its producer.
type TensorID struct {
	// Name and Tensor are the tensor's name and index.
	Name   string `json:"name"`
	Tensor int    `json:"tensor"`
	// Index and Operator are the producer's index and name. They are -1 and "input" for a model input.
	Index    int    `json:"index"`
	Operator string `json:"operator"`
	IsOutput bool   `json:"output,omitempty"`
}

// Metric is a measured value. In JSON, a non-finite value is the string "NaN", "Infinity" or "-Infinity".
type Metric float64

// MarshalJSON implements json.Marshaler.
func (m Metric) MarshalJSON() ([]byte, error) { return text.AppendJSONFloat(nil, float64(m), 64), nil }

// formatPercent uses enough digits that a nonzero fraction never prints as zero.
func formatPercent(fraction Metric) string {
	if fraction > 0 && fraction < 0.001 {
		return fmt.Sprintf("%.2g%%", 100*fraction)
	}
	return fmt.Sprintf("%.1f%%", 100*fraction)
}

// Tensor holds the error metrics of one candidate tensor over all samples. Below, actual stands for its dequantized
// values, and expected for those of the reference tensor.
type Tensor struct {
	TensorID
	SignatureName string `json:"signature_name,omitempty"`
	Type          string `json:"dtype"`
	ReferenceName string `json:"reference_name"`
	// PairedBy is "name", "structure", "position" or, if both models have the same graph, "index".
	PairedBy   string `json:"paired_by"`
	ValueCount int64  `json:"values"`

	// SQNR is 10 log10(sum expected^2 / sum (expected - actual)^2), in dB. It is infinite if there is no error.
	SQNR     Metric `json:"sqnr_db"`
	MSE      Metric `json:"mse"`
	MAE      Metric `json:"mae"`
	MaxError Metric `json:"max_error"`
	Cosine   Metric `json:"cosine"`
	// ReferenceMin and ReferenceMax are the minimum and maximum of expected.
	ReferenceMin Metric `json:"reference_min"`
	ReferenceMax Metric `json:"reference_max"`
	AnomalyCounts

	// Range is nil unless the tensor has per-tensor quantization.
	*Range
	// Agreement is nil unless the tensor is an output with class scores.
	*Agreement
	// OutputQuality is nil unless the tensor is an output.
	*OutputQuality
	// LocalError is nil if the producer could not run in isolation.
	*LocalError
	// Histogram is nil unless Options.Histograms is set.
	Histogram *Histogram `json:"-"`
}

// AnomalyCounts counts the data that is excluded from the other metrics.
type AnomalyCounts struct {
	NaNCount          int64 `json:"nan_count"`
	ReferenceNaNCount int64 `json:"reference_nan_count"`
	// NonFiniteMismatchCount is the number of NaNs and infinities that only one of the models produces.
	NonFiniteMismatchCount int64 `json:"non_finite_mismatches"`
	// ShapeMismatchCount is the number of samples for which the two tensors have different element counts.
	ShapeMismatchCount int64 `json:"shape_mismatches"`
}

// Range describes how well a quantization range fits the values.
type Range struct {
	Scale    Metric `json:"scale"`
	RangeMin Metric `json:"range_min"`
	RangeMax Metric `json:"range_max"`
	// RMSEOverScale is 1/sqrt(12) = 0.289 if the only error is rounding.
	RMSEOverScale Metric `json:"rmse_over_scale"`
	// ClippedFraction is the fraction of expected that is more than Scale/2 outside the range.
	ClippedFraction Metric `json:"clipped"`
	// UsedFraction is the fraction of the quantization levels between the minimum and maximum of actual.
	UsedFraction Metric `json:"range_used"`
}

// Agreement is the fraction of rows in which the reference's top class is in the candidate's top 1 or top 5.
type Agreement struct {
	Top1 Metric `json:"top1_agreement"`
	// Top5 is nil if there are at most five classes.
	Top5 *Metric `json:"top5_agreement,omitempty"`
	// IsProbability is set if the output comes from a softmax, which confirms that it holds class scores.
	IsProbability bool `json:"probabilities"`
}

// OutputQuality judges an output in parts, so that large values cannot hide the loss of small ones.
type OutputQuality struct {
	// Groups lists the operands of a final CONCATENATION, or else the channels that are much smaller than the largest.
	Groups []Group `json:"groups,omitempty"`
	// Fault is empty unless the output or one of its groups is useless. It is a clause that can follow the output's name.
	Fault             string `json:"fault,omitempty"`
	hasLostDetections bool
}

// Group is a part of an output.
type Group struct {
	Name string `json:"name"`
	SQNR Metric `json:"sqnr_db"`
}

// LocalError splits a tensor's error into the part that its producer adds ("own") and the part that is propagated from
// the producer's inputs ("inherited").
type LocalError struct {
	OwnSQNR Metric `json:"own_sqnr_db"`
	OwnMSE  Metric `json:"own_mse"`
	// InheritedSQNR uses max(0, MSE - OwnMSE) as the noise power.
	InheritedSQNR Metric `json:"inherited_sqnr_db"`
	// Cause is the likely cause of the local error, and Advice explains it. Both are empty if OwnMSE is 0.
	Cause  Cause  `json:"cause,omitempty"`
	Advice string `json:"advice,omitempty"`
	// Effect is the fraction of the outputs' error that the local error causes. It is nil if it was not measured.
	Effect *Metric `json:"effect,omitempty"`
	// roundingFraction is the fraction of the effect that is due to the quantization of the output.
	roundingFraction float64
	// Fix is nil unless the reference is the float original or the dequantized candidate, and a fix would gain accuracy.
	Fix *Fix `json:"fix,omitempty"`
	// Rank is the tensor's position in the result of Worst, starting at 1. It is 0 if OwnMSE is 0.
	Rank int `json:"rank,omitempty"`
}

// Worst returns up to count of the inputs and layers that have a local error, in order of Rank: by their effect on
// the outputs, or by OwnSQNR if effects were not measured.
func (r *Report) Worst(count int) []*Tensor {
	worst := slices.DeleteFunc(slices.Concat(r.Inputs, r.Layers), func(tensor *Tensor) bool {
		return tensor.LocalError == nil || tensor.Rank == 0 || tensor.Rank > count
	})
	slices.SortFunc(worst, func(a, b *Tensor) int { return cmp.Compare(a.Rank, b.Rank) })
	return worst
}
