package pal

import (
	"fmt"
	"strings"
)

// Profile describes the numerics of one runtime. Each field is a rule that kernels read in Prepare. Its zero value is the
// behavior of TFLite's reference kernels, so a profile lists only its differences. No kernel reads Name.
type Profile struct {
	Name string
	// Description names the runtime and its rounding in a few words, for help texts and hints.
	Description string
	// IsMicro is set if the runtime is TFLite Micro, for reports on the models that it runs and the arena that it needs.
	IsMicro bool

	// Rounding applies the 32-bit fixed-point multipliers of the convolutions, the matrix products and the recurrent operators.
	Rounding Rounding

	// DelegatesLinear runs the convolutions and matrix products that XNNPACK accepts as it does, with a float32 factor.
	DelegatesLinear bool
	// DelegatedUint8RoundsOnce applies that factor to uint8 with RoundOnce, not RoundFloat32.
	DelegatedUint8RoundsOnce bool
	// DelegatedUint8PreShifts replaces that RoundOnce by RoundPreShift, except in the depthwise microkernels.
	DelegatedUint8PreShifts bool
	// DelegatesToKleidiAI gives InputAsymmetricAway to XNNPACK's hybrid matrix products, as on a CPU with dot product
	// instructions.
	DelegatesToKleidiAI bool
	// OptimizedLinear runs the convolutions and matrix products that are not delegated as TFLite's optimized kernels do.
	OptimizedLinear bool
	// OptimizedGEMMRoundsOnce gives RoundOnce, not RoundTwiceUp, to the optimized kernels that multiply with ruy.
	OptimizedGEMMRoundsOnce bool
	// OptimizedDepthwise3x3 adds the optimized kernel for LinearOp.FitsDepthwise3x3, which rounds ties up.
	OptimizedDepthwise3x3 bool
	// FullyConnectedInFloat64 requantizes the accumulators of FULLY_CONNECTED in float64, not in fixed point.
	FullyConnectedInFloat64 bool
	// MatrixScalesInFloat64 multiplies the input scale by the per-tensor scale of a signed weight matrix in float64, not in
	// float32.
	MatrixScalesInFloat64 bool
	// Uint8ScalesInFloat64 does the same for uint8 convolutions and matrix products.
	Uint8ScalesInFloat64 bool
	// RejectsHybridWeightZeroPoint rejects a FULLY_CONNECTED or BATCH_MATMUL with a float32 input whose integer weights have a
	// nonzero zero point in any channel. Other runtimes, and the convolutions, ignore that zero point.
	RejectsHybridWeightZeroPoint bool

	// Elementwise holds the rules of the elementwise operators.
	Elementwise ElementwiseRules
	// Reduce holds the rules of the pools, the reductions, the normalizations and RESIZE_BILINEAR.
	Reduce ReduceRules

	// MicroLSTM gives the integer LSTMs that TFLite Micro implements the arithmetic of NewMicroLSTMCellParams.
	MicroLSTM bool
	// NEONLSTM gives the layer normalization and the projection of TFLite's integer LSTM the arithmetic of its NEON code.
	NEONLSTM bool
	// SVDFScalesInFloat64 derives the two factors of an integer SVDF in float64, not in float32.
	SVDFScalesInFloat64 bool

	// NearestScaleInQ16 makes 8-bit RESIZE_NEAREST_NEIGHBOR find its source pixels in fixed point, not in float32.
	NearestScaleInQ16 bool
	// CopiesUnequalScales lets PACK and int16 PADV2 copy quantized values whose scale or zero point differs from the output's.
	CopiesUnequalScales bool
	// UsesStoredTransposeConvShape gives TRANSPOSE_CONV the output shape in the file if its shape operand is not constant.
	UsesStoredTransposeConvShape bool
	// RejectsCompressionMetadata marks, for reports, a version of TFLite Micro that decodes weights only in TFLM_DECODE.
	RejectsCompressionMetadata bool
	// SpaceToBatchIgnoresZeroPoint marks, for reports, a runtime that pads int8 SPACE_TO_BATCH_ND with 0 instead of the zero
	// point. The kernel does not reproduce that.
	SpaceToBatchIgnoresZeroPoint bool
	// RejectsInt16Equality marks, for reports, a runtime that has no int16 EQUAL and NOT_EQUAL.
	RejectsInt16Equality bool
}

// newMicroProfile returns the profile of TFLite Micro with the rounding that its TFLITE_SINGLE_ROUNDING macro selects.
func newMicroProfile(name, description string, rounding Rounding) *Profile {
	return &Profile{
		Name:        name,
		Description: description,
		IsMicro:     true,

		Rounding:              rounding,
		SVDFScalesInFloat64:   true,
		MatrixScalesInFloat64: true,
		MicroLSTM:             true,

		Elementwise: ElementwiseRules{
			Rounding: rounding, Float64Scales: true, IgnoresPOTScale: true,
			FixedPointSigmoids: true, FixedPointRsqrt16: true, UnscaledRelu6: true, AddNExtraZeroPoint: true,
		},
		Reduce: ReduceRules{Rounding: rounding, Float64Beta: true, Float32Tables: true},

		CopiesUnequalScales:          true,
		UsesStoredTransposeConvShape: true,
	}
}

// newLiteRTProfile returns the profile of LiteRT's reference kernels, after each of modifiers has changed it.
func newLiteRTProfile(name, description string, modifiers ...func(*Profile)) *Profile {
	p := &Profile{
		Name:        name,
		Description: description,

		FullyConnectedInFloat64: true,
		SVDFScalesInFloat64:     true,
		MatrixScalesInFloat64:   true,
		Uint8ScalesInFloat64:    true,

		RejectsHybridWeightZeroPoint: true,

		Elementwise: ElementwiseRules{Float64Scales: true, RescalesInt16Comparisons: true},
		Reduce:      ReduceRules{Float64Beta: true},
	}
	for _, modify := range modifiers {
		modify(p)
	}
	return p
}

func useOptimizedKernels(p *Profile) {
	p.OptimizedLinear = true
	p.Elementwise.Optimized = true
	p.Reduce.Optimized = true
	p.NearestScaleInQ16 = true
}

// useXNNPACK delegates to XNNPACK, with the optimized kernels for the operators that it declines.
func useXNNPACK(p *Profile) {
	useOptimizedKernels(p)
	p.DelegatesLinear = true
	p.Elementwise.Delegated = true
	p.Reduce.Delegated = true
}

// useARM64 sets the rules in which the aarch64 wheel differs from the x86-64 wheel.
func useARM64(p *Profile) {
	p.DelegatedUint8RoundsOnce = true
	p.DelegatesToKleidiAI = true
	p.OptimizedGEMMRoundsOnce = true
	p.OptimizedDepthwise3x3 = true
	p.NEONLSTM = true
	p.Elementwise.DelegatedMulRoundsOnce = true
	p.Elementwise.MulAdd = MulAddFused
	p.Reduce.MulAdd = MulAddFused
	p.Reduce.IntegerSoftmax = true
}

func useCortexA53(p *Profile) {
	p.DelegatedUint8PreShifts = true
	p.DelegatesToKleidiAI = false
}

// Profiles returns every profile, the default first.
func Profiles() []*Profile {
	micro := newMicroProfile("tflm", "TFLite Micro with double rounding, its default before 16 December 2026", RoundTwice)
	micro.SpaceToBatchIgnoresZeroPoint = true
	micro.RejectsInt16Equality = true
	microSingle := newMicroProfile("tflm-single", "TFLite Micro with single rounding, its default since 16 December 2026", RoundOnce)
	microSingle.RejectsCompressionMetadata = true
	microSingle.Elementwise.RescalesInt16Comparisons = true
	microSingle.Elementwise.CoarseInt16Comparisons = true
	return []*Profile{
		{Name: "reference", Description: "TensorFlow's reference kernels"},
		micro,
		microSingle,
		newLiteRTProfile("litert", "LiteRT's reference kernels"),
		newLiteRTProfile("xnnpack", "LiteRT's default interpreter on x86-64", useXNNPACK),
		newLiteRTProfile("xnnpack-arm64", "LiteRT's default interpreter on ARM64", useXNNPACK, useARM64),
		newLiteRTProfile("xnnpack-arm64-a53", "LiteRT's default interpreter on Cortex-A53 and A55", useXNNPACK, useARM64, useCortexA53),
		newLiteRTProfile("optimized", "LiteRT without a delegate on x86-64", useOptimizedKernels),
		newLiteRTProfile("optimized-arm64", "LiteRT without a delegate on ARM64", useOptimizedKernels, useARM64),
	}
}

// LookupProfile returns the profile with the given name.
func LookupProfile(name string) (*Profile, error) {
	var names []string
	for _, p := range Profiles() {
		if p.Name == name {
			return p, nil
		}
		names = append(names, p.Name)
	}
	return nil, fmt.Errorf("unknown numerics profile %q: choose from %s", name, strings.Join(names, ", "))
}
