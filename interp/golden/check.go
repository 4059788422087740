package golden

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// Options configures Check and Verify. The zero value checks every profile of a case with the default tolerances.
type Options struct {
	// Profiles restricts Verify to these numerics profiles.
	Profiles []string
	// Compile is passed to every compilation, for example to register custom operators.
	Compile []interp.Option
	// Tolerance replaces the static and the measured tolerance of floats. It is relative to the largest magnitude in one step of the expected tensor.
	Tolerance *float64
	// IntegerTolerance is the allowed absolute error of integers. If it is not 0, checksums are not checked.
	IntegerTolerance uint64
	// Strict turns Close into Failed, and Skipped into Errored.
	Strict bool
	// Progress is called by Verify after each case, from any goroutine.
	Progress func(done, total int)
	// AfterStep is called with the interpreter after the outputs of each step are checked. An error ends the check.
	AfterStep func(step int, it *interp.Interpreter) error
}

// Check runs the case and compares the results with expected: outputs on an optimized interpreter, and layers on an
// observed one. With layer dumps, it also runs each operator on its dumped inputs. If the results differ, it tries the
// other numerics profiles. The model must come from Compile.
func (c *Case) Check(ctx context.Context, model *interp.Model, expected *Expected, options Options) Result {
	bounds := propagateErrorBounds(model)
	checker := &checker{
		Case:        c,
		model:       model,
		expected:    expected,
		options:     options,
		errorBounds: bounds,
		sensitivity: newSensitivity(c, model, bounds, expected),
		failedStep:  noStep,
	}
	defer checker.sensitivity.close()
	result, err := checker.checkModel(ctx)
	if err == nil && result.Status != Passed {
		err = checker.findMatchingProfiles(ctx, &result)
	}
	if err != nil {
		result.Status = Errored
		result.Err = err
	}
	return result.applyStrictMode(options)
}

const noStep = -1

// checker compares the results of a model with one set of expected results.
type checker struct {
	*Case
	model    *interp.Model
	expected *Expected
	options  Options
	// errorBounds is indexed by tensor.
	errorBounds []errorBound
	sensitivity *sensitivity
	// stopsAtMismatch is set if only the status matters.
	stopsAtMismatch bool

	// failedStep is the first step that exceeded its measured tolerance after all trials, or noStep.
	failedStep int
	// maxMeasuredTolerance is the largest relative RMS tolerance that a passing tensor got from sensitivity.
	maxMeasuredTolerance float64
}

func (c *checker) checkModel(ctx context.Context) (Result, error) {
	result := Result{Profile: c.model.Numerics(), Status: Passed}
	if err := c.checkOutputs(ctx, &result); err != nil {
		return result, err
	}
	result.MeasuredTolerance = c.maxMeasuredTolerance
	if c.stopsAtMismatch && len(result.Outputs) > 0 {
		result.Status = Failed
		return result, nil
	}
	layerDifferences, err := c.checkLayers(ctx, &result)
	if err != nil {
		return result, err
	}
	if result.CheckedOutputCount+result.CheckedLayerCount == 0 {
		return result, errors.New("nothing to check: the expected results have no outputs and no layers")
	}
	result.CheckedValueCount, result.TotalValueCount = c.expected.countValues(c.Manifest.Steps)
	for _, difference := range append([]*Difference{result.FirstLayer}, result.Outputs...) {
		switch {
		case difference == nil:
		case !difference.Close:
			result.Status = Failed
		case result.Status == Passed:
			result.Status = Close
		}
	}
	isExternal := c.expected.externalResults != nil
	if c.stopsAtMismatch || len(c.expected.Tensors) == 0 || result.Status == Passed && !isExternal {
		return result, nil
	}
	hasFault, err := c.isolateOperators(ctx, layerDifferences, &result)
	if hasFault {
		result.Status = Failed
	}
	return result, err
}

func (c *Case) invokeStep(ctx context.Context, it *interp.Interpreter, step int) error {
	if err := cmp.Or(c.SetInputs(it, step), ctx.Err(), it.Invoke(ctx)); err != nil {
		return fmt.Errorf("step %d: %w", step, err)
	}
	return nil
}

// countSteps returns the number of steps that must run to check arrays, whose elements may be nil.
func (c *checker) countSteps(arrays []*npy.Array) (int, error) {
	stepCount := 0
	caseStepCount := c.Manifest.Steps
	for _, array := range arrays {
		if array == nil {
			continue
		}
		shape := array.Shape
		if len(shape) == 0 || shape[0] == 0 || caseStepCount > 0 && shape[0] > caseStepCount {
			return 0, fmt.Errorf("expected array %v%v does not start with an axis of up to %d steps", array.Type, shape, caseStepCount)
		}
		stepCount = max(stepCount, shape[0])
	}
	return stepCount, nil
}

func (c *checker) checkOutputs(ctx context.Context, result *Result) (err error) {
	model := c.model
	if result.StepCount, err = c.countSteps(c.expected.Outputs); err != nil || result.StepCount == 0 {
		return err
	}
	if len(c.expected.Outputs) != len(model.Outputs()) {
		return fmt.Errorf("the case has %d output files, but the model has %d outputs", len(c.expected.Outputs), len(model.Outputs()))
	}
	it, err := model.NewInterpreter()
	if err != nil {
		return err
	}
	defer it.Close()
	differences := make([]*Difference, it.NumOutputs())
	checksums := make([]uint32, it.NumOutputs())
	for step := range result.StepCount {
		if err := c.invokeStep(ctx, it, step); err != nil {
			return err
		}
		for position, expected := range c.expected.Outputs {
			if expected != nil && step == 0 {
				result.CheckedOutputCount++
			}
			output := it.Output(position)
			difference, err := c.compareTensor(ctx, output, expected, step)
			previousChecksum := checksums[position]
			checksums[position] = crc32.ChecksumIEEE(output.Bytes())
			if err == nil && difference == nil && step > 0 && checksums[position] != previousChecksum {
				difference, err = c.detectStaleStep(output, expected, step)
			}
			switch {
			case err != nil:
				return err
			case difference == nil:
			case differences[position] == nil:
				difference.Output = &position
				differences[position] = difference
			default:
				differences[position].merge(difference)
			}
		}
		if c.stopsAtMismatch && slices.ContainsFunc(differences, func(d *Difference) bool { return d != nil }) {
			break
		}
		if c.options.AfterStep != nil {
			if err := c.options.AfterStep(step, it); err != nil {
				return fmt.Errorf("step %d: %w", step, err)
			}
		}
	}
	result.Outputs = slices.DeleteFunc(differences, func(d *Difference) bool { return d == nil })
	return nil
}

// newLayerObserver returns an observer that calls visit for each numeric output of each operator.
func newLayerObserver(visit func(*interp.Observation, *interp.Tensor) error) interp.Observer {
	return func(observation *interp.Observation) error {
		for _, tensor := range observation.Outputs {
			if numbers.IsNumeric(tensor.Type()) {
				if err := visit(observation, tensor); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// checkLayers compares operator outputs with their dumps and checksums, and returns the differences by tensor index.
func (c *checker) checkLayers(ctx context.Context, result *Result) (map[int]*Difference, error) {
	checksums := c.expected.Checksums
	if c.options.IntegerTolerance > 0 {
		checksums = nil
	}
	unvisitedTensors := map[int]bool{}
	for index := range checksums {
		unvisitedTensors[index] = true
	}
	for index := range c.expected.Tensors {
		unvisitedTensors[index] = true
	}
	result.CheckedLayerCount = len(unvisitedTensors)
	stepCount, err := c.countSteps(slices.Collect(maps.Values(c.expected.Tensors)))
	if err != nil || result.CheckedLayerCount == 0 {
		return nil, err
	}
	step := 0
	differences := map[int]*Difference{}
	it, err := c.model.NewObservedInterpreter(newLayerObserver(func(_ *interp.Observation, tensor *interp.Tensor) error {
		index := tensor.Info().Index
		delete(unvisitedTensors, index)
		difference, err := c.compareTensor(ctx, tensor, c.expected.Tensors[index], step)
		if checksum, ok := checksums[index]; ok && difference == nil && step == 0 {
			difference = c.compareChecksum(tensor, checksum)
		}
		if difference == nil {
			return err
		}
		if result.FirstLayer == nil || result.FirstLayer.Close && !difference.Close {
			result.FirstLayer = new(*difference)
		}
		if differences[index] == nil {
			differences[index] = difference
		} else {
			differences[index].merge(difference)
		}
		return nil
	}))
	if err != nil {
		return nil, err
	}
	defer it.Close()
	for ; step < max(stepCount, 1) && (!c.stopsAtMismatch || result.FirstLayer == nil); step++ {
		if err := c.invokeStep(ctx, it, step); err != nil {
			return nil, err
		}
	}
	result.StepCount = max(result.StepCount, step)
	result.DifferingLayerCount = len(differences)
	if len(unvisitedTensors) > 0 {
		return nil, fmt.Errorf("the layer results include tensors %v, which no operator computes", slices.Sorted(maps.Keys(unvisitedTensors)))
	}
	return differences, nil
}

// convertToArray returns the values of tensor in the type that a case stores. The result may alias the tensor's memory.
func convertToArray(tensor *interp.Tensor) (array npy.Array, err error) {
	array = npy.Array{Type: tensor.Type(), Shape: tensor.Shape(), Data: tensor.Bytes()}
	if !isNumPyType(array.Type) {
		array.Type, array.Data, err = numbers.ExportTensor(tensor, false)
	}
	return array, err
}

// isNumPyType reports whether a .npy file stores values of type t without conversion.
func isNumPyType(t schema.Type) bool {
	return numbers.IsNumeric(t) && numbers.ExportType(t, false) == t
}
