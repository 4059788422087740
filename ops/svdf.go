package ops

import (
	"cmp"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/recurrent"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// SVDF is the SVDF operator.
var SVDF = &Operator{
	Code: schema.OpSVDF, Inputs: 3, OptionalInputs: 2, Outputs: 1, Types: Float32 | Int8, Prepare: prepareSVDF,
	Notes: "hybrid; int8 has an int16 or int8 state and time weights",
}

// The inputs of an SVDF after the first.
const (
	svdfFeatureWeights = 1 + iota
	svdfTimeWeights
	svdfBias
	svdfState
)

// svdf is an SVDF under construction. Its Eval appends one feature to the memory of each filter, and computes each unit as
// the weighted sum of the memories of its filters.
type svdf struct {
	*recurrentNode
	options                                       *schema.SVDFOptions
	batchSize, filterCount, memorySize, unitCount int

	features stackedMatMul
	filter   recurrent.TimeFilterParams
	// widen converts an int8 state to int16 for the time filter, and activate applies the float activation. Either may be
	// nil.
	widen, activate *elementwise.Map
}

func prepareSVDF(n *Node) (Eval, error) {
	options := Options[schema.SVDFOptions](n)
	r, err := newRecurrentNode(n, options.AsymmetricInputs, svdfState)
	if err != nil {
		return nil, err
	}
	s := &svdf{recurrentNode: r, options: options}
	if err := s.checkOperands(); err != nil {
		return nil, err
	}
	if hasOutput, err := r.setOutputShape(s.unitCount); !hasOutput {
		return noOpEval, err
	}
	s.features = stackedMatMul{
		name: "features", rowCount: s.batchSize, matrices: r.operands[svdfFeatureWeights:][:1],
		dst: r.reserveRows(s.batchSize, s.filterCount, 0, n.Inputs[svdfState].Type.Size()),
	}
	s.filter = recurrent.TimeFilterParams{UnitCount: s.unitCount, TapCount: options.Rank * s.memorySize, Bias: getDataOrNil(r.operands[svdfBias])}
	prepare := s.prepareFloat
	if n.Inputs[0].Type == schema.Int8 {
		prepare = s.prepareInteger
	}
	features, err := prepare()
	if err != nil {
		return nil, err
	}
	return s.newEval(features)
}

func (s *svdf) checkOperands() error {
	input := s.Inputs[0]
	timeWeights := s.operands[svdfTimeWeights]
	bias := s.operands[svdfBias]
	if err := cmp.Or(input.CheckRank(2), timeWeights.CheckRank(2)); err != nil {
		return err
	}
	s.batchSize = input.Shape[0]
	s.filterCount = timeWeights.Shape[0]
	s.memorySize = timeWeights.Shape[1]
	if s.options.Rank < 1 || s.filterCount%s.options.Rank != 0 {
		return schema.Invalidf("the rank %d does not divide the %d filters", s.options.Rank, s.filterCount)
	}
	s.unitCount = s.filterCount / s.options.Rank
	featureTypes := floatWeightTypes
	timeTypes := floatWeightTypes
	biasType := Float32
	stateType := schema.Float32
	if input.Type == schema.Int8 {
		featureTypes = Int8
		timeTypes = Int8 | Int16
		biasType = Int32
		stateType = timeWeights.Type
	}
	err := cmp.Or(
		checkOperand(s.operands[svdfFeatureWeights], "feature weights", featureTypes, s.filterCount, input.Shape[1]),
		checkOperand(timeWeights, "time weights", timeTypes, s.filterCount, s.memorySize))
	if err == nil && bias != nil {
		err = checkOperand(bias, "bias", biasType, s.unitCount)
	}
	if err != nil {
		return err
	}
	return checkState(s.Inputs[svdfState], stateType, s.batchSize, timeWeights.Elements())
}

// prepareFloat completes s.filter, and returns the Eval that computes the features.
func (s *svdf) prepareFloat() (Eval, error) {
	weights, err := dequantizeWeights(s.operands[svdfTimeWeights])
	if err != nil {
		return nil, err
	}
	s.filter.IsFloat = true
	s.filter.Weights = schema.BytesOf(weights)
	if s.activate, err = newFloatActivation(s.Node, s.options.Activation); err != nil {
		return nil, err
	}
	return s.prepareFloatMatMul(s.features, pal.Unbounded())
}

// prepareInteger is prepareFloat for int8. As in TFLite, RELU is implied by the output's quantization range.
func (s *svdf) prepareInteger() (Eval, error) {
	activation := s.options.Activation
	if activation != schema.ActivationRelu && activation != schema.ActivationNone {
		return nil, schema.Unsupportedf("a quantized SVDF cannot have the activation %v", activation)
	}
	timeWeights, stateType := s.operands[svdfTimeWeights], s.Inputs[svdfState].Type
	input, inputErr := s.Inputs[0].Coding()
	state, stateErr := s.Inputs[svdfState].Coding()
	output, outputErr := s.Outputs[0].Coding()
	if stateType == schema.Int16 {
		_, stateErr = getSymmetricScale(s.Inputs[svdfState])
	}
	if err := cmp.Or(inputErr, stateErr, outputErr); err != nil {
		return nil, err
	}
	inFloat64 := s.Numerics.SVDFScalesInFloat64 || stateType == schema.Int8 // only TFLite Micro supports an int8 state
	featureMultiplier, featureErr := computeWeightMultiplier(s.Numerics.Rounding, s.operands[svdfFeatureWeights], input.Scale, state.Scale, inFloat64)
	outputMultiplier, timeErr := computeWeightMultiplier(s.Numerics.Rounding, timeWeights, state.Scale, output.Scale, inFloat64)
	if err := cmp.Or(featureErr, timeErr); err != nil {
		return nil, err
	}
	s.filter.Scaler = outputMultiplier
	s.filter.ZeroPoint = output.ZeroPoint
	s.filter.Weights = timeWeights.Data
	if stateType == schema.Int8 {
		s.prepareInt8State(state.ZeroPoint)
	}
	stateMin, stateMax, _ := stateType.Range()
	return s.prepareMatMul(s.features, gemm.Arithmetic{
		Input: schema.Int8, InputZeroPoint: input.ZeroPoint, Weights: schema.Int8, Output: stateType,
		Requantization: &pal.Requantization{Multipliers: []pal.Scaler{featureMultiplier}, Min: int32(stateMin), Max: int32(stateMax)},
	})
}

func (s *svdf) prepareInt8State(zeroPoint int32) {
	int8Weights := s.filter.Weights
	s.widen = elementwise.Select(s.ISA).NewCast(schema.Int8, schema.Int16)
	s.filter.Weights = memory.Aligned(2 * len(int8Weights))
	s.widen.Apply(s.filter.Weights, int8Weights)
	s.filter.Bias = foldZeroPointIntoBias(zeroPoint, s.operands[svdfBias], schema.View[int8](int8Weights), s.unitCount)
	if zeroPoint != 0 {
		// TFLite Micro adds the zero point after it clamps a feature, so the sum may wrap around.
		s.features.outputLUT = new([256]byte)
		for i := range s.features.outputLUT {
			s.features.outputLUT[i] = byte(i + int(zeroPoint))
		}
	}
}

func (s *svdf) newEval(computeFeatures Eval) (Eval, error) {
	filter, err := packWeights(s.recurrentNode, "time", s.filter.PackedBytes(), func() *recurrent.TimeFilter {
		return recurrent.Select(s.ISA).NewTimeFilter(s.filter)
	})
	elementBytes := s.Inputs[svdfState].Type.Size()
	stateSize := s.filterCount * s.memorySize
	s.Traits.MACs += int64(s.batchSize * stateSize)
	s.Traits.OverlapDistance = new(0) // the input is read before any output is written
	appendFeatures := strided.Select(s.ISA).NewCopier(elementBytes, []strided.Axis{
		{Count: s.batchSize * s.filterCount, DstStride: s.memorySize * elementBytes, SrcStride: elementBytes},
	})
	batchSize := s.batchSize
	newestOffset := (s.memorySize - 1) * elementBytes
	stateBytes := stateSize * elementBytes
	outputBytes := s.unitCount * s.Outputs[0].Type.Size()
	features := s.features.dst
	widen := s.widen
	activate := s.activate
	var widened Region
	if widen != nil {
		widened = s.reserveRows(1, stateSize, 0, 2)
	}
	return func(f *Frame) error {
		if err := computeFeatures(f); err != nil {
			return err
		}
		state := f.In[svdfState]
		copy(state, state[elementBytes:])
		appendFeatures.Run(state, newestOffset, f.Scratch(features), 0)
		for b := range batchSize {
			memories := state[b*stateBytes:]
			if widen != nil {
				widen.Apply(f.Scratch(widened), memories)
				memories = f.Scratch(widened)
			}
			filter.Apply(f.Out[0][b*outputBytes:], memories)
		}
		if activate != nil {
			activate.Apply(f.Out[0], f.Out[0])
		}
		return nil
	}, err
}
