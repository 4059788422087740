package compat

import (
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The kinds of deviation.
const (
	// RuntimeBug is an operator that the runtime misreads or computes incorrectly, and tflrun correctly.
	RuntimeBug = "runtime-bug"
	// InputDependent is like RuntimeBug, but only for some input values.
	InputDependent = "input-dependent"
	// Inexact is an operator for which tflrun and the runtime approximate the same result differently.
	Inexact = "inexact"
)

// Finding is an error, a rule violation or a deviation in a model.
type Finding struct {
	// Kind is "unsupported" or "invalid" for an error, the rule's name for a violation, and the kind of a deviation.
	Kind string `json:"kind"`
	// Subgraph and Operator locate an operator, and Name is its name. Operator is -1 if the finding is not about one.
	Subgraph int    `json:"subgraph"`
	Operator int    `json:"operator"`
	Name     string `json:"name"`
	Message  string `json:"message"`
}

// runtimeSet is a bit set of kernel libraries.
type runtimeSet uint8

const (
	tensorFlow runtimeSet = 1 << iota
	liteRTReference
	liteRTOptimized
	// xnnpack includes the optimized kernels, which run the operators that XNNPACK declines.
	xnnpack
	micro

	referenceKernels = tensorFlow | liteRTReference
	optimizedKernels = liteRTOptimized | xnnpack
	tflite           = referenceKernels | optimizedKernels
	allRuntimes      = tflite | micro
)

func identifyRuntime(profile *pal.Profile) runtimeSet {
	switch {
	case profile.IsMicro:
		return micro
	case profile.Elementwise.Delegated:
		return xnnpack
	case profile.Elementwise.Optimized:
		return liteRTOptimized
	case profile.Elementwise.Float64Scales:
		// LiteRT changed these multipliers from float32 after TensorFlow 2.19.
		return liteRTReference
	}
	return tensorFlow
}

// deviationRule is a known difference between tflrun and some runtimes.
type deviationRule struct {
	runtimes runtimeSet
	// operators lists operator names, separated by spaces.
	operators string
	condition func(node) bool
	message   string
}

// FindDeviations lists the operators of a valid model whose results in the runtime of profile can differ from tflrun's.
// For TFLite Micro, it omits those that CheckMicroOperators rejects.
func FindDeviations(model *schema.Model, profile *pal.Profile) []Finding {
	runtime := identifyRuntime(profile)
	var findings []Finding
	for _, n := range listNodes(model, profile) {
		if runtime == micro && checkNode(n) != "" {
			continue
		}
		for _, kind := range []string{RuntimeBug, InputDependent, Inexact} {
			for _, rule := range deviationRules[kind] {
				if rule.runtimes&runtime != 0 && containsWord(rule.operators, n.Name()) && rule.condition(n) {
					findings = append(findings, Finding{Kind: kind, Subgraph: n.subgraphIndex, Operator: n.index, Name: n.Name(), Message: rule.message})
				}
			}
		}
	}
	return findings
}

// hasInputType returns a condition on the type of one input. typeNames is separated by spaces.
func hasInputType(position int, typeNames string) func(node) bool {
	return func(n node) bool { return hasType(n.input(position), typeNames) }
}

func hasQuantizedInput(n node) bool {
	return hasType(n.input(0), "int8 uint8 int16") && isQuantized(n.input(0))
}

// isHybrid checks input 2 of an LSTM, since input 1 is optional.
func isHybrid(n node) bool {
	weights := n.input(1)
	if !n.hasInput(1) {
		weights = n.input(2)
	}
	return n.activationInput().Type == schema.Float32 && hasType(weights, "int8 uint8 int4 int2")
}

func hasHybridMinimumWeight(n node) bool {
	return isHybrid(n) && n.input(1).Type == schema.Int8 && slices.Contains(n.input(1).Data, 0x80)
}

// hasMismatchedBiasType reports whether an int16 operator's bias is not the type that quantized_bias_type implies.
func hasMismatchedBiasType(n node) bool {
	bias := n.input(2)
	var declaredType schema.Type
	switch options := n.Options.(type) {
	case *schema.Conv2DOptions:
		declaredType = options.BiasType
	case *schema.FullyConnectedOptions:
		declaredType = options.BiasType
	case *schema.TransposeConvOptions:
		declaredType = options.BiasType
		bias = n.input(3)
	}
	return n.activationInput().Type == schema.Int16 && hasType(bias, "int32 int64") && (bias.Type == schema.Int32) != (declaredType == schema.Int32)
}

func hasBlockSizeWeights(n node) bool {
	return isBlockwise(n.input(1)) && n.input(1).Quantization.Blocks.Shape == nil
}

// skipsBlockwiseActivation reports whether TFLite's own blockwise kernel runs an operator with a fused activation.
func skipsBlockwiseActivation(n node) bool {
	if !hasBlockSizeWeights(n) || n.Activation() == schema.ActivationNone {
		return false
	}
	return !n.profile.DelegatesLinear || n.input(1).Quantization.Blocks.Size%32 != 0
}

// getBatchShape returns the axes of t before those of its matrices.
func getBatchShape(t *schema.Tensor) schema.Shape { return t.Shape[:max(0, len(t.Shape)-2)] }

func flattensAdjointBatches(n node) bool {
	lhs := n.input(0)
	rhs := n.input(1)
	return getOptions[schema.BatchMatMulOptions](n).AdjX && getDimension(rhs, len(rhs.Shape)-3) == 1 && getDimension(lhs, len(lhs.Shape)-3) > 1
}

func hasMultipleHybridBatchAxes(n node) bool {
	batchShape := getBatchShape(n.input(0))
	return isHybrid(n) && len(batchShape) > 1 && batchShape.Elements() > slices.Max(batchShape)
}

func hasUnalignedInt4Rows(n node) bool {
	table := n.input(1)
	return table.Type == schema.Int4 && len(table.Shape) > 0 && table.Shape[1:].Elements()%2 != 0
}

func onlyRequantizes(n node) bool {
	return countElements(n.input(0)) == countElements(n.output()) && !haveSameQuantization(n.input(0), n.output())
}

func reducesEmptyAxis(n node) bool {
	return hasQuantizedInput(n) && countElements(n.input(0)) == 0 && countElements(n.output()) > 0
}

func hasLargeComparisonScale(n node) bool {
	return hasType(n.input(0), "int8 uint8") && max(getScale(n.input(0)), getScale(n.input(1))) >= 1
}

func overrunsPeepholes(n node) bool {
	projection := n.input(lstmProjectionWeights)
	return n.input(0).Type == schema.Int8 && n.hasInput(lstmPeepholeForgetWeights) && getDimension(projection, 0) > getDimension(projection, 1)
}

// readsPastLastPixel reports whether the rounded Q10 step of RESIZE_BILINEAR moves the last output beyond the input.
func readsPastLastPixel(n node) bool {
	const one = 1 << 10
	if !hasType(n.input(0), "int8 int16") || n.input(0).Type == schema.Int8 && n.profile.Reduce.Delegated && n.input(1).Data != nil {
		return false
	}
	options := getOptions[schema.ResizeBilinearOptions](n)
	return slices.ContainsFunc([]int{1, 2}, func(axis int) bool {
		inputSize := int64(getDimension(n.input(0), axis))
		outputSize := int64(max(getDimension(n.output(), axis), 1))
		step := (one*inputSize + outputSize/2) / outputSize
		if options.AlignCorners && outputSize > 1 {
			step = (one*(inputSize-1) + (outputSize-1)/2) / (outputSize - 1)
		}
		lastPosition := (outputSize - 1) * step
		if options.HalfPixelCenters {
			lastPosition += step/2 - one/2
		}
		return lastPosition/one >= inputSize
	})
}

func skipsEnergyBins(n node) bool {
	return getIntAttribute(n, "start_index") > 0 || getIntAttribute(n, "end_index") < getDimension(n.input(0), 0)
}

func usesRegularNMS(n node) bool {
	attributes, _ := schema.ParseAttributes(n.CustomOptions) // The compiler reports malformed options.
	isRegular, _ := attributes.Bool("use_regular_nms", false)
	return isRegular
}

func isDelegatedComposite(n node) bool {
	return containsWord("odml.scaled_dot_product_attention odml.rms_norm odml.swiglu odml.sparse_sdpa_transposed "+
		"odml.qsa_indexer_update odml.cache_update", getOptions[schema.StableHLOCompositeOptions](n).Name)
}

// canOverflowVectorAdd reports whether an 8-bit ADD can exceed 16 bits before clamping, in a kernel other than XNNPACK's.
func canOverflowVectorAdd(n node) bool {
	const maxOperand, maxResult, maxDelegatedRatio = 255, 1<<15 - 256, 256
	scaleA, scaleB, outputScale := getScale(n.input(0)), getScale(n.input(1)), getScale(n.output())
	isDelegated := n.profile.Elementwise.Delegated && min(scaleA, scaleB) >= 0x1p-10*outputScale && max(scaleA, scaleB) < maxDelegatedRatio*outputScale
	return hasType(n.output(), "int8 uint8") && !isDelegated && maxOperand*(scaleA+scaleB) > maxResult*outputScale
}
