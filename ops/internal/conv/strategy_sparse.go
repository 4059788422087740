package conv

import (
	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

var sparseInputFormat = inputFormat{Format: gemm.Format{Input: schema.Float32}, phaseCount: 1, outputTileSize: 1}

// supportsSparse reports whether c is a float32 matrix multiplication by constants, with a fixed number of rows.
func (c *Params) supportsSparse() bool {
	return c.Input == schema.Float32 && c.Constants != nil && c.Y.IsPointwise() && c.X.IsPointwise() &&
		c.GroupCount == 1 && !c.IsDepthwise && c.WeightLayoutRowCount == 0
}

// prefersSparseInputs excludes split-k GEMM, which adds in another order: only the optimizer sets HasRectifiedInput, and it
// must not change a result.
func (pl *Planner) prefersSparseInputs(c *Params) bool {
	return c.HasRectifiedInput && pl.sparse.PrefersInputPlan(c.outputPixelCount(), c.InputChannelCount, c.OutputChannelCount) &&
		pl.selectGEMMConfig(c).microkernels.GroupSize == 1
}

// SkipsZeroInputs reports whether a plan for c will make use of HasRectifiedInput.
func (pl *Planner) SkipsZeroInputs(c *Params) bool {
	return c.validate() == nil && pl.selectAlgorithm(c) == algorithmSparseInputs
}

// sparsePlan is a plan of package sparse, which divides its rows into blocks itself.
type sparsePlan interface {
	matrixPlan
	MaxBlockRowCount() int
}

// planSparse plans the tiles. Each panel is a channel tile if there are several threads, and fewer than minRowTilesPerThread
// row tiles for each.
func (p *Plan) planSparse(plan sparsePlan, minRowTilesPerThread int) *gemmKernel {
	const blocksPerTile = 4
	c := &p.params
	p.weights = plan
	p.setTileHeight(p.choosePixelTileHeight(blocksPerTile*plan.MaxBlockRowCount(), plan.PanelCount()))
	hasChannelTiles := c.ThreadCount > 1 && c.BatchSize*p.rowTileCount < minRowTilesPerThread*c.ThreadCount
	return p.newGEMMKernel(plan, intmath.RoundUp(p.tileHeight*c.X.OutputSize, pixelAlignment), hasChannelTiles)
}
