package inputs

import (
	"fmt"
	"slices"
)

// An input that interp.WithFeedback binds needs no file. If it has one, that holds its initial value. Otherwise its stream
// is nil, and so is its value in each Sample.

// listUnboundInputs returns the indices of the inputs that unnamedCount files without a name are for: all that have no
// file yet if there are enough files, and otherwise those among them that have no feedback.
func (b *binder) listUnboundInputs(unnamedCount int) []int {
	var indices []int
	for index, sources := range b.sources {
		if len(sources) == 0 {
			indices = append(indices, index)
		}
	}
	if unnamedCount >= len(indices) {
		return indices
	}
	return slices.DeleteFunc(indices, func(index int) bool { return b.specs[index].hasFeedback })
}

// addInitialValue creates the stream and the binding of an input with feedback.
func (s *Set) addInitialValue(spec *tensorSpec, sources []source) error {
	binding := Binding{Input: spec.names[0]}
	var stream valueStream
	if len(sources) > 0 {
		if sampleCount := countSamples(sources); sampleCount != 1 {
			return fmt.Errorf("%s has %d samples, but %v has feedback and takes only an initial value", sources[0].name, sampleCount, spec)
		}
		binding.Files = []string{sources[0].name}
		stream = &fileStream{sources: sources}
		s.memory.addInput(sources)
	}
	s.bindings = append(s.bindings, binding)
	s.streams = append(s.streams, stream)
	return nil
}
