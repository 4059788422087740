package graph

import (
	"slices"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/interp/internal/arena"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

type constantKey struct {
	location Location
	isSparse bool
}

// newValue returns a value without data for the tensor at index.
func (b *builder) newValue(index int) (*Value, error) {
	t := &ops.Tensor{Tensor: *b.source.Tensors[index]}
	t.Data = nil
	t.Sparsity = nil
	if t.Variable && t.Type == schema.String {
		return nil, schema.Unsupportedf("the variable string tensor %q is not supported", t.Name)
	}
	if q := t.Quantization; q != nil && q.Blocks != nil {
		t.BlockScales = b.getAlignedTensor(q.Blocks.Scales)
		t.BlockZeroPoints = b.getAlignedTensor(q.Blocks.ZeroPoints)
	}
	return &Value{Tensor: t, Location: Location{b.subgraph, index}}, b.addGraphElements(1)
}

// getAlignedTensor returns a copy of the tensor at index whose data is aligned for its type, or nil for schema.Absent.
func (b *builder) getAlignedTensor(index int) *schema.Tensor {
	if index == schema.Absent {
		return nil
	}
	t := *b.source.Tensors[index]
	t.Data = arena.EnsureAligned(t.Data, getAlignment(t.Type))
	return &t
}

// getAlignment returns the alignment in bytes that elements of type t need.
func getAlignment(t schema.Type) int { return min(max(t.Size(), 1), arena.MinAlignment) }

func (b *builder) newInputValue(index int, port ops.Port) (*Value, error) {
	v, err := b.newValue(index)
	if err != nil {
		return nil, err
	}
	if port.Dynamic {
		v.storage = dynamicStorage
		return v, nil
	}
	v.Shape = slices.Clone(port.Shape)
	v.storage = inputStorage
	v.StorageBytes = v.Bytes()
	return v, b.Limits.checkShape(v.Name, v.Type, v.Shape)
}

// readTensor returns the value that the tensor at index has at the current operator. A sparse constant is densified
// unless keepSparse is set.
func (b *builder) readTensor(index int, keepSparse bool) (*Value, error) {
	if v := b.currentValues[index]; v != nil {
		return v, nil
	}
	source := b.source.Tensors[index]
	key := constantKey{location: Location{b.subgraph, index}, isSparse: keepSparse && source.Sparsity != nil}
	if source.Data == nil && !source.Variable {
		b.readBeforeWrite[index] = true
	}
	if v := b.constants[key]; v != nil {
		return new(*v), nil // Memory planning writes to the Value, so programs do not share it.
	}
	v, err := b.newValue(index)
	if err != nil {
		return nil, err
	}
	if v.Type.Bits() == 0 {
		v.storage = dynamicStorage // Its consumers are reported as unsupported.
		return v, nil
	}
	if err := b.Limits.checkShape(v.Name, v.Type, v.Shape); err != nil {
		return nil, err
	}
	v.StorageBytes = v.Bytes()
	if v.Variable {
		v.storage = variableStorage
		b.currentValues[index] = v
		return v, nil
	}
	if err := b.loadConstant(v, source); err != nil {
		return nil, err
	}
	if v.Sparsity != nil && !keepSparse {
		if v, err = b.densifyConstant(v); err != nil {
			return nil, err
		}
	}
	if !key.isSparse {
		b.currentValues[index] = v
	}
	if v.storage == constantStorage {
		b.constants[key] = new(*v)
	}
	return v, nil
}

// loadConstant gives v the data of source. A tensor that has no data, and that no operator writes, holds zeros.
func (b *builder) loadConstant(v *Value, source *schema.Tensor) error {
	data := source.Data
	switch {
	case data == nil:
		if err := b.reserveMemory(int64(v.StorageBytes)); err != nil {
			return err
		}
		data = memory.Aligned(v.StorageBytes)
	case v.Type == schema.String:
		var err error
		if data, err = b.loadStringHandles(v, source); err != nil {
			return err
		}
	case !arena.IsAligned(data, getAlignment(v.Type)):
		if err := b.reserveMemory(int64(len(data))); err != nil {
			return err
		}
		data = arena.EnsureAligned(data, getAlignment(v.Type))
	}
	if source.Data != nil {
		v.Sparsity = source.Sparsity
	}
	v.setConstant(data, b.identifyStoredConstant(source, v.Location))
	return nil
}

func (v *Value) setConstant(data []byte, identity constantIdentity) {
	if data == nil {
		data = []byte{}
	}
	v.storage = constantStorage
	v.Data = data
	v.StorageBytes = len(data)
	v.identity = identity
}

// densifyConstant expands a sparse constant, so that DENSIFY is the only kernel that handles sparse tensors.
func (b *builder) densifyConstant(sparse *Value) (*Value, error) {
	op := &schema.Operator{Code: schema.OpDensify}
	definition := b.lookupOperator(op)
	if definition == nil {
		return nil, schema.Unsupportedf("sparse tensor %q needs the DENSIFY operator", sparse.Name)
	}
	dense, err := b.newValue(sparse.Location.Index)
	if err != nil {
		return nil, err
	}
	return dense, b.addNode(&Node{
		Location:   Location{b.subgraph, schema.Absent},
		Op:         op,
		Definition: definition,
		Inputs:     []*Value{sparse},
		Outputs:    []*Value{dense},
		IsInternal: true,
	})
}
