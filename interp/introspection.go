package interp

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Operator describes a prepared operator.
type Operator struct {
	// Subgraph and Index locate the operator in the model. Index is -1 for one that the compiler added.
	Subgraph, Index int
	Name            string
	// Chained lists the indices of the earlier convolutions that alternate with this one, a row tile at a time, so that
	// the tensors between them are never stored in full. Each has its own entry in Steps.
	Chained []int
	// Inputs has an entry with Index -1 for each omitted optional input.
	Inputs, Outputs []TensorInfo
	// MACs counts the multiply-accumulates of one invocation.
	MACs int64
	// Requantization is how the operator converts accumulators to integer outputs, or nil.
	Requantization *pal.Requantization
	// Overflow describes the inputs for which the operator's integer arithmetic wraps around, as it does in the runtime.
	// It is empty if there are none.
	Overflow string
}

// Operators lists every operator of the graph in the file's order, whether or not the optimizer eliminates it.
// An operator that is prepared only at run time has the file's shapes, and neither MACs nor Requantization.
func (m *Model) Operators() ([]Operator, error) {
	p, err := m.getProgram(m.entryPoint.subgraph, getInputShapes(m.program), true)
	if err != nil {
		return nil, err
	}
	var operators []Operator
	for _, n := range p.Nodes {
		if !n.IsInternal {
			operators = append(operators, describeNode(n, n.Traits(), describeValue))
		}
	}
	return operators, nil
}

func describeNode(n *graph.Node, traits *ops.Traits, describeOperand func(*graph.Value) TensorInfo) Operator {
	operator := Operator{
		Subgraph: n.Location.Subgraph, Index: n.Location.Index, Name: n.Op.Name(),
		MACs: traits.MACs, Requantization: traits.Requantization, Overflow: traits.Overflow,
	}
	for _, v := range n.Inputs {
		operator.Inputs = append(operator.Inputs, describeOperand(v))
	}
	for _, v := range n.Outputs {
		operator.Outputs = append(operator.Outputs, describeOperand(v))
	}
	return operator
}

// Steps lists the operators that Invoke runs after optimization, in execution order. An operator that is prepared at run
// time is described as it last ran.
func (it *Interpreter) Steps() []Operator {
	describeCurrentValue := func(v *graph.Value) TensorInfo {
		info := describeValue(v)
		if info.Dynamic {
			info.Shape = slices.Clone(it.instance.Array(v).Shape)
		}
		return info
	}
	var steps []Operator
	for index, n := range it.instance.Nodes {
		if !n.IsEliminated {
			steps = appendSteps(steps, n, it.instance.Traits(index), describeCurrentValue)
		}
	}
	return steps
}

// appendSteps appends the chained producers of n, if it has any, and then n without their inputs and MACs.
func appendSteps(steps []Operator, n *graph.Node, traits *ops.Traits, describeOperand func(*graph.Value) TensorInfo) []Operator {
	step := describeNode(n, traits, describeOperand)
	if producer := n.ChainedProducer; producer != nil {
		steps = appendSteps(steps, producer, producer.Traits(), describeOperand)
		previous := steps[len(steps)-1]
		step.Chained = append(slices.Clone(previous.Chained), previous.Index)
		step.Inputs[0] = previous.Outputs[0]
		step.MACs -= producer.Traits().MACs
	}
	return append(steps, step)
}

// InvokeTimed is Invoke, and adds the run time of each of Steps to the element of times at the same index.
func (it *Interpreter) InvokeTimed(ctx context.Context, times []time.Duration) error {
	if stepCount := it.instance.StepCount(); len(times) != stepCount {
		return fmt.Errorf("times has length %d, expected one element for each of %d steps", len(times), stepCount)
	}
	return it.invoke(ctx, graph.Instrumentation{Durations: times, AfterNode: it.hooks.AfterNode})
}

// Observer is called after each operator of the invoked graph. An error aborts the invocation, which returns that error.
type Observer func(*Observation) error

// Observation is an operator that has just run. It and its tensors are valid only during the call. They are read-only,
// except that the observer may overwrite the data of an output that is not constant, which later operators then read.
type Observation struct {
	// Index is the operator's index in its subgraph.
	Index int
	Name  string
	// Inputs has nil for each omitted optional input.
	Inputs, Outputs []*Tensor
	// Requantization is how the operator converted accumulators to integer outputs, or nil.
	Requantization *pal.Requantization
}

// newObserverHook returns the function that calls the observer for a node. It builds every Observation in advance, so that
// an invocation does not allocate.
func (it *Interpreter) newObserverHook() func(scheduleIndex int) error {
	instance := it.instance
	newTensors := func(values []*graph.Value) []*Tensor {
		tensors := make([]*Tensor, len(values))
		for position, v := range values {
			if v != nil {
				tensors[position] = new(it.newTensor(describeValue(v), v))
			}
		}
		return tensors
	}
	observations := make([]Observation, len(instance.Nodes))
	for index, n := range instance.Nodes {
		observations[index] = Observation{Index: schema.Absent}
		if !n.IsInternal {
			observations[index] = Observation{Index: n.Location.Index, Name: n.Op.Name(), Inputs: newTensors(n.Inputs), Outputs: newTensors(n.Outputs)}
		}
	}
	return func(scheduleIndex int) error {
		observation := &observations[scheduleIndex]
		if observation.Index == schema.Absent {
			return nil
		}
		observation.Requantization = instance.Traits(scheduleIndex).Requantization
		return it.observer(observation)
	}
}
