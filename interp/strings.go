package interp

import (
	"fmt"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// Strings returns a copy of the elements of a string tensor, in row-major order. They may hold any bytes, not only UTF-8.
// Read an output before setting the next inputs, since it may refer to their strings.
func (t *Tensor) Strings() ([]string, error) {
	handles, err := t.getStringHandles()
	if err != nil {
		return nil, err
	}
	values := make([]string, len(handles))
	// Elements that repeat one string share its copy.
	copies := map[ops.StringHandle]string{}
	for i, handle := range handles {
		if _, ok := copies[handle]; !ok {
			copies[handle] = string(t.executor.ReadString(handle))
		}
		values[i] = copies[handle]
	}
	return values, nil
}

// SetStrings copies one value for each element into a string tensor. The strings count against Limits.Memory.
func (t *Tensor) SetStrings(values []string) error {
	handles, err := t.getStringHandles()
	switch {
	case err != nil:
		return err
	case t.isConstant:
		return fmt.Errorf("tensor %q is a constant", t.Name())
	case len(values) != len(handles):
		return fmt.Errorf("tensor %q of shape %v takes %d strings, not %d", t.Name(), t.Shape(), len(handles), len(values))
	}
	return t.executor.SetStrings(t.location, handles, values)
}

func (t *Tensor) getStringHandles() ([]ops.StringHandle, error) {
	if t.Type() != schema.String {
		return nil, fmt.Errorf("tensor %q is %v, not string", t.Name(), t.Type())
	}
	return schema.View[ops.StringHandle](t.Bytes()), nil
}

// stringStorage locates the bytes that the handles of a string tensor refer to.
type stringStorage struct {
	executor *graph.Executor
	location graph.Location
}
