package graph

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/interp/internal/arena"
	"github.com/tflrun/tflrun/schema"
)

// Limits bounds the resources of a model, as interp.Limits describes. A zero field takes its default.
type Limits struct {
	Memory                 int64
	Tensors, Rank, Nesting int
}

// ErrLimit is wrapped by every error about a model that exceeds its Limits.
var ErrLimit = errors.New("limit exceeded")

// limitError wraps ErrLimit, schema.ErrUnsupported and the embedded error, whose message it keeps.
type limitError struct{ error }

func (e limitError) Unwrap() []error { return []error{ErrLimit, schema.ErrUnsupported, e.error} }

func newLimitError(format string, args ...any) error { return limitError{fmt.Errorf(format, args...)} }

// countConstantBytes returns the total size of a model's constants.
func countConstantBytes(model *schema.Model) int64 {
	// A buffer that several tensors share counts once. Otherwise a small file could raise the default limit arbitrarily.
	isCounted := map[*byte]bool{}
	var total int64
	for _, subgraph := range model.Subgraphs {
		for _, t := range subgraph.Tensors {
			if len(t.Data) > 0 && !isCounted[&t.Data[0]] {
				isCounted[&t.Data[0]] = true
				total += int64(len(t.Data))
			}
		}
	}
	return total
}

func (l Limits) withDefaults(weightBytes int64) Limits {
	// Sums of sizes up to maxMemoryBytes cannot overflow, and a slice of that length can exist.
	const maxMemoryBytes = min(math.MaxInt/2, 1<<40)
	return Limits{
		Memory:  min(cmp.Or(l.Memory, 2<<30+16*weightBytes), maxMemoryBytes),
		Tensors: cmp.Or(l.Tensors, 1<<20),
		Rank:    cmp.Or(l.Rank, 16),
		Nesting: cmp.Or(l.Nesting, 32),
	}
}

// checkShape returns an error unless shape is valid, and a tensor of that shape and type is within the limits.
func (l Limits) checkShape(name string, elementType schema.Type, shape schema.Shape) error {
	// Formatting shape.String() rather than shape keeps shape from escaping to the heap during an invocation.
	switch {
	case len(shape) > l.Rank:
		return newLimitError("tensor %q has %d dimensions, over the limit of %d", name, len(shape), l.Rank)
	case !shape.Valid():
		return schema.Invalidf("tensor %q would have the impossible shape %v", name, shape.String())
	case int64(elementType.Bytes(shape.Elements())) > l.Memory:
		return newLimitError("tensor %q of shape %v exceeds the memory limit of %d bytes", name, shape.String(), l.Memory)
	}
	return nil
}

// bytesPerGraphElement estimates the compiler's memory for one tensor or operator.
const bytesPerGraphElement = 2 << 10

// checkElementCount returns an error unless a graph may have count tensors and operators.
func (l Limits) checkElementCount(count int) error {
	// A graph of up to exemptBytes is exempt, so that a small memory limit applies to tensors and weights only.
	const exemptBytes = 16 << 20
	switch {
	case count > l.Tensors:
		return newLimitError("the model has more tensors and operators than the limit of %d", l.Tensors)
	case int64(count) > max(l.Memory, exemptBytes)/bytesPerGraphElement:
		return newLimitError("%d tensors and operators exceed the memory limit of %d bytes", count, l.Memory)
	}
	return nil
}

// addGraphElements counts count more tensors or operators against the limits.
func (c *compilation) addGraphElements(count int) error {
	addedBytes := int64(count) * bytesPerGraphElement
	if err := cmp.Or(checkSystemMemory(int64(c.elementCount)*bytesPerGraphElement, addedBytes), checkProcessLimit(addedBytes)); err != nil {
		return err
	}
	c.elementCount += count
	return c.Limits.checkElementCount(c.elementCount)
}

// reserveMemory counts bytes, which the compiler is about to allocate, against the limits.
func (c *compilation) reserveMemory(bytes int64) error {
	if err := c.budget.reserve(bytes); err != nil {
		return err
	}
	return checkProcessLimit(bytes)
}

// memoryBudget counts bytes against Limits.Memory.
type memoryBudget struct{ usedBytes, limitBytes int64 }

func (b *memoryBudget) reserve(bytes int64) error {
	if bytes < 0 || bytes > b.limitBytes-b.usedBytes {
		return newLimitError("allocating %d bytes with %d bytes in use exceeds the memory limit of %d bytes", bytes, b.usedBytes, b.limitBytes)
	}
	if err := checkSystemMemory(b.usedBytes, bytes); err != nil {
		return err
	}
	b.usedBytes += bytes
	return nil
}

// checkSystemMemory returns an error if the operating system would not grant addedBytes more. It makes a system call
// only when the total crosses a multiple of 16 MiB.
func checkSystemMemory(usedBytes, addedBytes int64) error {
	const intervalBytes = 16 << 20
	if (usedBytes+addedBytes)/intervalBytes > usedBytes/intervalBytes && !arena.CanAllocate(addedBytes+intervalBytes) {
		return newLimitError("the operating system cannot provide %d more bytes: %w", addedBytes+intervalBytes, syscall.ENOMEM)
	}
	return nil
}

// checkProcessLimit returns an error if allocating bytes would exceed the limit of package memlimit.
func checkProcessLimit(bytes int64) error {
	if err := memlimit.Check(bytes); err != nil {
		return limitError{err}
	}
	return nil
}

// AllocateBuffer returns zeroed, cache-line-aligned memory whose pages are not yet resident. It returns an error that
// wraps ErrLimit if the operating system or the limit of package memlimit does not allow the allocation.
func AllocateBuffer(bytes int64) (buffer []byte, err error) {
	if err := checkSystemMemory(0, bytes); err != nil {
		return nil, err
	}
	if err := memlimit.Allocate(bytes, func() { buffer = memory.Reserve(int(bytes)) }); err != nil {
		return nil, limitError{err}
	}
	return buffer, nil
}

// allocatePopulatedBuffer is AllocateBuffer for a caller that will write all of the memory.
func allocatePopulatedBuffer(bytes int64) ([]byte, error) {
	buffer, err := AllocateBuffer(bytes)
	memory.Populate(buffer)
	return buffer, err
}
