// Package layerwise runs a graph a few operators at a time on a set of samples, so that the graph can be built as it runs.
package layerwise

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/extract"
	"github.com/tflrun/tflrun/schema"
)

// Value is the content of a tensor in one sample. It is immutable.
type Value struct {
	Shape schema.Shape
	Data  []byte
	// Strings holds the elements of a string tensor, whose bytes are valid only in one interpreter.
	Strings []string
}

// CopyValue returns the current content of t.
func CopyValue(t *interp.Tensor) Value {
	value := Value{Shape: append(schema.Shape{}, t.Shape()...)}
	if t.Type() == schema.String {
		value.Strings, _ = t.Strings() // Only another type is an error.
	} else {
		value.Data = bytes.Clone(t.Bytes())
	}
	return value
}

// SetInputs writes values to the inputs of an interpreter, and resizes them if necessary. A float32 value is quantized
// for a quantized input. types holds the type of each value.
func SetInputs(interpreter *interp.Interpreter, values []Value, types []schema.Type) error {
	shapes := make([]schema.Shape, len(values))
	isResized := false
	for position, value := range values {
		shapes[position] = value.Shape
		isResized = isResized || !slices.Equal(value.Shape, interpreter.Input(position).Shape())
	}
	if isResized {
		if err := interpreter.Resize(shapes...); err != nil {
			return err
		}
	}
	for position, value := range values {
		input := interpreter.Input(position)
		var err error
		switch {
		case value.Strings != nil:
			err = input.SetStrings(value.Strings)
		case input.Type() == types[position]:
			copy(input.Bytes(), value.Data)
		default:
			_, err = input.SetFloats(schema.View[float32](value.Data))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Runner holds the live tensors of a graph for each sample.
type Runner struct {
	// Model supplies the subgraphs that operators call.
	Model       *schema.Model
	Options     []interp.Option
	SampleCount int
	WorkerCount int
	// Values maps a tensor index to its value in each sample. A tensor that depends only on constants has one value.
	Values map[int][]Value
}

// Run runs consecutive operators of graph, whose other inputs are constant or in r.Values. It stores those of their outputs
// for which isLive returns true.
func (r *Runner) Run(ctx context.Context, graph *schema.Subgraph, operators []*schema.Operator, isLive func(tensor int) bool) error {
	folded := &schema.Subgraph{Tensors: slices.Clone(graph.Tensors)}
	var segment []*schema.Operator
	var outputs []int
	for _, op := range operators {
		r.foldConstantInputs(folded, op)
		if len(extract.FindInputPositions(folded, op)) == 0 {
			// The outputs are the same for all samples.
			if err := r.runSegment(ctx, folded, []*schema.Operator{op}, op.Outputs); err != nil {
				return err
			}
			continue
		}
		segment = append(segment, op)
		for _, index := range op.Outputs {
			if isLive(index) {
				outputs = append(outputs, index)
			}
		}
	}
	if len(outputs) == 0 {
		return nil
	}
	return r.runSegment(ctx, folded, segment, outputs)
}

// foldConstantInputs replaces each input of op that has one value for all samples by a constant tensor of graph.
func (r *Runner) foldConstantInputs(graph *schema.Subgraph, op *schema.Operator) {
	for _, index := range op.Inputs {
		if values := r.Values[index]; len(values) == 1 && values[0].Strings == nil {
			constant := *graph.Tensors[index]
			constant.Shape, constant.ShapeSignature = values[0].Shape, nil
			constant.Data = values[0].Data
			if constant.Data == nil {
				constant.Data = []byte{}
			}
			graph.Tensors[index] = &constant
		}
	}
}

// runSegment runs operators as one model, so that only the tensors in outputs leave the cache.
func (r *Runner) runSegment(ctx context.Context, graph *schema.Subgraph, operators []*schema.Operator, outputs []int) error {
	inputs := extract.FindSegmentInputs(graph, operators)
	shapes := map[int]schema.Shape{}
	for _, index := range inputs {
		if values := r.Values[index]; len(values) > 0 {
			shapes[index] = values[0].Shape
		}
	}
	model, err := interp.CompileModel(extract.BuildSegment(r.Model, graph, operators, outputs, shapes), r.Options...)
	if err != nil {
		return err
	}
	sampleCount := r.SampleCount
	if len(inputs) == 0 {
		sampleCount = 1
	}
	if err := memlimit.Check(int64(sampleCount) * model.ArenaBytes()); err != nil {
		return err
	}
	var types []schema.Type
	for _, index := range inputs {
		t := graph.Tensors[index]
		types = append(types, t.Type)
		if len(r.Values[index]) == 0 {
			// No operator writes the tensor, which then holds zeros.
			r.Values[index] = slices.Repeat([]Value{{Shape: t.Shape}}, sampleCount)
		}
	}
	for _, index := range outputs {
		r.Values[index] = make([]Value, sampleCount)
	}
	return RunSamples(model, r.WorkerCount, sampleCount, model.NewInterpreter, func(interpreter *interp.Interpreter, sample int) error {
		values := make([]Value, len(inputs))
		for position, index := range inputs {
			values[position] = r.Values[index][sample%len(r.Values[index])]
		}
		if err := SetInputs(interpreter, values, types); err != nil {
			return err
		}
		if err := interpreter.Invoke(ctx); err != nil {
			return err
		}
		for position, index := range outputs {
			r.Values[index][sample] = CopyValue(interpreter.Output(position))
		}
		return nil
	})
}

// Release frees the tensors for which isLive returns false.
func (r *Runner) Release(isLive func(tensor int) bool) {
	maps.DeleteFunc(r.Values, func(tensor int, _ []Value) bool { return !isLive(tensor) })
}

// RunSamples calls visit for each sample with an interpreter of model from newInterpreter. It uses up to workerCount
// interpreters concurrently, as far as the memory allows. With one, the samples run in order.
func RunSamples(
	model *interp.Model, workerCount, sampleCount int,
	newInterpreter func() (*interp.Interpreter, error), visit func(interpreter *interp.Interpreter, sample int) error,
) error {
	config := parallel.Config{MaxWorkers: workerCount, SampleCount: sampleCount, WorkerBytes: model.ArenaBytes()}
	interpreters := make([]*interp.Interpreter, config.CountWorkers())
	for i := range interpreters {
		interpreter, err := newInterpreter()
		if err != nil {
			return err
		}
		defer interpreter.Close()
		interpreters[i] = interpreter
	}
	return parallel.ForEach(len(interpreters), sampleCount, func(worker, sample int) error { return visit(interpreters[worker], sample) })
}
