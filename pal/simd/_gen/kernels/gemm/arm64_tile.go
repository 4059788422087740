package gemm

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
)

// arm64Invariants holds what every tile of a GEMM microkernel reads. Each asm.Mem is on the stack, unless it is pinned.
type arm64Invariants struct {
	// biases is a contiguous copy of the initial accumulators, and weights points past the epilogue blocks.
	biases, weights asm.Mem
	// biasAddress, unless empty, holds the address of biases.
	biasAddress asm.Reg
	// These are the results of loadKRange and loadReloadOffsets. On an out-of-order target, kStart is an address.
	kEnd, kStart  asm.Mem
	reloadOffsets []asm.Reg
	// The skewed microkernels have these instead.
	iterationList, iterationBytes asm.Mem
	// isSingleRow says that the function is a GEMV, whose parameter src points to the row.
	isSingleRow bool
}

// loadKRange returns the address of the end of kOffsets, and the negative offset of its start from there.
func loadKRange(k *asm.Function, params asm.Reg) (end, start asm.Reg) {
	kOffsets := asm.Field(params, "params_kOffsets")
	end, start = k.LoadReg(kOffsets), k.LoadReg(kOffsets.Plus(8))
	k.Emit("NEG %s<<2, %[1]s", start)
	k.Sub(end, start)
	return end, start
}

// loadReloadOffsets returns registers with the offsets of the first eight vectors.
func loadReloadOffsets(k *asm.Function) []asm.Reg {
	offsets := []asm.Reg{asm.ZeroRegARM64}
	for i := 1; i < 8; i++ {
		offsets = append(offsets, k.LoadReg(i*k.VectorBytes))
	}
	return offsets
}

// partialStoreCount is the number of general registers that the epilogue needs for a partial tile.
const partialStoreCount = 9

// countReservedRegisters returns the number of general registers that a tile of height rows needs.
func countReservedRegisters(height int) int {
	const loopVariableCount = 4
	return max(height+loopVariableCount, partialStoreCount)
}

// hoistInvariantsARM64 computes the invariants, and pins the most frequent operands in the registers that a tile of height
// rows leaves free. It returns nil for other architectures.
func hoistInvariantsARM64(k *asm.Function, p Format, height, width int) *arm64Invariants {
	if k.Arch != asm.ARM64 {
		return nil
	}
	const stackMisalignment = 8
	slots := k.AllocStack(stackMisalignment + width*k.VectorBytes)
	v := &arm64Invariants{weights: slots, biases: slots.Plus(stackMisalignment)}
	reservedCount := countReservedRegisters(height)
	k.Pin(reservedCount, k.Param("p"), k.Param("rows"), k.ParamLen("rows"), k.Param("packed"), k.Param("src"), k.Param("dst"))
	params := k.ReadReg(k.Param("p"))
	k.Scope(func() {
		block, bias := k.LoadParam("packed"), k.AllocVec()
		blockBytes := k.LoadReg(EpilogueField(params, "mode").Field("requant_Mode_BlockBytes"))
		for i := range width {
			k.LoadBytes(bias, requant.PlaneAddress(k, block, requant.PlaneBias), k.VectorBytes)
			k.StoreBytes(v.biases.Plus(i*k.VectorBytes), bias, k.VectorBytes)
			k.Add(block, blockBytes)
		}
		k.Move(v.weights, block)
	})
	reservedCount = v.hoistLoopInvariants(k, p, params, width, reservedCount)
	k.Pin(reservedCount, k.Param("channelCount"))
	if !p.IsFloat() {
		k.Pin(reservedCount, EpilogueField(params, "isInt8ReLU"), k.ParamLen("rowSums"))
	}
	if k.FreeRegCount() > reservedCount {
		v.biasAddress = k.AllocReg()
		k.LoadAddress(v.biasAddress, v.biases)
	}
	if !p.IsFloat() {
		k.Pin(reservedCount, EpilogueField(params, "mode").Field("requant_Mode_Rule"), EpilogueField(params, "isUnclampedInt8"))
	}
	return v
}

// hoistLoopInvariants computes the operands of the k loop from v.weights. It returns reservedCount less the loop variables that it
// has pinned.
func (v *arm64Invariants) hoistLoopInvariants(k *asm.Function, p Format, params asm.Reg, width, reservedCount int) int {
	slots := k.AllocStack(16)
	if p.Name == skewedName {
		v.iterationList, v.iterationBytes = slots, slots.Plus(8)
		kOffsets := asm.Field(params, "params_kOffsets")
		k.Pin(reservedCount, v.weights, v.iterationBytes, kOffsets)
		k.Move(v.iterationBytes, computeSkewedIterationBytes(k, width))
		k.Scope(func() {
			list := k.LoadReg(kOffsets.Plus(8))
			k.Mul(list, v.iterationBytes)
			k.Add(list, v.weights)
			k.Move(v.iterationList, list)
		})
	} else {
		v.kEnd, v.kStart = slots, slots.Plus(8)
		k.Scope(func() {
			end, start := loadKRange(k, params)
			if k.Has(asm.OutOfOrder) {
				k.Add(start, end)
			}
			k.Move(v.kEnd, end)
			k.Move(v.kStart, start)
		})
		if k.Has(asm.OutOfOrder) {
			k.Pin(reservedCount, v.kStart, v.weights)
		} else {
			v.reloadOffsets = loadReloadOffsets(k)
		}
		k.Pin(reservedCount-1, v.kEnd) // one of the loop variables
		reservedCount = max(reservedCount-1, partialStoreCount)
	}
	return reservedCount
}

// initAccumulatorsARM64 is InitAccumulators and subtractRowSums. It clobbers temp.
func (t *Tile) initAccumulatorsARM64(height, width int, temp asm.Reg) {
	biasAddress := t.invariants.biasAddress
	if biasAddress == "" {
		biasAddress = temp
		t.LoadAddress(temp, t.invariants.biases)
	}
	initialized := t.NewLabel("initialized")
	if t.Weight == "Int8" {
		t.BranchToColdPath(t.ParamLen("rowSums"), asm.NotEqual, 0, initialized, func() {
			t.allocateConsecutiveRows(height, width)
			biases := t.Rows[height-1]
			t.LoadConsecutiveARM64(biases, biasAddress)
			t.PreferLowVecs()
			rowSums := t.ReadRegInto(temp, t.Param("rowSums"))
			for rows := range slices.Chunk(t.Rows, 4) {
				sums := t.AllocVecs(len(rows))
				t.SplatNextARM64(sums, rowSums)
				for i, row := range rows {
					t.Op(asm.SubI32, row, biases, sums[i:i+1])
				}
			}
			t.Move(t.Param("rowSums"), rowSums)
		})
	}
	if t.isOnlyForInOrderCores() {
		// The Cortex-A55 loads half a vector in each cycle, but copies a full one.
		t.allocateConsecutiveRows(height, width)
		t.LoadConsecutiveARM64(t.Rows[0], biasAddress)
		t.Copy(slices.Concat(t.Rows[1:]...), t.Rows[0])
	} else {
		t.LoadAccumulatorsARM64(height, width, biasAddress)
	}
	t.BindLabel(initialized)
}

// isOnlyForInOrderCores reports whether an out-of-order core replaces the microkernel.
func (t *Tile) isOnlyForInOrderCores() bool {
	return t.Adds(asm.DotProduct) && slices.ContainsFunc(outOfOrderGemms, func(g outOfOrderGemm) bool { return g.name == t.Name })
}

// allocateConsecutiveRows is allocateAccumulators with the registers of each row in ascending order.
func (t *Tile) allocateConsecutiveRows(height, width int) {
	t.allocateAccumulators(height, width)
	for _, row := range t.Rows {
		slices.Sort(row)
	}
}

// LoadAccumulatorsARM64 allocates the accumulators, and fills each row from the consecutive vectors at biases. Unlike copies
// between registers, these loads leave the vector units to the multiplications.
func (t *Tile) LoadAccumulatorsARM64(height, width int, biases asm.Reg) {
	t.allocateConsecutiveRows(height, width)
	for _, row := range t.Rows {
		t.LoadConsecutiveARM64(row, biases)
	}
}

// addRowsARM64 adds the 32-bit values of each input row to its accumulators. It clobbers temp.
func (t *Tile) addRowsARM64(add asm.Instruction, temp asm.Reg) {
	addresses := t.loadRowAddresses(temp)
	t.Schedule(func() {
		for i, row := range t.Rows {
			values := t.Load(asm.At(addresses[i], 0), len(row))
			t.Op(add, row, row, values)
			t.FreeVecs(values...)
		}
	})
}

// newPipelinedNextRow returns a Tile.NextRow that loads each offset one row ahead, so that an in-order core does not stall on it.
func (t *Tile) newPipelinedNextRow(base, rowOffsets asm.Reg) func(asm.Reg, int) asm.Mem {
	height, offsets := t.height, t.AllocRegs(2)
	load := func(row int) { t.LoadInt32(offsets[row%2], asm.Field(rowOffsets, "RowOffsets_Dst").Plus(8*row)) }
	return func(_ asm.Reg, row int) asm.Mem {
		if row == 0 {
			load(0)
		}
		if row+1 < height {
			load(row + 1)
		}
		return asm.Mem{Base: base, Index: offsets[row%2]}
	}
}

// emitEpilogueARM64 is EmitEpilogue for integers. The most frequent case is inline, and needs to test only one flag.
func (t *Tile) emitEpilogueARM64() {
	converted, stored := t.NewLabel("converted"), t.NewLabel("finished")
	t.BranchToColdPath(t.epilogueField("isInt8ReLU"), asm.Equal, 0, converted, func() { t.convertToBytes(converted, stored) })
	var groups []asm.Vecs
	t.Scope(func() {
		t.Schedule(func() {
			groups = roundHighHalves(t.Function, t.scaleIntoHighHalves(false), false)
			packed := slices.Concat(groups...)
			t.OpU32(asm.Xor, packed, packed, signBits)
		})
	})
	t.BindLabel(converted)
	t.store(1, groups, 4/t.Width())
	t.BindLabel(stored)
}

// separatesEvenAndOdd reports whether the first two vectors of a row hold its even elements, and the others its odd ones.
func (t *Tile) separatesEvenAndOdd() bool { return t.InterleaveFactor == 4 }

// convertToBytes leaves 8-bit outputs in the first register of each group, and may jump to converted. It stores wider outputs,
// and jumps to stored.
func (t *Tile) convertToBytes(converted, stored asm.Label) {
	scaled, narrowed := t.NewLabel("scaled"), t.NewLabel("narrowed")
	narrow := func() {
		packed := slices.Concat(t.narrowToBytes()...)
		if t.separatesEvenAndOdd() {
			odd := t.AllocLike(packed)
			for i := range packed {
				t.RotateBytes(odd[i], packed[i], t.VectorBytes/2)
			}
			t.Op(asm.ZipLow8, packed, packed, odd)
		}
	}
	var groups []asm.Vecs
	t.BranchToColdPath(t.rule(), asm.NotEqual, "$const_requant_ScaleHighHalfAway", scaled, func() {
		t.BranchToColdPath(t.rule(), asm.NotEqual, "$const_requant_ScaleHighHalfUp", narrowed, func() {
			t.scaleAndStore(narrow, func() { t.Jump(stored) })
		})
		t.Schedule(func() { t.scaleIntoHighHalves(false) })
	})
	t.Scope(func() { t.Schedule(func() { groups = t.scaleIntoHighHalves(true) }) })
	t.BindLabel(scaled)
	int16Vectors := slices.Concat(groups...)
	t.If(t.epilogueField("isUnclampedInt8"), asm.NotEqual, 0, func() {
		t.Schedule(func() {
			t.Op(asm.AddSatI16, int16Vectors, int16Vectors, t.Load(t.epilogueField("signedZeroPoints"), 1))
			roundHighHalves(t.Function, groups, true)
		})
		t.Jump(converted)
	})
	t.If(t.epilogueField("hasZeroPoint"), asm.NotEqual, 0, func() {
		t.Op(asm.AddSatI16, int16Vectors, int16Vectors, t.Splat(t.epilogueField("zeroPoint")))
	})
	t.Schedule(func() { groups = roundHighHalves(t.Function, groups, false) })
	t.BindLabel(narrowed)
	t.clampAndFlipBytes(slices.Concat(groups...))
}

// scaleIntoHighHalves returns the 16-bit values that narrow into each register of bytes.
func (t *Tile) scaleIntoHighHalves(roundsTiesAway bool) (groups []asm.Vecs) {
	requant.ScaleIntoHighHalves(t.Function, t.Blocks, t.columns(), roundsTiesAway)
	for _, group := range t.groupForBytes() {
		groups = append(groups, requant.PackHighHalves(t.Function, group, t.separatesEvenAndOdd()))
	}
	return groups
}

// roundHighHalves narrows each group into its first register.
func roundHighHalves(k *asm.Function, groups []asm.Vecs, isSigned bool) (narrowed []asm.Vecs) {
	for _, group := range groups {
		requant.RoundHighHalves(k, group, isSigned)
		narrowed = append(narrowed, group[:1])
	}
	return narrowed
}
