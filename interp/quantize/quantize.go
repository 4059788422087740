// Package quantize implements post-training quantization with the recipes of ai-edge-quantizer.
package quantize

import (
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/constants"
	"github.com/tflrun/tflrun/interp/internal/quantrules"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/schema"
)

// Form is the quantization mode of one operator.
type Form string

const (
	// Float is an operator that is not quantized.
	Float Form = "float"
	// Static is integer activations and weights.
	Static Form = "static"
	// Dynamic is integer weights, and float activations that the kernel quantizes at run time.
	Dynamic Form = "dynamic"
	// WeightOnly is float arithmetic on weights that DEQUANTIZE expands.
	WeightOnly Form = "weight_only"
)

// Layer reports how one operator was quantized.
type Layer struct {
	// Subgraph and Index locate the operator in the float model.
	Subgraph int    `json:"subgraph"`
	Index    int    `json:"index"`
	Operator string `json:"operator"`
	// Name is the name of the operator's first output.
	Name      string    `json:"name"`
	Form      Form      `json:"form"`
	Precision Precision `json:"precision"`
	// Note gives the reason for any deviation from the recipe.
	Note string `json:"note,omitempty"`
}

// Output reports the quality of one output of the quantized model, against the float model.
type Output struct {
	Subgraph int
	Name     string
	// SQNR is in dB, and infinite if there is no error. It covers the SampleCount calibration samples that the quantizer
	// retained, and HeldOutSQNR only those to which no weights were fitted. HeldOutSQNR is NaN if there are none.
	SQNR, HeldOutSQNR float64
	SampleCount       int
	// WorstGroup names the channel group with the lowest SQNR, WorstGroupSQNR, if that is below SQNR.
	WorstGroup     string
	WorstGroupSQNR float64
	// Fault says how the output is destroyed. It is empty for a usable output.
	Fault string
}

// Result is a quantized model and a report on its quantization.
type Result struct {
	// Model is ready for Marshal. It shares unchanged data with the float model.
	Model *schema.Model
	// Layers lists the operators that the recipe covers: for a static recipe all float operators, and otherwise those
	// that have weights.
	Layers []Layer
	// Ranges is the range estimator that a static recipe used, and Steps is the number of calibration samples.
	Ranges Ranges
	Steps  int
	// Outputs is empty without calibration data.
	Outputs []Output
	// Corrections names the calibrated corrections that were applied.
	Corrections []string
	// Notes lists the warnings that apply to no single operator.
	Notes []string
}

// quantizer holds the state of one call of Quantize.
type quantizer struct {
	Options
	ctx    context.Context
	source *schema.Model
	rules  quantrules.Rules
	recipe recipe.Recipe
	// overrides holds the precisions that the options request.
	overrides map[location]Precision
	// calibrations is sorted by subgraph.
	calibrations []*calibration
	// notes lists the warnings about the calibration data.
	notes []string
	// bufferUseCounts counts the readers of each constant of the source model.
	bufferUseCounts map[constants.Buffer]int
	// weightCache holds the weights that were quantized without data, for all candidates.
	weightCache map[weightCacheKey]*encodedWeights
}

// Quantize returns a quantized copy of a model, which it leaves unchanged. If the result is useless on the calibration
// data, or misses Options.MinSQNR or Options.MaxSize, the error is a *QualityError.
func Quantize(ctx context.Context, model *schema.Model, options Options) (*Result, error) {
	q, err := newQuantizer(ctx, model, options)
	if err != nil {
		return nil, err
	}
	if len(q.Calibration) == 0 {
		return q.buildModel(candidate{variant: newModelVariant(model)})
	}
	sampleCount, err := q.readCalibrationData()
	if err != nil {
		return nil, err
	}
	best, err := q.optimize()
	if err != nil {
		return nil, err
	}
	if fault := q.describeFault(best); fault != "" {
		return nil, q.newQualityError(best, fault)
	}
	best.result.Steps = sampleCount
	best.result.Notes = slices.Concat(q.notes, best.result.Notes)
	return best.result, nil
}

func newQuantizer(ctx context.Context, model *schema.Model, options Options) (*quantizer, error) {
	if err := model.Validate(); err != nil {
		return nil, err
	}
	definitions, err := interp.ResolveOperators(options.Compile...)
	if err != nil {
		return nil, err
	}
	for _, data := range options.Calibration {
		if data.model != nil {
			definitions = slices.Concat(definitions, data.model.OperatorDefinitions())
		}
	}
	q := quantizer{ctx: ctx, source: model, rules: quantrules.New(definitions), weightCache: map[weightCacheKey]*encodedWeights{}}
	q.bufferUseCounts = constants.CountBufferUses(model)
	return q.withOptions(options)
}

// withOptions returns a copy of q that has other options, and shares its calibration samples.
func (q quantizer) withOptions(options Options) (_ *quantizer, err error) {
	q.Options = options
	if q.Workers <= 0 {
		q.Workers = runtime.GOMAXPROCS(0)
	}
	if q.recipe, err = options.resolveRecipe(); err != nil {
		return nil, err
	}
	if need := options.describeCalibrationNeed(q.recipe); need != "" && len(options.Calibration) == 0 {
		return nil, fmt.Errorf("%s needs calibration data", need)
	}
	q.overrides, err = q.findOverrides()
	return &q, err
}

// wrapOperatorError prefixes err with the operator's location and name.
func wrapOperatorError(subgraph, index int, op *schema.Operator, err error) error {
	if subgraph > 0 {
		return fmt.Errorf("subgraph %d, operator %d (%s): %w", subgraph, index, op.Name(), err)
	}
	return fmt.Errorf("operator %d (%s): %w", index, op.Name(), err)
}
