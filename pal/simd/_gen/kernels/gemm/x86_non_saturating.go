package gemm

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// defineNonSaturatingKernels installs the 8-bit microkernels for targets with BytePairMultiply and no DotProduct.
// pal/simd/gemm/schedule.go explains how their weights avoid saturation, and pack_schedule.go defines the layout.
func defineNonSaturatingKernels(f *asm.File) {
	p := Format{Name: "Int8NonSaturating", Input: "Uint8", Weight: "Int8", GroupSize: 4, hasSymmetricWeights: true}
	heights := []int{6, 4, 2, 1}
	defineGemmKernels(f, p, p.GroupSize, [][]int{heights, heights}, (*Tile).multiplyNonSaturating)
	f.DefineKernel("scheduleKernels.subtractFromBytes", "(bytes []byte, value byte)", emitSubtractFromBytes)
	f.DefineKernel("scheduleKernels.classifyIterations", "(classes []int32, weights []byte, channelBytes int, minWeight, weightSpan byte)", emitClassifyIterations)
	for vectorCount := 1; vectorCount <= 2; vectorCount++ {
		for maskCount := range vectorCount + 1 {
			name := f.DefineFunction(fmt.Sprintf("gatherIterationsx%dWith%dMasks", vectorCount, maskCount), "(dst, interleaved []byte, offsets []int32, prefetched *byte)",
				func(k *asm.Function) { emitGatherIterations(k, vectorCount, maskCount) })
			f.Install("t.scheduleKernels.gatherIterations[%d][%d] = %s", vectorCount-1, maskCount, name)
		}
	}
}

// multiplyNonSaturating emits one k loop for each number of complement masks. weights points to the panel's loop bounds.
func (t *Tile) multiplyNonSaturating(weights asm.Reg) {
	bounds, cursor, end, offset := t.AllocStack(8), t.AllocReg(), t.AllocReg(), t.AllocReg()
	t.Move(bounds, weights)
	rows := t.loadRowPointers(cursor, offset)
	loadBound := func(dst asm.Reg, index int) {
		t.Move(dst, bounds)
		t.LoadInt32(dst, asm.At(dst, 4*index))
		t.Add(dst, t.ParamField("kOffsets"))
	}
	loadBound(cursor, 0)
	// A scalar load queues behind the vector loads, so each offset is loaded one iteration ahead.
	nextOffset := t.AllocReg()
	t.LoadInt32(nextOffset, asm.At(cursor, 0))
	t.Add(weights, t.VectorBytes)
	prefetcher := t.newWeightPrefetcher(cursor)
	ones := t.SplatBits(0x00010001)
	for maskCount := range t.Width() + 1 {
		loadBound(end, maskCount+1)
		t.While(cursor, asm.NotEqual, end, func() {
			prefetcher.prefetch()
			t.Move(offset, nextOffset)
			t.LoadInt32(nextOffset, asm.At(cursor, 4))
			t.emitBytePairProducts(rows, offset, weights, maskCount, ones)
			t.Add(weights, (t.Width()+maskCount)*t.VectorBytes)
			t.Add(cursor, 4)
		})
	}
	prefetcher.finish()
}

// emitBytePairProducts emits one iteration, whose vectors of weights are followed by maskCount complement masks.
func (t *Tile) emitBytePairProducts(rows []asm.Reg, offset, weights asm.Reg, maskCount int, ones asm.Vecs) {
	products := t.AllocVecs(t.Width())
	var addresses []asm.Mem
	for i := range t.Width() + maskCount {
		addresses = append(addresses, asm.At(weights, i*t.VectorBytes))
	}
	operands := t.LoadIfFree(addresses...)
	masks := operands[t.Width():]
	for i, accumulators := range t.Rows {
		// The inputs are in the register of the last product, which is overwritten last.
		inputs := slices.Repeat(products[t.Width()-1:], t.Width())
		t.broadcastInputs(inputs[0], asm.Mem{Base: rows[i], Index: offset})
		for j, mask := range masks {
			complemented := products[t.Width()-maskCount+j]
			t.EmitX86("VPXOR", complemented, inputs[j], mask)
			inputs[j] = complemented
		}
		for j, product := range products {
			t.EmitX86("VPMADDUBSW", product, inputs[j], operands[j])
		}
		t.AccumulateProductsI16(accumulators, products, ones)
	}
}

func splatByteParam(k *asm.Function, name string) asm.Vecs {
	v := k.AllocVecs(1)
	k.SplatElement(v[0], k.Param(name), 1)
	return v
}

func emitSubtractFromBytes(k *asm.Function) {
	bytes, value := k.LoadStream("bytes", asm.Bits8), splatByteParam(k, "value")
	k.ForEach(k.LoadLen("bytes"), 2, []asm.Stream{bytes}, func(chunk asm.Chunk) {
		x := chunk.Load(bytes)
		k.Op(asm.SubI8, x, x, value)
		chunk.Store(bytes, x)
	})
}

// pairFlags holds, for two vectors of weights, a flag in the sign bit of each pair's 16 bits.
type pairFlags struct{ isLarge, hasOppositeSigns asm.Vecs }

func computePairFlags(k *asm.Function, weights asm.Vecs) pairFlags {
	flags := pairFlags{isLarge: k.AllocLike(weights), hasOppositeSigns: k.AllocLike(weights)}
	k.Scope(func() {
		for i, v := range weights {
			k.EmitX86("VPABSB", flags.isLarge[i], v)
		}
		k.MulAddBytePairs(flags.isLarge, flags.isLarge, k.SplatBits(0x01010101), false)
		k.Op(asm.SubI16, flags.isLarge, k.SplatBits(0x00800080), flags.isLarge)
	})
	k.Shift(asm.ShiftLeftI16, flags.hasOppositeSigns, weights, 8)
	k.Op(asm.Xor, flags.hasOppositeSigns, flags.hasOppositeSigns, weights)
	return flags
}

// accumulateNeedsMask sets the sign bits of needsMask where either vector has a large pair of equal signs.
func (f pairFlags) accumulateNeedsMask(k *asm.Function, needsMask asm.Vecs) {
	k.Scope(func() {
		temp := k.AllocVecs(1)
		for i := range f.isLarge {
			k.EmitX86("VPANDN", temp[0], f.hasOppositeSigns[i], f.isLarge[i])
			k.Op(asm.Or, needsMask, needsMask, temp)
		}
	})
}

func emitClassifyIterations(k *asm.Function) {
	dst, column, channelBytes := k.LoadParam("classes"), k.LoadParam("weights"), k.LoadParam("channelBytes")
	minWeight, weightSpan := splatByteParam(k, "minWeight"), splatByteParam(k, "weightSpan")
	vectorStride, end := k.LoadReg(k.LaneCount()), k.LoadReg(column)
	k.Mul(vectorStride, channelBytes)
	k.Add(end, channelBytes)
	prefetched := k.LoadReg(column)
	k.AddScaled(prefetched, vectorStride, 2)
	k.While(column, asm.Less, end, func() {
		results, channel := k.AllocZeros(4), k.LoadReg(column)
		isNonzero, maxDistance, needsMask, needsSeparateMasks := results[:1], results[1:2], results[2:3], results[3:]
		k.RepeatNonzero(k.LoadReg(k.LaneCount()), func() {
			weights := slices.Concat(k.Load(asm.At(channel, 0), 1), k.Load(asm.Mem{Base: channel, Index: vectorStride}, 1))
			flags := computePairFlags(k, weights)
			flags.accumulateNeedsMask(k, needsMask)
			conflicts := flags.hasOppositeSigns[:1]
			k.Op(asm.Xor, conflicts, conflicts, flags.hasOppositeSigns[1:])
			for i := range weights {
				k.Op(asm.And, conflicts, conflicts, flags.isLarge[i:])
				k.Op(asm.Or, isNonzero, isNonzero, weights[i:])
				k.Op(asm.SubI8, weights[i:i+1], weights[i:], minWeight)
				k.Op(asm.MaxU8, maxDistance, maxDistance, weights[i:])
			}
			k.Op(asm.Or, needsSeparateMasks, needsSeparateMasks, conflicts)
			k.Add(channel, channelBytes)
			k.Prefetch(asm.At(prefetched, 0), len(weights)*k.VectorBytes)
			k.Add(prefetched, len(weights)*k.VectorBytes)
		})
		k.EmitX86("VPSUBUSB", maxDistance[0], maxDistance[0], weightSpan[0])
		k.Shift(asm.ShiftRightI16, results[2:], results[2:], 15)
		// Each result becomes 0 or 1, and the class is their weighted sum.
		one := k.SplatBits(1)
		for _, v := range results {
			k.EmitX86("VPMINUD", v, v, one[0])
		}
		k.Shift(asm.ShiftLeftI32, maxDistance, maxDistance, 2)
		for i := range results[1:] {
			k.Op(asm.AddI32, results[:1], results[:1], results[1+i:])
		}
		k.StoreBytes(asm.At(dst, 0), results[0], k.VectorBytes)
		k.Add(dst, k.VectorBytes)
		k.Add(column, k.VectorBytes)
	})
}

func emitGatherIterations(k *asm.Function, vectorCount, maskCount int) {
	dst, interleaved, offsets, prefetched := k.LoadParam("dst"), k.LoadParam("interleaved"), k.LoadParam("offsets"), k.LoadParam("prefetched")
	weightBytes := vectorCount * k.VectorBytes
	k.Repeat(k.LoadLen("offsets"), func() {
		src := k.AllocReg()
		k.LoadInt32(src, asm.At(offsets, 0))
		k.Mul(src, weightBytes/4)
		k.Add(src, interleaved)
		weights, masks := k.Load(asm.At(src, 0), vectorCount), k.AllocZeros(maskCount)
		for i := range masks {
			sharingCount := vectorCount / maskCount
			k.Scope(func() { complementPairs(k, weights[i*sharingCount:][:sharingCount], masks[i:][:1]) })
		}
		for i, v := range slices.Concat(weights, masks) {
			k.StoreBytes(asm.At(dst, i*k.VectorBytes), v, k.VectorBytes)
		}
		k.Prefetch(asm.At(prefetched, 0), weightBytes)
		k.Add(prefetched, weightBytes)
		k.Add(dst, weightBytes+maskCount*k.VectorBytes)
		k.Add(offsets, 4)
	})
}

// complementPairs sets mask, which must be zero, to the mask that the vectors of weights share, and negates the weights whose
// inputs it complements.
func complementPairs(k *asm.Function, weights, mask asm.Vecs) {
	computePairFlags(k, weights).accumulateNeedsMask(k, mask)
	k.Shift(asm.ShiftRightI16, mask, mask, 15)
	k.Shift(asm.ShiftLeftI16, mask, mask, 8)
	k.Op(asm.Xor, weights, weights, mask)
	k.Op(asm.SubI8, weights, weights, mask)
}
