package golden

import (
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// loadStep copies one step of array into tensor, which must have its type and shape.
func loadStep(tensor *interp.Tensor, array *npy.Array, step int) error {
	values := array.At(step)
	if array.Type == schema.String {
		return tensor.SetStrings(values.Strings())
	}
	copy(tensor.Bytes(), values.Data)
	return nil
}

// storeStep copies tensor into one step of array, which must have its type and shape.
func storeStep(array *npy.Array, step int, tensor *interp.Tensor) error {
	if array.Type != schema.String {
		copy(array.At(step).Data, tensor.Bytes())
		return nil
	}
	values, err := tensor.Strings()
	if err == nil {
		err = array.SetStrings(step*len(values), values)
	}
	if err != nil {
		return fmt.Errorf("tensor %q: %w", tensor.Name(), err)
	}
	return nil
}

// appendStringStep is appendStep for strings. Their width is known only at the last step, so the file is written then.
func (r *recorder) appendStringStep(recorded *recordedTensor, tensor *interp.Tensor) error {
	if r.step == 0 {
		recorded.info = tensor.Info()
		recorded.info.Shape = slices.Clone(tensor.Shape())
		recorded.strings = &npy.Array{Type: schema.String, Shape: prependStepAxis(r.Manifest.Steps, tensor.Shape())}
	}
	if err := storeStep(recorded.strings, r.step, tensor); err != nil || r.step < r.Manifest.Steps-1 {
		return err
	}
	recorded.file = r.destination.createFile(formatArrayFileName(recorded.prefix, recorded.fileIndex))
	return npy.Write(recorded.file, recorded.strings)
}

// compareStrings compares two string arrays of one shape, and returns nil if they are equal.
func compareStrings(computed, stored npy.Array, isStoredUnderTest bool) *Difference {
	actual, expected := orderActualFirst(computed.Strings(), stored.Strings(), isStoredUnderTest)
	for i := range actual {
		if actual[i] != expected[i] {
			coordinates := schema.Shape(unravelIndex(computed.Shape, i))
			return &Difference{StepCount: 1, Reason: fmt.Sprintf("the string at %v differs: actual %.200q, expected %.200q", coordinates, actual[i], expected[i])}
		}
	}
	return nil
}
