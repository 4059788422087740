package sparse

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/gemm"
)

// blockMultiplier multiplies one block of rows.
type blockMultiplier interface {
	// computeBlockBytes returns the scratch memory that multiplyBlock needs for rowCount rows.
	computeBlockBytes(rowCount int) int
	// multiplyBlock is rowBlocks.Multiply for a src that starts at the first row.
	multiplyBlock(dst, src, packed, scratch []byte, rows []gemm.RowOffsets, residual gemm.Residual, firstPanel, endPanel int)
}

// rowBlocks divides the rows of a multiplication into blocks of nearly equal size.
type rowBlocks struct {
	multiplier blockMultiplier
	// maxRowCount, and the size of every block but the last, are multiples of rowAlignment.
	maxRowCount, rowAlignment int
}

// MaxBlockRowCount returns the number of rows that are multiplied together.
func (b *rowBlocks) MaxBlockRowCount() int { return b.maxRowCount }

// ScratchBytes returns the scratch memory that Multiply needs for up to rowCount rows.
func (b *rowBlocks) ScratchBytes(rowCount int) int {
	return b.multiplier.computeBlockBytes(min(rowCount, b.maxRowCount))
}

// Multiply is gemm.Plan.Multiply for rows that are contiguous in src.
func (b *rowBlocks) Multiply(dst, src, packed, scratch []byte, rows []gemm.RowOffsets, residual gemm.Residual, firstPanel, endPanel int) {
	for blockCount := intmath.DivideRoundUp(len(rows), b.maxRowCount); len(rows) > 0; blockCount-- {
		rowCount := min(intmath.RoundUp(intmath.DivideRoundUp(len(rows), blockCount), b.rowAlignment), len(rows))
		b.multiplier.multiplyBlock(dst, src[rows[0].Src:], packed, scratch, rows[:rowCount], residual, firstPanel, endPanel)
		rows, residual = rows[rowCount:], residual.SkipRows(rowCount)
	}
}
