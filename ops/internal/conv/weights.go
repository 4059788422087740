package conv

import (
	"sync"

	"github.com/tflrun/tflrun/internal/memory"
)

// PackedBytes returns the size of the packed weights.
func (p *Plan) PackedBytes() int { return p.weights.PackedBytes() }

// PackScratchBytes returns the scratch memory that Pack needs.
func (p *Plan) PackScratchBytes() int { return p.weights.PackScratchBytes() }

// PackingKey identifies a packed weight layout. Plans of one Planner with equal keys pack the same weights and bias into
// the same bytes. It is comparable.
type PackingKey struct {
	// layout has a different struct type for each algorithm.
	layout any
}

// PackingKey returns the key of the plan's packed weights.
func (p *Plan) PackingKey() PackingKey { return PackingKey{layout: p.weights.PackingKey()} }

// Pack writes the weights, the int32 or float32 bias (which may be nil) and the multipliers to dst in the layout that Run
// reads. It does not allocate. dst and scratch should be aligned to cache lines.
func (p *Plan) Pack(dst, weights, bias, scratch []byte) {
	p.weights.Pack(dst[:p.PackedBytes()], weights, bias, scratch[:p.PackScratchBytes()])
}

// packScratchPool saves the page faults of new scratch memory for each convolution of a model.
var packScratchPool sync.Pool

// packIntoNewPages is Pack for a dst whose pages have not been touched yet.
func (p *Plan) packIntoNewPages(dst, weights, bias []byte) {
	scratch, _ := packScratchPool.Get().(*[]byte)
	if scratch == nil || len(*scratch) < p.PackScratchBytes() {
		scratch = new(memory.Reserve(2 * p.PackScratchBytes()))
	}
	defer packScratchPool.Put(scratch)
	memory.Populate(dst)
	p.Pack(dst, weights, bias, *scratch)
}
