package equalize

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/interp/internal/constants"
	"github.com/tflrun/tflrun/schema"
)

// MetadataName is the metadata entry that records the factors. For each group it holds two varints, the subgraph and the
// group's first tensor in the float model, and then one byte per channel: the factor's exponent.
const MetadataName = "tflrun_equalization"

// exponentsPerOctave is the number of exponents from one power of two to the next.
const exponentsPerOctave = 8

// Scaling multiplies channel c of a group by 2^(Exponents[c]/8).
type Scaling struct {
	Group     *Group
	Exponents []uint8
}

func computeFactors(exponents []uint8) []float32 {
	factors := make([]float32, len(exponents))
	for channel, exponent := range exponents {
		factors[channel] = float32(math.Exp2(float64(exponent) / exponentsPerOctave))
	}
	return factors
}

// Apply returns a rescaled copy of model with the same operator and tensor indices, and a metadata entry for Reapply.
func Apply(ctx context.Context, model *schema.Model, scalings []Scaling) (*schema.Model, error) {
	equalized := *model
	equalized.Subgraphs = slices.Clone(model.Subgraphs)
	editors := map[int]*editor{}
	var record []byte
	for _, s := range scalings {
		group := s.Group
		record = binary.AppendUvarint(record, uint64(group.subgraph))
		record = binary.AppendUvarint(record, uint64(group.Tensors[0]))
		record = append(record, s.Exponents...)
		if editors[group.subgraph] == nil {
			editors[group.subgraph] = newEditor(model.Subgraphs[group.subgraph])
			equalized.Subgraphs[group.subgraph] = editors[group.subgraph].graph
		}
		if err := editors[group.subgraph].applyScaling(ctx, s); err != nil {
			return nil, err
		}
	}
	equalized.Metadata = slices.DeleteFunc(slices.Clone(model.Metadata), isRecord)
	equalized.Metadata = append(equalized.Metadata, schema.Metadata{Name: MetadataName, Data: record})
	return &equalized, nil
}

func isRecord(entry schema.Metadata) bool { return entry.Name == MetadataName }

func findRecord(model *schema.Model) []byte {
	if index := slices.IndexFunc(model.Metadata, isRecord); index >= 0 {
		return model.Metadata[index].Data
	}
	return nil
}

// Reapply returns floatModel with the equalization that was applied to it before it became quantized, so that their
// intermediate tensors are comparable. It returns floatModel itself if there was none.
func Reapply(ctx context.Context, floatModel, quantized *schema.Model) (*schema.Model, error) {
	record := findRecord(quantized)
	if len(record) == 0 || bytes.Equal(record, findRecord(floatModel)) {
		return floatModel, nil
	}
	groups := map[[2]uint64]*Group{}
	for subgraph := range floatModel.Subgraphs {
		for _, group := range FindGroups(floatModel, subgraph) {
			groups[[2]uint64{uint64(subgraph), uint64(group.Tensors[0])}] = group
		}
	}
	var scalings []Scaling
	for reader := bytes.NewBuffer(record); reader.Len() > 0; {
		subgraph, subgraphErr := binary.ReadUvarint(reader)
		tensor, tensorErr := binary.ReadUvarint(reader)
		key := [2]uint64{subgraph, tensor}
		group := groups[key]
		if subgraphErr != nil || tensorErr != nil || group == nil || reader.Len() < group.channelCount {
			return nil, fmt.Errorf("metadata %s of the quantized model does not match tensor %d of the float model", MetadataName, tensor)
		}
		delete(groups, key)
		scalings = append(scalings, Scaling{Group: group, Exponents: reader.Next(group.channelCount)})
	}
	return Apply(ctx, floatModel, scalings)
}

// editor rescales the constants in a copy of a graph.
type editor struct {
	graph     *schema.Subgraph
	constants map[int]*constants.Constant
	// readerCounts counts the uses of each tensor, and copies holds the values of the tensors that are already rescaled.
	readerCounts map[int]int
	copies       map[int][]float32
}

func newEditor(source *schema.Subgraph) *editor {
	graph := *source
	graph.Tensors, graph.Operators = slices.Clone(source.Tensors), slices.Clone(source.Operators)
	e := &editor{graph: &graph, constants: constants.Find(source), readerCounts: map[int]int{}, copies: map[int][]float32{}}
	for _, index := range graph.Outputs {
		e.readerCounts[index]++
	}
	for i, op := range graph.Operators {
		clone := *op
		clone.Inputs = slices.Clone(op.Inputs)
		graph.Operators[i] = &clone
		for _, index := range op.Inputs {
			e.readerCounts[index]++
		}
	}
	return e
}

func (e *editor) applyScaling(ctx context.Context, s Scaling) error {
	factors := computeFactors(s.Exponents)
	for _, l := range s.Group.producers {
		if err := e.scaleConstant(ctx, l.index, weightsPosition, l.output, factors); err != nil {
			return err
		}
		if l.hasBias() {
			if err := e.scaleConstant(ctx, l.index, biasPosition, channelMap{1, l.output.count}, factors); err != nil {
				return err
			}
		}
	}
	for channel, factor := range factors {
		factors[channel] = 1 / factor
	}
	for _, l := range s.Group.consumers {
		if err := e.scaleConstant(ctx, l.index, weightsPosition, l.input, factors); err != nil {
			return err
		}
	}
	return nil
}

// scaleConstant multiplies an input of an operator by factors. A constant that is expanded or shared becomes a new tensor.
func (e *editor) scaleConstant(ctx context.Context, operator, position int, channels channelMap, factors []float32) error {
	index := &e.graph.Operators[operator].Inputs[position]
	if e.copies[*index] == nil {
		source := e.constants[*index]
		values, err := source.LoadValues(ctx)
		if err != nil {
			return err
		}
		values = slices.Clone(values)
		t := *e.graph.Tensors[*index]
		t.Type, t.Data, t.Sparsity = schema.Float32, schema.BytesOf(values), nil
		if e.readerCounts[*index]--; e.readerCounts[*index] > 0 || len(source.Expansion) > 0 {
			t.Name = fmt.Sprintf("%s_%d", t.Name, operator)
			*index = len(e.graph.Tensors)
			e.graph.Tensors = append(e.graph.Tensors, nil)
		}
		e.graph.Tensors[*index] = &t
		e.copies[*index] = values
	}
	channels.forEachRun(e.copies[*index], func(run []float32, channel int) {
		for i := range run {
			run[i] *= factors[channel]
		}
	})
	return nil
}
