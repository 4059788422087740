package gemmdirect

import (
	"math"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// storeElements returns values as guarded elements of elementType.
func storeElements(tc simdtest.Case, values []int32, elementType schema.Type) []byte {
	stored := simdtest.NewGuarded[byte](tc, elementType.Bytes(len(values)))
	narrowed := make([]int8, len(values))
	for i, value := range values {
		switch narrowed[i] = int8(value); elementType {
		case schema.Float32:
			schema.View[float32](stored)[i] = float32(value)
		case schema.Int16:
			schema.View[int16](stored)[i] = int16(value)
		case schema.Int8, schema.Uint8:
			stored[i] = byte(value)
		}
	}
	if elementType.Size() == 0 {
		pal.Pack(stored, narrowed, elementType)
	}
	return stored
}

// generateValues returns values of valueType, which are sometimes all equal to one extreme. All sums of their products in
// this test are exact in float32.
func generateValues(tc simdtest.Case, count int, valueType schema.Type) []int32 {
	minValue, maxValue, _ := valueType.Range()
	if valueType.Size() > 1 {
		minValue, maxValue = -100, 100
	}
	switch tc.IntN(6) {
	case 2, 3: // Like trained weights, these have few pairs that saturate.
		values := simdtest.RandomInts[int32](tc, count, minValue/2, maxValue/2)
		for range count / 100 {
			values[tc.IntN(count)] = int32(simdtest.Choose(tc, minValue, maxValue))
		}
		return values
	case 0:
		maxValue = minValue
	case 1:
		minValue = maxValue
	}
	return simdtest.RandomInts[int32](tc, count, minValue, maxValue)
}

func TestPlanMultipliesRowMajorWeights(t *testing.T) {
	simdtest.Run(t, 240, func(tc simdtest.Case) {
		kernels := Select(tc.ISA)
		weightType := simdtest.Choose(tc, schema.Float32, schema.Int8, schema.Int4, schema.Int4, schema.Int2)
		rowCount, channelCount := simdtest.Choose(tc, 1, tc.IntBetween(1, 9), tc.IntBetween(1, 70)), simdtest.Choose(tc, 72, tc.IntBetween(1, 90))
		blockCount, blockSize := 1, simdtest.Choose(tc, 32, 64, 96, 256, tc.IntBetween(1, 150))
		var blockScales []uint16
		switch isVectorized := kernels.IsVectorized(weightType, rowCount); {
		case weightType.Size() == 0 && (!isVectorized || tc.IntN(2) == 0):
			blockCount = tc.IntBetween(1, 1+256/blockSize)
			blockScales = simdtest.NewGuarded[uint16](tc, channelCount*blockCount)
			for i := range blockScales {
				blockScales[i] = pal.ToFloat16(float32(tc.IntBetween(-8, 8)) / 4)
			}
		case !isVectorized:
			return
		case weightType == schema.Float32:
			blockSize = DepthAlignment * tc.IntBetween(1, 4)
		}
		depth := blockCount * blockSize
		weights := generateValues(tc, channelCount*depth, weightType)
		m := kernels.NewMatrix(storeElements(tc, weights, weightType), weightType, channelCount, depth, blockScales)
		plan := m.NewPlan(rowCount)
		inputs := generateValues(tc, rowCount*depth, plan.InputType)

		multiplyRow := func(getInput func(k int) int32) []float32 {
			sums := make([]float32, channelCount)
			for i, weight := range weights {
				product := float32(weight * getInput(i%depth))
				if blockScales != nil {
					product *= pal.FromFloat16(blockScales[i/blockSize])
				}
				sums[i/depth] += product
			}
			if blockScales == nil && weightType != schema.Float32 {
				for i, sum := range sums {
					sums[i] = math.Float32frombits(uint32(int32(sum)))
				}
			}
			return sums
		}
		assertEqual := func(actual, expected []float32) {
			if blockScales == nil && weightType != schema.Float32 {
				simdtest.AssertEqual(tc, schema.BytesOf(actual), schema.BytesOf(expected))
			} else {
				simdtest.AssertEqual(tc, actual, expected)
			}
		}
		if plan.InputType.Size() == 1 {
			assertEqual(plan.WeightSums, multiplyRow(func(int) int32 { return 1 }))
		}

		packed, scratch := simdtest.NewGuarded[byte](tc, plan.PackedBytes), simdtest.NewGuarded[byte](tc, (plan.ScratchBytes+3)/4*4)
		accumulators := simdtest.NewGuarded[float32](tc, plan.MaxPanelRowCount*plan.AccumulatorStride)
		storedInputs, blockBytes := storeElements(tc, inputs, plan.InputType), plan.InputType.Bytes(blockSize)
		actual := make([]float32, rowCount*channelCount)
		for panelIndex, panel := range plan.Panels {
			rows := simdtest.NewGuarded[byte](tc, plan.MaxPanelRowCount*plan.RowBytes)
			for i := range panel.RowCount * blockCount {
				copy(rows[i/blockCount*plan.RowBytes+i%blockCount*plan.BlockStride:], storedInputs[(panel.FirstRow*blockCount+i)*blockBytes:][:blockBytes])
			}
			plan.PackPanel(packed, rows, panelIndex)
			for blockIndex, block := range plan.Blocks {
				plan.UnpackBlock(scratch, blockIndex)
				plan.Multiply(accumulators, nil, packed, scratch, panelIndex, blockIndex)
				for row := range panel.RowCount {
					copy(actual[(panel.FirstRow+row)*channelCount+block.FirstChannel:], accumulators[row*plan.AccumulatorStride:][:block.ChannelCount])
				}
			}
		}
		for row := range rowCount {
			assertEqual(actual[row*channelCount:], multiplyRow(func(k int) int32 { return inputs[row*depth+k] }))
		}
	})
}
