package elementwise

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The predicates that the assembly of a comparison can evaluate.
const (
	predicateEqual = iota
	predicateGreater
	predicateLess
	predicateNotLess
	predicateNotGreater
)

// setRelation sets the predicate, and in high and low the results for when it is true and false. Only floats use the last
// two predicates: without NaN, each is the negation of another.
func (c *mapParams) setRelation(relation pal.Relation, floats bool) {
	c.variant = [pal.RelationCount]int{
		pal.Greater: predicateGreater, pal.GreaterEqual: predicateNotLess, pal.Less: predicateLess, pal.LessEqual: predicateNotGreater,
	}[relation]
	opposite := relation == pal.NotEqual
	if !floats && c.variant >= predicateNotLess {
		c.variant = map[int]int{predicateNotLess: predicateLess, predicateNotGreater: predicateGreater}[c.variant]
		opposite = true
	}
	c.high, c.low = 1, 0
	if opposite {
		c.high, c.low = 0, 1
	}
}

// NewComparison returns the Map that compares unquantized numbers.
func (k *Kernels) NewComparison(relation pal.Relation, typ schema.Type) *Map {
	if typ == schema.Bool {
		typ = schema.Uint8
	}
	m := selectPortableBuilder(typ).newComparison(relation)
	m.setRelation(relation, isFloat(typ))
	if typ.Size() == 1 && m.variant == predicateEqual {
		m.factorA = replicateByte(byte(m.high))
		return k.withAssembly(m, 3, &equalityAssembly, schema.Uint8)
	}
	if typ == schema.Int16 {
		m.low, m.high = m.low*0x10001, m.high*0x10001 // its lanes have 16 bits
	}
	return k.withAssembly(m, 10, &comparisonAssembly, typ)
}

// NewQuantizedComparison returns the Map that compares quantized operands at a common scale.
func (k *Kernels) NewQuantizedComparison(relation pal.Relation, a, b pal.InputRescale, typ schema.Type) *Map {
	compare := pal.SelectComparison[int32](relation)
	m := newQuantizedBinaryMap(typ, schema.Bool, func(x, y int32) int32 {
		if compare(a.Apply(x), b.Apply(y)) {
			return 1
		}
		return 0
	})
	magnitudeBits := min(typ.Bits(), 15)
	if !fitsLanes(typ, a.ZeroPoint) || !fitsLanes(typ, b.ZeroPoint) || math.Ldexp(max(a.Factor, b.Factor), a.Shift+magnitudeBits) > maxExactResult {
		return m
	}
	k.setInputRescales(m, a, b)
	m.setRelation(relation, false)
	return k.withAssembly(m, 30, &quantizedComparisonAssembly, typ)
}

// NewSelect returns the Map that takes its second operand where the first, a bool, is true, and else its third.
func (k *Kernels) NewSelect(size int) *Map {
	switch size {
	case 1:
		return k.withAssembly(newSelect[uint8](), 1, &selectAssembly, schema.Uint8)
	case 2:
		return k.withAssembly(newSelect[int16](), 2, &selectAssembly, schema.Int16)
	case 4:
		return k.withAssembly(newSelect[int32](), 4, &selectAssembly, schema.Int32)
	}
	return k.withAssembly(newSelect[int64](), 8, &selectAssembly, schema.Int64)
}

func newSelect[T pal.Integer]() *Map {
	return newTernaryMap(func(condition byte, a, b T) T {
		if condition != 0 {
			b = a
		}
		return b
	})
}

// ContainsInRange reports whether any of the integers lies from low to high.
func (k *Kernels) ContainsInRange(values []byte, typ schema.Type, low, high int32) bool {
	if find := k.findInRange[typ]; find != nil {
		return find(values, len(values)/typ.Size(), int64(low), int64(high)) != 0
	}
	switch typ {
	case schema.Int8:
		return containsInRange[int8](values, low, high)
	case schema.Uint8:
		return containsInRange[uint8](values, low, high)
	case schema.Int16:
		return containsInRange[int16](values, low, high)
	case schema.Int32:
		return containsInRange[int32](values, low, high)
	}
	return containsInRange[int64](values, low, high)
}

func containsInRange[T pal.Integer](values []byte, low, high int32) bool {
	rangeWidth := uint64(int64(high) - int64(low))
	return slices.ContainsFunc(schema.View[T](values), func(x T) bool { return uint64(int64(x)-int64(low)) <= rangeWidth })
}
