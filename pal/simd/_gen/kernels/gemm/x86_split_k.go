package gemm

import (
	"slices"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
)

// A split-k microkernel gives each channel two adjacent lanes, which accumulate alternate groups of inputs and are added
// before the epilogue. A vector then holds half as many channels, so a layer with few channels wastes fewer lanes and
// needs half the input loads.

// initSplitKAccumulators loads the initial accumulators, half an epilogue block for each column, into the first lane of each
// pair.
func (t *Tile) initSplitKAccumulators(weights asm.Reg) {
	for i, column := range t.columns() {
		t.EmitX86("VPMOVZXDQ", column[0], requant.PlaneAddress(t.Function, weights, requant.PlaneBias).Plus(i%2*t.VectorBytes/2))
		t.Copy(column[1:], column[:1])
		if i%2 == 1 || i == t.Width()-1 {
			t.Add(weights, t.BlockBytes)
		}
	}
}

// reduceLanePairs adds each pair of lanes, which merges two vectors into one. A tile of one column merges two rows.
func (t *Tile) reduceLanePairs() {
	if !t.Has(asm.TwoSourcePermute) {
		t.addLanePairsFloat32()
		return
	}
	if t.Width() == 1 {
		t.Rows, t.rowsPerEntry = slices.Collect(slices.Chunk(slices.Concat(t.Rows...), 2)), 2
	}
	t.Scope(func() {
		var lanes [2]asm.Vec
		for first := range lanes {
			var indices []uint32
			for lane := range t.LaneCount() {
				indices = append(indices, uint32(2*lane+first))
			}
			lanes[first] = t.Load(t.Data(indices...), 1)[0]
		}
		odd := t.AllocVecs(1)
		for i, row := range t.Rows {
			t.Rows[i] = nil
			for pair := range slices.Chunk(row, 2) {
				t.Copy(odd, pair[:1])
				t.EmitX86("VPERMT2D", odd[0], lanes[1], pair.At(1))
				t.EmitX86("VPERMT2D", pair[0], lanes[0], pair.At(1))
				t.Op(t.addInstruction(), pair[:1], pair[:1], odd)
				t.Rows[i] = append(t.Rows[i], pair[0])
			}
		}
	})
}

// addLanePairsFloat32 is reduceLanePairs for AVX2, whose tiles have one or two columns. It keeps the rows separate.
func (t *Tile) addLanePairsFloat32() {
	t.isHalfWidth = t.Width() == 1
	for i, row := range t.Rows {
		t.Scope(func() {
			odd := t.AllocVec()
			t.Op1(asm.UnzipOdd32, odd, row[0], row.At(1))
			t.Op1(asm.UnzipEven32, row[0], row[0], row.At(1))
			t.Op1(asm.AddF32, row[0], row[0], odd)
		})
		t.EmitX86("VPERMPD", row[0], row[0], 0xd8)
		t.Rows[i] = row[:1]
		t.FreeVecs(row[1:]...)
	}
}

// splatEvenLanes broadcasts the 32 bits at m to the first lane of each pair, and clears the second.
func (t *Tile) splatEvenLanes(v asm.Vec, m asm.Mem) {
	t.EmitX86("VPBROADCASTD.Z", v, asm.EvenLaneMask, m)
}
