// Package conv plans and runs convolutions and matrix multiplications on the microkernels of packages gemm, dwconv,
// winograd and sparse.
//
// A [Planner] turns [Params] into an immutable [Plan]. The plan divides the output into row tiles, and each row tile into
// channel tiles; each combination is an item that one thread computes. It has one strategy, which computes a tile, and one
// input source, which provides the tile's input rows. strategy.go chooses the first, and input.go the second.
package conv

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/dwconv"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/sparse"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/pal/simd/winograd"
)

// Planner plans convolutions for one instruction set.
type Planner struct {
	gemm        *gemm.Kernels
	dwconv      *dwconv.Kernels
	winograd    *winograd.Kernels
	sparse      *sparse.Kernels
	elementwise *elementwise.Kernels
	strided     *strided.Kernels
}

var planners simd.Cache[Planner]

// SelectPlanner returns the Planner for an instruction set.
func SelectPlanner(isa *simd.ISA) *Planner { return planners.Get(isa, newPlanner) }

func newPlanner(isa *simd.ISA) *Planner {
	return &Planner{
		gemm: gemm.Select(isa), dwconv: dwconv.Select(isa), winograd: winograd.Select(isa), sparse: sparse.Select(isa),
		elementwise: elementwise.Select(isa), strided: strided.Select(isa),
	}
}

// NewPlan plans a convolution. The plan does not retain params.Constants.
func (pl *Planner) NewPlan(params Params) (*Plan, error) {
	return pl.newPlan(params, pl.selectAlgorithm)
}

func (pl *Planner) newPlan(params Params, selectAlgorithm func(*Params) algorithm) (*Plan, error) {
	if err := params.validate(); err != nil {
		return nil, err
	}
	p := &Plan{planner: pl, params: params}
	p.planOutput()
	p.planResidual()
	p.planStrategy(selectAlgorithm(&p.params))
	p.planScratch()
	p.params.Constants = nil // the unpacked weights may be temporary
	return p, nil
}
