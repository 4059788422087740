package elementwise

import (
	"slices"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// mapKernel is the microkernel of an elementwise.Map under construction. The register m points to the Map.
type mapKernel struct {
	*asm.Function
	m asm.Reg
}

// mapBody computes the results of a chunk from its operands, whose registers it may clobber.
type mapBody func(in ...asm.Vecs) asm.Vecs

// mapSpec describes a microkernel, which is registered under its name followed by the type names of variant.
type mapSpec struct {
	name     string
	variant  []laneFormat
	dst      laneFormat
	operands []laneFormat
	// highPressure marks a body that needs over three registers for each vector of results.
	highPressure bool
}

// newUniformSpec returns the spec of a microkernel whose result and operands have one format.
func newUniformSpec(kernelName string, f laneFormat, operands int) mapSpec {
	spec := mapSpec{name: kernelName, variant: []laneFormat{f}, dst: f}
	for range operands {
		spec.operands = append(spec.operands, f)
	}
	return spec
}

func (spec mapSpec) withResult(dst laneFormat) mapSpec {
	spec.dst = dst
	return spec
}

func (spec mapSpec) withHighPressure() mapSpec {
	spec.highPressure = true
	return spec
}

// flushingMaps names the microkernels that flush subnormals if their result is float32: those that multiply or divide.
// Conversions must be exact, additions and comparisons of subnormals are fast, and the roots and the logarithm of a
// subnormal are far from those of zero.
var flushingMaps = []string{
	"mul", "div", "square", "squaredDifference", "power", "prelu", "leakyRelu", "hardSwish",
	"exp", "logistic", "swish", "elu", "tanh", "gelu", "geluTanh",
}

// defineMap defines a microkernel. prepare emits the prologue, and may keep registers for the loop body that it returns.
func defineMap(f *asm.File, spec mapSpec, prepare func(k mapKernel) mapBody) {
	name := spec.name
	var typeNames []string
	for _, v := range spec.variant {
		name += strings.ToUpper(v.name[:1]) + v.name[1:]
		typeNames = append(typeNames, v.name)
	}
	const signature = "(dst, a, b, c unsafe.Pointer, rows, columns int, m *Map)"
	f.AddVariant(spec.name, strings.Join(typeNames, " "), f.DefineFunction(name+"Map", signature, func(k *asm.Function) {
		if spec.dst == float32In32 && slices.Contains(flushingMaps, spec.name) {
			k.FlushSubnormals()
		}
		mk := mapKernel{k, k.LoadParam("m")}
		body := prepare(mk)
		switch {
		case len(spec.operands) == 1:
			mk.emitUnaryLoop(spec, body)
		case !spec.highPressure && slices.Equal(spec.operands, []laneFormat{float32In32, float32In32}) && spec.dst == float32In32:
			mk.emitSpecializedRowLoops(body)
		default:
			mk.emitRowLoop(spec, body)
		}
	}))
}

func (k mapKernel) chooseUnrollFactor(spec mapSpec) int {
	unroll := 4
	// Without InPlaceMultiplyAdd, a polynomial needs twice the registers.
	if spec.highPressure && k.Has(asm.InPlaceMultiplyAdd) && len(spec.operands) == 1 && slices.Contains(floatFormats, spec.dst) {
		unroll = 6 // a polynomial is one long chain, so it takes more of them to keep the multipliers busy
	}
	if spec.highPressure && (k.RegisterCount == 16 || !k.Has(asm.InPlaceMultiplyAdd) && spec.dst.LaneBytes == 8) {
		unroll /= 2
	}
	// A comparison branches in each iteration.
	narrow := spec.dst.LaneBytes == 1 || spec.dst.LaneBytes == 2 && len(spec.operands) > 1
	if narrow && k.VectorBytes > 16 && spec.name != "comparison" {
		unroll /= 2
	}
	return unroll
}

func (k mapKernel) emitUnaryLoop(spec mapSpec, body mapBody) {
	dst, src := k.LoadStream("dst", spec.dst.Element), k.LoadStream("a", spec.operands[0].Element)
	k.emitColumnLoop(spec, body, []asm.Stream{dst, src}, func(int) asm.Mem { return asm.At(src.Pointer, 0) })
}

// emitColumnLoop is ForEach with only two copies of the body, which can be long: one for the unrolled loop, and one for a
// single full or partial vector. The first stream is the result's, and locate returns an operand's address.
func (k mapKernel) emitColumnLoop(spec mapSpec, body mapBody, streams []asm.Stream, locate func(operand int) asm.Mem) {
	count, lanes, unroll := k.LoadParam("columns"), k.VectorBytes/spec.dst.LaneBytes, k.chooseUnrollFactor(spec)
	emitIteration := func(forEachChunkSize func(emitChunk func(chunk asm.Chunk))) {
		var in []asm.Vecs
		forEachChunkSize(func(chunk asm.Chunk) {
			in = nil
			for i, f := range spec.operands {
				in = append(in, loadFormat(chunk, locate(i), f))
			}
		})
		k.ReserveVecs(slices.Concat(in...)) // every size loads the same registers
		results := body(in...)
		forEachChunkSize(func(chunk asm.Chunk) {
			storeFormat(chunk, streams[0], spec.dst, results)
			elementCount := chunk.ElementCount
			if elementCount == 0 {
				elementCount = lanes
			}
			k.Sub(count, elementCount)
			for _, st := range streams {
				k.Add(st.Pointer, elementCount*st.Bytes)
			}
		})
	}
	k.While(count, asm.GreaterEqual, unroll*lanes, func() {
		emitIteration(func(emitChunk func(chunk asm.Chunk)) {
			k.Scope(func() { emitChunk(k.NewChunk(unroll, unroll*lanes, spec.dst.LaneBytes)) })
		})
	})
	k.While(count, asm.Greater, 0, func() {
		if k.Has(asm.LaneMasks) {
			// Narrow elements fill only part of the smallest register, so the mask must end with the lanes.
			k.Masks.SetAtMost(asm.RemainderMask, count, lanes)
		}
		emitIteration(func(emitChunk func(chunk asm.Chunk)) { k.emitRemainder(count, spec.dst.LaneBytes, emitChunk) })
	})
	if k.Has(asm.LaneMasks) && len(spec.operands) > 1 {
		k.AddScaled(streams[0].Pointer, count, spec.dst.Bytes) // back to the row's end
	}
}

// emitRemainder calls emitChunk for each chunk size of at most one vector, and emits a branch to the largest that count
// allows.
func (k mapKernel) emitRemainder(count asm.Reg, laneBytes int, emitChunk func(chunk asm.Chunk)) {
	if k.Has(asm.LaneMasks) {
		k.Scope(func() { emitChunk(k.NewChunk(1, 0, laneBytes)) })
		return
	}
	done := k.NewLabel("endRemainder")
	for elementCount := k.VectorBytes / laneBytes; elementCount > 1; elementCount /= 2 {
		k.If(count, asm.GreaterEqual, elementCount, func() {
			emitChunk(k.NewChunk(1, elementCount, laneBytes))
			k.Jump(done)
		})
	}
	k.Scope(func() { emitChunk(k.NewChunk(1, 1, laneBytes)) })
	k.BindLabel(done)
}

// emitRowLoop addresses each operand by an offset from its row. A broadcast operand is replicated on the stack, and its
// column mask keeps the offset at zero, so that one body serves every combination of operands.
func (k mapKernel) emitRowLoop(spec mapSpec, body mapBody) {
	unroll := k.chooseUnrollFactor(spec)
	streams := []asm.Stream{k.LoadStream("dst", spec.dst.Element)}
	masks := make([]any, len(spec.operands))
	for i := range masks {
		if masks[i] = asm.Field(k.m, "Map_columnMasks").Plus(8 * i); len(masks) <= 2 { // three would not leave enough registers
			masks[i] = k.LoadReg(masks[i])
		}
	}
	k.Repeat(k.LoadParam("rows"), func() {
		var rows []asm.Reg
		for i, f := range spec.operands {
			name := "abc"[i : i+1]
			row, offset := k.LoadParam(name), k.LoadReg(asm.Field(k.m, "Map_rowStrides").Plus(8*i))
			k.Add(offset, row)
			k.Move(k.Param(name), offset)
			k.Move(offset, 0)
			k.If(masks[i], asm.Equal, 0, func() { k.broadcastToStack(row, f.Bytes, max(unroll*f.Bytes/f.LaneBytes, 1)) })
			rows, streams = append(rows, row), append(streams, asm.NewStream(offset, f.Element))
		}
		k.emitColumnLoop(spec, body, streams, func(i int) asm.Mem {
			k.And(streams[i+1].Pointer, masks[i])
			return k.IndexedAddress(rows[i], streams[i+1].Pointer)
		})
	})
}

// emitSpecializedRowLoops is emitRowLoop for float32 arithmetic, whose body costs less than addressing the operands. It
// emits a copy of the loops for each combination of broadcast operands, and keeps those in registers.
func (k mapKernel) emitSpecializedRowLoops(body mapBody) {
	dst, rows, columns := k.LoadStream("dst", asm.Bits32), []asm.Reg{k.LoadParam("a"), k.LoadParam("b")}, k.LoadParam("columns")
	strides := []asm.Reg{k.LoadReg(asm.Field(k.m, "Map_rowStrides")), k.LoadReg(asm.Field(k.m, "Map_rowStrides").Plus(8))}
	emitRows := func(isBroadcast []bool) {
		k.Repeat(k.LoadParam("rows"), func() {
			streams, operands := []asm.Stream{dst}, make([]func(chunk asm.Chunk) asm.Vecs, len(rows))
			for i, row := range rows {
				if isBroadcast[i] {
					broadcastValue := k.Splat(asm.At(row, 0))
					operands[i] = func(chunk asm.Chunk) asm.Vecs {
						x := chunk.AllocVecs()
						k.Copy(x, broadcastValue)
						return x
					}
				} else {
					from := asm.NewStream(k.LoadReg(row), asm.Bits32)
					streams, operands[i] = append(streams, from), func(chunk asm.Chunk) asm.Vecs { return chunk.Load(from) }
				}
				k.Add(row, strides[i])
			}
			k.ForEachUnmasked(k.LoadReg(columns), 4, streams, func(chunk asm.Chunk) { chunk.Store(dst, body(operands[0](chunk), operands[1](chunk))) })
		})
	}
	var choose func(isBroadcast []bool)
	choose = func(isBroadcast []bool) {
		if len(isBroadcast) == len(rows) {
			emitRows(isBroadcast)
			return
		}
		k.Switch(asm.Field(k.m, "Map_columnMasks").Plus(8*len(isBroadcast)),
			asm.Case(-1, func() { choose(append(isBroadcast, false)) }), asm.Case(0, func() { choose(append(isBroadcast, true)) }))
	}
	choose(nil)
}

// broadcastToStack fills aligned vectors on the stack with the element at pointer, and points it there.
func (k mapKernel) broadcastToStack(pointer asm.Reg, bytes, vectors int) {
	v := k.AllocVec()
	k.SplatElement(v, asm.At(pointer, 0), bytes)
	k.LoadAddress(pointer, k.AllocStack((vectors+1)*k.VectorBytes).Plus(k.VectorBytes-1))
	k.And(pointer, -k.VectorBytes)
	for i := range vectors {
		k.StoreBytes(asm.At(pointer, i*k.VectorBytes), v, k.VectorBytes)
	}
}

// paramAddress returns the address of a field of the Map's parameters.
func (k mapKernel) paramAddress(name string) asm.Mem {
	return asm.Field(k.m, "Map_mapParams").Field("mapParams_" + name)
}

// loadParam returns a new register with a field of the Map's parameters in every lane.
func (k mapKernel) loadParam(name string) asm.Vecs { return k.Splat(k.paramAddress(name)) }

// newLazyParam is loadParam under high register pressure. With only 16 registers, each use loads the field again.
func (k mapKernel) newLazyParam(name string) func() asm.Vecs {
	if k.RegisterCount == 16 {
		return func() asm.Vecs { return k.loadParam(name) }
	}
	broadcastValue := k.loadParam(name)
	return func() asm.Vecs { return broadcastValue }
}

// applyParam emits x = in(x, param).
func (k mapKernel) applyParam(in asm.Instruction, x asm.Vecs, param func() asm.Vecs) {
	k.Scope(func() { k.Op(in, x, x, param()) })
}
