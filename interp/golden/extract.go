package golden

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/extract"
	"github.com/tflrun/tflrun/schema"
)

// operatorCase is the case of a single-operator model. Its inputs are those that the operator receives in the source model.
type operatorCase struct {
	Case
	sourceModel *schema.Model
	sourceGraph *schema.Subgraph
	op          *schema.Operator
	// inputPositions lists the positions in op.Inputs that become inputs of the single-operator model.
	inputPositions []int
	// outputShapes holds the shapes of the outputs at step 0.
	outputShapes []schema.Shape
}

// selectOperatorCases creates the single-operator cases that the options request.
func (r *recorder) selectOperatorCases() (err error) {
	indices := slices.Clone(r.ExtractOperators)
	if r.ExtractAll {
		for index := range getEntryGraph(r.model).Operators {
			indices = append(indices, index)
		}
	}
	r.operatorCases = map[int]*operatorCase{}
	for _, index := range indices {
		r.operatorCases[index], err = newOperatorCase(r.Case, r.model, index)
		if err := r.skipOnError(index, err); err != nil {
			return err
		}
	}
	return nil
}

// skipOnError handles an error in extracting an operator. It returns err if the options list the operator or memory
// is exhausted. Otherwise it drops the operator's case and adds a note.
func (r *recorder) skipOnError(index int, err error) error {
	if err == nil || slices.Contains(r.ExtractOperators, index) || errors.Is(err, memlimit.ErrExceeded) {
		return err
	}
	delete(r.operatorCases, index)
	r.notes = append(r.notes, err.Error())
	return nil
}

// captureOperatorInputs passes an observation to the operator's case, if it has one.
func (r *recorder) captureOperatorInputs(observation *interp.Observation) error {
	c, ok := r.operatorCases[observation.Index]
	if !ok {
		return nil
	}
	if err := c.captureInputs(observation, r.step); err != nil {
		return r.skipOnError(observation.Index, fmt.Errorf("operator %d (%v) cannot be extracted: %w", observation.Index, c.op.Code, err))
	}
	return nil
}

// writeOperatorCases records each single-operator case in the directory operator_INDEX.
func (r *recorder) writeOperatorCases(ctx context.Context) error {
	options := r.Recording
	options.Layers = false
	options.ExtractOperators = nil
	options.ExtractAll = false
	options.Progress = nil
	for _, index := range slices.Sorted(maps.Keys(r.operatorCases)) {
		// The notes of the source case already include the operator's deviations.
		err := r.operatorCases[index].writeCase(ctx, r.destination.joinPath(fmt.Sprint("operator_", index)), options, &RecordResult{})
		if err != nil {
			return fmt.Errorf("extracted operator %d: %w", index, err)
		}
	}
	return nil
}

func newOperatorCase(source *Case, model *interp.Model, operatorIndex int) (*operatorCase, error) {
	graph := getEntryGraph(model)
	if operatorIndex < 0 || operatorIndex >= len(graph.Operators) {
		return nil, fmt.Errorf("the model has no operator %d: its %d operators are numbered from 0", operatorIndex, len(graph.Operators))
	}
	op := graph.Operators[operatorIndex]
	if extract.SharesState(graph, op) {
		return nil, fmt.Errorf("operator %d (%v) cannot be extracted, because it shares state with other operators", operatorIndex, op.Code)
	}
	return &operatorCase{
		Case:           Case{Manifest: Manifest{Steps: source.Manifest.Steps, ResetState: source.Manifest.ResetState}},
		sourceModel:    model.Schema(),
		sourceGraph:    graph,
		op:             op,
		inputPositions: extract.FindInputPositions(graph, op),
	}, nil
}

// captureInputs stores the operator's inputs for one step. At step 0 it also builds the model.
func (c *operatorCase) captureInputs(observation *interp.Observation, step int) (err error) {
	inputs := make([]*interp.Tensor, len(c.inputPositions))
	for i, position := range c.inputPositions {
		inputs[i] = observation.Inputs[position]
	}
	if step == 0 {
		if c.Model, err = c.buildModel(slices.Concat(inputs, observation.Outputs)).Marshal(); err != nil {
			return err
		}
	}
	for position, output := range observation.Outputs {
		if step == 0 {
			c.outputShapes = append(c.outputShapes, slices.Clone(output.Shape()))
		} else if !slices.Equal(output.Shape(), c.outputShapes[position]) {
			return fmt.Errorf("output %q has shape %v at step 0 and %v at step %d", output.Name(), c.outputShapes[position], output.Shape(), step)
		}
	}
	return c.storeInputs(step, inputs)
}

// buildModel returns the single-operator model, which declares the run-time shapes of tensors.
func (c *operatorCase) buildModel(tensors []*interp.Tensor) *schema.Model {
	shapes := map[int]schema.Shape{}
	for _, tensor := range tensors {
		shapes[tensor.Info().Index] = tensor.Shape()
	}
	return extract.BuildModel(c.sourceModel, c.sourceGraph, c.op, shapes)
}
