package dwconv

import (
	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/gemm"
)

// pairedFormat multiplies bytes without widening them, and adds the products of two taps in 16 bits. That halves the
// multiplications, but would overflow for weights of -128. It has only unrolled windows.
var pairedFormat = gemm.Format{Name: "Int8Paired", Input: "Int8", Weight: "Int8", GroupSize: 1}

var saddw = [2]asm.Instruction{
	asm.ARM64Instruction(0x0e601000, "saddw D.4s, N.4s, M.4h"),
	asm.ARM64Instruction(0x4e601000, "saddw2 D.4s, N.4s, M.8h"),
}

// tapProduct is one tap of the window of an output row.
type tapProduct struct{ outputRow, x, y int }

// listTapPairs returns the products that share each 16-bit sum. Those are horizontal neighbors, except in the last column.
// The order lets the rows of a tile share their loads.
func (a *arm64Window) listTapPairs() (pairs [][]tapProduct) {
	last := a.kernelSize - 1
	for x := 0; x < last; x += 2 {
		for inputRow := range a.inputRowCount() {
			for i := range a.Rows {
				if y := inputRow - i*a.stride; y >= 0 && y <= last {
					pairs = append(pairs, []tapProduct{{outputRow: i, x: x, y: y}, {outputRow: i, x: x + 1, y: y}})
				}
			}
		}
	}
	for i := range a.Rows {
		for y := 0; y < last; y += 2 {
			pairs = append(pairs, []tapProduct{{outputRow: i, x: last, y: y}, {outputRow: i, x: last, y: y + 1}})
		}
		pairs = append(pairs, []tapProduct{{outputRow: i, x: last, y: last}})
	}
	return pairs
}

// accumulatePaired loads each operand before its first use, and frees its register after its last.
func (a *arm64Window) accumulatePaired() {
	type operand struct {
		isWeight bool
		x, y     int
	}
	listOperands := func(p tapProduct) [2]operand {
		return [2]operand{{x: p.x, y: p.outputRow*a.stride + p.y}, {isWeight: true, x: p.x, y: p.y}}
	}
	pointers := a.AllocRegs(2)
	a.rowOffsets = a.AllocRegs(max(a.inputRowCount()-1-len(a.loop.rowOffsets), 0))
	for y := range a.inputRowCount() {
		a.setRowOffset(y)
	}
	columns, registers := map[int]asm.Reg{}, map[operand]asm.Vec{}
	load := func(o operand) asm.Vec {
		if _, isLoaded := registers[o]; isLoaded {
			return registers[o]
		}
		m := a.weights.Plus((o.x*a.kernelSize + o.y) * a.VectorBytes)
		if !o.isWeight {
			if columns[o.x] == "" {
				columns[o.x] = a.addressColumn(pointers[o.x%2], o.x)
			}
			m = asm.Mem{Base: columns[o.x], Index: a.getRowOffset(o.y)}
		}
		registers[o] = a.Load(m, 1)[0]
		return registers[o]
	}
	pairs, useCounts := a.listTapPairs(), map[operand]int{}
	for _, pair := range pairs {
		for _, product := range pair {
			for _, o := range listOperands(product) {
				useCounts[o]++
			}
		}
	}
	for _, pair := range pairs {
		sums := a.AllocVecs(2)
		for i, product := range pair {
			operands := listOperands(product)
			for half, in := range [][2]asm.Instruction{asm.SMULL8, asm.SMLAL8}[i] {
				a.Op1(in, sums[half], load(operands[0]), load(operands[1]))
			}
			for _, o := range operands {
				if useCounts[o]--; useCounts[o] == 0 {
					a.FreeVecs(registers[o])
				}
			}
		}
		for column, accumulator := range a.Rows[pair[0].outputRow] {
			a.Op1(saddw[column%2], accumulator, accumulator, sums[column/2])
		}
		a.FreeVecs(sums...)
	}
}
