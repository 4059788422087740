package compat

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// The sizes, in bytes, of TFLite Micro's types in a 64-bit build.
const (
	int32Bytes   = 4
	int64Bytes   = 8
	pointerBytes = 8

	// allocatorBytes covers the recording allocator of the wheel, its arena allocator and its memory planner.
	allocatorBytes          = 464
	subgraphBytes           = 24
	evalTensorBytes         = 24
	nodeBytes               = 64
	tensorBytes             = 64
	affineQuantizationBytes = 24
	resourceTableBytes      = 16
	resourceVariableBytes   = 40

	// These exist only during AllocateTensors.
	scratchRequestBytes = 16
	allocationInfoBytes = 32
	plannerEntryBytes   = 40

	bufferAlignment = 16
	// reservedScratchRequestCount is the number of requests for which the allocator keeps capacity during Prepare.
	reservedScratchRequestCount = 12
)

// Arena is the memory that TFLite Micro needs for a model.
type Arena struct {
	// TensorBytes is the head of the arena: the planned tensors and scratch buffers.
	TensorBytes int64 `json:"tensor_bytes"`
	// PersistentBytes is the tail: the interpreter's structs, the kernels' state and the variables.
	PersistentBytes int64 `json:"persistent_bytes"`
	// TotalBytes is their sum, which bounds arena_used_bytes().
	TotalBytes int64 `json:"total_bytes"`
	// AllocationBytes is an arena size with which AllocateTensors succeeds. It exceeds TotalBytes if the temporary data of
	// the memory planner is larger than the tensors.
	AllocationBytes int64 `json:"allocation_bytes"`
}

func alignUp(bytes, alignment int64) int64 { return (bytes + alignment - 1) / alignment * alignment }

// tailAllocator counts the persistent section, which grows down from the end of the arena.
type tailAllocator struct{ usedBytes int64 }

func (t *tailAllocator) allocateStruct(bytes int64) {
	t.usedBytes = alignUp(t.usedBytes+bytes, pointerBytes)
}

func (t *tailAllocator) allocateBuffers(sizes ...int64) {
	for _, bytes := range sizes {
		t.usedBytes = alignUp(t.usedBytes+bytes, bufferAlignment)
	}
}

// arenaPlanner follows the allocations of MicroInterpreter::AllocateTensors.
type arenaPlanner struct {
	lifetimeAnalysis
	tail  tailAllocator
	nodes []node
	// buffers holds the tensors of all subgraphs, and then the scratch buffers.
	buffers      []*buffer
	scratchCount int64
	// maxOperandBytes is the largest size of the temporary TfLiteTensor structs of one operator's Prepare.
	maxOperandBytes int64
}

// planArena computes the arena of a model that CheckMicroOperators accepts. inferredShapes replaces the stored shapes.
func planArena(model *schema.Model, inferredShapes map[*schema.Tensor]schema.Shape) (Arena, error) {
	p := &arenaPlanner{
		lifetimeAnalysis: lifetimeAnalysis{model: model, scratch: map[*schema.Operator][]*buffer{}},
		nodes:            listNodes(model, nil),
	}
	p.allocateGraphs()
	if err := p.addTensors(inferredShapes); err != nil {
		return Arena{}, err
	}
	p.allocateKernelBuffers()
	p.allocateResourceVariables()
	if err := p.visitSubgraph(0); err != nil {
		return Arena{}, err
	}
	plannedBuffers := slices.DeleteFunc(slices.Clone(p.buffers), func(b *buffer) bool { return !b.isPlanned })
	tensorBytes := assignOffsets(plannedBuffers)

	// An unaligned end of the arena costs up to one alignment unit.
	p.tail.allocateBuffers(bufferAlignment)
	plannerBytes := pointerBytes*int64(len(model.Subgraphs)) + allocationInfoBytes*int64(len(p.buffers))
	plannerBytes = alignUp(plannerBytes, bufferAlignment) + alignUp(plannerEntryBytes*int64(len(plannedBuffers)), bufferAlignment)
	peakBytes := p.tail.usedBytes + scratchRequestBytes*(p.scratchCount+reservedScratchRequestCount) + max(plannerBytes, p.maxOperandBytes)

	p.allocateInterface(model.Subgraphs[0].Inputs)
	p.allocateInterface(model.Subgraphs[0].Outputs)
	arena := Arena{TensorBytes: tensorBytes, PersistentBytes: alignUp(p.tail.usedBytes, bufferAlignment)}
	arena.TotalBytes = arena.TensorBytes + arena.PersistentBytes
	arena.AllocationBytes = max(arena.TotalBytes, alignUp(peakBytes, bufferAlignment))
	if arena.TensorBytes > math.MaxInt32 {
		return Arena{}, schema.Unsupportedf("the tensors need %d bytes, and TFLite Micro's memory planner has 32-bit offsets", arena.TensorBytes)
	}
	return arena, nil
}

// allocateGraphs counts the allocators and the structs of the subgraphs, tensors and operators.
func (p *arenaPlanner) allocateGraphs() {
	p.tail.allocateStruct(allocatorBytes)
	for _, graph := range p.model.Subgraphs {
		p.tail.allocateStruct(subgraphBytes + evalTensorBytes*int64(len(graph.Tensors)) + nodeBytes*int64(len(graph.Operators)))
		p.tail.allocateStruct(computeCompressionTableBytes(graph))
	}
	for _, n := range p.nodes {
		if k := n.findKernel(); k != nil {
			p.tail.allocateStruct(int64(k.optionBytes))
		}
	}
}

// addTensors creates a buffer for each tensor, and allocates the variables that the offline plan omits.
func (p *arenaPlanner) addTensors(inferredShapes map[*schema.Tensor]schema.Shape) error {
	offlineOffsets, err := readOfflinePlan(p.model)
	if err != nil {
		return err
	}
	for subgraphIndex, graph := range p.model.Subgraphs {
		firstIndex := len(p.buffers)
		for index, t := range graph.Tensors {
			if getElementBytes(t.Type) == 0 {
				return schema.Unsupportedf("TFLite Micro does not support the type %v of tensor %d in subgraph %d", t.Type, index, subgraphIndex)
			}
			shape, ok := inferredShapes[t]
			if !ok {
				shape = t.Shape
			}
			b := newBuffer(int64(shape.Elements()) * getElementBytes(t.Type))
			if offlineOffsets != nil {
				b.offset = int64(offlineOffsets[len(p.buffers)])
			}
			b.isPlanned = len(t.Data) == 0 && b.bytes > 0
			if t.Variable {
				b.isPlanned = b.offset != unset
				if !b.isPlanned {
					p.tail.allocateBuffers(b.bytes)
				}
			}
			p.buffers = append(p.buffers, b)
		}
		p.tensors = append(p.tensors, p.buffers[firstIndex:])
	}
	return nil
}

// allocateKernelBuffers counts what each kernel requests in Init and Prepare.
func (p *arenaPlanner) allocateKernelBuffers() {
	for _, n := range p.nodes {
		k := n.findKernel()
		if k == nil {
			continue
		}
		var requests bufferRequests
		if k.stateBytes > 0 {
			requests.addPersistent(int64(k.stateBytes))
		}
		if k.infersOutputShape {
			requests.addPersistent(getIntArrayBytes(len(n.output().Shape)))
		}
		if k.reserve != nil {
			k.reserve(n, &requests)
		}
		reserveDecompression(n, &requests)
		p.tail.allocateBuffers(requests.persistent...)
		for _, bytes := range requests.scratch {
			p.scratch[n.Operator] = append(p.scratch[n.Operator], newBuffer(bytes))
		}
		p.buffers = append(p.buffers, p.scratch[n.Operator]...)
		p.scratchCount += int64(len(requests.scratch))
		p.maxOperandBytes = max(p.maxOperandBytes, computeOperandBytes(n))
		if n.Code == schema.OpVarHandle && len(n.Outputs) > 0 {
			// The kernel's state holds the handle.
			p.tensors[n.subgraphIndex][n.Outputs[0]].isPlanned = false
		}
	}
	p.tail.allocateStruct(pointerBytes * p.scratchCount)
}

// computeOperandBytes bounds the temporary memory of Prepare, which creates each operand's TfLiteTensor at most twice.
// The recurrent kernels, which have the most operands, create it once.
func computeOperandBytes(n node) (bytes int64) {
	copyCount := int64(2)
	if containsWord(recurrentOperators, n.Name()) {
		copyCount = 1
	}
	for _, index := range slices.Concat(n.Inputs, n.Outputs) {
		if index != schema.Absent {
			bytes += copyCount * computeTensorStructBytes(n.graph.Tensors[index])
		}
	}
	return bytes
}

// computeTensorStructBytes returns the size of a TfLiteTensor with its quantization parameters.
func computeTensorStructBytes(t *schema.Tensor) int64 {
	if !isQuantized(t) {
		return tensorBytes
	}
	return alignUp(tensorBytes+affineQuantizationBytes+getIntArrayBytes(len(t.Quantization.Scales)), pointerBytes)
}

// allocateResourceVariables counts MicroResourceVariables, and a buffer for each variable that is assigned.
func (p *arenaPlanner) allocateResourceVariables() {
	type handleKey struct{ subgraphIndex, tensorIndex int }
	variables := map[handleKey]schema.VarHandleOptions{}
	variableBytes := map[schema.VarHandleOptions]int64{}
	for _, n := range p.nodes {
		if options, ok := n.Options.(*schema.VarHandleOptions); ok && len(n.Outputs) > 0 {
			variables[handleKey{n.subgraphIndex, n.Outputs[0]}] = *options
			variableBytes[*options] += 0
		} else if n.Code == schema.OpAssignVariable && n.hasInput(0) && n.hasInput(1) {
			variable, ok := variables[handleKey{n.subgraphIndex, n.Inputs[0]}]
			if ok && variableBytes[variable] == 0 {
				variableBytes[variable] = p.tensors[n.subgraphIndex][n.Inputs[1]].bytes
				p.tail.allocateBuffers(variableBytes[variable])
			}
		}
	}
	if len(variableBytes) > 0 {
		p.tail.allocateBuffers(resourceTableBytes, resourceVariableBytes*int64(len(variableBytes)))
	}
}

// allocateInterface counts the TfLiteTensor structs of the model's inputs or outputs, and the array of their pointers.
func (p *arenaPlanner) allocateInterface(tensorIndices []int) {
	p.tail.allocateBuffers(pointerBytes * int64(len(tensorIndices)))
	for _, index := range tensorIndices {
		p.tail.allocateStruct(computeTensorStructBytes(p.model.Subgraphs[0].Tensors[index]))
	}
}
