package interp_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// mutant is a model and its inputs, with structure-aware mutations that usually pass validation and reach the kernels.
type mutant struct {
	*rand.Rand
	model *schema.Model
	// inputs holds the bytes to repeat over each input.
	inputs [][]byte
}

var (
	boundarySizes  = []int{0, 1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 63, 64, 65, 129, 257, 1025, 1 << 16, 1 << 20, 1 << 30, math.MaxInt32}
	boundaryInts   = []int64{-1, -2, -3, -5, -128, 255, 32767, -32768, -1 << 30, math.MinInt32, math.MaxInt32 - 1, 1 << 32, math.MaxInt64, math.MinInt64}
	boundaryFloats = []float64{0, -1, 1, 0.5, 1. / 256, 1. / 32768, 1e-45, 1e-38, 1e-20, 1e-9, 255, 1e9, 1e20, 3e38, -3e38, math.Inf(1), math.NaN()}
)

func pickRandom[T any](m *mutant, choices []T) T { return choices[m.IntN(len(choices))] }

func (m *mutant) pickInteger() int64 {
	if m.IntN(3) == 0 {
		return pickRandom(m, boundaryInts)
	}
	return int64(pickRandom(m, boundarySizes))
}

func (m *mutant) mutate() {
	g := pickRandom(m, m.model.Subgraphs)
	if len(g.Operators) == 0 || len(g.Tensors) == 0 {
		return
	}
	op, t := pickRandom(m, g.Operators), pickRandom(m, g.Tensors)
	// Mutating all matching tensors keeps the operands consistent, and so passes more checks.
	targets := pickRandom(m, [][]*schema.Tensor{{t}, g.Tensors, g.Tensors})
	switch m.IntN(16) {
	case 0, 1, 2, 3:
		m.changeDimension(t, targets)
	case 4:
		m.changeRank(targets)
	case 5:
		m.changeType(t.Type, targets)
	case 6, 7, 8:
		m.changeOption(op)
	case 9, 10:
		m.changeQuantization(t)
	case 11, 12:
		m.changeValue(g, t)
	case 13:
		m.changeConstness(g, t)
	case 14:
		m.changeOperator(op)
	default:
		mutateTopology(m.model, m.Rand)
	}
}

func (m *mutant) changeDimension(t *schema.Tensor, targets []*schema.Tensor) {
	if len(t.Shape) == 0 {
		return
	}
	axis := m.IntN(len(t.Shape))
	previous, replacement, anyAxis := t.Shape[axis], pickRandom(m, boundarySizes), m.IntN(2) == 0
	for _, other := range targets {
		for i, size := range other.Shape {
			if size == previous && (i == axis || anyAxis) {
				other.Shape[i] = replacement
			}
		}
		resizeDataAndScales(other)
	}
}

func (m *mutant) changeRank(targets []*schema.Tensor) {
	position, added := m.IntN(5), pickRandom(m, []schema.Shape{nil, nil, {1}, {2}, {0}, {1, 2, 1, 2, 1, 2}})
	for _, t := range targets {
		if position := min(position, len(t.Shape)); added != nil {
			t.Shape = slices.Insert(t.Shape, position, added...)
		} else if position > 0 {
			t.Shape = slices.Delete(t.Shape, position-1, position)
		}
		resizeDataAndScales(t)
	}
}

func (m *mutant) changeType(previous schema.Type, targets []*schema.Tensor) {
	replacement := schema.Type(m.IntN(int(schema.Uint4) + 1))
	if m.IntN(2) == 0 {
		replacement = pickRandom(m, []schema.Type{schema.Int8, schema.Uint8, schema.Int16, schema.Int32, schema.Int64, schema.Float32})
	}
	for _, t := range targets {
		if t.Type == previous {
			t.Type = replacement
			resizeDataAndScales(t)
		}
	}
}

// resizeDataAndScales makes a tensor's data and scales consistent with its new shape or type. It drops oversized data.
func resizeDataAndScales(t *schema.Tensor) {
	const maxElementCount = 1 << 18
	t.ShapeSignature = nil
	if !t.Shape.Valid() || t.Shape.Elements() > maxElementCount {
		t.Data = nil
	} else if t.Data != nil && t.Sparsity == nil {
		t.Data = repeatToLength(t.Data, t.Type.Bytes(t.Shape.Elements()))
	}
	if q := t.Quantization; q != nil && len(q.Scales) > 1 {
		count := 1
		if q.Axis < len(t.Shape) && t.Shape[q.Axis] <= maxElementCount {
			count = max(1, t.Shape[q.Axis])
		}
		q.Scales, q.ZeroPoints = repeatToLength(q.Scales, count), repeatToLength(q.ZeroPoints, count)
	}
}

func repeatToLength[T any](pattern []T, length int) []T {
	result := make([]T, length)
	for filledCount := copy(result, pattern); filledCount > 0 && filledCount < length; filledCount *= 2 {
		copy(result[filledCount:], result[:filledCount])
	}
	return result
}

func (m *mutant) changeOption(op *schema.Operator) {
	if len(op.CustomOptions) > 0 {
		op.CustomOptions = slices.Clone(op.CustomOptions)
		op.CustomOptions[m.IntN(len(op.CustomOptions))] = byte(m.pickInteger())
	}
	if op.Options != nil {
		m.changeField(reflect.ValueOf(op.Options).Elem())
	}
}

func (m *mutant) changeField(v reflect.Value) {
	kind := v.Kind()
	switch {
	case !v.CanSet():
	case kind == reflect.Struct && v.NumField() > 0:
		m.changeField(v.Field(m.IntN(v.NumField())))
	case kind == reflect.Slice:
		if length := m.IntN(v.Len() + 2); length < v.Len() && m.IntN(2) == 0 {
			m.changeField(v.Index(length))
		} else {
			resized := reflect.MakeSlice(v.Type(), length, length)
			reflect.Copy(resized, v)
			v.Set(resized)
		}
	case kind == reflect.Bool:
		v.SetBool(!v.Bool())
	case v.CanInt():
		v.SetInt(int64(int32(m.pickInteger())))
	case v.CanUint():
		v.SetUint(m.Uint64N(10))
	case v.CanFloat():
		v.SetFloat(pickRandom(m, boundaryFloats))
	}
}

func (m *mutant) changeQuantization(t *schema.Tensor) {
	qmin, qmax, isInteger := t.Type.Range()
	q := t.Quantization
	choice := m.IntN(8)
	switch {
	case !isInteger:
	case q == nil:
		t.Quantization = &schema.Quantization{Scales: []float32{0.5}, ZeroPoints: []int64{0}}
	case choice == 0:
		t.Quantization = nil
	case q.Blocks != nil:
		m.changeField(reflect.ValueOf(q.Blocks).Elem())
	case choice == 1:
		q.Axis, q.Scales = m.IntN(len(t.Shape)+1), repeatToLength(q.Scales, 2)
		resizeDataAndScales(t)
	case choice == 2:
		q.Scales, q.ZeroPoints = q.Scales[:1], q.ZeroPoints[:1]
	case choice < 5:
		q.ZeroPoints = repeatToLength([]int64{pickRandom(m, []int64{qmin, qmax, 0, 1})}, len(q.ZeroPoints))
	default:
		q.Scales = slices.Clone(q.Scales)
		q.Scales[m.IntN(len(q.Scales))] = float32(pickRandom(m, boundaryFloats))
	}
}

// changeValue changes one element, or all, of a constant or an input.
func (m *mutant) changeValue(g *schema.Subgraph, t *schema.Tensor) {
	data := &t.Data
	if input := slices.Index(g.Inputs, slices.Index(g.Tensors, t)); input >= 0 && input < len(m.inputs) {
		data = &m.inputs[input]
	}
	size := min(max(t.Type.Size(), 1), 8)
	if len(*data) < size {
		return
	}
	bits := uint64(m.pickInteger())
	if t.Type == schema.Float32 {
		bits = uint64(math.Float32bits(float32(pickRandom(m, boundaryFloats))))
	}
	element := binary.LittleEndian.AppendUint64(nil, bits)[:size]
	if m.IntN(4) == 0 {
		*data = repeatToLength(element, len(*data))
		return
	}
	*data = slices.Clone(*data)
	copy((*data)[m.IntN(len(*data)/size)*size:], element)
}

// changeConstness turns a constant into an input, or an input into a constant.
func (m *mutant) changeConstness(g *schema.Subgraph, t *schema.Tensor) {
	if g != m.model.Subgraphs[0] || len(m.inputs) != len(g.Inputs) {
		return
	}
	m.model.Signatures = nil
	index := slices.Index(g.Tensors, t)
	if position := slices.Index(g.Inputs, index); position >= 0 {
		t.Data = m.inputs[position]
		g.Inputs, m.inputs = slices.Delete(g.Inputs, position, position+1), slices.Delete(m.inputs, position, position+1)
		resizeDataAndScales(t)
	} else if t.Data != nil {
		g.Inputs, m.inputs = append(g.Inputs, index), append(m.inputs, t.Data)
		t.Data, t.Sparsity = nil, nil
	}
}

// changeOperator gives the operands to another builtin, or omits one of them.
func (m *mutant) changeOperator(op *schema.Operator) {
	if len(op.Inputs) > 0 && m.IntN(3) == 0 {
		op.Inputs[m.IntN(len(op.Inputs))] = schema.Absent
		return
	}
	others := slices.DeleteFunc(slices.Clone(ops.All()), func(o *ops.Operator) bool {
		return o.Inputs > len(op.Inputs) || o.OptionalInputs != ops.Variadic && o.Inputs+o.OptionalInputs < len(op.Inputs)
	})
	if len(others) == 0 {
		return
	}
	other := pickRandom(m, others)
	op.Code, op.CustomName = other.Code, other.CustomName
	if options := op.Code.NewOptions(); reflect.TypeOf(options) != reflect.TypeOf(op.Options) {
		op.Options = options
	}
}
