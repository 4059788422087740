package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// stackedMatMul multiplies rows by the concatenation of several matrices of one shape, such as the weights of all gates.
type stackedMatMul struct {
	// name distinguishes the node's matrix multiplications in the weight cache.
	name string
	// repeatCount is the number of times that one Eval runs the multiplication, minus 1.
	rowCount, repeatCount int
	matrices              []*Tensor
	// bias has a value for each row of each matrix, or is nil.
	bias []byte
	// The rows are read from src, or from input 0 if src is nil. The results are written to dst.
	src *Region
	dst Region
	// outputLUT is conv.Params.OutputLUT.
	outputLUT *[256]byte
}

func (p *stackedMatMul) depth() int     { return p.matrices[0].Shape[1] }
func (p *stackedMatMul) unitCount() int { return len(p.matrices) * p.matrices[0].Shape[0] }

func (p *stackedMatMul) macCount() int64 {
	return int64(p.rowCount) * int64(p.repeatCount+1) * int64(p.depth()) * int64(p.unitCount())
}

func (p *stackedMatMul) getSource(f *Frame) []byte {
	if p.src == nil {
		return f.In[0]
	}
	return f.Scratch(*p.src)
}

// concatenateData returns the concatenated bytes of tensors, which must have equal sizes.
func concatenateData(tensors []*Tensor) []byte {
	if len(tensors) == 1 {
		return tensors[0].Data
	}
	stacked := memory.Aligned(len(tensors) * len(tensors[0].Data))
	for i, t := range tensors {
		copy(stacked[i*len(t.Data):], t.Data)
	}
	return stacked
}

// packWeights is Cached for a node whose weights may not be constant. It counts bytes against the memory limit.
func packWeights[T any](r *recurrentNode, name string, bytes int64, build func() T) (packed T, err error) {
	type key struct {
		name  string
		bytes int64
	}
	if err := r.Compiler.Reserve(bytes); err != nil {
		return packed, err
	}
	return cacheIf(r.Node, r.cacheable, key{name: name, bytes: bytes}, build), nil
}

// describeWeights returns the stacked matrices of p and a bias, for packConstantWeights.
func (r *recurrentNode) describeWeights(p *stackedMatMul, bias []byte) constantWeights {
	weights := constantWeights{
		matrixCount: 1, matrices: func(yield func([]byte) bool) { yield(concatenateData(p.matrices)) }, bias: bias, isTransient: true,
	}
	if r.cacheable {
		weights.id = p.name
	}
	return weights
}

// prepareMatMul returns the Eval of p with the given arithmetic.
func (r *recurrentNode) prepareMatMul(p stackedMatMul, arithmetic gemm.Arithmetic) (Eval, error) {
	params := conv.NewMatMulParams(p.rowCount, p.depth(), p.unitCount())
	params.Arithmetic = arithmetic
	params.ThreadCount = r.Threads
	params.OutputLUT = p.outputLUT
	r.Traits.MACs += p.macCount()
	plan, err := planConvolution(r.Node, params)
	if err != nil {
		return nil, err
	}
	packed, err := packConstantWeights(r.Node, plan, r.describeWeights(&p, p.bias))
	if err != nil {
		return nil, err
	}
	packedWeights := packed[0]
	scratch := r.ReserveWorkerScratch(plan.ScratchBytes())
	return Parallel(plan.ItemCount(), plan.CyclesPerItem(), func(f *Frame, worker, begin, end int) {
		plan.Run(f.Scratch(p.dst), p.getSource(f), packedWeights, f.WorkerScratch(scratch, worker), begin, end)
	}), nil
}

// prepareFloatMatMul returns the Eval of p for float32 rows and weights of floatWeightTypes. It clamps the results.
func (r *recurrentNode) prepareFloatMatMul(p stackedMatMul, clamp pal.Interval) (Eval, error) {
	if err := checkSameType(p.matrices[0], p.matrices...); err != nil {
		return nil, err
	}
	if p.matrices[0].Type == schema.Float32 {
		return r.prepareMatMul(p, gemm.Arithmetic{Input: schema.Float32, Weights: schema.Float32, Output: schema.Float32, Clamp: clamp})
	}
	multiply, err := r.prepareHybridMatMul(p)
	if err != nil || clamp == pal.Unbounded() {
		return multiply, err
	}
	limit := elementwise.Select(r.ISA).NewClamp(clamp, schema.Float32)
	bytes := 4 * p.rowCount * p.unitCount()
	return func(f *Frame) error {
		err := multiply(f)
		limit.Apply(f.Scratch(p.dst)[:bytes], f.Scratch(p.dst))
		return err
	}, nil
}

// prepareHybridMatMul returns the Eval of p for float32 rows and int8 weights.
func (r *recurrentNode) prepareHybridMatMul(p stackedMatMul) (Eval, error) {
	var scales []float32
	for _, matrix := range p.matrices {
		scale, err := getSymmetricScale(matrix)
		if err != nil {
			return nil, err
		}
		scales = append(scales, slices.Repeat([]float32{scale}, matrix.Shape[0])...)
	}
	r.Traits.MACs += p.macCount()
	return hybridMatMul{
		rowCount: p.rowCount, depth: p.depth(), weights: r.describeWeights(&p, nil), scales: scales, bias: schema.View[float32](p.bias),
		rule: pal.SelectBuiltinHybridRule(r.asymmetric), src: p.getSource, dst: func(f *Frame) []byte { return f.Scratch(p.dst) },
	}.newEval(r.Node)
}

// foldZeroPointIntoBias returns bias - zeroPoint * sum(weights) for each row of weights, as int32. bias may be nil.
func foldZeroPointIntoBias[W int8 | int16](zeroPoint int32, bias *Tensor, weights []W, rows int) []byte {
	result, depth := make([]int32, rows), len(weights)/rows
	copy(result, schema.View[int32](getDataOrNil(bias)))
	for row := 0; row < rows && zeroPoint != 0; row++ {
		for _, w := range weights[row*depth:][:depth] {
			result[row] -= zeroPoint * int32(w)
		}
	}
	return schema.BytesOf(result)
}
