package graph

import (
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal/simd/strided"
)

// bindCallees instantiates the programs that the node calls, and reuses those in instances.
func (b *boundNode) bindCallees(programs []*Program, instances map[*Program]*Instance) error {
	for _, p := range programs {
		callee, err := b.executor.instantiateProgram(p, nil, instances)
		if err != nil {
			return err
		}
		if !callee.isCallee {
			callee.isCallee = true
			callee.analyzeArguments()
		}
		b.callees = append(b.callees, callee)
	}
	if len(programs) > 0 {
		b.inputArrays = b.instance.getArrays(b.node.Inputs)
		b.outputArrays = b.instance.getArrays(b.node.Outputs)
	}
	return nil
}

func (b *boundNode) releaseCallees() {
	for _, callee := range b.callees {
		callee.release()
	}
	b.callees = nil
}

// subgraphArgument is an input or output of a called subgraph, which may alias the caller's memory to save a copy.
type subgraphArgument struct {
	// references points to every slice through which the callee accesses the value. It is nil if aliasing is impossible.
	references []*[]byte
	// calleeMemory is the memory that the callee's instance allocated for the value.
	calleeMemory []byte
}

// bindTo makes the callee access the value at data.
func (a *subgraphArgument) bindTo(data []byte) {
	for _, reference := range a.references {
		*reference = data
	}
}

// analyzeArguments sets in.arguments. An input or output can alias the caller's memory if no other value aliases it.
func (in *Instance) analyzeArguments() {
	references := make(map[*Value][]*[]byte, len(in.Inputs)+len(in.Outputs))
	for _, v := range in.Inputs {
		if v.storage == inputStorage && !v.Variable {
			references[v] = []*[]byte{&in.Array(v).Data}
		}
	}
	for _, v := range in.Outputs {
		delete(references, v) // If it is also an input, WHILE would overwrite it while copying the outputs.
		if v.storage == arenaStorage {
			references[v] = []*[]byte{&in.Array(v).Data}
		}
	}
	for _, v := range in.values {
		delete(references, v.viewedInput)
	}
	for _, n := range in.Nodes {
		for _, v := range slices.Concat(n.Inputs, n.Outputs) {
			if v != nil && v.storage == arenaStorage && n.IsEliminated {
				delete(references, v)
			}
		}
	}
	addFrameReferences := func(values []*Value, frameData [][]byte) {
		for position, v := range values {
			if references[v] != nil {
				references[v] = append(references[v], &frameData[position])
			}
		}
	}
	for i := range in.boundNodes {
		b := &in.boundNodes[i]
		addFrameReferences(b.node.Inputs, b.frame.In)
		addFrameReferences(b.node.Outputs, b.frame.Out)
	}
	for _, v := range slices.Concat(in.Inputs, in.Outputs) {
		in.arguments = append(in.arguments, subgraphArgument{references: references[v], calleeMemory: in.Array(v).Data})
		delete(references, v) // Only the first occurrence of a repeated value is aliased.
	}
}

func (b *boundNode) Operands() (inputs, outputs []*ops.Array) { return b.inputArrays, b.outputArrays }

func (b *boundNode) Call(subgraph *ops.Subgraph, inputs []*ops.Array) ([]*ops.Array, error) {
	callee := b.callees[subgraph.ID]
	for position, v := range callee.Inputs {
		if v.lastUseIndex < 0 {
			continue
		}
		if argument := &callee.arguments[position]; argument.references != nil {
			argument.bindTo(inputs[position].Data)
			continue
		}
		if v.IsDynamic() {
			if err := callee.resizeValue(v, inputs[position].Shape); err != nil {
				return nil, err
			}
		}
		strided.Select(b.executor.module.ISA).Copy(callee.Array(v).Data, inputs[position].Data)
	}
	for position := range callee.Outputs {
		argument := &callee.arguments[len(callee.Inputs)+position]
		if subgraph.FillsOutputs {
			argument.bindTo(b.outputArrays[position].Data)
		} else {
			argument.bindTo(argument.calleeMemory)
		}
	}
	return callee.outputArrays, callee.runNodes()
}

func (b *boundNode) CallOnce(subgraph *ops.Subgraph) error {
	hasRun := &b.executor.hasRunOnce[b.callees[subgraph.ID].Subgraph]
	if *hasRun {
		return nil
	}
	_, err := b.Call(subgraph, nil)
	*hasRun = err == nil
	return err
}
