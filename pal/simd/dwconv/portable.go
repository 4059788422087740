package dwconv

import (
	"unsafe"

	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

func newPortableMicrokernel[Input, Weight gemm.PortableOperand, Accumulator int32 | float32](input, weight schema.Type) *microkernel {
	return &microkernel{
		Format: gemm.NewPortableFormat(input, weight), convolve: convolvePortable[Input, Weight, Accumulator],
		blockVectorCount: 1, tileHeight: 1, variants: []variant{{termCount: 1}},
	}
}

func convolvePortable[Input, Weight gemm.PortableOperand, Accumulator int32 | float32](
	p *params, dst, src, packed []byte, rowCount, first, end, stride int,
) {
	inputElementBytes := int(unsafe.Sizeof(Input(0)))
	for blockOffset := 0; first < end; first += stride {
		bias := gemm.ViewElements[gemm.PortableVector[Accumulator]](packed, blockOffset, 1)[0]
		weights := gemm.ViewElements[gemm.PortableVector[Weight]](packed, blockOffset+p.BlockBytes(), len(p.tapOffsets))
		firstChannel := first % p.channelCount
		for y := range rowCount {
			accumulators := bias
			inputs := gemm.ViewElements[Input](src, y*p.srcRowStride+first*inputElementBytes, gemm.PortableLaneCount)
			accumulateTaps((*[4]Accumulator)(accumulators[:]), &inputs[0], &weights[0][0], p.tapOffsets)
			accumulateTaps((*[4]Accumulator)(accumulators[4:]), &inputs[4], &weights[0][4], p.tapOffsets)
			gemm.StoreAccumulators(&p.Epilogue, dst[y*p.dstRowStride+first*p.outputElementBytes:],
				accumulators[:min(gemm.PortableLaneCount, end-first)], firstChannel)
		}
		blockOffset = (blockOffset + p.packedBlockBytes) % len(packed)
	}
}

// accumulateTaps adds the products of all taps to four lanes.
//
//go:noinline
func accumulateTaps[Input, Weight gemm.PortableOperand, Accumulator int32 | float32](
	accumulators *[4]Accumulator, inputs *Input, weights *Weight, tapOffsets []int32,
) {
	acc0, acc1, acc2, acc3 := accumulators[0], accumulators[1], accumulators[2], accumulators[3]
	for tap, offset := range tapOffsets {
		x := (*[4]Input)(unsafe.Add(unsafe.Pointer(inputs), offset))
		w := gemm.ViewFourLanes(weights, tap)
		acc0 += Accumulator(x[0]) * Accumulator(w[0])
		acc1 += Accumulator(x[1]) * Accumulator(w[1])
		acc2 += Accumulator(x[2]) * Accumulator(w[2])
		acc3 += Accumulator(x[3]) * Accumulator(w[3])
	}
	*accumulators = [4]Accumulator{acc0, acc1, acc2, acc3}
}
