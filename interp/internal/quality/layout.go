// Package quality measures the error of a model's outputs against a reference, for each output and for each of its
// channel groups, so that large values cannot hide the loss of small ones. The quantizer and the comparison share it.
package quality

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

const (
	// maxPartCount limits the concatenated parts of an output. More suggest time steps, not different quantities.
	maxPartCount = 64
	// maxChannelCount limits the channels that are measured separately. More suggest an embedding, where some
	// dimensions are unused.
	maxChannelCount = 32
)

// Layout assigns the elements of one output to groups. It is immutable.
type Layout struct {
	groups []groupInfo
	// labels holds a group index for each element, and repeats for a larger batch. It is nil if there is one group.
	labels []uint8
	// isByChannel is set if the groups are the indices of the last axis, not the inputs of a CONCATENATION.
	isByChannel bool
	// isProbability is set if the entire output comes from LOGISTIC or SOFTMAX.
	isProbability bool
}

type groupInfo struct {
	Origin
	isProbability bool
}

// Origin identifies a group in the model that was passed to NewLayouts.
type Origin struct {
	// Name describes the group, such as "input 1 of operator 9 (CONCATENATION)" or "channel 2". It is empty for an
	// entire output.
	Name string
	// Concatenation is the index of the operator that joins the group with others, and Tensor the index of the
	// operand that holds the group. Both are schema.Absent for a channel or an entire output.
	Concatenation, Tensor int
}

// NewLayouts returns a layout for each output of model.
func NewLayouts(model *interp.Model) ([]*Layout, error) {
	operators, err := model.Operators()
	if err != nil {
		return nil, err
	}
	t := &tracer{graph: model.Schema().Subgraphs[model.Subgraph()], producers: map[int]interp.Operator{}}
	for _, op := range operators {
		if op.Subgraph == model.Subgraph() && op.Index != schema.Absent {
			for _, output := range op.Outputs {
				t.producers[output.Index] = op
			}
		}
	}
	var layouts []*Layout
	for _, output := range model.Outputs() {
		layouts = append(layouts, t.buildLayout(output))
	}
	return layouts, nil
}

// tracer follows an output backward through the operators that only move or convert its elements.
type tracer struct {
	graph     *schema.Subgraph
	producers map[int]interp.Operator
	// groups holds the parts of the current output that were found so far.
	groups []groupInfo
}

func (t *tracer) buildLayout(output interp.TensorInfo) *Layout {
	t.groups = nil
	labels := t.labelElements(output, entireOutput)
	if len(t.groups) > 1 && len(t.groups) <= maxPartCount {
		isProbability := !slices.ContainsFunc(t.groups, func(group groupInfo) bool { return !group.isProbability })
		return &Layout{groups: t.groups, labels: labels, isProbability: isProbability}
	}
	isProbability := len(t.groups) == 1 && t.groups[0].isProbability
	rank := len(output.Shape)
	if isProbability || rank == 0 || output.Shape[rank-1] < 2 || output.Shape[rank-1] > maxChannelCount {
		return &Layout{groups: []groupInfo{{Origin: entireOutput, isProbability: isProbability}}, isProbability: isProbability}
	}
	layout := &Layout{isByChannel: true}
	for channel := range output.Shape[rank-1] {
		origin := Origin{Name: fmt.Sprintf("channel %d", channel), Concatenation: schema.Absent, Tensor: schema.Absent}
		layout.groups = append(layout.groups, groupInfo{Origin: origin})
		layout.labels = append(layout.labels, uint8(channel))
	}
	return layout
}

// labelElements returns the group index of each element of tensor, and appends the groups to t.groups. If tensor is one
// group, its origin is origin, and the result is nil.
func (t *tracer) labelElements(tensor interp.TensorInfo, origin Origin) []uint8 {
	producer, hasProducer := t.producers[tensor.Index]
	code := schema.OpCustom
	if hasProducer && !tensor.Dynamic && len(t.groups) <= maxPartCount {
		code = t.graph.Operators[producer.Index].Code
	}
	switch code {
	case schema.OpQuantize, schema.OpDequantize, schema.OpCast, schema.OpReshape, schema.OpSqueeze, schema.OpExpandDims:
		return t.labelElements(producer.Inputs[0], origin)
	case schema.OpTranspose:
		if permutation := t.readPermutation(producer); permutation != nil {
			return transposeLabels(t.labelElements(producer.Inputs[0], origin), producer.Inputs[0].Shape, permutation)
		}
	case schema.OpConcatenation:
		return t.concatenateLabels(producer)
	}
	t.groups = append(t.groups, groupInfo{Origin: origin, isProbability: code == schema.OpLogistic || code == schema.OpSoftmax})
	return nil
}

func (t *tracer) concatenateLabels(op interp.Operator) []uint8 {
	shape := op.Outputs[0].Shape
	axis := 0
	if options, ok := t.graph.Operators[op.Index].Options.(*schema.ConcatenationOptions); ok && len(shape) > 0 {
		axis = (options.Axis + len(shape)) % len(shape)
	}
	rowCount := max(1, shape[:axis].Elements())
	labels := make([]uint8, shape.Elements())
	offset := 0
	for position, input := range op.Inputs {
		name := fmt.Sprintf("input %d of operator %d (CONCATENATION)", position, op.Index)
		inputLabels := t.labelElements(input, Origin{Name: name, Concatenation: op.Index, Tensor: input.Index})
		if len(t.groups) > maxPartCount {
			return nil
		}
		if inputLabels == nil {
			inputLabels = slices.Repeat([]uint8{uint8(len(t.groups) - 1)}, input.Shape.Elements())
		}
		width := len(inputLabels) / rowCount
		for row := range rowCount {
			copy(labels[row*(len(labels)/rowCount)+offset:], inputLabels[row*width:][:width])
		}
		offset += width
	}
	return labels
}

// readPermutation returns the non-negative axes of a TRANSPOSE, or nil if they are computed.
func (t *tracer) readPermutation(op interp.Operator) (permutation []int) {
	tensor := t.graph.Tensors[op.Inputs[1].Index]
	if tensor.Data == nil {
		return nil
	}
	axes, err := numbers.ReadConstant(tensor)
	for i := 0; err == nil && i < axes.Len(); i++ {
		permutation = append(permutation, (int(axes.Float(i))+axes.Len())%axes.Len())
	}
	return permutation
}

// transposeLabels permutes the axes of labels, which has the given shape or is nil.
func transposeLabels(labels []uint8, shape schema.Shape, permutation []int) []uint8 {
	if labels == nil {
		return nil
	}
	transposed := make([]uint8, len(labels))
	for i := range transposed {
		remainder, source := i, 0
		for _, axis := range slices.Backward(permutation) {
			source += remainder % shape[axis] * shape[axis+1:].Elements()
			remainder /= shape[axis]
		}
		transposed[i] = labels[source]
	}
	return transposed
}
