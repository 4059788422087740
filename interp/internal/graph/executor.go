package graph

import (
	"context"
	"slices"

	"github.com/tflrun/tflrun/interp/internal/pool"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Executor holds what the instances of one interpreter share: variables, the thread pool and a memory budget.
type Executor struct {
	module *Module
	pool   *pool.Pool
	budget memoryBudget
	// cachedSpecializationCount is the total over all dynamic nodes.
	cachedSpecializationCount int
	// ctx is the context of the running invocation.
	ctx context.Context

	variableTensors   map[Location][]byte
	resourceVariables []resourceVariable // by handle
	hasRunOnce        []bool             // by subgraph, for CALL_ONCE

	// stringSegments holds the bytes of all strings. Operators append to the segment at computedSegmentIndex.
	stringSegments       [][]byte
	computedSegmentIndex int
}

type resourceVariable struct {
	ops.Array
	isAssigned bool
}

// NewExecutor returns an executor in the initial state that uses at most threadCount threads.
func NewExecutor(m *Module, threadCount int) *Executor {
	return &Executor{
		module:          m,
		pool:            pool.New(min(threadCount, m.ThreadCount)),
		budget:          memoryBudget{limitBytes: m.Limits.Memory},
		variableTensors: map[Location][]byte{},
		stringSegments:  slices.Clone(m.stringSegments),
		hasRunOnce:      make([]bool, len(m.Model.Subgraphs)),
	}
}

// Close stops the workers.
func (e *Executor) Close() { e.pool.Close() }

// Reset restores the state before the first invocation.
func (e *Executor) Reset() {
	for location, data := range e.variableTensors {
		e.resetVariableTensor(location, data)
	}
	for i := range e.resourceVariables {
		e.resourceVariables[i].isAssigned = false
	}
	clear(e.hasRunOnce)
}

func (e *Executor) resetVariableTensor(location Location, data []byte) {
	t := ops.Tensor{Tensor: *e.module.Model.Subgraphs[location.Subgraph].Tensors[location.Index]}
	clear(data)
	if t.Data != nil {
		copy(data, t.Data)
	} else if t.Type == schema.Int8 { // As in TFLite, only int8 is initialized to its zero point.
		zeroPoint := byte(t.ZeroPoint())
		for i := range data {
			data[i] = zeroPoint
		}
	}
}

// getVariableTensor returns the memory of a variable tensor, which the first call allocates and initializes.
func (e *Executor) getVariableTensor(v *Value) ([]byte, error) {
	if data := e.variableTensors[v.Location]; data != nil {
		return data, nil
	}
	var data []byte
	if err := e.resizeBuffer(&data, int64(v.StorageBytes)); err != nil {
		return nil, err
	}
	e.resetVariableTensor(v.Location, data)
	e.variableTensors[v.Location] = data
	return data, nil
}

// AllocateState returns a zeroed buffer for Instance.BindFeedback. The instances count it against the memory limit.
func (e *Executor) AllocateState(name string, elementType schema.Type, shape schema.Shape) ([]byte, error) {
	if err := e.module.Limits.checkShape(name, elementType, shape); err != nil {
		return nil, err
	}
	return AllocateBuffer(int64(elementType.Bytes(shape.Elements())))
}

// resizeBuffer sets the length of a growable buffer to size bytes. It does not preserve the content.
func (e *Executor) resizeBuffer(buffer *[]byte, size int64) error {
	oldCapacity := int64(cap(*buffer))
	if size > oldCapacity || *buffer == nil {
		if err := e.budget.reserve(size - oldCapacity); err != nil {
			return err
		}
		// Extra capacity amortizes the allocations of a value that grows a little in each iteration.
		extraBytes := min(oldCapacity/2, (e.budget.limitBytes-e.budget.usedBytes)/8)
		grown, err := allocatePopulatedBuffer(size + extraBytes)
		if err != nil {
			e.budget.usedBytes -= size - oldCapacity
			return err
		}
		e.budget.usedBytes += extraBytes
		*buffer = grown
	}
	*buffer = (*buffer)[:size]
	return nil
}

func (b *boundNode) Variable(handle int32) *ops.Array {
	variables := b.executor.resourceVariables
	if handle >= 0 && int(handle) < len(variables) && variables[handle].isAssigned {
		return &variables[handle].Array
	}
	return nil
}

func (b *boundNode) Assign(handle int32, value ops.Array) error {
	e := b.executor
	if handle < 0 || int(handle) >= len(e.resourceVariables) {
		handleCount := e.module.countVariableHandles()
		if handle < 0 || int(handle) >= handleCount {
			return schema.Invalidf("no variable has the handle %d", handle)
		}
		e.resourceVariables = slices.Grow(e.resourceVariables, handleCount)[:handleCount]
	}
	variable := &e.resourceVariables[handle]
	if err := e.resizeBuffer(&variable.Data, int64(len(value.Data))); err != nil {
		return err
	}
	variable.Type = value.Type
	variable.Shape = append(variable.Shape[:0], value.Shape...)
	variable.isAssigned = true
	strided.Select(e.module.ISA).Copy(variable.Data, value.Data)
	return nil
}
