package quantize

import (
	"fmt"
	"io"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
)

// Data is the calibration data of one signature. It can be used once.
type Data struct {
	model       *interp.Model
	sampleCount int
	// memory is zero for the data of FromFunc, whose samples belong to the caller.
	memory inputs.MemoryUsage
	// next returns io.EOF after the last sample.
	next func() (sample, error)
}

// sample is one set of model inputs.
type sample struct {
	index int
	file  string
	fill  func(*interp.Interpreter) error
}

// FromFiles streams the samples of set. model is the float model, compiled for the signature that set belongs to.
func FromFiles(model *interp.Model, set *inputs.Set) Data {
	next := func() (sample, error) {
		step, err := set.Next()
		if err != nil {
			return sample{}, err
		}
		return sample{index: step.Index, file: step.File, fill: step.Fill}, nil
	}
	return Data{model: model, sampleCount: set.Len(), memory: set.MemoryUsage(), next: next}
}

// FromFunc is like FromFiles for data in memory. fill writes the sample with the given index to an interpreter's
// inputs. It may be called more than once per sample, and from several goroutines concurrently.
func FromFunc(model *interp.Model, sampleCount int, fill func(index int, it *interp.Interpreter) error) Data {
	nextIndex := 0
	next := func() (sample, error) {
		if nextIndex >= sampleCount {
			return sample{}, io.EOF
		}
		index := nextIndex
		nextIndex++
		return sample{index: index, fill: func(it *interp.Interpreter) error { return fill(index, it) }}, nil
	}
	return Data{model: model, sampleCount: sampleCount, next: next}
}

// String names the sample by its index and file.
func (s sample) String() string {
	if s.file != "" {
		return fmt.Sprintf("calibration sample %d (%s)", s.index, s.file)
	}
	return fmt.Sprintf("calibration sample %d", s.index)
}

// wrapError adds the sample's index and file to err, unless err is nil.
func (s sample) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%v: %w", s, err)
}
