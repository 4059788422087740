package graph

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"math"
	"reflect"
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// fingerprint is a hash of what a constant or a node is derived from. Weights are hashed by address, not by content.
type fingerprint uint64

// constantIdentity identifies the value of a constant in every subgraph of a model.
type constantIdentity struct {
	// origin does not depend on the input shapes, so a model has a bounded number of origins. value does.
	origin, value fingerprint
}

// extendFingerprint hashes numbers into f.
func (m *Module) extendFingerprint(f fingerprint, numbers ...int) fingerprint {
	for _, number := range numbers {
		f = m.combineFingerprints(f, fingerprint(number))
	}
	return f
}

func (m *Module) combineFingerprints(a, b fingerprint) fingerprint {
	return fingerprint(maphash.Comparable(m.hashSeed, [2]fingerprint{a, b}))
}

func (m *Module) fingerprintLocation(location Location) fingerprint {
	return m.extendFingerprint(0, location.Subgraph, location.Index)
}

// identifyStoredConstant returns the identity of the tensor t at location. The signatures of a model have separate tensors,
// which share the buffers of the file.
func (m *Module) identifyStoredConstant(t *schema.Tensor, location Location) constantIdentity {
	f := m.fingerprintLocation(location)
	if len(t.Data) > 0 && t.Sparsity == nil {
		f = m.extendFingerprint(fingerprint(uintptr(unsafe.Pointer(&t.Data[0]))), t.Shape...)
	}
	return constantIdentity{origin: f, value: f}
}

// identifyNode returns the identity of everything about n except the shapes of its operands that are not constant. A builtin
// operator on the same constants has the same identity in every subgraph, so that signatures share its packed weights.
func (m *Module) identifyNode(n *Node) constantIdentity {
	var identity constantIdentity
	description := make(nodeDescription, 0, 512)
	hasConstants := false
	for position, v := range n.Inputs {
		if position >= len(n.Op.Inputs) && (v == nil || v.storage != constantStorage) {
			continue // The operands that a fusion appends do not change the weights.
		}
		description = description.appendNumbers(intmath.FromBool(v != nil))
		if v != nil {
			description = binary.LittleEndian.AppendUint64(description, uint64(v.identity.origin))
			description = description.appendTensorFormat(m.hashSeed, v.Tensor)
			identity.value = m.combineFingerprints(identity.value, v.identity.value)
			hasConstants = hasConstants || v.storage == constantStorage
		}
	}
	for _, v := range n.Outputs[:min(len(n.Outputs), len(n.Op.Outputs))] {
		description = description.appendTensorFormat(m.hashSeed, &ops.Tensor{Tensor: v.Tensor.Tensor})
	}
	if !hasConstants || n.Op.Code == schema.OpCustom || len(n.Op.Intermediates) > 0 || len(n.Op.Subgraphs()) > 0 {
		description = description.appendNumbers(n.Location.Subgraph, n.Location.Index)
	}
	description = description.appendNumbers(int(n.Op.Code)).appendValue(reflect.ValueOf(n.Op.Options))
	identity.origin = fingerprint(maphash.Bytes(m.hashSeed, description))
	return identity
}

// nodeDescription is the input of a node's hash.
type nodeDescription []byte

func (d nodeDescription) appendNumbers(numbers ...int) nodeDescription {
	for _, number := range numbers {
		d = binary.AppendVarint(d, int64(number))
	}
	return d
}

// appendTensorFormat appends what gives the bytes of t their meaning, apart from its shape.
func (d nodeDescription) appendTensorFormat(seed maphash.Seed, t *ops.Tensor) nodeDescription {
	q := t.Quantization
	d = d.appendNumbers(int(t.Type), intmath.FromBool(t.IsFolded), intmath.FromBool(q != nil))
	if q == nil {
		return d
	}
	d = d.appendNumbers(q.Axis).appendHash(seed, schema.BytesOf(q.Scales)).appendHash(seed, schema.BytesOf(q.ZeroPoints))
	if q.Blocks != nil {
		d = d.appendNumbers(q.Blocks.Size, len(q.Blocks.Shape)).appendNumbers(q.Blocks.Shape...)
	}
	for _, parameters := range []*schema.Tensor{t.BlockScales, t.BlockZeroPoints} {
		if parameters != nil {
			d = d.appendNumbers(int(parameters.Type)).appendHash(seed, parameters.Data)
		}
	}
	return d
}

func (d nodeDescription) appendHash(seed maphash.Seed, data []byte) nodeDescription {
	return binary.LittleEndian.AppendUint64(d, maphash.Bytes(seed, data))
}

// appendValue appends an operator's options, or one of their fields. Formatting them all would take several times as long.
func (d nodeDescription) appendValue(v reflect.Value) nodeDescription {
	switch {
	case !v.IsValid():
		return d
	case v.Kind() == reflect.Pointer:
		return d.appendValue(v.Elem())
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			d = d.appendValue(v.Field(i))
		}
		return d
	case v.Kind() == reflect.Slice:
		d = d.appendNumbers(v.Len())
		for i := range v.Len() {
			d = d.appendValue(v.Index(i))
		}
		return d
	case v.Kind() == reflect.Bool:
		return d.appendNumbers(intmath.FromBool(v.Bool()))
	case v.CanInt():
		return binary.AppendVarint(d, v.Int())
	case v.CanFloat():
		return binary.AppendUvarint(d, math.Float64bits(v.Float()))
	case v.CanUint():
		return binary.AppendUvarint(d, v.Uint())
	}
	return fmt.Appendf(d, "%#v,", v)
}
