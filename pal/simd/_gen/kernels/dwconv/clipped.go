package dwconv

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/gemm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

func defineClipped(f *asm.File) {
	if !f.IsExtension() {
		f.DefineKernel("convolveClipped", "(p *params, dst, src, packed []byte, windows *clippedWindows)", emitClipped)
	}
}

// emitClipped loops over the packed blocks of channels, and within each over the outputs.
func emitClipped(k *asm.Function) {
	k.FlushSubnormals()
	width, _ := chooseTileShape(k.Target, gemm.Format{GroupSize: 1})
	p, w := k.LoadParam("p"), k.LoadParam("windows")
	minOutput, maxOutput := k.Splat(gemm.EpilogueField(p, "min")), k.Splat(gemm.EpilogueField(p, "max"))
	dst, src, weights := k.LoadStream("dst", asm.Bits32), k.LoadStream("src", asm.Bits32), k.LoadStream("packed", asm.Bits32)
	// The loop advances the packed pointer by the size of a block's biases. blockWeightBytes is the rest of the block.
	blockWeightBytes := k.AllocStack(8)
	k.Move(p, asm.Field(p, "params_packedBlockBytes"))
	k.Sub(p, width*k.VectorBytes)
	k.Move(blockWeightBytes, p)
	k.Move(p, asm.Field(w, "clippedWindows_channelCount"))
	k.ForEachUnrolled(p, []int{width, 2, 1}, []asm.Stream{dst, src, weights}, func(chunk asm.Chunk) {
		k.WithSavedRegs([]asm.Reg{p}, []asm.Reg{dst.Pointer, src.Pointer}, func() {
			c := clippedLoop{
				Chunk: chunk, windows: w, output: dst.Pointer, window: src.Pointer, block: weights.Pointer,
				tapBytes: width * k.VectorBytes, minOutput: minOutput, maxOutput: maxOutput,
			}
			c.srcPixelStride = k.LoadReg(c.windowsField("srcPixelStride"))
			c.innerStride = k.LoadReg(c.windowsField("innerStride"))
			c.inputIncrement = k.LoadReg(c.windowsField("inputIncrement"))
			c.firstWeights = k.LoadReg(c.windowsField("firstWeightOffset"))
			c.weightIncrement = k.LoadReg(c.windowsField("weightIncrement"))
			k.Add(c.firstWeights, c.block)
			outputCount := k.LoadReg(c.windowsField("outputCount"))
			for _, tileWidth := range []int{min(8/chunk.VectorCount, 4), 1} {
				k.While(outputCount, asm.GreaterEqual, tileWidth, func() {
					c.emitOutputs(tileWidth)
					k.Sub(outputCount, tileWidth)
				})
			}
		})
		if chunk.VectorCount == width {
			k.Add(weights.Pointer, blockWeightBytes)
		}
	})
}

// clippedLoop computes the outputs of one chunk of channels. As in loopState, its strides stay in registers.
type clippedLoop struct {
	asm.Chunk
	windows, output, window, block                                             asm.Reg
	srcPixelStride, innerStride, inputIncrement, firstWeights, weightIncrement asm.Reg
	tapBytes                                                                   int
	minOutput, maxOutput                                                       asm.Vecs
}

func (c clippedLoop) windowsField(name string) asm.Mem {
	return asm.Field(c.windows, "clippedWindows_"+name)
}

// emitOutputs computes outputCount outputs, which share the loads of the weights.
func (c clippedLoop) emitOutputs(outputCount int) {
	k := c.Function
	accumulators := []asm.Vecs{c.LoadAt(asm.At(c.block, 0), asm.Bits32)}
	for range outputCount - 1 {
		accumulators = append(accumulators, c.AllocVecs())
		k.Copy(accumulators[len(accumulators)-1], accumulators[0])
	}
	tap, weight := k.LoadReg(c.window), k.LoadReg(c.firstWeights)
	k.RepeatNonzero(k.LoadReg(c.windowsField("outerTapCount")), func() {
		k.RepeatNonzero(k.LoadReg(c.windowsField("innerTapCount")), func() {
			w := c.LoadAt(asm.At(weight, 0), asm.Bits32)
			k.ForEachStrided(tap, c.srcPixelStride, accumulators, func(acc asm.Vecs) { k.Op(asm.MulAddF32, acc, c.LoadAt(asm.At(tap, 0), asm.Bits32), w) })
			k.Add(tap, c.innerStride)
			k.Add(weight, c.tapBytes)
		})
		k.Add(tap, c.inputIncrement)
		k.Add(weight, c.weightIncrement)
	})
	for _, acc := range accumulators {
		vecmath.Clamp(k, acc, c.minOutput, c.maxOutput)
		c.Store(asm.NewStream(c.output, asm.Bits32), acc)
		k.Add(c.output, c.windowsField("dstPixelStride"))
		k.Add(c.window, c.srcPixelStride)
	}
}
