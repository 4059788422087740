package recipe

import (
	"bytes"
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

type jsonRule struct {
	Regex     *string `json:"regex"`
	Operation string  `json:"operation"`
	Algorithm string  `json:"algorithm_key"`
	Config    struct {
		Activations        *jsonTensorConfig `json:"activation_tensor_config"`
		Weights            *jsonTensorConfig `json:"weight_tensor_config"`
		ComputePrecision   string            `json:"compute_precision"`
		ExplicitDequantize bool              `json:"explicit_dequantize"`
		SkipChecks         bool              `json:"skip_checks"`
		MinWeightCount     int               `json:"min_weight_elements"`
	} `json:"op_config"`
}

type jsonTensorConfig struct {
	BitCount    int    `json:"num_bits"`
	Symmetric   *bool  `json:"symmetric"`
	Granularity string `json:"granularity"`
	Type        string `json:"dtype"`
	BlockSize   int    `json:"block_size"`
	// ai-edge-quantizer reads an algorithm's parameters from either level.
	MaxHadamardSize int `json:"max_hadamard_size"`
	AlgorithmParams struct {
		MaxHadamardSize int `json:"max_hadamard_size"`
	} `json:"algorithm_params"`
}

func (c *jsonTensorConfig) isSymmetric() bool { return c.Symmetric == nil || *c.Symmetric }

const noQuantizeKey, floatCastingKey = "no_quantize", "float_casting"

var (
	algorithmKeys = map[string]Config{
		"min_max_uniform_quantize":     {Algorithm: MinMax},
		floatCastingKey:                {Algorithm: MinMax},
		"OCTAV":                        {Algorithm: OCTAV},
		"MSE":                          {Algorithm: MSE},
		"dequantized_weight_recovery":  {Algorithm: Recovery},
		"GPTQ":                         {Algorithm: GPTQ},
		"HADAMARD_ROTATION":            {Algorithm: OCTAV, Rotation: CustomRotation},
		"DECOMPOSED_HADAMARD_ROTATION": {Algorithm: OCTAV, Rotation: DecomposedRotation},
	}
	blockSizes   = map[string]int{"BLOCKWISE_32": 32, "BLOCKWISE_64": 64, "BLOCKWISE_128": 128, "BLOCKWISE_256": 256}
	integerTypes = map[int]schema.Type{2: schema.Int2, 4: schema.Int4, 8: schema.Int8, 16: schema.Int16}
)

// Parse reads a recipe in the JSON format of ai-edge-quantizer 0.10.1.
func Parse(data []byte) (Recipe, error) {
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if bytes.HasPrefix(data, []byte("{")) {
		return nil, errors.New("the recipe must be a JSON list of rules: an object, as for a LiteRT-LM file, is not supported")
	}
	var entries []jsonRule
	if err := json.Unmarshal(data, &entries, json.RejectUnknownMembers(true)); err != nil {
		return nil, fmt.Errorf("the recipe is not a JSON list of rules: %w", err)
	}
	if len(entries) == 0 {
		return nil, errors.New("the recipe has no rules")
	}
	// The rules of one regular expression stay together, at the position of its first use.
	var scopes []Recipe
	scopeIndices := map[string]int{}
	for i, entry := range entries {
		rule, err := entry.convert()
		if err != nil {
			return nil, fmt.Errorf("rule %d of the recipe: %w", i, err)
		}
		index, ok := scopeIndices[*entry.Regex]
		if !ok {
			index = len(scopes)
			scopeIndices[*entry.Regex] = index
			scopes = append(scopes, nil)
		}
		// A rule for every operation replaces the earlier rules of its scope.
		if rule.Operation == AnyOperation {
			scopes[index] = nil
		}
		scopes[index] = append(scopes[index], rule)
	}
	return slices.Concat(scopes...), nil
}

func (r *jsonRule) convert() (rule Rule, err error) {
	if r.Regex == nil {
		return rule, errors.New("regex is missing")
	}
	if rule.Scope, err = regexp.Compile(*r.Regex); err != nil {
		return rule, fmt.Errorf("regex %q is not in RE2 syntax: %w", *r.Regex, err)
	}
	if rule.Operation, err = convertOperation(r.Operation); err != nil {
		return rule, err
	}
	if r.Algorithm == noQuantizeKey {
		rule.Mode = Float
		return rule, nil
	}
	if rule.Config, err = r.convertConfig(); err != nil {
		return rule, err
	}
	if rule.Operation == AnyOperation {
		if r.Config.SkipChecks {
			return rule, errors.New(`skip_checks is not supported for the operation "*"`)
		}
	} else if reason := rule.CheckSupport(rule.Operation); reason != "" {
		return rule, fmt.Errorf("operation %s: %s", r.Operation, reason)
	}
	return rule, nil
}

func convertOperation(name string) (string, error) {
	switch name {
	case AnyOperation, Input, Output:
		return name, nil
	case "CONV_2D_TRANSPOSE":
		return schema.OpTransposeConv.String(), nil
	}
	const maxOpCode = 255
	for code := range schema.OpCode(maxOpCode) {
		if code.String() == name {
			return name, nil
		}
	}
	return "", fmt.Errorf("operation %q is not supported", name)
}

func (r *jsonRule) convertConfig() (Config, error) {
	config, ok := algorithmKeys[r.Algorithm]
	weights, activations := r.Config.Weights, r.Config.Activations
	switch {
	case !ok:
		return config, fmt.Errorf("algorithm_key %q is not supported", r.Algorithm)
	case weights == nil:
		return config, errors.New("weight_tensor_config is missing")
	case r.Config.MinWeightCount < 0:
		return config, fmt.Errorf("min_weight_elements %d is negative", r.Config.MinWeightCount)
	}
	config.MinWeightCount = r.Config.MinWeightCount
	precision := cmp.Or(r.Config.ComputePrecision, "FLOAT")
	switch {
	case precision == "FLOAT" && activations == nil && (r.Config.ExplicitDequantize || r.Algorithm == floatCastingKey):
		config.Mode = WeightOnly
	case precision != "INTEGER" || r.Config.ExplicitDequantize:
		return config, fmt.Errorf("compute_precision %q is not supported with explicit_dequantize %v and these tensor configurations",
			precision, r.Config.ExplicitDequantize)
	case activations == nil:
		config.Mode = Dynamic
	default:
		config.Mode = Static
		if err := config.setActivations(activations); err != nil {
			return config, fmt.Errorf("activation_tensor_config: %w", err)
		}
	}
	if r.Algorithm == floatCastingKey {
		config.WeightType = schema.Float16
		if config.Mode != WeightOnly || weights.Type != "FLOAT" || weights.BitCount != 16 {
			return config, errors.New("float_casting requires compute_precision FLOAT, and weights of dtype FLOAT with 16 bits")
		}
		return config, nil
	}
	if config.Algorithm == Recovery && !weights.isSymmetric() {
		return config, errors.New("dequantized_weight_recovery requires symmetric weights")
	}
	if err := config.setWeights(weights); err != nil {
		return config, fmt.Errorf("weight_tensor_config: %w", err)
	}
	return config, config.Check()
}

func (c *Config) setActivations(tensor *jsonTensorConfig) error {
	switch {
	case cmp.Or(tensor.Type, "INT") != "INT":
		return fmt.Errorf("dtype %q is not supported", tensor.Type)
	case tensor.BitCount != 8 && tensor.BitCount != 16:
		return fmt.Errorf("num_bits %d is not supported", tensor.BitCount)
	case cmp.Or(tensor.Granularity, "TENSORWISE") != "TENSORWISE" || tensor.BlockSize != 0:
		return fmt.Errorf("granularity %q with block_size %d is not supported", tensor.Granularity, tensor.BlockSize)
	case tensor.BitCount == 16 && !tensor.isSymmetric():
		return errors.New("16-bit activations must be symmetric")
	}
	c.ActivationType = integerTypes[tensor.BitCount]
	c.SymmetricActivations = tensor.BitCount == 8 && tensor.isSymmetric()
	return nil
}

func (c *Config) setWeights(tensor *jsonTensorConfig) error {
	granularity := cmp.Or(tensor.Granularity, "TENSORWISE")
	if tensor.BlockSize != 0 {
		granularity = fmt.Sprintf("BLOCKWISE_%d", tensor.BlockSize)
	}
	c.PerTensor = granularity == "TENSORWISE"
	c.BlockSize = blockSizes[granularity]
	c.AsymmetricWeights = !tensor.isSymmetric()
	c.WeightType = integerTypes[tensor.BitCount]
	c.MaxRotationSize = cmp.Or(tensor.MaxHadamardSize, tensor.AlgorithmParams.MaxHadamardSize)
	switch {
	case cmp.Or(tensor.Type, "INT") != "INT":
		return fmt.Errorf("dtype %q is not supported with this algorithm", tensor.Type)
	case c.WeightType.Bits() > 8:
		return fmt.Errorf("num_bits %d is not supported", tensor.BitCount)
	case !c.PerTensor && c.BlockSize == 0 && granularity != "CHANNELWISE":
		return fmt.Errorf("granularity %q is not supported", granularity)
	case c.MaxRotationSize < 0:
		return fmt.Errorf("max_hadamard_size %d is negative", c.MaxRotationSize)
	}
	return nil
}

// Check returns an error if the fields of c are incompatible.
func (c Config) Check() error {
	switch {
	case c.BlockSize > 0 && c.PerTensor:
		return fmt.Errorf("block size %d is incompatible with per-tensor weight scales", c.BlockSize)
	case c.BlockSize > 0 && (c.Mode != Dynamic || c.WeightType != schema.Int4):
		return fmt.Errorf("block size %d requires the recipe dynamic_wi4_afp32: LiteRT runs no other blockwise weights", c.BlockSize)
	case c.Mode == Static && c.WeightType == schema.Int2:
		return errors.New("int2 weights are not supported with static quantization")
	case c.Mode == Static && c.Rotation != NoRotation:
		return errors.New("static quantization does not support Hadamard rotation")
	case c.AsymmetricWeights && c.Mode != WeightOnly:
		return fmt.Errorf("asymmetric weights are not supported with %s quantization", c.Mode)
	case c.AsymmetricWeights && (c.Algorithm == OCTAV || c.Algorithm == MSE):
		return fmt.Errorf("algorithm %s requires symmetric weights", c.Algorithm)
	case c.Algorithm == MSE && (c.BlockSize > 0 || c.WeightType == schema.Int2):
		return fmt.Errorf("algorithm %s supports neither blockwise nor int2 weights", c.Algorithm)
	}
	return nil
}
