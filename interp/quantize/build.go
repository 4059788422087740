package quantize

import (
	"slices"

	"github.com/tflrun/tflrun/interp/quantize/internal/ranges"
	"github.com/tflrun/tflrun/schema"
)

// modelVariant is the float model, or an equalized copy with the same operator and tensor indices.
type modelVariant struct {
	model       *schema.Model
	isEqualized bool
	// profiles holds the activation statistics of each calibrated subgraph.
	profiles map[int]*profile
	// constantStats caches the statistics of float constants.
	constantStats map[location]ranges.Stats
}

func newModelVariant(model *schema.Model) *modelVariant {
	return &modelVariant{model: model, profiles: map[int]*profile{}, constantStats: map[location]ranges.Stats{}}
}

// candidate is one way to quantize the model.
type candidate struct {
	variant *modelVariant
	ranges  Ranges
	// fitsWeights enables weights.Fit for the operators whose algorithm allows it.
	fitsWeights bool
	// rotationSize, if not 0, rotates the dynamic FULLY_CONNECTED layers of AutoAlgorithm with blocks up to that size.
	rotationSize int
	// hasFloatInterface keeps the inputs and outputs in float, whatever the options say.
	hasFloatInterface bool
	// precisions overrides the recipe and the options.
	precisions map[location]Precision
}

// builder holds the state of quantizing one candidate.
type builder struct {
	*quantizer
	candidate
	plans            []*plan
	hasFittedWeights bool
	// builtWeights shares the weights that the first consumer of a buffer got with the others.
	builtWeights map[weightCacheKey]*encodedWeights
}

// buildModel returns the quantized model of c.
func (q *quantizer) buildModel(c candidate) (*Result, error) {
	b, err := q.planCandidate(c)
	if err != nil {
		return nil, err
	}
	// The calibrated subgraphs come first, so that the others reuse their fitted weights.
	rewriters := make([]*rewriter, len(b.plans))
	for _, isCalibrated := range []bool{true, false} {
		for index, p := range b.plans {
			if isCalibrated != (p.calibration != nil) {
				continue
			}
			rewriters[index] = newRewriter(p)
			if err := rewriters[index].rewrite(); err != nil {
				return nil, err
			}
		}
	}
	model := *c.variant.model
	model.Subgraphs = slices.Clone(model.Subgraphs)
	model.Signatures = slices.Clone(model.Signatures)
	operatorMaps := make([][]int, len(b.plans))
	result := &Result{Model: &model, Ranges: c.ranges}
	for index, r := range rewriters {
		tensorMap := r.compact()
		model.Subgraphs[index] = r.out
		operatorMaps[index] = r.operatorMap
		for i := range model.Signatures {
			s := &model.Signatures[i]
			if s.Subgraph == index {
				s.Inputs, s.Outputs = remapNamedTensors(s.Inputs, tensorMap), remapNamedTensors(s.Outputs, tensorMap)
			}
		}
		result.Layers = append(result.Layers, r.layers...)
		result.Notes = append(result.Notes, r.notes...)
	}
	metadata, notes := rewriteMetadata(model.Metadata, operatorMaps)
	model.Metadata = metadata
	result.Notes = append(result.Notes, notes...)
	if c.variant.isEqualized {
		result.Corrections = append(result.Corrections, "cross-layer equalization")
	}
	if c.rotationSize > 0 {
		result.Corrections = append(result.Corrections, "Hadamard rotation")
	}
	if b.hasFittedWeights {
		result.Corrections = append(result.Corrections, "error-compensating rounding", "bias correction")
	}
	return result, nil
}
