package quantize

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tflrun/tflrun/interp/quantize/internal/recipe"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// Precision is the number format of one operator.
type Precision string

const (
	// Int2Precision and Int4Precision narrow the weights, and keep the recipe's activations.
	Int2Precision Precision = "int2"
	Int4Precision Precision = "int4"
	// Int8Precision is int8 weights and, under a static recipe, int8 activations.
	Int8Precision Precision = "int8"
	// Int16Precision is int8 weights and int16 activations. It requires a static recipe.
	Int16Precision Precision = "int16"
	// Float16Precision is float16 weights and float32 arithmetic. It is not for static recipes.
	Float16Precision Precision = "float16"
	// FloatPrecision leaves the operator unchanged.
	FloatPrecision Precision = "float"
)

// LayerPrecision assigns a precision to the operators that Layer selects, as an entry of Options.SkipNames does.
type LayerPrecision struct {
	Layer     string
	Precision Precision
}

var weightTypes = map[Precision]schema.Type{
	Int2Precision: schema.Int2, Int4Precision: schema.Int4, Int8Precision: schema.Int8, Int16Precision: schema.Int8,
	Float16Precision: schema.Float16, FloatPrecision: schema.Float32,
}

func (p Precision) check(rules recipe.Recipe) error {
	_, known := weightTypes[p]
	switch {
	case !known:
		return fmt.Errorf("unknown precision %q: choose from int2, int4, int8, int16, float16, float", p)
	case p == Float16Precision && rules.IsStatic():
		return fmt.Errorf("precision %s requires a dynamic or weight-only recipe: TFLite Micro cannot expand such weights", p)
	case p == Int16Precision && !rules.IsStatic():
		return fmt.Errorf("precision %s requires a static recipe", p)
	}
	return p.apply(rules.GetBaseConfig()).Check()
}

// apply returns config with the types of p.
func (p Precision) apply(config recipe.Config) recipe.Config {
	config.WeightType = weightTypes[p]
	config.MinWeightCount = 0
	switch p {
	case FloatPrecision:
		return recipe.Config{Mode: recipe.Float}
	case Float16Precision:
		return recipe.Config{Mode: recipe.WeightOnly, WeightType: schema.Float16}
	case Int16Precision:
		return recipe.Config{Mode: recipe.Static, WeightType: schema.Int8, ActivationType: schema.Int16, Algorithm: config.Algorithm, PerTensor: config.PerTensor}
	case Int2Precision:
		config.BlockSize = 0
	case Int8Precision:
		config.BlockSize = 0
		if config.Mode == recipe.Static {
			config.ActivationType = schema.Int8
		}
	}
	return config
}

// getPrecision is the inverse of Precision.apply.
func getPrecision(config recipe.Config) Precision {
	switch {
	case config.Mode == recipe.Float:
		return FloatPrecision
	case config.ActivationType == schema.Int16 && config.WeightType == schema.Int8:
		return Int16Precision
	}
	return Precision(config.WeightType.String())
}

// location identifies an operator or a tensor of the float model.
type location struct{ subgraph, index int }

// resolveConfig returns the configuration of the operator at site, and for the mode Float the reason. precision
// overrides the recipe unless it is empty.
func (q *quantizer) resolveConfig(site location, precision Precision) (recipe.Config, string) {
	graph := q.source.Subgraphs[site.subgraph]
	op := graph.Operators[site.index]
	config, reason := q.recipe.Resolve(op.Name(), formatScope(graph, op.Outputs))
	switch {
	case precision == "":
		return config, reason
	case precision == FloatPrecision:
		return precision.apply(config), "skipped as asked"
	case config.Mode == recipe.Float:
		config = q.recipe.GetBaseConfig()
		config.Rotation = recipe.NoRotation
	}
	config = precision.apply(config)
	if err := config.Check(); err != nil {
		return recipe.Config{Mode: recipe.Float}, err.Error()
	}
	if precision == Int16Precision && !q.rules.SupportsType(op, schema.Int16) && q.rules.Lookup(op).Scales != ops.NotQuantized {
		return recipe.Config{Mode: recipe.Float}, "the operator has no int16 kernel"
	}
	if reason := config.CheckSupport(op.Name()); reason != "" {
		return recipe.Config{Mode: recipe.Float}, reason
	}
	if config.Mode != recipe.Static && q.rules.Lookup(op).Weights == nil {
		return recipe.Config{Mode: recipe.Float}, "the operator has no weights"
	}
	return config, ""
}

// formatScope returns the text that the regular expression of a recipe's rule matches: each name, with a semicolon.
func formatScope(graph *schema.Subgraph, tensors []int) string {
	var scope strings.Builder
	for _, index := range tensors {
		if name := graph.Tensors[index].Name; name != "" {
			scope.WriteString(name + ";")
		}
	}
	return scope.String()
}

// findOverrides returns the precision of each operator for which the options override the recipe.
func (q *quantizer) findOverrides() (map[location]Precision, error) {
	overrides := map[location]Precision{}
	requests := slices.Clone(q.Precisions)
	for _, name := range q.SkipNames {
		requests = append(requests, LayerPrecision{Layer: name, Precision: FloatPrecision})
	}
	for _, request := range requests {
		sites, err := selectLayers(q.source, request.Layer)
		if err != nil {
			return nil, err
		}
		// A pattern may also match operators that lack the precision. Those keep the recipe's.
		var reason string
		appliedCount := 0
		for _, site := range sites {
			var config recipe.Config
			if config, reason = q.resolveConfig(site, request.Precision); config.Mode != recipe.Float || request.Precision == FloatPrecision {
				overrides[site] = request.Precision
				appliedCount++
			}
		}
		if appliedCount == 0 {
			return nil, fmt.Errorf("layer %q cannot have the precision %s: %s", request.Layer, request.Precision, reason)
		}
	}
	for _, name := range q.SkipOperators {
		sites := findOperators(q.source, func(_ *schema.Subgraph, op *schema.Operator) bool { return strings.EqualFold(op.Name(), name) })
		if len(sites) == 0 {
			return nil, fmt.Errorf("the model has no operator %q to skip", name)
		}
		for _, site := range sites {
			overrides[site] = FloatPrecision
		}
	}
	return overrides, nil
}

// selectLayers returns the operators that an index, a name or a regular expression selects. There is at least one.
func selectLayers(model *schema.Model, selector string) ([]location, error) {
	if index, err := strconv.Atoi(selector); err == nil {
		if operatorCount := len(model.Subgraphs[0].Operators); index < 0 || index >= operatorCount {
			return nil, fmt.Errorf("operator index %d is out of range: the main subgraph has %d operators", index, operatorCount)
		}
		return []location{{0, index}}, nil
	}
	findNamed := func(matches func(string) bool) []location {
		return findOperators(model, func(graph *schema.Subgraph, op *schema.Operator) bool {
			return slices.ContainsFunc(op.Outputs, func(index int) bool { return matches(graph.Tensors[index].Name) })
		})
	}
	if sites := findNamed(func(name string) bool { return name == selector }); len(sites) > 0 {
		return sites, nil
	}
	expression, err := regexp.Compile(selector)
	if err != nil {
		return nil, fmt.Errorf("%q is neither a layer's name nor a regular expression: %w", selector, err)
	}
	sites := findNamed(expression.MatchString)
	if len(sites) == 0 {
		return nil, fmt.Errorf("no layer has a name that matches %q", selector)
	}
	return sites, nil
}

func findOperators(model *schema.Model, matches func(*schema.Subgraph, *schema.Operator) bool) (sites []location) {
	for subgraph, graph := range model.Subgraphs {
		for index, op := range graph.Operators {
			if matches(graph, op) {
				sites = append(sites, location{subgraph, index})
			}
		}
	}
	return sites
}
