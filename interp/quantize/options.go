package quantize

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
)

// Recipe selects which tensors are quantized, and to which types. The names are those of ai-edge-quantizer.
type Recipe string

// Static recipes compute in integers throughout, and need calibration data. Dynamic recipes keep float activations, which
// each kernel quantizes at run time. Weight-only recipes store integer weights and compute in float.
const (
	StaticInt8     Recipe = "static_wi8_ai8"
	StaticInt16    Recipe = "static_wi8_ai16"
	DynamicInt8    Recipe = "dynamic_wi8_afp32"
	DynamicInt4    Recipe = "dynamic_wi4_afp32"
	WeightOnlyInt8 Recipe = "weight_only_wi8_afp32"
	WeightOnlyInt4 Recipe = "weight_only_wi4_afp32"
)

// Recipes returns the names of the recipes, without their blockwise and rotated variants and their aliases.
func Recipes() []string { return recipe.ListMainNames() }

// Calibrated reports whether the recipe needs calibration data.
func (r Recipe) Calibrated() bool {
	rules, err := recipe.Lookup(string(r))
	return err == nil && rules.IsStatic()
}

// Algorithm selects how weights are scaled and rounded.
type Algorithm string

const (
	// AutoAlgorithm, the default, uses calibration data for cross-layer equalization, Hadamard rotation, a search of
	// the scales, error-compensating rounding and bias correction, where they help.
	AutoAlgorithm Algorithm = "auto"
	// MinMaxAlgorithm is ai-edge-quantizer's min_max_uniform_quantize.
	MinMaxAlgorithm Algorithm = "minmax"
	// OCTAVAlgorithm and MSEAlgorithm clip the weights as ai-edge-quantizer's algorithms of those names do.
	OCTAVAlgorithm Algorithm = "octav"
	MSEAlgorithm   Algorithm = "mse"
	// GPTQAlgorithm applies error-compensating rounding and bias correction. It needs calibration data.
	GPTQAlgorithm Algorithm = "gptq"
)

// Algorithms returns the name of every algorithm.
func Algorithms() []string {
	return []string{string(AutoAlgorithm), string(MinMaxAlgorithm), string(OCTAVAlgorithm), string(MSEAlgorithm), string(GPTQAlgorithm)}
}

// Ranges selects how the range of an activation is derived from the calibration samples.
type Ranges string

const (
	// BestRanges, the default, evaluates HistogramRanges with and without clipping, and selects the more accurate. With
	// MinMaxAlgorithm it selects between ExtremeRanges and AverageRanges instead.
	BestRanges Ranges = "best"
	// HistogramRanges ignores outlier samples and the values that no consumer distinguishes, and minimizes the error of
	// rounding and clipping the rest.
	HistogramRanges Ranges = "histogram"
	// ExtremeRanges takes the global minimum and maximum, so that no calibration value is clipped.
	ExtremeRanges Ranges = "extremes"
	// AverageRanges takes moving averages, as ai-edge-quantizer does. It gives smaller scales, and clips outliers.
	AverageRanges Ranges = "average"
)

// RangeEstimators returns the name of every value of Ranges.
func RangeEstimators() []string {
	return []string{string(BestRanges), string(HistogramRanges), string(ExtremeRanges), string(AverageRanges)}
}

// blockSizeMultiple divides every block size.
const blockSizeMultiple = 32

// Options configures Quantize. Only Recipe or RecipeJSON is always required.
type Options struct {
	Recipe Recipe
	// RecipeJSON, if not nil, is a recipe in ai-edge-quantizer's JSON format. It replaces Recipe.
	RecipeJSON []byte
	// Algorithm, if not empty, replaces the algorithms of the recipe.
	Algorithm Algorithm
	// PerTensor gives weights one scale, instead of one for each output channel.
	PerTensor bool
	// BlockSize is the number of consecutive weights that share a scale. It must be a multiple of 32, and requires DynamicInt4.
	BlockSize int
	// SkipNames leaves in float the operators that each entry selects: by a decimal index in the main subgraph, by the
	// name of an output, or else by a regular expression that matches within such a name. SkipOperators does so by
	// operator name, such as "SOFTMAX". An entry that matches nothing is an error.
	SkipNames, SkipOperators []string
	// Precisions overrides the recipe for some operators. A later entry takes precedence, and so do skipped operators.
	Precisions []LayerPrecision

	// Compile holds the interpreter options that the model needs. The quantizer applies the Quantization rule of each
	// operator of interp.WithOperators, here or in a calibration model, and compiles its candidates with them.
	Compile []interp.Option

	// Calibration has the data of each signature. A static recipe requires it, and leaves other signatures in float.
	Calibration []Data

	// The remaining fields apply only with calibration data.

	// MinSQNR, in dB, and MaxSize, in bytes, are targets for which the quantizer chooses the precision of each operator.
	// Zero means no target.
	MinSQNR float64
	MaxSize int64
	// SkipQualityCheck returns a model even if one of its outputs is destroyed.
	SkipQualityCheck bool
	// Ranges requires a static recipe.
	Ranges Ranges
	// FloatInputs and FloatOutputs keep the model's interface in float. FloatOutputs also keeps a CONCATENATION in float
	// if it forms an output, so that its inputs have separate scales.
	FloatInputs, FloatOutputs bool
	// ResetState resets a stateful model before each calibration sample.
	ResetState bool
	// Workers is the maximum number of threads; the default is GOMAXPROCS. It does not affect the result.
	Workers int
	// Progress, if not nil, is called after each calibration sample is read, one call at a time.
	Progress func(done, total int)
}

// Check returns an error for unknown or incompatible options. It ignores Calibration.
func (o *Options) Check() error {
	_, err := o.resolveRecipe()
	return err
}

// NeedsCalibration reports whether valid options require calibration data.
func (o *Options) NeedsCalibration() bool {
	rules, err := o.resolveRecipe()
	return err == nil && o.describeCalibrationNeed(rules) != ""
}

// describeCalibrationNeed returns the option that requires calibration data, or "" if there is none.
func (o *Options) describeCalibrationNeed(rules recipe.Recipe) string {
	switch {
	case rules.IsStatic():
		return "a static recipe"
	case rules.Uses(func(c recipe.Config) bool { return c.Algorithm == recipe.GPTQ }):
		return "the algorithm gptq"
	case o.MinSQNR != 0 || o.MaxSize != 0:
		return "a target SQNR or size"
	}
	return ""
}

// resolveRecipe validates the options, and returns the rules of the recipe with the options applied.
func (o *Options) resolveRecipe() (rules recipe.Recipe, err error) {
	if o.RecipeJSON != nil {
		rules, err = recipe.Parse(o.RecipeJSON)
	} else {
		rules, err = recipe.Lookup(string(o.Recipe))
	}
	switch {
	case err != nil:
		return nil, err
	case o.Algorithm != "" && !slices.Contains(Algorithms(), string(o.Algorithm)):
		return nil, fmt.Errorf("unknown algorithm %q: choose from %s", o.Algorithm, strings.Join(Algorithms(), ", "))
	case o.Ranges != "" && !slices.Contains(RangeEstimators(), string(o.Ranges)):
		return nil, fmt.Errorf("unknown ranges %q: choose from %s", o.Ranges, strings.Join(RangeEstimators(), ", "))
	case o.Ranges != "" && !rules.IsStatic():
		return nil, fmt.Errorf("ranges %q require a static recipe", o.Ranges)
	case o.BlockSize < 0 || o.BlockSize%blockSizeMultiple != 0:
		return nil, fmt.Errorf("the block size must be a positive multiple of %d, not %d", blockSizeMultiple, o.BlockSize)
	case !(o.MinSQNR >= 0) || math.IsInf(o.MinSQNR, 0):
		return nil, fmt.Errorf("the minimum SQNR must be a positive number of dB, not %g", o.MinSQNR)
	case o.MaxSize < 0:
		return nil, fmt.Errorf("the maximum size must be a positive number of bytes, not %d", o.MaxSize)
	}
	var errs []error
	for i := range rules {
		config := &rules[i].Config
		if config.Mode != recipe.Float {
			config.Algorithm = cmp.Or(recipe.Algorithm(o.Algorithm), config.Algorithm)
			config.PerTensor = config.PerTensor || o.PerTensor
			config.BlockSize = cmp.Or(o.BlockSize, config.BlockSize)
			errs = append(errs, config.Check())
		}
	}
	for _, override := range o.Precisions {
		errs = append(errs, override.Precision.check(rules))
	}
	return rules, cmp.Or(errs...)
}
