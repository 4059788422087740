package interp_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

// mutateTopology makes one random change to how a model's operators and tensors are connected.
func mutateTopology(model *schema.Model, random *rand.Rand) {
	g := model.Subgraphs[random.IntN(len(model.Subgraphs))]
	if len(g.Operators) == 0 || len(g.Tensors) == 0 {
		return
	}
	operatorIndex, tensorIndex := random.IntN(len(g.Operators)), random.IntN(len(g.Tensors))
	op, tensor := g.Operators[operatorIndex], g.Tensors[tensorIndex]
	indices := []*[]int{&g.Inputs, &g.Outputs, &op.Inputs, &op.Inputs, &op.Outputs}[random.IntN(5)]
	choice := random.IntN(9)
	switch {
	case choice == 0:
		tensor.Variable = true
	case choice == 1:
		tensor.Data, tensor.Sparsity = nil, nil
	case choice == 2:
		tensor.Shape, tensor.ShapeSignature = []schema.Shape{{}, {0}, {2, 3}}[random.IntN(3)], nil
	case choice == 3:
		g.Operators = slices.Delete(g.Operators, operatorIndex, operatorIndex+1)
	case choice == 4:
		g.Operators = slices.Insert(g.Operators, random.IntN(len(g.Operators)+1), op)
	case choice == 5 || len(*indices) == 0:
		*indices = append(*indices, tensorIndex)
	case choice == 6:
		*indices = (*indices)[1:]
	default:
		(*indices)[random.IntN(len(*indices))] = tensorIndex
	}
}

// A model with a mutated topology may be rejected. If it runs, optimization must not change its result.
func TestMutatedTopologies(t *testing.T) {
	seeds := readSeedCases("GRAPH", "IF", "WHILE", "STABLEHLO_COMPOSITE", "READ_VARIABLE")
	const mutantCount = 3000
	comparedCount := 0
	for seed := range uint64(mutantCount) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := seeds[random.IntN(len(seeds))].applyMutations(nil)
		for range 1 + random.IntN(3) {
			mutateTopology(m.model, random)
		}
		optimized, observed := m.computeOutputs(nil), m.computeOutputs(ignoreObservation)
		if optimized != nil && observed != nil {
			comparedCount++
			if !slices.Equal(optimized, observed) {
				t.Errorf("seed %d: optimization changes the result", seed)
			}
		}
	}
	checkAcceptedFraction(t, comparedCount, mutantCount)
}
