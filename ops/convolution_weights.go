package ops

import (
	"iter"

	"github.com/tflrun/tflrun/ops/internal/conv"
)

// WeightStore allocates and packs the weights of a model during compilation. The zero value is ready to use. Call Wait
// before any Eval.
type WeightStore = conv.WeightStore

// planConvolution plans a convolution or matrix multiplication for n, and counts the plan against the memory limit.
func planConvolution(n *Node, params conv.Params) (*conv.Plan, error) {
	if err := n.Compiler.Reserve(params.PlanBytes()); err != nil {
		return nil, err
	}
	return conv.SelectPlanner(n.ISA).NewPlan(params)
}

// constantWeights describes one or more weight matrices that are known during Prepare, and their common bias.
type constantWeights struct {
	// id is a comparable value that distinguishes the weights from the node's other weights, under any input shapes. It is
	// nil if they must not be cached, because they are the value of an input that is not a constant.
	id          any
	matrixCount int
	// matrices yields each matrix. It is not called if the packed weights are cached.
	matrices iter.Seq[[]byte]
	bias     []byte
	// isTransient says that a matrix is valid only until the next is yielded, so it cannot be packed in the background.
	isTransient bool
}

// packedWeightsKey identifies packed weights in the cache of a node.
type packedWeightsKey struct {
	weightsID   any
	matrixCount int
	hasBias     bool
	packing     conv.PackingKey
}

// packConstantWeights returns each matrix of w packed for plan. The contents are valid once n.Store.Wait returns. A node
// that is prepared again for other input shapes reuses them if the packed layout is the same.
func packConstantWeights(n *Node, plan *conv.Plan, w constantWeights) ([][]byte, error) {
	const taskBytes = 128
	if err := n.Compiler.Reserve(int64(w.matrixCount) * int64(plan.PackedBytes()+taskBytes)); err != nil {
		return nil, err
	}
	store := n.Store
	if w.isTransient {
		store = nil
	}
	key := packedWeightsKey{weightsID: w.id, matrixCount: w.matrixCount, hasBias: w.bias != nil, packing: plan.PackingKey()}
	tasks := cacheIf(n, w.id != nil, key, func() (tasks []*conv.PackingTask) {
		for matrix := range w.matrices {
			tasks = append(tasks, store.StartPacking(plan, matrix, w.bias))
		}
		return tasks
	})
	packed := make([][]byte, len(tasks))
	for i, task := range tasks {
		packed[i] = n.Store.Await(task)
	}
	return packed, nil
}

// cacheIf is Cached if isCacheable is true, and otherwise calls build.
func cacheIf[T any](n *Node, isCacheable bool, key any, build func() T) T {
	if !isCacheable {
		return build()
	}
	return Cached(n, key, build)
}
