package gemm

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/tflrun/tflrun/schema"
)

// PortableLaneCount is the number of output channels in a vector of the portable microkernels: as many accumulators as
// fit in general-purpose registers.
const PortableLaneCount = 8

// PortableOperand is an element type that the portable microkernels multiply.
type PortableOperand interface{ uint8 | int16 | float32 }

// PortableVector holds one value for each lane of a portable microkernel.
type PortableVector[T PortableOperand | int32] = [PortableLaneCount]T

// NewPortableFormat returns the Format of a portable microkernel.
func NewPortableFormat(input, weight schema.Type) Format {
	return Format{Input: input, Weight: weight, LaneCount: PortableLaneCount, GroupSize: 1, KStep: 1, IsPortable: true}
}

func newPortableMicrokernels[T PortableOperand, Accumulator int32 | float32](operandType schema.Type) *Microkernels {
	return &Microkernels{Format: NewPortableFormat(operandType, operandType), gemm: []microkernel{multiplyPortable[T, Accumulator]}}
}

// ViewElements returns count values of type T that start at a byte offset in data. count must be positive.
func ViewElements[T any](data []byte, offset, count int) []T {
	var value T
	return unsafe.Slice((*T)(unsafe.Pointer(&data[offset : offset+count*int(unsafe.Sizeof(value))][0])), count)
}

func multiplyPortable[T PortableOperand, Accumulator int32 | float32](
	p *params, dst, src, packed []byte, rows []RowOffsets, rowSums []int32, residual *byte, residualOffsets *int32, firstChannel, channelCount int,
) {
	bias := &ViewElements[PortableVector[Accumulator]](packed, 0, 1)[0]
	panelWeights := ViewElements[PortableVector[T]](packed, p.mode.BlockBytes, len(p.kOffsets)*p.segmentSize)
	for i, row := range rows {
		accumulators := *bias
		if len(rowSums) > 0 {
			for lane := range accumulators {
				accumulators[lane] -= Accumulator(rowSums[i])
			}
		}
		for segment, offset := range p.kOffsets {
			inputs := ViewElements[T](src, int(row.Src+offset), p.segmentSize)
			weights := panelWeights[segment*p.segmentSize:]
			if bits.UintSize == 64 && unsafe.Sizeof(inputs[0]) == 1 {
				accumulateBytes((*PortableVector[int32])(unsafe.Pointer(&accumulators)), src[row.Src+offset:][:p.segmentSize],
					*(*[]PortableVector[uint8])(unsafe.Pointer(&weights)))
				continue
			}
			for lane := 0; lane < channelCount; lane += 4 {
				accumulateFourLanes((*[4]Accumulator)(accumulators[lane:]), inputs, &weights[0][lane])
			}
		}
		if residual != nil {
			values := (*Accumulator)(unsafe.Add(unsafe.Pointer(residual), unsafe.Slice(residualOffsets, len(rows))[i]))
			for lane, value := range unsafe.Slice(values, min(channelCount, p.residualChannelCount-firstChannel)) {
				accumulators[lane] += value
			}
		}
		StoreAccumulators(&p.Epilogue, dst[row.Dst:], accumulators[:channelCount], firstChannel)
	}
}

// ViewFourLanes returns the four values that start vectorIndex portable vectors after base.
//
// The innermost portable loops keep four accumulators in variables and address the weights by pointer. In any other form
// the compiler spills registers on x86.
func ViewFourLanes[T PortableOperand](base *T, vectorIndex int) *[4]T {
	return (*[4]T)(unsafe.Add(unsafe.Pointer(base), vectorIndex*int(unsafe.Sizeof(PortableVector[T]{}))))
}

//go:noinline
func accumulateFourLanes[T PortableOperand, Accumulator int32 | float32](accumulators *[4]Accumulator, inputs []T, weights *T) {
	acc0, acc1, acc2, acc3 := accumulators[0], accumulators[1], accumulators[2], accumulators[3]
	for k, input := range inputs {
		w, x := ViewFourLanes(weights, k), Accumulator(input)
		acc0 += x * Accumulator(w[0])
		acc1 += x * Accumulator(w[1])
		acc2 += x * Accumulator(w[2])
		acc3 += x * Accumulator(w[3])
	}
	*accumulators = [4]Accumulator{acc0, acc1, acc2, acc3}
}

// accumulateBytes is accumulateFourLanes for all lanes of uint8 operands. It computes two lanes with each 64-bit
// multiplication (SWAR).
func accumulateBytes(accumulators *PortableVector[int32], inputs []uint8, weights []PortableVector[uint8]) {
	const maxProductCount = 1 << 16 // the sum of this many products cannot carry from the low 32 bits into the high ones
	for k := 0; k < len(inputs); k += maxProductCount {
		acc0, acc1, acc2, acc3 := multiplyLanePairs(inputs[k:min(k+maxProductCount, len(inputs))], weights[k:], 0xff<<32|0xff)
		accumulators[0] += int32(acc0)
		accumulators[1] += int32(acc1)
		accumulators[2] += int32(acc2)
		accumulators[3] += int32(acc3)
		accumulators[4] += int32(acc0 >> 32)
		accumulators[5] += int32(acc1 >> 32)
		accumulators[6] += int32(acc2 >> 32)
		accumulators[7] += int32(acc3 >> 32)
	}
}

// multiplyLanePairs returns the dot products of lanes i and i+4 in the low and high 32 bits of result i. pairMask is a
// parameter so that it stays in a register.
//
//go:noinline
func multiplyLanePairs(inputs []uint8, weights []PortableVector[uint8], pairMask uint64) (acc0, acc1, acc2, acc3 uint64) {
	weights = weights[:len(inputs)]
	for k, input := range inputs {
		x, w := uint64(input), binary.LittleEndian.Uint64(weights[k][:])
		acc0 += w & pairMask * x
		acc1 += w >> 8 & pairMask * x
		acc2 += w >> 16 & pairMask * x
		acc3 += w >> 24 & pairMask * x
	}
	return acc0, acc1, acc2, acc3
}

func sumRowsPortable(rowSums []int32, src []byte, rows []RowOffsets, segmentOffsets []int32, segmentBytes int, multiplier int32) {
	for i, row := range rows {
		var sum int32
		for _, offset := range segmentOffsets {
			for _, x := range src[row.Src+offset:][:segmentBytes] {
				sum += int32(x)
			}
		}
		rowSums[i] = sum * multiplier
	}
}
