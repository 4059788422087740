package graph

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/pool"
	"github.com/tflrun/tflrun/ops"
)

// Instance is one executor's memory for one program.
type Instance struct {
	*Program
	executor     *Executor
	arrays       []ops.Array // by value id
	outputArrays []*ops.Array
	// boundNodes has an entry for each node that is not eliminated, in schedule order.
	boundNodes []boundNode
	controller pool.Controller
	// unpopulatedArena is the arena until the first invocation faults in its pages. An instance that Resize replaces
	// earlier never becomes resident.
	unpopulatedArena []byte

	// dynamicBuffers hold the dynamic values, and dynamicScratch is the scratch memory of the nodes that write them.
	dynamicBuffers [][]byte
	dynamicScratch []byte
	isReleased     bool
	// isCallee marks the instance of a subgraph that a node calls.
	isCallee bool
	// arguments has an entry for each input and then each output of a callee.
	arguments []subgraphArgument
	// feedbackBindings has the two buffers of each Feedback.
	feedbackBindings [][2]bufferBinding
}

// NewInstance allocates the memory for p. If previous is not nil, the new instance takes over the content of each input
// whose shape is unchanged, and previous is released unless there is an error.
func (e *Executor) NewInstance(p *Program, previous *Instance) (*Instance, error) {
	var previousBytes int64
	if previous != nil {
		previousBytes = previous.countInstanceBytes()
	}
	e.budget.limitBytes += previousBytes
	defer func() { e.budget.limitBytes -= previousBytes }()
	instance, err := e.instantiateProgram(p, previous, map[*Program]*Instance{})
	if err == nil && previous != nil {
		previous.release()
	}
	return instance, err
}

// instantiateProgram returns the entry of instances for p, which it creates if necessary. All callers of a program can
// share one instance, because without recursion no two calls overlap.
func (e *Executor) instantiateProgram(p *Program, previous *Instance, instances map[*Program]*Instance) (*Instance, error) {
	if instance := instances[p]; instance != nil {
		return instance, nil
	}
	if err := e.budget.reserve(p.countInstanceBytes()); err != nil {
		return nil, err
	}
	instance := &Instance{
		Program:        p,
		executor:       e,
		arrays:         make([]ops.Array, len(p.values)),
		dynamicBuffers: make([][]byte, p.dynamicBufferCount),
	}
	instances[p] = instance
	if err := instance.allocateMemory(previous, instances); err != nil {
		instance.release()
		return nil, err
	}
	instance.outputArrays = instance.getArrays(p.Outputs)
	instance.collectFeedbackReferences()
	return instance, nil
}

// allocateMemory allocates the arena, and binds the values and nodes to their memory.
func (in *Instance) allocateMemory(previous *Instance, instances map[*Program]*Instance) error {
	arenaMemory, err := AllocateBuffer(in.arenaBytes)
	if err != nil {
		return err
	}
	in.unpopulatedArena = arenaMemory
	if previous != nil {
		in.inheritInputs(previous, arenaMemory)
	}
	if err := in.bindValues(arenaMemory); err != nil {
		return err
	}
	return in.bindNodes(arenaMemory, instances)
}

func (in *Instance) inheritInputs(previous *Instance, arenaMemory []byte) {
	for position, v := range in.Inputs {
		old := previous.Array(previous.Inputs[position])
		switch {
		case !slices.Equal(old.Shape, v.Shape), v.storage == feedbackStorage:
		case v.storage == arenaStorage:
			copy(arenaMemory[v.offset:], old.Data)
		default:
			in.Array(v).Data = old.Data
		}
	}
}

func (in *Instance) bindValues(arenaMemory []byte) error {
	for _, v := range in.values {
		array := in.Array(v)
		array.Type = v.Type
		array.Shape = v.Shape
		var err error
		switch {
		case v.storage == arenaStorage:
			array.Data = arenaMemory[v.offset:][:v.StorageBytes:v.StorageBytes]
		case v.storage == constantStorage:
			array.Data = v.Data
		case v.storage == variableStorage:
			array.Data, err = in.executor.getVariableTensor(v)
		case v.storage == dynamicStorage:
			array.Shape = slices.Clone(v.Shape)
		case v.storage == feedbackStorage: // BindFeedback sets the data.
		case v.viewedInput != nil:
			array.Data = in.Array(v.viewedInput).Data[v.offset:][:v.StorageBytes:v.StorageBytes]
		case array.Data == nil:
			array.Data, err = allocatePopulatedBuffer(int64(v.StorageBytes))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (in *Instance) bindNodes(arenaMemory []byte, instances map[*Program]*Instance) error {
	workerCount := in.executor.module.ThreadCount
	var sliceCount int
	in.boundNodes = make([]boundNode, 0, len(in.Nodes))
	for index, n := range in.Nodes {
		if !n.IsEliminated {
			in.boundNodes = append(in.boundNodes, boundNode{executor: in.executor, instance: in, node: n, scheduleIndex: index, eval: n.Eval})
			sliceCount += len(n.Inputs) + len(n.Outputs) + workerCount
		}
	}
	// One allocation for the slice headers of all frames keeps them contiguous in the cache.
	freeSlices := make([][]byte, sliceCount)
	takeSlices := func(count int) [][]byte {
		taken := freeSlices[:count:count]
		freeSlices = freeSlices[count:]
		return taken
	}
	for i := range in.boundNodes {
		b := &in.boundNodes[i]
		n := b.node
		b.frame = ops.Frame{In: takeSlices(len(n.Inputs)), Out: takeSlices(len(n.Outputs)), PerWorkerScratch: takeSlices(workerCount), Runtime: b}
		in.gatherData(b.frame.In, n.Inputs)
		in.gatherData(b.frame.Out, n.Outputs)
		if n.hasDynamicOutputs() {
			b.dynamic = newDynamicNode(b)
			b.eval = b.dynamic.prepareAndEval
		} else {
			bindScratch(&b.frame, n.Traits(), arenaMemory[n.scratchOffset:])
		}
		if err := b.bindCallees(n.callees, instances); err != nil {
			return err
		}
	}
	return nil
}

// release returns the instance's memory to the executor's budget.
func (in *Instance) release() {
	if in.isReleased {
		return
	}
	in.isReleased = true
	e := in.executor
	e.budget.usedBytes -= in.countInstanceBytes() + int64(cap(in.dynamicScratch))
	for _, buffer := range in.dynamicBuffers {
		e.budget.usedBytes -= int64(cap(buffer))
	}
	for i := range in.boundNodes {
		b := &in.boundNodes[i]
		b.releaseCallees()
		if b.dynamic != nil {
			e.cachedSpecializationCount -= len(b.dynamic.cache)
		}
	}
}

// Array returns the current shape and bytes of a value of the program.
func (in *Instance) Array(v *Value) *ops.Array { return &in.arrays[v.id] }

// getArrays returns the Array of each value, and nil for each nil value.
func (in *Instance) getArrays(values []*Value) []*ops.Array {
	arrays := make([]*ops.Array, len(values))
	for i, v := range values {
		if v != nil {
			arrays[i] = in.Array(v)
		}
	}
	return arrays
}

// gatherData sets data[i] to the current bytes of values[i], for each value that is not nil.
func (in *Instance) gatherData(data [][]byte, values []*Value) {
	for i, v := range values {
		if v != nil {
			data[i] = in.Array(v).Data
		}
	}
}

// Traits returns the traits from the most recent Prepare of the node at scheduleIndex.
func (in *Instance) Traits(scheduleIndex int) *ops.Traits {
	if n := in.Nodes[scheduleIndex]; !n.isDeferred {
		return n.Traits()
	}
	i, _ := slices.BinarySearchFunc(in.boundNodes, scheduleIndex, func(b boundNode, index int) int { return b.scheduleIndex - index })
	return in.boundNodes[i].dynamic.current.Traits()
}
