// Package recurrent holds the microkernels of LSTM cells and SVDF time filters.
package recurrent

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/pal/simd/strided"
)

// Kernels holds this family's microkernels for one instruction set.
type Kernels struct {
	*simd.ISA
	elementwise *elementwise.Kernels
	requant     *requant.Kernels
	strided     *strided.Kernels

	// The microkernels that take pointers process full vectors, including the padding of a CellShape.
	accumulateGates      func(gates, inputTerms *int16, recurrentAcc *int32, c *IntegerCell)
	updateIntegerState   func(cell, gates *int16, c *IntegerCell)
	computeIntegerHidden func(hidden *byte, cell, gate *int16, c *IntegerCell)
	addScaledProducts    func(dst, a, b []int16, s *requant.VectorMultiplier)

	// These are nil without assembly, where GateNormalizer.applyPortable replaces them.
	computeMoments                     func(moments []int32, gate []int16)
	normalizeGate, normalizeGateTiesUp func(gate, weights []int16, bias, inverseStddev []int32, output *requant.VectorMultiplier, mean int32)

	updateFloatState   func(cell, inputTerms, recurrentTerms *float32, c *FloatCell)
	computeFloatHidden func(hidden, cell, inputTerms, recurrentTerms *float32, c *FloatCell)
	multiplyAdd        func(dst, a, b, c []float32)
	standardize        func(values []float32, inverseCount, epsilon float32)

	timeFilterInt16, timeFilterFloat32 timeFilterKernel
}

var cache simd.Cache[Kernels]

// Select returns the microkernels for an instruction set.
func Select(isa *simd.ISA) *Kernels { return cache.Get(isa, newKernels) }

func newKernels(isa *simd.ISA) *Kernels {
	k := &Kernels{
		ISA:         isa,
		elementwise: elementwise.Select(isa),
		requant:     requant.Select(isa),
		strided:     strided.Select(isa),

		accumulateGates:      accumulateGatesPortable,
		updateIntegerState:   updateIntegerStatePortable,
		computeIntegerHidden: computeIntegerHiddenPortable,
		addScaledProducts:    addScaledProductsPortable,
		updateFloatState:     updateFloatStatePortable,
		computeFloatHidden:   computeFloatHiddenPortable,
		multiplyAdd:          multiplyAddPortable,
		standardize:          standardizePortable,
		timeFilterInt16:      timeFilterInt16Portable,
		timeFilterFloat32:    timeFilterFloat32Portable,
	}
	k.installAssembly(isa)
	return k
}
