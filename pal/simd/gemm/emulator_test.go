package gemm

import (
	"math"
	"math/big"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// NewEmulatedAVX512Kernels returns Kernels with the formats and the requantization rules of AVX-512 VNNI, whose microkernels
// are written in Go. They test the selection and the packing for that instruction set on any CPU.
func NewEmulatedAVX512Kernels() *Kernels {
	const laneCount, maxVectorCount = 16, 4
	emulate := func(input, weight schema.Type, laneCount, groupSize int) *Microkernels {
		m := &Microkernels{Input: input, Weight: weight, LaneCount: laneCount, GroupSize: groupSize, KStep: groupSize}
		for i := range maxVectorCount {
			m.gemm = append(m.gemm, newEmulatedMicrokernel(m.Format, i+1))
		}
		return m
	}
	k := *Select(simd.Portable())
	k.float32 = emulate(schema.Float32, schema.Float32, laneCount, 1)
	k.float32SplitK = emulate(schema.Float32, schema.Float32, laneCount/2, 2)
	k.int8 = emulate(schema.Uint8, schema.Int8, laneCount, 4)
	k.int8SplitK = emulate(schema.Uint8, schema.Int8, laneCount/2, 8)
	k.int16 = emulate(schema.Int16, schema.Int16, laneCount, 2)
	k.int16Widening = emulate(schema.Int16, schema.Int8, laneCount, 2)
	k.hasSplitRules, k.hasMantissaRule = true, true
	return &k
}

// Rule returns the requantization rule of the epilogue.
func (e *Epilogue) Rule() int { return e.mode.Rule }

func newEmulatedMicrokernel(f Format, vectorCount int) microkernel {
	panelChannelCount := vectorCount * f.LaneCount
	return func(p *params, dst, src, packed []byte, rows []RowOffsets, rowSums []int32, _ *byte, _ *int32, firstChannel, channelCount int) {
		weights := packed[intmath.DivideRoundUp(panelChannelCount, p.laneCount)*p.BlockBytes():]
		for i, row := range rows {
			for channel := range channelCount {
				block := schema.View[int32](packed[channel/p.laneCount*p.BlockBytes():])
				accumulator := block[channel%p.laneCount]
				if len(rowSums) > 0 {
					accumulator -= rowSums[i]
				}
				for k := range len(p.kOffsets) * f.KStep {
					x := simdtest.ElementAt(src[row.Src+p.kOffsets[k/f.KStep]:], f.Input, k%f.KStep)
					w := simdtest.ElementAt(weights, f.Weight, (k/f.GroupSize*panelChannelCount+channel)*f.GroupSize+k%f.GroupSize)
					if f.Input == schema.Float32 {
						accumulator = int32(math.Float32bits(toFloat(accumulator) + toFloat(x)*toFloat(w)))
					} else {
						accumulator += x * w
					}
				}
				lane := channel % p.laneCount
				if panelChannelCount < p.laneCount { // two rows share a register
					lane += i % 2 * f.LaneCount
				}
				output := dst[int(row.Dst)+channel*p.outputElementBytes:]
				emulateEpilogue(&p.Epilogue, output, block[lane:], accumulator, firstChannel+channel)
			}
		}
	}
}

func toFloat(bits int32) float32 { return math.Float32frombits(uint32(bits)) }

// multiplyAddDown returns x*y + z with one rounding toward negative infinity.
func multiplyAddDown(x, y, z float32) float32 {
	product := big.NewFloat(float64(x) * float64(y)) // exact
	sum := new(big.Float).SetPrec(24).SetMode(big.ToNegativeInf).Add(product, big.NewFloat(float64(z)))
	result, _ := sum.Float32()
	return result
}

// emulateEpilogue stores one output. Under the float32 rules it reads the constants of one lane, which start at lane[0].
func emulateEpilogue(e *Epilogue, dst []byte, lane []int32, accumulator int32, channel int) {
	plane := func(index int) float32 { return toFloat(lane[index*e.laneCount]) }
	multiply := func(x, roundingOffset float32) float32 {
		return multiplyAddDown(x, plane(planeHigh), multiplyAddDown(x, plane(planeLow), roundingOffset))
	}
	var unsigned int
	switch {
	case e.arithmetic.Output == schema.Float32:
		StoreAccumulators(e, dst, []float32{toFloat(accumulator)}, channel)
		return
	case e.mode.Rule == requant.ScaleMantissa:
		result := multiplyAddDown(multiply(toFloat(accumulator), plane(planeRoundingOffset)), 1, plane(planeOutputOffset))
		unsigned = int(int16(math.Float32bits(result)))
	case e.mode.Rule == requant.ScaleSplitUp || e.mode.Rule == requant.ScaleSplitAway:
		roundingOffset := lane[planeRoundingOffset*e.laneCount]
		if e.mode.Rule == requant.ScaleSplitAway {
			roundingOffset ^= accumulator & lane[planeSignMask*e.laneCount]
		}
		doubled := math.Floor(float64(multiply(float32(accumulator), toFloat(roundingOffset))))
		unsigned = (int(min(max(doubled, math.MinInt16), math.MaxInt16))+1)>>1 + int(int16(e.zeroPoint))
	default:
		StoreAccumulators(e, dst, []int32{accumulator}, channel)
		return
	}
	dst[0] = byte(min(max(unsigned, int(byte(e.min))), int(byte(e.max)))) ^ byte(e.flipsSign<<7)
}
