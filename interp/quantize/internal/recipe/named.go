package recipe

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/schema"
)

type namedRecipe struct {
	name string
	// configs holds the configuration of each rule. All rules match every operator.
	configs []Config
}

// namedRecipes starts with the recipes that ListMainNames returns.
var namedRecipes = buildNamedRecipes()

const mainRecipeCount = 11

func buildNamedRecipes() (recipes []namedRecipe) {
	add := func(name string, configs ...Config) { recipes = append(recipes, namedRecipe{name, configs}) }
	newStatic := func(weightType, activationType schema.Type) Config {
		return Config{Mode: Static, WeightType: weightType, ActivationType: activationType}
	}
	add("static_wi8_ai8", newStatic(schema.Int8, schema.Int8))
	add("static_wi8_ai16", newStatic(schema.Int8, schema.Int16))
	add("static_wi4_ai8", newStatic(schema.Int8, schema.Int8), newStatic(schema.Int4, schema.Int8))
	add("static_wi4_ai16", newStatic(schema.Int8, schema.Int16), newStatic(schema.Int4, schema.Int16))
	integerTypes := []schema.Type{schema.Int8, schema.Int4, schema.Int2}
	for _, mode := range []Mode{Dynamic, WeightOnly} {
		for _, dtype := range integerTypes {
			add(fmt.Sprintf("%s_wi%d_afp32", mode, dtype.Bits()), Config{Mode: mode, WeightType: dtype})
		}
	}
	add("weight_only_wfp16_afp32", Config{Mode: WeightOnly, WeightType: schema.Float16})

	for _, dtype := range integerTypes {
		prefix := fmt.Sprintf("dynamic_wi%d", dtype.Bits())
		rotated := Config{Mode: Dynamic, WeightType: dtype, Rotation: DecomposedRotation}
		add(prefix+"c_afp32", Config{Mode: Dynamic, WeightType: dtype})
		add(prefix+"c_hr_afp32", rotated)
		if dtype != schema.Int2 {
			add(prefix+"_afp32_hadamard", rotated)
		}
		if dtype == schema.Int4 {
			add(prefix+"b32_afp32", Config{Mode: Dynamic, WeightType: dtype, BlockSize: 32})
			add(prefix+"b64_afp32", Config{Mode: Dynamic, WeightType: dtype, BlockSize: 64})
		}
	}
	add("dynamic_legacy_wi8_afp32", Config{Mode: Dynamic, WeightType: schema.Int8, MinWeightCount: 1024})
	add("default_a8w8", newStatic(schema.Int8, schema.Int8))
	add("default_a16w8", newStatic(schema.Int8, schema.Int16))
	add("default_af32w8float", Config{Mode: WeightOnly, WeightType: schema.Int8, AsymmetricWeights: true})
	add("default_af32w4float", Config{Mode: WeightOnly, WeightType: schema.Int4, AsymmetricWeights: true})
	return recipes
}

// ListNames returns the name of every recipe.
func ListNames() (names []string) {
	for _, r := range namedRecipes {
		names = append(names, r.name)
	}
	return names
}

// ListMainNames returns the recipes that are not variants or aliases of others.
func ListMainNames() []string { return ListNames()[:mainRecipeCount] }

// Lookup returns the recipe with a name.
func Lookup(name string) (rules Recipe, err error) {
	index := slices.Index(ListNames(), name)
	switch {
	case index >= 0:
		for _, config := range namedRecipes[index].configs {
			config.Algorithm = Auto
			rules = append(rules, Rule{Operation: AnyOperation, Config: config})
		}
		return rules, nil
	case strings.HasPrefix(name, "gemma4_mixed48"), name == "dynamic_wi8_afp32_litertlm":
		return nil, fmt.Errorf("recipe %s is not supported: it applies to the models of a LiteRT-LM file", name)
	case slices.Contains([]string{"dynamic_wi8b32_afp32", "dynamic_wi8b64_afp32", "dynamic_wi2b32_afp32", "dynamic_wi2b64_afp32"}, name):
		return nil, fmt.Errorf("recipe %s is not supported: LiteRT runs blockwise weights only as int4", name)
	}
	return nil, fmt.Errorf("unknown recipe %q: choose from %s", name, strings.Join(ListMainNames(), ", "))
}
