package softmax

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/tensortype"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vecmath"
)

func defineSoftmax(f *asm.File) {
	if f.IsExtension() {
		return
	}
	for _, t := range []tensortype.Type{tensortype.Int8, tensortype.Uint8} {
		define := func(field string, output asm.Element, store func(e softmaxEmitter, sum asm.Vecs)) {
			tensortype.DefineKernel(f, field, t, "(dst, src []byte, rowCount int, s *ChannelMajor)", func(k *asm.Function) { emitSoftmax(k, t.Widened, output, store) })
		}
		define("softmax", t.Widened, softmaxEmitter.storeSoftmax)
		define("softmaxToInt16", asm.Int16To32, softmaxEmitter.storeSoftmax)
		define("logSoftmax", t.Widened, softmaxEmitter.storeLogSoftmax)
	}
}

// softmaxEmitter emits the computation of one vector of rows of a softmax.ChannelMajor.
type softmaxEmitter struct {
	*asm.Function
	chunk    asm.Chunk
	params   asm.Reg
	dst, src asm.Stream
	maxLogit asm.Vecs
	// exponentials is a stack buffer with one vector for each channel.
	exponentials asm.Mem
}

func emitSoftmax(k *asm.Function, input, output asm.Element, store func(e softmaxEmitter, sum asm.Vecs)) {
	const maxChannelCount = 64
	e := softmaxEmitter{
		Function:     k,
		chunk:        k.NewChunk(1, k.LaneCount(), 4),
		params:       k.LoadParam("s"),
		dst:          k.LoadStream("dst", output),
		src:          k.LoadStream("src", input),
		maxLogit:     k.AllocVecs(1),
		exponentials: k.AllocStack((maxChannelCount + 1) * k.VectorBytes),
	}
	k.InitFixedPoint()
	lookupExponential := k.PrepareLookup32(k.LoadReg(asm.Field(e.params, "ChannelMajor_exponentials")), true)
	rowCount := k.LoadParam("rowCount")
	k.While(rowCount, asm.Greater, 0, func() {
		k.Scope(func() { k.Copy(e.maxLogit, e.chunk.Load(e.src)) })
		e.forEachChannel(func(_, src asm.Stream, _ asm.Mem) { k.Op(asm.MaxI32, e.maxLogit, e.maxLogit, e.chunk.Load(src)) })
		sum := k.AllocZeros(1)
		e.forEachChannel(func(_, src asm.Stream, exponential asm.Mem) {
			x := lookupExponential(e.loadTableIndex(src))
			k.StoreBytes(exponential, x[0], k.VectorBytes)
			vecmath.RescaleSoftmaxTerm(k, x)
			k.Op(asm.AddI32, sum, sum, x)
		})
		store(e, sum)
		k.Add(e.dst.Pointer, k.LaneCount()*output.Bytes)
		k.Add(e.src.Pointer, k.LaneCount())
		k.Sub(rowCount, k.LaneCount())
	})
}

func (e softmaxEmitter) forEachChannel(body func(dst, src asm.Stream, exponential asm.Mem)) {
	e.Scope(func() {
		dst := asm.NewStream(e.LoadReg(e.dst.Pointer), e.dst.Element)
		src := asm.NewStream(e.LoadReg(e.src.Pointer), e.src.Element)
		exponential := e.AllocReg()
		channelStride := e.LoadReg(asm.Field(e.params, "ChannelMajor_channelStride"))
		e.LoadAddress(exponential, e.exponentials.Plus(e.VectorBytes-1))
		e.And(exponential, -e.VectorBytes)
		e.RepeatNonzero(e.LoadReg(asm.Field(e.params, "ChannelMajor_channelCount")), func() {
			body(dst, src, asm.At(exponential, 0))
			for range dst.Bytes {
				e.Add(dst.Pointer, channelStride)
			}
			e.Add(src.Pointer, channelStride)
			e.Add(exponential, e.VectorBytes)
		})
	})
}

func (e softmaxEmitter) loadTableIndex(src asm.Stream) asm.Vecs {
	x := e.chunk.Load(src)
	e.Op(asm.SubI32, x, e.maxLogit, x)
	return x
}

// outputMin returns the minimum of the output type, sign-extended to 32 bits.
func (e softmaxEmitter) outputMin() uint32 {
	if e.dst.Signed {
		return math.MaxUint32 << (8*e.dst.Bytes - 1)
	}
	return 0
}

// storeSoftmax computes pal.NormalizeSoftmaxSum, multiplies the exponentials by the reciprocal, and stores the outputs.
func (e softmaxEmitter) storeSoftmax(sum asm.Vecs) {
	rightShift := computeHeadroom(e.Function, sum)
	e.Op(asm.ShiftLeftVariable32, sum, sum, rightShift)
	e.Scope(func() { e.Op(asm.SubI32, rightShift, e.ConstU32(uint32(41-8*e.dst.Bytes)), rightShift) }) // the final shift by 1 is separate
	reciprocal := vecmath.NormalReciprocal(e.Function, sum, e.AllocVecs(1))
	// Adding roundingOffset before the final shift both rounds and adds the zero point.
	roundingOffset := e.ConstU32(1 + 2*e.outputMin())
	e.EncodeRightShift(rightShift, nil)
	e.forEachChannel(func(dst, _ asm.Stream, exponential asm.Mem) {
		x := e.Load(exponential, 1)
		e.MulQ31(x, x, reciprocal)
		e.Op(asm.ShiftVariableI32, x, x, rightShift)
		e.Op(asm.AddI32, x, x, roundingOffset)
		e.Shift(asm.ShiftRightI32, x, x, 1)
		e.chunk.Store(dst, x)
	})
}

// storeLogSoftmax computes pal.ComputeLogSoftmaxMultiplier, applies it to the logits, and stores the outputs.
func (e softmaxEmitter) storeLogSoftmax(sum asm.Vecs) {
	const rightShift = 22
	computeLog(e.Function, sum)
	e.OpU32(asm.MinI32, sum, sum, 16<<26-1)
	lookupLogit := e.PrepareLookup32(e.LoadReg(asm.Field(e.params, "ChannelMajor_logits")), false)
	one := e.ConstU32(math.MaxInt32)
	half := e.ConstU32(1 << (rightShift - 1))
	outputMax := e.ConstU32(e.outputMin() + 255)
	e.forEachChannel(func(dst, src asm.Stream, _ asm.Mem) {
		x := lookupLogit(e.loadTableIndex(src))
		e.Op(asm.SubI32, x, x, sum)
		e.MulQ31(x, x, one)
		shiftRightAway(e.Function, x, half, rightShift)
		e.Op(asm.AddI32, x, x, outputMax)
		e.chunk.Store(dst, x)
	})
}

// shiftRightAway is pal.ShiftRightAway by a constant. half must hold 1<<(shift-1).
func shiftRightAway(k *asm.Function, x, half asm.Vecs, shift int) {
	k.Scope(func() {
		sign := k.AllocLike(x)
		k.Shift(asm.ShiftRightI32, sign, x, 31)
		k.Op(asm.AddI32, x, x, half)
		k.Op(asm.AddI32, x, x, sign)
		k.Shift(asm.ShiftRightI32, x, x, shift)
	})
}

// computeHeadroom returns the left shift that makes bit 30 the highest of a sum of exponentials.
func computeHeadroom(k *asm.Function, sum asm.Vecs) asm.Vecs {
	const droppedBitCount = 8 // so that it converts exactly
	headroom := k.AllocLike(sum)
	k.Shift(asm.ShiftRightI32, headroom, sum, droppedBitCount)
	k.Op(asm.IntToFloat, headroom, headroom)
	k.Shift(asm.ShiftRightI32, headroom, headroom, 23)
	k.Scope(func() { k.Op(asm.SubI32, headroom, k.ConstU32(127+30-droppedBitCount), headroom) })
	return headroom
}

func mulQ31ByConstant(k *asm.Function, dst, x asm.Vecs, factor uint32) {
	k.Scope(func() { k.MulQ31(dst, x, k.ConstU32(factor)) })
}

// The constants of pal's fixed-point logarithm.
const (
	fixedLn2            = 1488522236
	fixedSqrtHalf       = 1518500250
	fixedFourthRootHalf = 1805811301
	logIntegerBits      = 6
)

// computeLog replaces a sum of exponentials by its logarithm, as pal's fixedLog does.
func computeLog(k *asm.Function, x asm.Vecs) {
	k.Scope(func() {
		exponent := reduceLogRange(k, x)
		mulQ31ByConstant(k, exponent, exponent, fixedLn2)
		difference := k.AllocLike(x)
		midpoint := k.AllocLike(x)
		square := k.AllocLike(x)
		temp := k.AllocLike(x)
		k.OpU32(asm.SubI32, difference, x, fixedFourthRootHalf)
		k.Op(asm.AddI32, difference, difference, difference)
		k.OpU32(asm.AddI32, midpoint, x, fixedFourthRootHalf+1)
		k.Shift(asm.ShiftRightU32, midpoint, midpoint, 1)
		k.MulQ31(square, difference, difference)

		numerator := x
		k.MulQ31(numerator, difference, x)
		k.MulQ31(temp, difference, square)
		mulQ31ByConstant(k, temp, temp, 117049297)
		k.Op(asm.AddI32, numerator, numerator, temp)
		k.Scope(func() { shiftRightAway(k, numerator, k.ConstU32(1<<(logIntegerBits-1)), logIntegerBits) })

		denominator := square
		mulQ31ByConstant(k, denominator, square, 127690142)
		k.Op(asm.AddI32, denominator, denominator, difference)
		k.OpU32(asm.AddI32, denominator, denominator, 1057819769)
		k.MulQ31(denominator, denominator, midpoint)
		mulQ31ByConstant(k, difference, difference, 638450708)
		k.Op(asm.AddI32, denominator, denominator, difference)
		k.Shift(asm.ShiftRightI32, denominator, denominator, 1)
		k.OpU32(asm.AddI32, denominator, denominator, 1<<30)

		k.MulQ31(x, numerator, vecmath.NormalReciprocal(k, denominator, temp))
		k.Op(asm.AddI32, x, x, exponent)
		k.Op(asm.AddI32, x, x, x)
	})
}

// reduceLogRange is the range reduction of pal's fixedLog. It leaves the mantissa in x, and returns the exponent.
func reduceLogRange(k *asm.Function, x asm.Vecs) asm.Vecs {
	const quarter, sumIntegerBits = 1 << (29 - logIntegerBits), 12
	exponent := computeHeadroom(k, x)
	k.Scope(func() {
		headroom, scaled := exponent, k.AllocLike(x)
		mulQ31ByConstant(k, scaled, x, fixedSqrtHalf)
		// extraHeadroom is -1 where the scaled sum has one more bit of headroom, and 0 elsewhere.
		extraHeadroom := k.AllocLike(x)
		k.Op(asm.SubI32, extraHeadroom, headroom, computeHeadroom(k, scaled))
		k.Op(asm.ShiftLeftVariable32, x, x, headroom)
		mulQ31ByConstant(k, scaled, x, fixedSqrtHalf)
		k.Op(asm.AddI32, scaled, scaled, scaled)
		// A candidate that would saturate is the larger one in an unsigned comparison.
		k.Op(asm.Or, x, x, extraHeadroom)
		k.Op(asm.MinU32, x, x, scaled)
		k.OpU32(asm.MinU32, x, x, math.MaxInt32)

		k.Scope(func() { k.Op(asm.SubI32, exponent, k.ConstU32(sumIntegerBits), headroom) })
		k.Shift(asm.ShiftLeftI32, exponent, exponent, 31-logIntegerBits)
		k.OpU32(asm.SubI32, exponent, exponent, quarter)
		k.Shift(asm.ShiftLeftI32, extraHeadroom, extraHeadroom, 30-logIntegerBits)
		k.Op(asm.AddI32, exponent, exponent, extraHeadroom)
	})
	return exponent
}
