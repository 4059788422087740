package golden

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// maxInputBytes limits the total size of the inputs of a new case, which are held in memory.
const maxInputBytes = 1 << 30

// NewCase creates a case from the content of a .tflite file, the model compiled from it, and all samples of set.
func NewCase(ctx context.Context, file []byte, model *interp.Model, set *inputs.Set) (*Case, error) {
	return newCase(ctx, file, model, set, 0)
}

// RandomCase creates a case with the seeded random inputs of inputs.Random. If includeEdgeValues is set, the last steps
// (at most four, and at most half of stepCount) instead hold all minimum values, all maximum values, all zeros, and a
// random mix of minimum and maximum.
func RandomCase(ctx context.Context, file []byte, model *interp.Model, stepCount int, seed uint64, includeEdgeValues bool) (*Case, error) {
	set, err := inputs.Random(model, stepCount, seed)
	if err != nil {
		return nil, err
	}
	defer set.Close()
	edgeStepCount := 0
	if includeEdgeValues {
		edgeStepCount = min(stepCount/2, int(edgePatternCount))
	}
	c, err := newCase(ctx, file, model, set, edgeStepCount)
	if err != nil {
		return nil, err
	}
	c.Manifest.Seed = &seed
	return c, nil
}

// newCase is NewCase, but replaces the last edgeStepCount samples with edge patterns.
func newCase(ctx context.Context, file []byte, model *interp.Model, set *inputs.Set, edgeStepCount int) (*Case, error) {
	stepCount := set.Len()
	if err := checkStepCount(stepCount); err != nil {
		return nil, err
	}
	c := &Case{Model: file, Manifest: Manifest{Steps: stepCount, EdgeSteps: edgeStepCount, Feedback: model.Feedback()}}
	for _, signature := range model.Schema().Signatures {
		if signature.Subgraph == model.Subgraph() && signature.Subgraph != 0 {
			c.Manifest.Signature = signature.Key
		}
	}
	it, err := model.NewInterpreter()
	if err != nil {
		return nil, err
	}
	defer it.Close()
	tensors := listInputs(it)
	firstEdgeStep := stepCount - edgeStepCount
	for step := range stepCount {
		sample, err := set.Next()
		if err == nil {
			err = sample.Fill(it)
		}
		if err == nil && step >= firstEdgeStep {
			err = edgePattern(step - firstEdgeStep).fillTensors(tensors)
		}
		if err == nil {
			err = c.storeInputs(step, tensors)
		}
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return nil, err
		}
	}
	if err := c.captureInitializer(model, it); err != nil {
		return nil, err
	}
	return c, nil
}

// storeInputs copies tensors into one step of c.Inputs. Step 0 allocates the arrays and determines their shapes.
func (c *Case) storeInputs(step int, tensors []*interp.Tensor) error {
	if step == 0 {
		if err := c.allocateInputs(tensors); err != nil {
			return err
		}
	}
	for i, tensor := range tensors {
		if tensor.Info().HasFeedback && step > 0 {
			continue
		}
		destination := c.Inputs[i].At(step)
		if !slices.Equal(destination.Shape, tensor.Shape()) {
			return fmt.Errorf("input %q has shape %v at step 0 and %v at step %d; all steps of a case must have the same shape",
				tensor.Name(), destination.Shape, tensor.Shape(), step)
		}
		if err := storeStep(c.Inputs[i], step, tensor); err != nil {
			return err
		}
	}
	return nil
}

func (c *Case) allocateInputs(tensors []*interp.Tensor) error {
	var totalBytes int64
	for _, tensor := range tensors {
		if tensor.Type() == schema.String { // storeStep allocates the data.
			c.Inputs = append(c.Inputs, &npy.Array{Type: schema.String, Shape: prependStepAxis(c.Manifest.Steps, tensor.Shape())})
			continue
		}
		if !isNumPyType(tensor.Type()) {
			return schema.Unsupportedf("input %q has type %v, which a case cannot store", tensor.Name(), tensor.Type())
		}
		stepCount := c.countInputSteps(tensor.Info().HasFeedback)
		arrayBytes := int64(len(tensor.Bytes())) * int64(stepCount)
		totalBytes += arrayBytes
		if totalBytes > maxInputBytes {
			return fmt.Errorf("the inputs of %d steps exceed %d MiB; use fewer steps", c.Manifest.Steps, maxInputBytes>>20)
		}
		if err := memlimit.Check(arrayBytes); err != nil {
			return fmt.Errorf("%d steps of input %q: %w", c.Manifest.Steps, tensor.Name(), err)
		}
		alignedData := schema.BytesOf(make([]uint64, (arrayBytes+7)/8))[:arrayBytes]
		c.Inputs = append(c.Inputs, &npy.Array{Type: tensor.Type(), Shape: prependStepAxis(stepCount, tensor.Shape()), Data: alignedData})
	}
	return nil
}

func prependStepAxis(stepCount int, shape schema.Shape) schema.Shape {
	return append(schema.Shape{stepCount}, shape...)
}

// edgePattern is an input pattern that exposes bugs in saturation and in zero-point handling.
type edgePattern int

const (
	allMin edgePattern = iota
	allMax
	allZero
	mixedMinMax
	edgePatternCount
)

// fillTensors replaces the random values in tensors with the pattern. The minimum and maximum are the bounds of the
// range that inputs.Random samples from; quantization saturates them to the range of the tensor's type.
func (p edgePattern) fillTensors(tensors []*interp.Tensor) error {
	for _, tensor := range tensors {
		elementType := tensor.Type()
		var minValue, maxValue float32
		switch {
		case tensor.Info().HasFeedback, elementType == schema.String, elementType == schema.Complex64 || elementType == schema.Complex128:
			continue
		case isInteger(elementType) && (tensor.Quantization() != nil || elementType.Size() == 1):
			minValue, maxValue = -math.MaxFloat32, math.MaxFloat32
		case isInteger(elementType) || elementType == schema.Bool:
			minValue, maxValue = 0, 1
		default:
			minValue, maxValue = -1, 1
		}
		values := make([]float32, tensor.Shape().Elements())
		randomValues := numbers.NewList(elementType, tensor.Bytes())
		for i := range values {
			switch {
			case p == allMax || p == mixedMinMax && extractRandomBit(randomValues, i):
				values[i] = maxValue
			case p != allZero:
				values[i] = minValue
			}
		}
		if _, err := tensor.SetFloats(values); err != nil {
			return err
		}
	}
	return nil
}

// extractRandomBit derives an unbiased bit from a uniform random value: the sign of a float, or the LSB of an integer.
func extractRandomBit(randomValues numbers.List, index int) bool {
	if randomValues.IsFloat() {
		return randomValues.Float(index) >= 0
	}
	return randomValues.Integer(index)&1 == 1
}
