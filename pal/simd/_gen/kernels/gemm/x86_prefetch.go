package gemm

import (
	"math/bits"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// weightPrefetcher prefetches the weights after the current panel, since the first tile of a panel would otherwise wait for
// memory. Each tile continues where the previous one stopped, so that four to eight tiles cover a panel. The length of the
// parameter packed holds that offset. The zero value emits nothing.
type weightPrefetcher struct {
	*asm.Function
	// The address to prefetch is base + scale*cursor, so it advances without an instruction.
	base, cursor asm.Reg
	scale        int
}

// newWeightPrefetcher prepares for a k loop that advances cursor by 4 in each iteration, if a register is free.
func (t *Tile) newWeightPrefetcher(cursor asm.Reg) weightPrefetcher {
	const minTileCount, maxScale = 4, 8
	if t.FreeRegCount() == 0 || len(t.Rows) == 1 {
		return weightPrefetcher{}
	}
	scale := t.Width() * t.packedVectorBytes() / (4 * minTileCount)
	p := weightPrefetcher{Function: t.Function, base: t.LoadReg(cursor), cursor: cursor, scale: min(1<<(bits.Len(uint(scale))-1), maxScale)}
	t.Mul(p.base, -p.scale)
	t.Add(p.base, t.Param("packed"))
	t.Add(p.base, t.ParamLen("packed"))
	return p
}

func (p weightPrefetcher) prefetch() {
	if p.Function != nil {
		p.Emit("PREFETCHT1 (%s)(%s*%d)", p.base, p.cursor, p.scale)
	}
}

// finish saves the offset for the next tile.
func (p weightPrefetcher) finish() {
	if p.Function != nil {
		p.AddScaled(p.base, p.cursor, p.scale)
		p.Sub(p.base, p.Param("packed"))
		p.Move(p.ParamLen("packed"), p.base)
	}
}
