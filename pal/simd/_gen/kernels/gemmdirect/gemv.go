package gemmdirect

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

const (
	gemvSignature         = "(accumulators []float32, row, weights []byte, scales []uint16, p *gemvParams, streamChannelCount int)"
	gemvChannelCount      = 4
	cacheLineBytes        = 64
	prefetchDistanceBytes = 1024
)

// gemv emits a microkernel whose lanes run along the depth. One iteration reads a vector of weights of each of
// gemvChannelCount channels, and the lanes are added at the end. The channels are a quarter of the range apart: a core reads
// several sequential streams from memory about 1.5 times as fast as one.
type gemv struct {
	*asm.Function
	format
	*backend
	params   asm.Reg
	channels *channelAddresses
	scales   asm.Reg
	// extractField sets each byte of dst to one of the weights in that byte of packed. With DotProduct, the weight is in the
	// high bits, so the accumulators are scaled by 2 to the power of 8 - weightBits.
	extractField func(dst, packed asm.Vecs, firstBit int)
	widen        func(accumulators asm.Vecs)
}

func defineGemvKernels(f *asm.File) {
	for _, format := range []format{formatFloat32, formatInt8, formatInt4, formatInt2, formatBlockwiseInt4, formatBlockwiseInt2} {
		if format.isInherited(f.Target) {
			continue
		}
		name := f.DefineFunction("gemv"+format.name, gemvSignature, func(k *asm.Function) {
			(&gemv{Function: k, format: format, backend: backends[k.Arch]}).emitKernel()
		})
		f.Install("t.gemv[format%s], t.inputTypes[format%[1]s] = %s, schema.%s", format.name, name, format.getInputType(f.Target))
	}
}

func (g *gemv) getParamField(name string) asm.Mem { return asm.Field(g.params, "gemvParams_"+name) }

func (g *gemv) emitKernel() {
	if g.isFloat() {
		g.FlushSubnormals()
	}
	switch {
	case g.accumulatesInInt16(g.Target):
		g.extractField, g.widen = g.prepareSignExtension(g.Function, g.weightBits), g.prepareWidening(g.Function)
	case g.isSubByte():
		mask := g.SplatBits(uint32(0xff<<(8-g.weightBits)&0xff) * 0x01010101)
		g.extractField = func(dst, packed asm.Vecs, firstBit int) {
			if leftShift := 8 - g.weightBits - firstBit; leftShift > 0 {
				g.Shift(asm.ShiftLeftI32, dst, packed, leftShift)
				packed = dst
			}
			g.Op(asm.And, dst, packed, mask)
		}
	}
	g.params = g.LoadParam("p")
	streamBytes := g.LoadParam("streamChannelCount")
	g.Mul(streamBytes, g.getParamField("channelBytes"))
	g.channels = newChannelAddresses(g.Function, gemvChannelCount, streamBytes)
	weights := g.LoadParam("weights")
	g.scales = g.LoadParam("scales")
	accumulatorCount := gemvChannelCount
	if g.isBlockwise {
		accumulatorCount = 4 / g.weightBits // as many as addScaledProducts leaves
	}
	g.RepeatNonzero(g.LoadParam("streamChannelCount"), func() {
		g.Move(g.channels.bases[0], weights)
		g.Add(weights, g.getParamField("channelBytes"))
		accumulators := g.AllocZeros(accumulatorCount)
		g.Scope(func() { g.emitKLoop(accumulators) })
		g.storeSums(accumulators)
	})
}

func (g *gemv) emitKLoop(accumulators asm.Vecs) {
	inputVectorCount := max(8/g.weightBits, 1)
	if g.widensToInt16(g.Target) {
		inputVectorCount = 2
	}
	row := g.LoadParam("row")
	g.RepeatNonzero(g.LoadReg(g.getParamField("iterationCount")), func() {
		// With shorter vectors, several prefetches of each line cost more than they gain.
		if g.VectorBytes == cacheLineBytes {
			for channel := range gemvChannelCount {
				g.Prefetch(g.channels.getAddress(channel).Plus(prefetchDistanceBytes), cacheLineBytes)
			}
		}
		inputs := g.Load(asm.At(row, 0), inputVectorCount)
		if g.isBlockwise {
			g.addScaledProducts(accumulators, inputs)
		} else {
			for channel := range accumulators {
				g.Scope(func() { g.addProducts(accumulators[channel:][:1], inputs, g.channels.getAddress(channel)) })
			}
		}
		g.Add(row, inputVectorCount*g.VectorBytes)
		g.channels.advance(g.VectorBytes)
	})
}

// addProducts adds the products of inputs and the vector of weights at address to the lanes of acc.
func (g *gemv) addProducts(acc, inputs asm.Vecs, address asm.Mem) {
	switch {
	case g.isFloat():
		g.Op(asm.MulAddF32, acc, inputs, g.Load(address, 1))
	case g.widensToInt16(g.Target):
		weights := g.AllocVecs(1)
		for half, x := range inputs {
			g.EmitX86("VPMOVSXBW", weights[0], address.Plus(half*g.VectorBytes/2))
			g.AccumulateProductsI16(acc, weights, asm.Vecs{x})
		}
	case g.accumulatesInInt16(g.Target):
		sums := g.multiplyInInt16(inputs, address)
		g.widen(sums)
		g.Op(asm.AddI32, acc, acc, sums[:1])
	case g.Has(asm.DotProduct):
		g.forEachField(inputs, address, func(x, weights asm.Vec) { g.addDotProducts(g.Function, acc[0], x, weights) })
	default:
		products := g.AllocVecs(2)
		g.addInt16Products(g.Function, products, inputs[0], g.Load(address, 1)[0], true)
		g.Op(asm.SADALP16, asm.Vecs{acc[0], acc[0]}, products)
	}
}

// forEachField calls multiply with each vector of inputs, and the bytes of the weights at address that belong to it.
func (g *gemv) forEachField(inputs asm.Vecs, address asm.Mem, multiply func(x, weights asm.Vec)) {
	g.Scope(func() {
		packed := g.Load(address, 1)
		if !g.isSubByte() {
			multiply(inputs[0], packed[0])
			return
		}
		weights := g.AllocVecs(1)
		for field, x := range inputs {
			g.extractField(weights, packed, field*g.weightBits)
			multiply(x, weights[0])
		}
	})
}

// multiplyInInt16 returns new int16 accumulators with the products of inputs and the sub-byte weights at address.
func (g *gemv) multiplyInInt16(inputs asm.Vecs, address asm.Mem) asm.Vecs {
	sums := g.AllocVecs(g.int16VectorCount)
	g.forEachField(inputs, address, func(x, weights asm.Vec) { g.addInt16Products(g.Function, sums, x, weights, x == inputs[0]) })
	return sums
}

// addScaledProducts emits one iteration for blockwise weights. It adds the lanes of each 32 weights, which merges the channels
// into fewer vectors, and then multiplies those by consecutive scales.
func (g *gemv) addScaledProducts(accumulators, inputs asm.Vecs) {
	// A 32-bit lane that holds two int16 accumulators is widened only after the merge.
	add, widensLast := asm.AddI32, g.accumulatesInInt16(g.Target) && g.int16VectorCount == 1
	if widensLast {
		add = asm.AddI16
	}
	channelsPerAccumulator := gemvChannelCount / len(accumulators)
	for i := range accumulators {
		g.Scope(func() {
			var sums asm.Vecs
			for channel := range channelsPerAccumulator {
				address := g.channels.getAddress(i*channelsPerAccumulator + channel)
				if g.Has(asm.DotProduct) {
					sums = append(sums, g.AllocZeros(1)...)
					g.addProducts(sums[channel:], inputs, address)
					continue
				}
				products := g.multiplyInInt16(inputs, address)
				if !widensLast {
					g.widen(products)
				}
				sums = append(sums, products[0])
			}
			merged, scales := g.addAdjacentLanes(add, sums), g.AllocVecs(1)
			if widensLast {
				g.widen(merged)
			}
			g.LoadFloat16(scales[0], asm.At(g.scales, i*g.VectorBytes/2))
			g.Op(asm.IntToFloat, merged, merged)
			g.Op(asm.MulAddF32, accumulators[i:][:1], merged, scales)
		})
	}
	g.Add(g.scales, len(accumulators)*g.VectorBytes/2)
}

// addAdjacentLanes merges 1, 2 or 4 registers into the first, which it returns. Within each 128-bit block, every len(v)
// adjacent lanes become one, and the results of v[0] come first.
func (g *gemv) addAdjacentLanes(add asm.Instruction, v asm.Vecs) asm.Vecs {
	if len(v) == 1 {
		return v
	}
	first, second := g.addAdjacentLanes(add, v[:len(v)/2]), g.addAdjacentLanes(add, v[len(v)/2:])
	g.Scope(func() {
		odd := g.AllocVecs(1)
		g.Op(asm.UnzipOdd32, odd, first, second)
		g.Op(asm.UnzipEven32, first, first, second)
		g.Op(add, first, first, odd)
	})
	return first
}

// storeSums adds the lanes of each channel, and stores the sums.
func (g *gemv) storeSums(accumulators asm.Vecs) {
	add := asm.AddI32
	if g.isFloat() || g.isBlockwise {
		add = asm.AddF32
	}
	sums := g.addAdjacentLanes(add, accumulators)
	g.ReduceLanes(16, sums, func(other asm.Vecs) { g.Op(add, sums, sums, other) })
	switch isScaled := g.isSubByte() && g.Has(asm.DotProduct); {
	case isScaled && g.isBlockwise:
		g.OpF32(asm.MulF32, sums, sums, float32(math.Ldexp(1, g.weightBits-8)))
	case isScaled:
		g.Shift(asm.ShiftRightI32, sums, sums, 8-g.weightBits)
	}
	spilled := g.AllocStack(4 * gemvChannelCount)
	g.StoreBytes(spilled, sums[0], 4*gemvChannelCount)
	dst, distance, sum := g.LoadParam("accumulators"), g.LoadParam("streamChannelCount"), g.AllocReg()
	for stream := range gemvChannelCount {
		g.LoadInt32(sum, spilled.Plus(4*stream))
		g.StoreInt32(asm.At(dst, 0), sum)
		g.AddScaled(dst, distance, 4)
	}
	addToParam(g.Function, g.Param("accumulators"), 4)
}
