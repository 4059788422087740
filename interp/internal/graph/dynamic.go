package graph

import (
	"bytes"
	"errors"
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// dynamicNode runs a node whose output shapes are known only at run time.
type dynamicNode struct {
	*boundNode
	current *specialization
	// cache holds earlier specializations in the order of their creation. The next search starts at nextCacheIndex.
	cache          []*specialization
	nextCacheIndex int
}

// specialization is a kernel that is valid while the inputs keep their shapes, and those in guards keep their bytes.
type specialization struct {
	Kernel
	guards []valueGuard
}

// valueGuard holds the bytes of an input that Prepare read.
type valueGuard struct {
	input int
	data  []byte
}

// A loop body sees the same sequence of shapes in every invocation, so the nodes of a callee cache their specializations
// within these limits.
const (
	maxSpecializationsPerNode     = 1 << 10
	maxSpecializationsPerExecutor = 1 << 14
	maxCachedSpecializationBytes  = 4 << 10
)

func newDynamicNode(b *boundNode) *dynamicNode {
	return &dynamicNode{boundNode: b, current: &specialization{Kernel: b.node.Kernel}}
}

// prepareAndEval is the node's ops.Eval. It prepares the node unless a specialization matches the current inputs.
func (d *dynamicNode) prepareAndEval(f *ops.Frame) error {
	d.instance.gatherData(f.In, d.node.Inputs)
	if d.node.isDeferred && !d.matchesInputs(d.current, f) && !d.selectCachedSpecialization(f) {
		if err := d.specialize(f); err != nil {
			return err
		}
	}
	kernel := &d.current.Kernel
	hasNoEffect := kernel.onlyWritesOutputs()
	for position, t := range kernel.Prepared.Outputs {
		if err := d.Resize(f, position, t.Shape); err != nil {
			return err
		}
		hasNoEffect = hasNoEffect && len(f.Out[position]) == 0
	}
	if hasNoEffect {
		return nil
	}
	scratchBytes := computeScratchBytes(kernel.Traits(), len(f.PerWorkerScratch))
	if err := d.executor.resizeBuffer(&d.instance.dynamicScratch, scratchBytes); err != nil {
		return err
	}
	bindScratch(f, kernel.Traits(), d.instance.dynamicScratch)
	return kernel.Eval(f)
}

func (d *dynamicNode) matchesInputs(candidate *specialization, f *ops.Frame) bool {
	if candidate.Eval == nil {
		return false
	}
	for position, v := range d.node.Inputs {
		if v != nil && v.IsDynamic() && !slices.Equal(d.instance.Array(v).Shape, candidate.Prepared.Inputs[position].Shape) {
			return false
		}
	}
	for _, guard := range candidate.guards {
		if !bytes.Equal(guard.data, f.In[guard.input]) {
			return false
		}
	}
	return true
}

// selectCachedSpecialization switches to a cached specialization that matches the inputs, and reports whether one does.
func (d *dynamicNode) selectCachedSpecialization(f *ops.Frame) bool {
	for range d.cache {
		candidate := d.cache[d.nextCacheIndex]
		d.nextCacheIndex = (d.nextCacheIndex + 1) % len(d.cache)
		if d.matchesInputs(candidate, f) {
			d.current = candidate
			return true
		}
	}
	return false
}

// specialize prepares the node for the current shapes and values of its inputs.
func (d *dynamicNode) specialize(f *ops.Frame) error {
	n, e := d.node, d.executor
	inputs := getTensors(n.Inputs)
	for position, v := range n.Inputs {
		if v != nil && v.IsDynamic() {
			inputs[position] = new(*v.Tensor)
			inputs[position].Shape = slices.Clone(d.instance.Array(v).Shape)
		}
	}
	c := e.module.newCompilation()
	created := &specialization{}
	readInput := func(input int) []byte {
		created.guards = append(created.guards, valueGuard{input, bytes.Clone(f.In[input])})
		c.budget.usedBytes += int64(len(f.In[input]))
		return f.In[input]
	}
	var err error
	created.Kernel, err = c.prepare(n, prepareArgs{inputs: inputs, outputs: cloneTensors(n.Outputs), readInput: readInput})
	if err == nil {
		err = created.planConvolution()
	}
	if err := c.selectError(err); err != nil {
		return err
	}
	d.releaseCallees()
	d.current = &specialization{} // The previous one has lost its callees, even if bindCallees fails.
	if err := d.bindCallees(created.callees, map[*Program]*Instance{}); err != nil {
		return err
	}
	d.current = created
	isCacheable := d.instance.isCallee && len(created.callees) == 0 && c.budget.usedBytes <= maxCachedSpecializationBytes
	if isCacheable && len(d.cache) < maxSpecializationsPerNode && e.cachedSpecializationCount < maxSpecializationsPerExecutor {
		d.cache = append(d.cache, created)
		e.cachedSpecializationCount++
	}
	return nil
}

func (b *boundNode) Resize(f *ops.Frame, output int, shape schema.Shape) error {
	if b.dynamic == nil {
		return errors.New("only a kernel that sets Traits.DynamicShapes may resize an output")
	}
	v := b.node.Outputs[output]
	err := b.instance.resizeValue(v, shape)
	f.Out[output] = b.instance.Array(v).Data
	return err
}

// resizeValue gives the dynamic value v a shape, and memory with undefined content.
func (in *Instance) resizeValue(v *Value, shape schema.Shape) error {
	if err := in.executor.module.Limits.checkShape(v.Name, v.Type, shape); err != nil {
		return err
	}
	size := v.Type.Bytes(shape.Elements())
	buffer := &in.dynamicBuffers[v.bufferIndex]
	if err := in.executor.resizeBuffer(buffer, int64(size)); err != nil {
		return err
	}
	array := in.Array(v)
	array.Shape = append(array.Shape[:0], shape...)
	array.Data = (*buffer)[:size:size]
	return nil
}
