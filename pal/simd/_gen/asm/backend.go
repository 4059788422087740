// Package asm builds Go assembly functions from descriptions that do not depend on the architecture.
//
// A Function allocates registers and emits control flow, vector operations and loops over arrays. An operation that is
// one instruction everywhere is an Instruction; one whose instruction sequence differs is a method of Backend, which the
// x86*.go and arm64*.go files implement. A Target's features say which algorithms suit it.
package asm

// Backend selects the instructions of one architecture for a Function.
type Backend interface {
	scalarBackend
	memoryBackend
	vectorBackend
	conversionBackend
	multiplyBackend
	lookupBackend
}

// backends holds the constructor of each architecture's Backend.
var backends = map[Arch]func(k *Function) Backend{
	X86:   func(k *Function) Backend { return x86{k} },
	ARM64: func(k *Function) Backend { return arm64{k} },
}

// scalarBackend covers the frame, the general registers and branches. An operand of type any is a Reg, a Mem, an int, or
// a string with an immediate in assembler syntax, such as "$const_name".
type scalarBackend interface {
	// generalRegisters returns the allocatable registers in allocation order.
	generalRegisters() []Reg
	// stackAddress returns the address of the local variable at offset in the frame.
	stackAddress(offset int) Mem
	// emitReturn emits the epilogue.
	emitReturn()
	// setFlushToZero sets the floating-point control register to flush subnormals, or to the defaults that Go expects.
	setFlushToZero(isEnabled bool)
	// emitScalar applies op to dst and src.
	emitScalar(op scalarInstruction, dst Reg, src any)
	// decrementAndBranch subtracts 1 from counter, and jumps unless the result is zero.
	decrementAndBranch(counter Reg, to Label)

	// Move copies 64 bits. Either operand, but not both, may be in memory.
	Move(dst, src any)
	// LoadInt32 loads 32 bits with sign extension.
	LoadInt32(dst Reg, src Mem)
	// LoadUint8 loads one byte with zero extension.
	LoadUint8(dst Reg, src Mem)
	// StoreInt32 stores the low 32 bits of src.
	StoreInt32(dst Mem, src Reg)
	// LoadAddress sets dst to the effective address of m.
	LoadAddress(dst Reg, m Mem)
	// IndexedAddress returns base + index as an address that is cheap to use several times. It may allocate a register.
	IndexedAddress(base, index Reg) Mem
	// AddScaled adds index * scale to dst. scale is 1, 2, 4 or 8.
	AddScaled(dst, index Reg, scale int)
	// PopLowestBit sets index to the position of the lowest set bit of bits, which must not be 0, and clears that bit.
	PopLowestBit(index, bits Reg)
	// Branch jumps if "a c b" holds. a is a Reg or 64 bits of memory, and b a Reg or an immediate.
	Branch(a any, c Condition, b any, to Label)
	// schedule emits body, reordered for in-order cores if the architecture has any. See Function.ScheduleInBursts.
	schedule(loadBurst int, body func())
}

// memoryBackend moves vectors to and from memory.
type memoryBackend interface {
	// LoadBytes loads byteCount bytes, a power of two, into the low end of v, and clears the rest of v.
	LoadBytes(v Vec, m Mem, byteCount int)
	// StoreBytes stores byteCount bytes, a power of two, from the low end of v.
	StoreBytes(m Mem, v Vec, byteCount int)
	// Load128 loads 16 bytes into the 128-bit block of v with the given index. Block 0 must be loaded first.
	Load128(v Vec, m Mem, index int)
	// Store128 stores the 128-bit block of v with the given index.
	Store128(m Mem, v Vec, index int)
	// LoadFloat16 loads one float16 for each lane of v, and converts it to float32.
	LoadFloat16(v Vec, m Mem)
	// loadChunk loads the chunk's elements at m into v, and widens them to lanes.
	loadChunk(c Chunk, v Vecs, m Mem, e Element)
	// Prefetch hints that the byteCount bytes at m will be read. It may emit nothing.
	Prefetch(m Mem, byteCount int)

	// SplatInto broadcasts the 32 bits at m to every lane of v.
	SplatInto(v Vec, m Mem)
	// Splat64Into broadcasts the 64 bits at m to every lane of v.
	Splat64Into(v Vec, m Mem)
	// Splat128Into broadcasts the 16 bytes at m to every 128-bit block of v.
	Splat128Into(v Vec, m Mem)
	// SplatElement broadcasts the integer at m, of 1, 2, 4 or 8 bytes, to every lane of v.
	SplatElement(v Vec, m Mem, elementBytes int)
	// ConstU32 returns a new register with bits in every lane, like SplatBits but in the fewest instructions.
	ConstU32(bits uint32) Vecs
}

// vectorBackend covers lane-wise operations, comparisons and shuffles.
type vectorBackend interface {
	// emitVector emits one instruction. The destination is the first register.
	emitVector(in Instruction, registers ...Vec)
	// emitShift emits one shift by an immediate.
	emitShift(in ShiftInstruction, dst, src Vec, amount int)

	// Copy sets each register of dst to the matching one of src.
	Copy(dst, src Vecs)
	// Compare sets all bits of each lane of dst where the comparison of a with b holds, and clears the other lanes.
	Compare(comparison Instruction, dst, a, b Vecs)
	// Blend replaces each lane of mask, a result of Compare, with that of ifSet or ifClear.
	Blend(mask, ifSet, ifClear Vecs)
	// AndOr sets x to x&mask | bits.
	AndOr(x, mask, bits Vecs)
	// JumpIfZero jumps if no bit of v is set. It may clobber v.
	JumpIfZero(v Vecs, to Label)
	// ShiftRightVariable shifts x right by the count in each lane of counts, which it may clobber. in is ShiftVariableI32 or
	// ShiftVariableU32.
	ShiftRightVariable(in Instruction, x, counts Vecs)
	// EncodeRightShift converts counts in place to the operand with which ShiftVariableI32 and ShiftVariableU32 shift right.
	// zero is a register of zeros; if it is nil, one may be allocated.
	EncodeRightShift(counts, zero Vecs)

	// ExtractLane0 returns a new general register with the low 32 bits of v.
	ExtractLane0(v Vecs) Reg
	// SplatLane0 broadcasts the low 32 bits of v to every lane.
	SplatLane0(v Vec)
	// DuplicateEvenLanes copies each even 32-bit lane of x to the odd lane after it.
	DuplicateEvenLanes(x Vecs)
	// RotateBytes sets dst to src rotated so that the byte at offset comes first. offset is a multiple of 8, or of 4
	// if vectors do not have 32 bytes.
	RotateBytes(dst, src Vec, offset int)
	// Interleave128 makes a pair of registers hold their 128-bit blocks alternately.
	Interleave128(pair Vecs)
	// shuffleForReduction moves the bytes at distance from each lane of src into that lane of dst, as one step of a
	// horizontal reduction that halves distance each time.
	shuffleForReduction(dst, src Vec, distance int)
	// ReduceMinU16 leaves the minimum of the uint16 lanes of v, of at most 32 bytes, in its first lane.
	ReduceMinU16(v Vec)
}

// conversionBackend changes the type or the width of lanes.
type conversionBackend interface {
	// Pack saturates signed lanes of laneBytes to half that width, and joins each pair of registers in the first of the pair,
	// which it returns. The 128-bit blocks of a pair may end up interleaved: RestoreOrder undoes that.
	Pack(v Vecs, laneBytes int, signed bool) Vecs
	// RestoreOrder sorts the lanes of registers that Pack has made from sourceCount (2 or 4) registers each.
	RestoreOrder(v Vecs, sourceCount int)
	// WidenLanes converts the elements at the low end of x to lanes.
	WidenLanes(c *Conversion, x Vec)
	// NarrowLanes converts the lanes of x to elements at its low end.
	NarrowLanes(c *Conversion, x Vec)
	// RoundToInt converts float32 values below 2^22 to the nearest int32, with ties away from zero.
	RoundToInt(x Vecs)
	// TruncateToInt converts float32 to int32 toward zero. Values out of range saturate, and NaN gives 0.
	// It may allocate registers.
	TruncateToInt(x Vecs)
	// ConvertI32ToF64 converts the low half of the lanes of v in place and the high half into a new register, and returns both.
	ConvertI32ToF64(v Vec) Vecs
	// RoundF64ToI32 rounds two vectors of float64, with ties away from zero, into one of int32 in the first, which it returns.
	// Values above 2^30 may become 2^30.
	RoundF64ToI32(v Vecs) Vecs
}

// multiplyBackend covers integer multiplications and sums that widen their lanes.
type multiplyBackend interface {
	// InitFixedPoint must run once in a function before MulQ31, requantization or a use of EvenLaneMask.
	InitFixedPoint()
	// MulQ31 sets dst to the rounding doubling high product of a and b, which must not both be math.MinInt32.
	MulQ31(dst, a, b Vecs)
	// MulI64 sets a to the low 64 bits of a * b. It may clobber b.
	MulI64(a, b Vecs)
	// MulWidening sets two vectors to the int32 products of a pair of int16 vectors, which it clobbers. Pack restores the order.
	MulWidening(products, pair Vecs)
	// MulWideningInPlace is MulWidening for the vectors a and b, with the products in a and high. It preserves b.
	MulWideningInPlace(a, high, b Vecs)
	// AccumulateProductsI16 adds each product of the int16 lanes of x and weights to some int32 lane of acc, within the same
	// 128-bit block. It may clobber x.
	AccumulateProductsI16(acc, x, weights Vecs)
	// WidenBytePairs zero-extends the low and the high halves of the byte vectors a and b into new registers, in the layout
	// that AccumulatePairs takes. zero is a register of zeros.
	WidenBytePairs(a, b, zero Vecs) [2]Vecs
	// AccumulatePairs adds a*w0 + b*w1 to two vectors of int32. pair is one result of WidenBytePairs, and each lane of
	// weights holds w0 and w1 as int16.
	AccumulatePairs(acc, pair, weights Vecs)
	// PrepareQuadSums returns a function that replaces each four bytes of x with their sum. It may allocate registers.
	PrepareQuadSums(signed bool) func(x Vecs)
	// AccumulateInputBytes adds each byte of x, which it clobbers, to some int32 lane of acc. The bytes have the type that
	// the architecture's dot product takes as input: uint8 on x86, int8 on ARM64. zero is a register of zeros.
	AccumulateInputBytes(acc, x, zero Vecs)
}

// lookupBackend covers table lookups. A Prepare method may allocate registers for the function that it returns.
type lookupBackend interface {
	// PrepareLookup8 returns a function that looks up at most unroll vectors of bytes in a table of 256 bytes.
	PrepareLookup8(table Reg) (lookUp func(indices Vecs) Vecs, unroll int)
	// PrepareLookup32 returns a function that looks up one vector of indices in a table of 256 entries of 32 bits.
	// If inRegisters is set, the table may occupy 16 registers.
	PrepareLookup32(table Reg, inRegisters bool) func(indices Vecs) Vecs
	// LookUpAdjacent16 replaces each 32-bit index with that 16-bit entry of table and, in the upper half, the next entry.
	// table must be readable up to entryCount rounded up to a multiple of 64.
	LookUpAdjacent16(indices Vecs, table Reg, entryCount int)
}

// Mask is a mask register, by number.
type Mask int

// The mask registers with a fixed use. Descriptions may use 2 to 5, which PrepareLookup32 also does.
const (
	// RemainderMask selects the elements of the last Chunk of a loop.
	RemainderMask Mask = 1
	// EvenLaneMask selects the even 32-bit lanes, after InitFixedPoint.
	EvenLaneMask Mask = 6
	scratchMask  Mask = 7
)

// MaskBackend holds the operations of targets with LaneMasks.
type MaskBackend interface {
	// Set makes mask select the first count lanes, from 0 to 255.
	Set(mask Mask, count Reg)
	// SetAtMost makes mask select the first min(count, limit) lanes.
	SetAtMost(mask Mask, count Reg, limit int)
	// LoadBits sets mask to the 64 bits at m.
	LoadBits(mask Mask, m Mem)
	// ShiftRight sets dst to src without its first laneCount lanes.
	ShiftRight(dst, src Mask, laneCount int)
	// Load loads the selected elements among the first byteCount bytes of v, and clears the others.
	Load(v Vec, mask Mask, m Mem, elementBytes, byteCount int)
	// Store stores the selected elements among the first byteCount bytes of v.
	Store(m Mem, mask Mask, v Vec, elementBytes, byteCount int)
	// FillUnselected copies src to the lanes of v that mask does not select.
	FillUnselected(v Vec, mask Mask, src Vec, laneBytes int)
	// MoveIf copies src to the lanes of dst where the comparison of a with b holds.
	MoveIf(dst, src Vec, comparison Instruction, a, b Vec)
	// OpIfAnyBit applies in to dst and src in the 16-bit lanes where x&bits is not zero.
	OpIfAnyBit(in Instruction, dst, src, x, bits Vec)
}
