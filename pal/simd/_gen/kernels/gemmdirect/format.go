package gemmdirect

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// format is a way to store weights. Its name completes that of a constant in the generated package.
type format struct {
	name        string
	weightBits  int
	isBlockwise bool
	// addsBytePairs marks int8 weights whose products are added in pairs, in int16. Corrections hold the weights that
	// could saturate.
	addsBytePairs bool
}

var (
	formatFloat32       = format{name: "Float32", weightBits: 32}
	formatInt8          = format{name: "Int8", weightBits: 8}
	formatInt8BytePairs = format{name: "Int8BytePairs", weightBits: 8, addsBytePairs: true}
	formatInt4          = format{name: "Int4", weightBits: 4}
	formatInt2          = format{name: "Int2", weightBits: 2}
	formatBlockwiseInt4 = format{name: "BlockwiseInt4", weightBits: 4, isBlockwise: true}
	formatBlockwiseInt2 = format{name: "BlockwiseInt2", weightBits: 2, isBlockwise: true}
)

func (f format) isFloat() bool   { return f.weightBits == 32 }
func (f format) isSubByte() bool { return f.weightBits < 8 }

// isInherited reports whether the microkernels of the target's Base serve the format.
func (f format) isInherited(t *asm.Target) bool {
	return t.IsExtension() && (f.isFloat() || !t.Adds(asm.DotProduct))
}

// widensToInt16 reports whether both operands are int16, because the target's multiplication of bytes would saturate.
func (f format) widensToInt16(t *asm.Target) bool {
	return f.weightBits == 8 && !f.addsBytePairs && t.Has(asm.BytePairMultiply) && !t.Has(asm.DotProduct)
}

// accumulatesInInt16 reports whether up to 32 products of a channel are added in int16 lanes before they are widened.
func (f format) accumulatesInInt16(t *asm.Target) bool {
	return f.isSubByte() && !t.Has(asm.DotProduct)
}

// getInputType returns the name of the schema type of the inputs.
func (f format) getInputType(t *asm.Target) string {
	switch {
	case f.isFloat():
		return "Float32"
	case f.widensToInt16(t):
		return "Int16"
	}
	return backends[t.Arch].byteInputType
}

// backend holds the instruction sequences of one architecture.
type backend struct {
	// byteInputType names the schema type of 8-bit inputs.
	byteInputType string
	// addDotProducts adds four products of bytes to each int32 lane of acc.
	addDotProducts func(k *asm.Function, acc, inputs, weights asm.Vec)
	// prefetchToL2 hints that the cache line at m will be read, but not soon.
	prefetchToL2 func(k *asm.Function, m asm.Mem)

	// The other fields are for targets without DotProduct.

	// prepareSignExtension returns a function that sets each byte of dst to the signed field of that byte of packed which
	// starts at firstBit.
	prepareSignExtension func(k *asm.Function, fieldBits int) func(dst, packed asm.Vecs, firstBit int)
	// int16VectorCount is the number of vectors of int16 accumulators for one vector of bytes.
	int16VectorCount int
	// addInt16Products adds the products of bytes to int16 accumulators or, if isFirst, overwrites those.
	addInt16Products func(k *asm.Function, accumulators asm.Vecs, inputs, weights asm.Vec, isFirst bool)
	// prepareWidening returns a function that leaves in accumulators[0], for each four bytes, the int32 sum of their products.
	prepareWidening func(k *asm.Function) func(accumulators asm.Vecs)
}

var backends = map[asm.Arch]*backend{asm.X86: &x86Backend, asm.ARM64: &arm64Backend}

// channelAddresses addresses up to eight equidistant channels with few registers.
type channelAddresses struct {
	k *asm.Function
	// bases has a pointer for each four channels, and offsets the byte offset of each channel from that.
	bases   []asm.Reg
	offsets [4]asm.Reg
}

// newChannelAddresses takes the distance between two channels in bytes, as a Reg or a Mem.
func newChannelAddresses(k *asm.Function, channelCount int, distance any) *channelAddresses {
	a := &channelAddresses{k: k, bases: k.AllocRegs(channelCount / 4)}
	for i := 1; i < len(a.offsets); i++ {
		a.offsets[i] = k.LoadReg(distance)
		if i > 1 {
			k.Add(a.offsets[i], a.offsets[i-1])
		}
	}
	return a
}

// startTile points the bases to the channels at cursor, and advances cursor past those.
func (a *channelAddresses) startTile(cursor asm.Mem) {
	a.k.Scope(func() {
		next := a.k.LoadReg(cursor)
		for _, base := range a.bases {
			a.k.Move(base, next)
			a.k.AddScaled(next, a.offsets[1], 4)
		}
		a.k.Move(cursor, next)
	})
}

func (a *channelAddresses) getAddress(channel int) asm.Mem {
	return asm.Mem{Base: a.bases[channel/4], Index: a.offsets[channel%4]}
}

func (a *channelAddresses) advance(byteCount int) {
	for _, base := range a.bases {
		a.k.Add(base, byteCount)
	}
}

// addToParam adds value, a Reg, a Mem or an int, to a parameter in place.
func addToParam(k *asm.Function, param asm.Mem, value any) {
	k.Scope(func() {
		sum := k.LoadReg(param)
		k.Add(sum, value)
		k.Move(param, sum)
	})
}
