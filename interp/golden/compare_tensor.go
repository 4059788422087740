package golden

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// tensorPair is one step of a tensor that tflrun computed, and of its stored counterpart.
type tensorPair struct {
	tensor *interp.Tensor
	step   int
	// computed is dequantized if stored is.
	computed, stored npy.Array
	// external describes the file of another runtime that stored came from. It is nil for the results in a case.
	external *inputs.Result
	// isTruncated reports that stored has only the first elements. The data of both arrays then ends with those.
	isTruncated bool
}

// newTensorPair returns nil if storedSteps is nil or has no such step.
func (e *Expected) newTensorPair(tensor *interp.Tensor, storedSteps *npy.Array, step int) (*tensorPair, error) {
	if storedSteps == nil || step >= storedSteps.Shape[0] {
		return nil, nil
	}
	pair := &tensorPair{tensor: tensor, step: step, stored: storedSteps.At(step), external: e.externalResults[storedSteps]}
	var err error
	pair.computed, err = convertToArray(tensor)
	if pair.external == nil || err != nil {
		return pair, err
	}
	if pair.external.Real {
		pair.computed.Type, pair.computed.Data, err = numbers.ExportTensor(tensor, true)
	}
	elementCount := pair.external.ElementCounts[step]
	if err == nil && elementCount < pair.stored.Shape.Elements() && slices.Equal(pair.computed.Shape, pair.stored.Shape) {
		pair.isTruncated = true
		pair.computed.Data = pair.computed.Data[:pair.computed.Type.Bytes(elementCount)]
		pair.stored.Data = pair.stored.Data[:pair.stored.Type.Bytes(elementCount)]
	}
	return pair, err
}

// newTolerances returns the tolerances of a pair whose floats may differ by floatRelative before they are printed.
func (p *tensorPair) newTolerances(floatRelative float64) tolerances {
	allowed := tolerances{floatRelative: floatRelative, ignoreFloatType: p.external != nil}
	if p.external != nil && (p.external.Text || p.external.Real) {
		allowed.floatRelative = max(floatRelative, textTolerance)
		allowed.getPrintError = p.external.GetPrintError
	}
	if p.isTruncated {
		// The largest magnitude may be in the part that was not printed.
		if array, err := convertToArray(p.tensor); err == nil && !p.external.Real {
			allowed.minMagnitude = findMaxMagnitude(numbers.NewList(array.Type, array.Data), 0)
		}
	}
	return allowed
}

// compare returns nil if the pair agrees within the allowed tolerances.
func (p *tensorPair) compare(model *interp.Model, allowed tolerances) *Difference {
	difference := compareArrays(p.computed, p.stored, allowed, p.external != nil)
	if difference != nil {
		difference.setLocation(model, p.tensor, p.step)
	}
	return difference
}

// compareTensor compares tensor with one step of storedSteps. It returns nil if they agree, or if storedSteps is nil or
// has no such step.
func (c *checker) compareTensor(ctx context.Context, tensor *interp.Tensor, storedSteps *npy.Array, step int) (*Difference, error) {
	pair, err := c.expected.newTensorPair(tensor, storedSteps, step)
	if pair == nil || err != nil {
		return nil, err
	}
	bound := c.errorBounds[tensor.Info().Index]
	allowed := pair.newTolerances(bound.relativeTolerance)
	allowed.integerAbsolute = c.options.IntegerTolerance
	if c.options.Tolerance != nil {
		allowed.floatRelative = *c.options.Tolerance
		allowed.getPrintError = nil
	}
	difference := pair.compare(c.model, allowed)
	switch {
	case difference == nil || difference.Reason != "":
	case bound.afterInexactQuantize:
		difference.Close = c.isClose(float64(difference.MaxError), pair.stored, tensor.Quantization())
	case bound.isMeasurable() && c.options.Tolerance == nil:
		return c.compareWithMeasuredTolerance(ctx, pair, allowed)
	}
	return difference, nil
}

// compareWithMeasuredTolerance compares a pair of floats that exceeds the static tolerance in allowed. It adds trials
// to the sensitivity measurement until the pair agrees or none is left.
func (c *checker) compareWithMeasuredTolerance(ctx context.Context, pair *tensorPair, allowed tolerances) (*Difference, error) {
	index := pair.tensor.Info().Index
	full, err := convertToArray(pair.tensor)
	if err != nil {
		return nil, err
	}
	fullValues := numbers.NewList(full.Type, full.Data)
	_, magnitude := measureDeviation(fullValues, fullValues, nil)
	computedValues := numbers.NewList(pair.computed.Type, pair.computed.Data)
	measured, _ := measureDeviation(numbers.NewList(pair.stored.Type, pair.stored.Data), computedValues, allowed.getPrintError)
	staticTolerance := max(allowed.floatRelative, floatTolerance)
	for {
		trials := c.sensitivity.getTolerance(index, pair.step)
		if c.failedStep != noStep && c.failedStep != pair.step {
			// The verdict is known, so the other steps cost no more trials, and get the tolerance of the one that failed.
			overall := trials.overall.combine(c.sensitivity.getTolerance(index, c.failedStep).overall, math.Max)
			trials = measuredTolerance{overall: overall, quantization: overall}
		}
		allowed.getAbsoluteTolerance = trials.newValueTolerances(allowed.floatRelative*magnitude.maxError, magnitude.maxError)
		difference := pair.compare(c.model, allowed)
		// The statistics have tolerances only for the entire tensor.
		if difference == nil && !pair.isTruncated {
			tolerance := trials.overall.combine(magnitude, func(value, unit float64) float64 { return max(value, staticTolerance) * unit })
			if reason := measured.describeExcess(tolerance); reason != "" {
				allowed.getAbsoluteTolerance = nil
				difference = pair.compare(c.model, allowed)
				difference.Reason = reason
			}
		}
		if difference == nil {
			c.maxMeasuredTolerance = max(c.maxMeasuredTolerance, trials.overall.rmsError)
			return nil, nil
		}
		if c.failedStep != noStep {
			return difference, nil
		}
		hasTrial, err := c.sensitivity.addTrial(ctx, pair.step)
		if err != nil {
			return nil, err
		}
		if !hasTrial {
			c.failedStep = pair.step
			return difference, nil
		}
	}
}

// detectStaleStep checks an output that is within its measured tolerance, and that tflrun computed differently in the
// previous step. Similar inputs can give outputs within that tolerance of each other, but not with identical bits.
func (c *checker) detectStaleStep(output *interp.Tensor, storedSteps *npy.Array, step int) (*Difference, error) {
	bound := c.errorBounds[output.Info().Index]
	if !bound.isMeasurable() || c.options.Tolerance != nil {
		return nil, nil
	}
	pair, err := c.expected.newTensorPair(output, storedSteps, step)
	if pair == nil || err != nil || pair.external != nil && pair.external.Text || !bytes.Equal(pair.stored.Data, storedSteps.At(step-1).Data) {
		return nil, err
	}
	difference := pair.compare(c.model, pair.newTolerances(bound.relativeTolerance))
	if difference != nil {
		difference.Reason = fmt.Sprintf("the values are stale: they repeat step %d exactly", step-1)
	}
	return difference, nil
}

// isClose reports whether maxError is within closeTolerance of stored. An explicit tolerance in Options disables it.
func (c *checker) isClose(maxError float64, stored npy.Array, quantization *schema.Quantization) bool {
	values := numbers.NewList(stored.Type, stored.Data)
	switch {
	case values.IsFloat():
		return c.options.Tolerance == nil && maxError <= closeTolerance*findMaxMagnitude(values, 0)
	case quantization != nil && len(quantization.ZeroPoints) == 1:
		zeroPoint := float64(quantization.ZeroPoints[0])
		return c.options.IntegerTolerance == 0 && maxError <= max(1, closeTolerance*findMaxMagnitude(values, zeroPoint))
	}
	return false
}

// compareChecksum returns nil if the CRC-32 of tensor equals stored.
func (c *checker) compareChecksum(tensor *interp.Tensor, stored uint32) *Difference {
	computed := crc32.ChecksumIEEE(tensor.Bytes())
	if computed == stored {
		return nil
	}
	actual, expected := orderActualFirst(computed, stored, c.expected.externalResults != nil)
	difference := &Difference{
		StepCount: 1,
		Reason:    fmt.Sprintf("the CRC-32 differs: actual %08x, expected %08x", actual, expected),
		Close:     c.errorBounds[tensor.Info().Index].afterInexactQuantize,
	}
	difference.setLocation(c.model, tensor, 0)
	return difference
}

// setLocation fills in the step, the tensor, and the operator that produces the tensor.
func (d *Difference) setLocation(model *interp.Model, tensor *interp.Tensor, step int) {
	operators := getEntryGraph(model).Operators
	d.Tensor = tensor.Info().Index
	d.Name = tensor.Name()
	d.Step = step
	d.Operator = slices.IndexFunc(operators, func(op *schema.Operator) bool { return slices.Contains(op.Outputs, d.Tensor) })
	if d.Operator >= 0 {
		d.OperatorName = cmp.Or(operators[d.Operator].CustomName, operators[d.Operator].Code.String())
	}
}
