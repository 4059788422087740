package bench

import (
	"bytes"
	"slices"
	"time"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
)

// inputSnapshot restores the disposable inputs that an interpreter's invocations overwrite.
type inputSnapshot struct {
	inputs []savedInput
	// isFiltered is set once the inputs that an invocation does not overwrite have been removed from inputs.
	isFiltered bool
}

type savedInput struct{ tensor, content []byte }

func snapshotInputs(it *interp.Interpreter) (*inputSnapshot, error) {
	s := &inputSnapshot{}
	for i := range it.NumInputs() {
		if it.Input(i).Info().HasFeedback {
			continue
		}
		tensor := it.Input(i).Bytes()
		if err := memlimit.Check(int64(len(tensor))); err != nil {
			return nil, err
		}
		s.inputs = append(s.inputs, savedInput{tensor: tensor, content: bytes.Clone(tensor)})
	}
	return s, nil
}

// restore must be called after each invocation.
func (s *inputSnapshot) restore() {
	if !s.isFiltered {
		s.inputs = slices.DeleteFunc(s.inputs, func(input savedInput) bool { return bytes.Equal(input.tensor, input.content) })
		s.isFiltered = true
	}
	// Go copies larger blocks with non-temporal stores, so the next run would start from main memory.
	const maxCachedCopyBytes = 256 << 10
	for _, input := range s.inputs {
		for offset := 0; offset < len(input.content); offset += maxCachedCopyBytes {
			copy(input.tensor[offset:], input.content[offset:min(offset+maxCachedCopyBytes, len(input.content))])
		}
	}
}

// measureRestoreTime returns the minimum time of restore in microseconds.
func (s *inputSnapshot) measureRestoreTime() float64 {
	const sampleCount, batchSize = 5, 64
	times := make([]time.Duration, sampleCount)
	for i := range times {
		start := time.Now()
		for range batchSize {
			s.restore()
		}
		times[i] = max(time.Since(start)-measureClock().overhead, 0)
	}
	return Microseconds(slices.Min(times)) / batchSize
}
