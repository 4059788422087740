// Package recipe assigns a quantization configuration to each operator, by the rules of ai-edge-quantizer's recipes.
package recipe

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// Mode is how an operator computes. The values are those of quantize.Form.
type Mode string

// The modes.
const (
	Float      Mode = "float"
	Static     Mode = "static"
	Dynamic    Mode = "dynamic"
	WeightOnly Mode = "weight_only"
)

// Algorithm is how weights are quantized. The values are those of quantize.Algorithm.
type Algorithm string

// The algorithms.
const (
	Auto   Algorithm = "auto"
	MinMax Algorithm = "minmax"
	OCTAV  Algorithm = "octav"
	MSE    Algorithm = "mse"
	GPTQ   Algorithm = "gptq"
	// Recovery restores the integers of weights from quantization-aware training. Only a JSON recipe selects it.
	Recovery Algorithm = "dequantized_weight_recovery"
)

// Rotation is how the activations that meet Hadamard-rotated weights are rotated.
type Rotation int

const (
	// NoRotation leaves the weights unrotated.
	NoRotation Rotation = iota
	// CustomRotation uses the custom operator aeq.hadamard_rotation.
	CustomRotation
	// DecomposedRotation uses RESHAPE and FULLY_CONNECTED.
	DecomposedRotation
)

// Config is the quantization of one operator.
type Config struct {
	Mode                       Mode
	WeightType, ActivationType schema.Type
	Algorithm                  Algorithm
	PerTensor                  bool
	BlockSize                  int
	AsymmetricWeights          bool
	// SymmetricActivations applies to int8. Activations of int16 are always symmetric.
	SymmetricActivations bool
	// MinWeightCount leaves smaller weights in float, unless the mode is Static.
	MinWeightCount int
	Rotation       Rotation
	// MaxRotationSize bounds the size of the Hadamard matrix, unless it is 0.
	MaxRotationSize int
}

// The operations of a rule, besides operator names.
const (
	AnyOperation = "*"
	Input        = "INPUT"
	Output       = "OUTPUT"
)

// Rule applies a configuration to the operators of one name whose scope matches.
type Rule struct {
	// Scope is nil to match every scope.
	Scope     *regexp.Regexp
	Operation string
	Config
}

// Recipe lists rules by ascending precedence.
type Recipe []Rule

// Resolve returns the configuration of the last rule that matches and supports an operation. If the mode is Float, it
// also returns the reason.
func (r Recipe) Resolve(operation, scope string) (config Config, reason string) {
	for _, rule := range slices.Backward(r) {
		if rule.Operation != AnyOperation && rule.Operation != operation || rule.Scope != nil && !rule.Scope.MatchString(scope) {
			continue
		}
		if rule.Mode == Float {
			break
		}
		if reason = rule.CheckSupport(operation); reason == "" {
			return rule.Config, ""
		}
	}
	if reason == "" {
		reason = "the recipe leaves this operator in float"
	}
	return Config{Mode: Float}, reason
}

// Uses reports whether a rule that quantizes satisfies condition.
func (r Recipe) Uses(condition func(Config) bool) bool {
	return slices.ContainsFunc(r, func(rule Rule) bool { return rule.Mode != Float && condition(rule.Config) })
}

// IsStatic reports whether a rule quantizes activations.
func (r Recipe) IsStatic() bool { return r.Uses(func(c Config) bool { return c.Mode == Static }) }

// GetBaseConfig returns the configuration of the first rule that quantizes.
func (r Recipe) GetBaseConfig() Config {
	for _, rule := range r {
		if rule.Mode != Float {
			return rule.Config
		}
	}
	return Config{Mode: Float}
}

// CheckSupport returns the reason why c does not apply to an operation, or "" if it may.
func (c Config) CheckSupport(operation string) string {
	is := func(names ...string) bool { return slices.Contains(names, operation) }
	const fullyConnected, convolution, embedding = "FULLY_CONNECTED", "CONV_2D", "EMBEDDING_LOOKUP"
	supportsType := true
	switch {
	case c.Mode == Static && is(Input, Output):
		return ""
	case c.BlockSize > 0 && !is(fullyConnected, embedding):
		return "the operator has no blockwise kernel"
	case c.Rotation != NoRotation && !is(fullyConnected, embedding):
		return "Hadamard rotation applies only to FULLY_CONNECTED and EMBEDDING_LOOKUP"
	case c.Algorithm == Recovery && !is(fullyConnected, convolution, embedding):
		return "dequantized_weight_recovery applies only to FULLY_CONNECTED, CONV_2D and EMBEDDING_LOOKUP"
	case c.WeightType.Bits() >= 8:
	case c.Mode == Static:
		supportsType = c.WeightType == schema.Int4 && is(fullyConnected, convolution)
	case c.Mode == WeightOnly:
		supportsType = !is("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
	case c.WeightType == schema.Int2:
		supportsType = is(fullyConnected, embedding)
	default:
		supportsType = !is("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "BATCH_MATMUL")
	}
	if !supportsType {
		return fmt.Sprintf("the recipe does not quantize this operator to %v", c.WeightType)
	}
	return ""
}
