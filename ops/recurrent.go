package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// recurrentNode is a node whose inputs, other than the first and its states, are weights known at Prepare.
type recurrentNode struct {
	*Node
	// operands is Inputs with the Data of all weights filled in.
	operands []*Tensor
	// cacheable is false if some weights are computed at run time, in which case they may change between Prepares.
	cacheable bool
	// asymmetric selects asymmetric quantization of the inputs of hybrid matrix multiplications.
	asymmetric bool
}

// newRecurrentNode takes every input as weights, except the first and those at stateIndices.
func newRecurrentNode(n *Node, asymmetric bool, stateIndices ...int) (*recurrentNode, error) {
	var weightIndices []int
	for i, t := range n.Inputs {
		isState := slices.Contains(stateIndices, i)
		if isState && (t == nil || !t.Variable) {
			return nil, schema.Invalidf("input %d holds the state, so it must be a variable tensor", i)
		}
		if !isState && i > 0 {
			weightIndices = append(weightIndices, i)
		}
	}
	return newRecurrentNodeWithWeights(n, asymmetric, weightIndices...)
}

func newRecurrentNodeWithWeights(n *Node, asymmetric bool, weightIndices ...int) (*recurrentNode, error) {
	r := &recurrentNode{Node: n, operands: slices.Clone(n.Inputs), cacheable: true, asymmetric: asymmetric}
	for _, i := range weightIndices {
		t := n.Inputs[i]
		if t == nil || t.IsConstant() {
			continue
		}
		data, err := n.Value(i)
		if err != nil {
			return nil, err
		}
		snapshot := *t
		snapshot.Data = memory.Aligned(len(data))
		copy(snapshot.Data, data)
		r.operands[i], r.cacheable = &snapshot, false
	}
	return r, nil
}

// checkOperand returns an error unless t is present, is not empty, and has one of types and the given shape.
func checkOperand(t *Tensor, role string, types TypeSet, shape ...int) error {
	switch {
	case t == nil:
		return schema.Invalidf("the tensor for the %s is missing", role)
	case !slices.Equal(t.Shape, shape):
		return schema.Invalidf("tensor %q, the %s, has the shape %v, but needs %v", t.Name, role, t.Shape, schema.Shape(shape))
	case t.Elements() == 0:
		return schema.Invalidf("tensor %q, the %s, is empty", t.Name, role)
	}
	return t.WantType(types)
}

// checkState is checkOperand for a state tensor, whose shape may be any with batchSize*width elements.
func checkState(t *Tensor, typ schema.Type, batchSize, width int) error {
	if t.Elements()%width != 0 || t.Elements()/width != batchSize {
		return schema.Invalidf("state %q has the shape %v, but needs %d values for each of %d sequences", t.Name, t.Shape, width, batchSize)
	}
	return t.WantType(1 << typ)
}

// floatWeightTypes holds the weight types for float inputs. Old converters marked int8 weights as uint8.
const floatWeightTypes = Float32 | Int8 | Uint8

// dequantizeWeights returns the float32 values of a tensor of floatWeightTypes.
func dequantizeWeights(t *Tensor) ([]float32, error) {
	if t.Type == schema.Float32 {
		return schema.View[float32](t.Data), nil
	}
	scale, err := getSymmetricScale(t)
	values := make([]float32, len(t.Data))
	for i, w := range t.Data {
		values[i] = float32(int8(w)) * scale
	}
	return values, err
}

// newFloatActivation returns the Map of a recurrent operator's activation.
func newFloatActivation(n *Node, activation schema.Activation) (*elementwise.Map, error) {
	if activation == schema.ActivationTanh {
		return elementwise.Select(n.ISA).NewFunction(pal.FnTanh, schema.Float32), nil
	}
	interval, err := getActivationInterval(activation)
	return elementwise.Select(n.ISA).NewClamp(interval, schema.Float32), err
}

// sequenceShape is the geometry of a recurrent operator's input, whose rows have depth values.
type sequenceShape struct {
	batchSize, stepCount, inputSize int
	timeMajor                       bool
}

// parseSequenceShape reads the shape of input, which must have the given rank. Rank 2 is a single time step.
func parseSequenceShape(input *Tensor, rank int, timeMajor bool) (sequenceShape, error) {
	if err := input.CheckRank(rank); err != nil {
		return sequenceShape{}, err
	}
	shape := input.Shape
	switch {
	case rank == 2:
		return sequenceShape{batchSize: shape[0], stepCount: 1, inputSize: shape[1], timeMajor: true}, nil
	case timeMajor:
		return sequenceShape{stepCount: shape[0], batchSize: shape[1], inputSize: shape[2], timeMajor: true}, nil
	default:
		return sequenceShape{batchSize: shape[0], stepCount: shape[1], inputSize: shape[2]}, nil
	}
}

func (s *sequenceShape) rowCount() int { return s.batchSize * s.stepCount }

// getRowIndex returns the row of the input and the output for one time step of sequence b.
func (s *sequenceShape) getRowIndex(step, b int) int {
	if s.timeMajor {
		return step*s.batchSize + b
	}
	return b*s.stepCount + step
}

// setOutputShape gives the output the shape of the input, with width as its last dimension. It reports whether the output
// has any elements.
func (r *recurrentNode) setOutputShape(width int) (bool, error) {
	input, output := r.Inputs[0], r.Outputs[0]
	err := cmp.Or(checkSameType(input, output), r.SetShape(0, append(slices.Clone(input.Shape[:input.Rank()-1]), width)))
	return err == nil && output.Elements() > 0, err
}

// reserveRows reserves scratch memory for rowCount rows of width elements, followed by paddingCount elements.
func (r *recurrentNode) reserveRows(rowCount, width, paddingCount, elementBytes int) Region {
	if !(schema.Shape{rowCount + 1, max(width, paddingCount), elementBytes}).Valid() {
		return r.ReserveScratch(-1)
	}
	return r.ReserveScratch((rowCount*width + paddingCount) * elementBytes)
}

// timeStepCanceler checks every 64 time steps. A long time step also notices cancellation in its Jobs.
var timeStepCanceler = loopCanceler{emptyJob: Job{ItemCount: 1, Task: runEmptyTask}, interval: 64}
