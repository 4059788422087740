package gemmdirect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

const (
	gemmSignature = "(accumulators []float32, panel, weights []byte, scales, totals []float32, corrections []uint32, prefetched *byte, output *float32, p *gemmParams, channelCount int)"
	// accumulatorRowBytes is 4 times the constant maxBlockChannelCount of the generated package.
	accumulatorRowBytes = 256
	// A group is the 4 bytes of weights that one lane multiplies at once, and a step is 4 groups.
	groupBytes, stepGroupCount = 4, 4
)

// gemm emits a microkernel whose lanes are input rows. It broadcasts each group of weights from where it is stored, and
// transposes the accumulators at the end. Sub-byte weights have been unpacked to int8.
type gemm struct {
	*asm.Function
	format
	*backend
	channelCount, vectorCount int
	params, panel, prefetched asm.Reg
	channels                  *channelAddresses
	// accumulators is indexed by channel and then by vector of rows. An entry has several registers only for int16.
	accumulators [][]asm.Vecs
	// ones holds 1 in each int16 lane, if the format addsBytePairs.
	ones asm.Vecs
}

// chooseTileShape returns the channel count and the largest number of vectors of rows of a register tile.
func (f format) chooseTileShape(t *asm.Target) (channelCount, maxVectorCount int) {
	switch {
	case t.Has(asm.EVEX):
		return 8, 3
	case t.Has(asm.MultiplyByElement | asm.DotProduct):
		return 8, 2
	case t.RegisterCount == 32 || t.Has(asm.DotProduct) || f.isFloat():
		return 4, 3
	}
	return 4, 2
}

// countSteps returns the number of steps in an iteration of the k loop.
func (f format) countSteps() int {
	if f.isSubByte() {
		return 2
	}
	return 1
}

// hasGemm reports whether a microkernel of this family can keep up with those of package gemm, which are software-pipelined
// on ARM64 and use its matrix multiplication instruction.
func (f format) hasGemm(t *asm.Target) bool {
	return t.Arch == asm.X86 || f.isSubByte() || !f.isFloat() && t.Has(asm.DotProduct) && !t.Has(asm.MatrixMultiply)
}

func defineGemmKernels(f *asm.File) {
	for _, format := range []format{formatFloat32, formatInt8, formatInt4, formatBlockwiseInt4} {
		if !format.hasGemm(f.Target) {
			f.Install("t.gemm[format%s] = nil", format.name)
			continue
		}
		if format.isInherited(f.Target) {
			continue
		}
		if format == formatInt4 && f.Has(asm.DotProduct) {
			f.Install("t.gemm[formatInt4] = t.gemm[formatInt8]")
			continue
		}
		f.Install("t.gemm[format%s] = %s", format.name, defineGemmKernel(f, format))
	}
	if f.Has(asm.BytePairMultiply) {
		defineBytePairKernels(f)
	}
}

// defineGemmKernel emits a microkernel for each panel size, and returns the Go expression of their gemmMicrokernels.
func defineGemmKernel(f *asm.File, format format) string {
	channelCount, maxVectorCount := format.chooseTileShape(f.Target)
	var names []string
	for vectorCount := 1; vectorCount <= maxVectorCount; vectorCount++ {
		names = append(names, f.DefineFunction(fmt.Sprintf("gemm%sx%d", format.name, vectorCount), gemmSignature, func(k *asm.Function) {
			(&gemm{Function: k, format: format, backend: backends[k.Arch], channelCount: channelCount, vectorCount: vectorCount}).emitKernel()
		}))
	}
	return fmt.Sprintf("&gemmMicrokernels{byVectorCount: []gemmMicrokernel{%s}, inputType: schema.%s, channelCount: %d, iterationBytes: %d}",
		strings.Join(names, ", "), format.getInputType(f.Target), channelCount, format.countSteps()*stepGroupCount*groupBytes)
}

func (g *gemm) getParamField(name string) asm.Mem { return asm.Field(g.params, "gemmParams_"+name) }

// hasTotals reports whether the accumulators hold only a part of the depth, and are added to totals in memory.
func (g *gemm) hasTotals() bool { return g.isBlockwise || g.accumulatesInInt16(g.Target) }

func (g *gemm) emitKernel() {
	if g.isFloat() {
		g.FlushSubnormals()
	}
	g.params, g.panel, g.prefetched = g.LoadParam("p"), g.AllocReg(), g.LoadParam("prefetched")
	g.channels = newChannelAddresses(g.Function, g.channelCount, g.getParamField("channelBytes"))
	registerCount := 1
	if g.accumulatesInInt16(g.Target) {
		registerCount = g.int16VectorCount
	}
	for range g.channelCount {
		g.accumulators = append(g.accumulators, slices.Collect(slices.Chunk(g.AllocVecs(g.vectorCount*registerCount), registerCount)))
	}
	if g.addsBytePairs {
		g.ones = g.SplatBits(0x00010001)
	}
	g.While(g.Param("channelCount"), asm.Greater, 0, func() {
		g.Scope(g.prefetchOutput)
		g.channels.startTile(g.Param("weights"))
		g.Move(g.panel, g.Param("panel"))
		g.forEachAccumulator(func(acc asm.Vecs, _, _ int) { g.Op(asm.Xor, acc[:1], acc[:1], acc[:1]) })
		if g.hasTotals() {
			g.Scope(g.accumulateBlocks)
		} else {
			g.Scope(func() { g.emitKLoop(func() {}) })
		}
		if g.addsBytePairs {
			g.Scope(g.applyCorrections)
		}
		g.Scope(g.storeTransposed)
		addToParam(g.Function, g.Param("accumulators"), 4*g.channelCount)
		addToParam(g.Function, g.Param("channelCount"), -g.channelCount)
	})
}

// prefetchOutput prefetches as many rows of the output that the register tiles of a full block together cover them all.
func (g *gemm) prefetchOutput() {
	row := g.LoadParam("output")
	for range max(4*g.channelCount*g.vectorCount*g.LaneCount()/accumulatorRowBytes, 1) {
		g.Prefetch(asm.At(row, 0), accumulatorRowBytes)
		g.Add(row, g.getParamField("outputRowBytes"))
	}
	g.Move(g.Param("output"), row)
}

// forEachAccumulator calls visit with each accumulator, its channel, and the byte offset of its total.
func (g *gemm) forEachAccumulator(visit func(acc asm.Vecs, channel, totalOffset int)) {
	for channel, accumulators := range g.accumulators {
		for vector, acc := range accumulators {
			g.Scope(func() { visit(acc, channel, (channel*g.vectorCount+vector)*g.VectorBytes) })
		}
	}
}

// accumulateBlocks leaves the sums over all blocks in the accumulators, which must be zero.
func (g *gemm) accumulateBlocks() {
	totals := g.LoadParam("totals")
	g.forEachAccumulator(func(acc asm.Vecs, _, offset int) { g.StoreBytes(asm.At(totals, offset), acc[0], g.VectorBytes) })
	g.Scope(func() {
		g.RepeatNonzero(g.LoadReg(g.getParamField("blockCount")), func() {
			if g.accumulatesInInt16(g.Target) {
				g.emitKLoop(func() { g.addToTotals(totals) })
			} else {
				g.Scope(func() { g.emitKLoop(func() {}) })
				g.addToTotals(totals)
			}
			if g.isBlockwise {
				addToParam(g.Function, g.Param("scales"), 4)
			}
		})
	})
	if g.isBlockwise {
		g.Scope(func() {
			skippedBytes := g.LoadReg(g.channelCount - 1)
			g.Mul(skippedBytes, g.getParamField("channelScaleBytes"))
			addToParam(g.Function, g.Param("scales"), skippedBytes)
		})
	}
	g.forEachAccumulator(func(acc asm.Vecs, _, offset int) { g.LoadBytes(acc[0], asm.At(totals, offset), g.VectorBytes) })
}

// addToTotals adds the accumulators to their totals, times the block's scales if it has any, and clears them if necessary.
func (g *gemm) addToTotals(totals asm.Reg) {
	g.Scope(func() {
		widen := func(asm.Vecs) {}
		if g.accumulatesInInt16(g.Target) {
			widen = g.prepareWidening(g.Function)
		}
		scale, scaleAddress, scaledChannel := g.AllocVecs(1), g.LoadParam("scales"), -1
		g.forEachAccumulator(func(acc asm.Vecs, channel, offset int) {
			if g.isBlockwise && channel != scaledChannel {
				g.SplatInto(scale[0], asm.At(scaleAddress, 0))
				g.Add(scaleAddress, g.getParamField("channelScaleBytes"))
				scaledChannel = channel
			}
			widen(acc)
			sums, total := acc[:1], g.Load(asm.At(totals, offset), 1)
			if g.isBlockwise {
				g.Op(asm.IntToFloat, sums, sums)
				g.Op(asm.MulAddF32, total, sums, scale)
			} else {
				g.Op(asm.AddI32, total, total, sums)
			}
			g.StoreBytes(asm.At(totals, offset), total[0], g.VectorBytes)
			if !g.accumulatesInInt16(g.Target) {
				g.Op(asm.Xor, sums, sums, sums)
			}
		})
	})
}

// emitKLoop emits the loop over one block. afterIteration emits the end of each iteration.
func (g *gemm) emitKLoop(afterIteration func()) {
	remainingCount := g.LoadReg(g.getParamField("iterationCount"))
	if !g.isBlockwise {
		g.AlignCode(32)
	}
	g.RepeatNonzero(remainingCount, func() {
		g.prefetchToL2(g.Function, asm.At(g.prefetched, 0))
		g.Add(g.prefetched, g.getParamField("prefetchStepBytes"))
		for step := range g.countSteps() {
			g.Scope(func() { g.emitStep(step == 0) })
			g.channels.advance(stepGroupCount * groupBytes)
			g.Add(g.panel, stepGroupCount*g.vectorCount*g.VectorBytes)
		}
		afterIteration()
	})
}

func (g *gemm) emitStep(isFirstStep bool) {
	var weightsByChannel asm.Vecs
	if g.Has(asm.MultiplyByElement | asm.DotProduct) {
		for channel := range g.channelCount {
			weightsByChannel = append(weightsByChannel, g.Load(g.channels.getAddress(channel), 1)...)
		}
	}
	for group := range stepGroupCount {
		g.Scope(func() {
			inputs, weights := g.Load(asm.At(g.panel, group*g.vectorCount*g.VectorBytes), g.vectorCount), g.AllocVec()
			for channel, accumulators := range g.accumulators {
				if weightsByChannel == nil {
					g.SplatInto(weights, g.channels.getAddress(channel).Plus(group*groupBytes))
				}
				for vector, acc := range accumulators {
					x := inputs[vector]
					switch {
					case weightsByChannel != nil:
						g.OpByElementARM64(asm.SDOTByElement, acc[0], x, weightsByChannel[channel], group*groupBytes, groupBytes)
					case g.isFloat():
						g.Op1(asm.MulAddF32, acc[0], x, weights)
					case g.addsBytePairs:
						g.Scope(func() { g.addBytePairProducts(acc, x, weights) })
					case g.widensToInt16(g.Target):
						g.DotX86I16(acc[0], x, weights)
					case g.accumulatesInInt16(g.Target):
						g.addInt16Products(g.Function, acc, x, weights, isFirstStep && group == 0)
					default:
						g.addDotProducts(g.Function, acc[0], x, weights)
					}
				}
			}
		})
	}
}

// storeTransposed transposes the accumulators of four channels within each 128-bit block, and stores each block in its row.
func (g *gemm) storeTransposed() {
	dst, temporaries := g.LoadParam("accumulators"), g.AllocVecs(2)
	for firstChannel := 0; firstChannel < g.channelCount; firstChannel += 4 {
		for vector := range g.vectorCount {
			var v asm.Vecs
			for _, accumulators := range g.accumulators[firstChannel:][:4] {
				v = append(v, accumulators[vector][0])
			}
			even, odd := asm.Vecs{v[0], v[2]}, asm.Vecs{v[1], v[3]}
			g.Op(asm.ZipHigh32, temporaries, even, odd)
			g.Op(asm.ZipLow32, even, even, odd)
			for row := range 4 {
				pair := []asm.Vecs{even, temporaries}[row/2]
				g.Op1([]asm.Instruction{asm.ZipLow64, asm.ZipHigh64}[row%2], v[1], pair[0], pair[1])
				for block := range g.VectorBytes / 16 {
					address := asm.At(dst, (vector*g.LaneCount()+4*block+row)*accumulatorRowBytes+4*firstChannel)
					if block == 0 {
						g.StoreBytes(address, v[1], 16)
					} else {
						g.Store128(address, v[1], block)
					}
				}
			}
		}
	}
}
