package ops

import (
	"math"
	"math/bits"
	"math/rand/v2"

	"github.com/tflrun/tflrun/schema"
)

// Where lists the coordinates of the elements that are not zero.
var Where = &Operator{
	Code: schema.OpWhere, Inputs: 1, Outputs: 1, Types: Bool | Float32 | Int8 | Uint8 | Int32 | Uint32 | Int64,
	Prepare: prepareWhere,
}

// Unique lists a vector's distinct values in the order of their first occurrence, and each element's index in that list.
var Unique = &Operator{
	Code: schema.OpUnique, Inputs: 1, Outputs: 2, Types: Float32 | Int8 | Uint8 | Int16 | Int32 | Int64,
	Prepare: prepareUnique,
}

func prepareWhere(n *Node) (Eval, error) {
	n.Traits.DynamicShapes = true
	in := n.Inputs[0]
	search := newWhereEval[uint8]
	switch {
	case in.Type == schema.Float32:
		search = newWhereEval[float32]
	case in.Type.Size() == 4:
		search = newWhereEval[uint32]
	case in.Type.Size() == 8:
		search = newWhereEval[uint64]
	}
	return search(in.Shape, n.reserveIntScratch(2), n.reserveIntScratch(in.Rank())), n.Outputs[0].WantType(Int64)
}

func newWhereEval[T uint8 | uint32 | uint64 | float32](shape schema.Shape, dimensions, coordinates intScratch) Eval {
	return func(f *Frame) error {
		count := 0
		for _, v := range In[T](f, 0) {
			if v != 0 {
				count++
			}
		}
		if err := dimensions.resizeOutput(f, 0, count, len(shape)); err != nil || len(shape) == 0 {
			return err
		}
		in, out, last := In[T](f, 0), Out[int64](f, 0), len(shape)-1
		row := coordinates.get(f)[:last]
		clear(row)
		for ; len(out) > 0; in = in[shape[last]:] {
			out = listNonZeros(out, in[:shape[last]], row)
			for axis := last - 1; axis >= 0; axis-- {
				row[axis]++
				if row[axis] < shape[axis] {
					break
				}
				row[axis] = 0
			}
		}
		return nil
	}
}

// listNonZeros writes the coordinates of a row's elements that are not zero, and returns what is left of out.
func listNonZeros[T uint8 | uint32 | uint64 | float32](out []int64, values []T, row []int) []int64 {
	at, width := 0, len(row)+1
	// Writing every position, and advancing only past those that count, avoids a branch that no CPU could predict.
	for i := 0; i < len(values) && at < len(out); i++ {
		out[at+len(row)] = int64(i)
		step := 0
		if values[i] != 0 {
			step = width
		}
		at += step
	}
	for axis, index := range row {
		for k := axis; k < at; k += width {
			out[k] = int64(index)
		}
	}
	return out[at:]
}

func prepareUnique(n *Node) (Eval, error) {
	in := n.Inputs[0]
	if err := in.CheckRank(1); err != nil {
		return nil, err
	}
	if err := checkSameType(in, n.Outputs[0]); err != nil {
		return nil, err
	}
	n.Traits.DynamicShapes = true
	findUnique := findUniqueValues[uint8, uint8]
	switch {
	case in.Type == schema.Float32:
		findUnique = findUniqueValues[float32, uint32]
	case in.Type.Size() == 2:
		findUnique = findUniqueValues[uint16, uint16]
	case in.Type.Size() == 4:
		findUnique = findUniqueValues[uint32, uint32]
	case in.Type.Size() == 8:
		findUnique = findUniqueValues[uint64, uint64]
	}
	write, err := selectIndexWriter(n.Outputs[1])
	count, size, seed := in.Elements(), in.Type.Size(), rand.Uint64()
	slots, uniqueIndices := n.ReserveScratch(8<<min(bits.Len(uint(count)), in.Type.Bits())), n.reserveIntScratch(count)
	distinct, dimensions := n.ReserveScratch(in.Bytes()), n.reserveIntScratch(1)
	return func(f *Frame) error {
		found := findUnique(f.Scratch(distinct), uniqueIndices.get(f), f.In[0], schema.View[int32](f.Scratch(slots)), seed)
		if err := dimensions.resizeOutput(f, 0, found); err != nil {
			return err
		}
		if err := dimensions.resizeOutput(f, 1, count); err != nil {
			return err
		}
		copy(f.Out[0], f.Scratch(distinct)[:found*size])
		write(f.Out[1], uniqueIndices.get(f))
		return nil
	}, err
}

// findUniqueValues lists the distinct values of in, stores each element's index among them, and returns their count. slots
// is the memory of a hash table, whose length is a power of two above that count. Bits is an integer as wide as T. The seed
// prevents inputs chosen to collide.
func findUniqueValues[T, Bits uint8 | uint16 | uint32 | uint64 | float32](list []byte, uniqueIndices []int, in []byte, slots []int32, seed uint64) int {
	clear(slots)
	distinct, patterns, mask := schema.View[T](list)[:0], schema.View[Bits](in), uint64(len(slots)-1)
	for i, v := range schema.View[T](in) {
		key := uint64(patterns[i])
		if v == 0 { // Either sign of zero.
			key = 0
		} else if math.IsNaN(float64(v)) { // Each is distinct, so they must not collide.
			key = uint64(i) << 32
		}
		high, low := bits.Mul64(key^seed, 0x9e3779b97f4a7c15)
		slot := (high ^ low) & mask
		for slots[slot] != 0 && distinct[slots[slot]-1] != v {
			slot = (slot + 1) & mask
		}
		if slots[slot] == 0 {
			distinct = append(distinct, v)
			slots[slot] = int32(len(distinct))
		}
		uniqueIndices[i] = int(slots[slot] - 1)
	}
	return len(distinct)
}
