package elementwise

import (
	"math"
	"slices"
	"strings"
	"unsafe"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// maxOperands is the largest number of arrays that a Map reads.
const maxOperands = 3

// Map is a prepared elementwise computation on up to three operands. Its result may overwrite an operand whose elements have
// the same size.
type Map struct {
	microkernel microkernel
	// assemblyName identifies the assembly in use, and is empty for portable code.
	assemblyName string
	// operandSizes holds the bytes of an element of each operand, and 0 past the last.
	operandSizes     [maxOperands]int
	dstSize          int
	cyclesPerElement float64

	// An operand's rows are rowStrides bytes apart. If it is broadcast, each row is one element that serves every column.
	rowStrides [maxOperands]int
	// columnMasks is zero for an operand that is broadcast along rows, and otherwise has all bits set.
	columnMasks [maxOperands]int

	mapParams
}

// mapParams holds the parameters that the assembly reads. Each microkernel reads the few fields that it needs.
type mapParams struct {
	zeroPointA, zeroPointB, zeroPointOut int32
	// low and high clamp the result; they are float32 bits if the result is a float. A quantized result is clamped before
	// zeroPointOut is added.
	low, high int32
	// low64 and high64 clamp an int64.
	low64, high64 int64
	// factorA and factorB multiply the operands, or are the bits of floats.
	factorA, factorB, shift  int32
	scaleA, scaleB, scaleOut requant.VectorMultiplier
	// floorShiftA and floorShiftB hold the pal.InputRescale.FloorShift of each operand.
	floorShiftA, floorShiftB int32
	// offsetSignMask selects the sign bit of a product if the rounding offset of a pal.FloatMultiplier takes that sign.
	offsetSignMask int32
	// variant is the predicate of a comparison, or the operation that combines the inputs of an addition.
	variant int
	table   unsafe.Pointer
	// substitutions holds each pal.OperandSubstitution as the two bytes to match and the bits to invert in each, all
	// replicated.
	substitutions [][4]int32
}

// microkernel computes rows of contiguous results. With one operand, rows must be 1.
type microkernel func(dst, a, b, c unsafe.Pointer, rows, columns int, m *Map)

// assemblyGroup finds the assembly microkernels that have one name. Each is a generated variable, so that a program
// links only the groups that it uses.
type assemblyGroup struct {
	name string
	// find returns nil if level has no microkernel for types. It is nil if no level has any.
	find func(level simd.Level, types string) microkernel
}

func formatTypes(types ...schema.Type) string {
	names := make([]string, len(types))
	for i, t := range types {
		names[i] = t.String()
	}
	return strings.Join(names, " ")
}

// findAssembly returns the microkernel of the highest level that has one, or nil. group may be nil.
func (k *Kernels) findAssembly(group *assemblyGroup, types string) microkernel {
	if group == nil || group.find == nil {
		return nil
	}
	for _, level := range slices.Backward(k.levels) {
		if loop := group.find(level, types); loop != nil {
			return loop
		}
	}
	return nil
}

// withAssembly gives m the assembly microkernel of group for types, which takes instructionCount instructions per
// vector, if the instruction set has it.
func (k *Kernels) withAssembly(m *Map, instructionCount int, group *assemblyGroup, types ...schema.Type) *Map {
	typeNames := formatTypes(types...)
	if loop := k.findAssembly(group, typeNames); loop != nil && m != nil {
		m.microkernel = loop
		m.assemblyName = group.name + " " + typeNames
		m.cyclesPerElement = float64(2*instructionCount) / float64(k.VectorBytes)
	}
	return m
}

// Apply fills dst from dense operands with as many elements.
func (m *Map) Apply(dst []byte, operands ...[]byte) {
	count := len(dst) / m.dstSize
	var from [maxOperands]unsafe.Pointer
	for i := 0; i < maxOperands && m.operandSizes[i] > 0; i++ {
		from[i] = memory.Address(operands[i], count*m.operandSizes[i])
	}
	m.microkernel(memory.Address(dst, 0), from[0], from[1], from[2], 1, count, m)
}

func newMap(loop microkernel, dstSize int, sizes [maxOperands]int) *Map {
	const closureCycles = 12
	return &Map{microkernel: loop, operandSizes: sizes, dstSize: dstSize, cyclesPerElement: closureCycles, columnMasks: [maxOperands]int{-1, -1, -1}}
}

// operandRow is one row of an operand in a portable microkernel.
type operandRow[T any] struct {
	first  unsafe.Pointer
	stride int
}

func getOperandRow[T any](m *Map, operand int, first unsafe.Pointer, row int) operandRow[T] {
	return operandRow[T]{unsafe.Add(first, row*m.rowStrides[operand]), m.operandSizes[operand] & m.columnMasks[operand]}
}

func (r operandRow[T]) get(column int) T { return *(*T)(unsafe.Add(r.first, column*r.stride)) }

// NewUnaryMap returns the portable Map that calls a function for each element.
func NewUnaryMap[A, R schema.Element](f func(a A) R) *Map {
	return newMap(func(dst, a, _, _ unsafe.Pointer, _, columns int, _ *Map) {
		results := unsafe.Slice((*R)(dst), columns)
		for i, x := range unsafe.Slice((*A)(a), columns) {
			results[i] = f(x)
		}
	}, memory.SizeOf[R](), [maxOperands]int{memory.SizeOf[A]()})
}

// newBinaryMap is NewUnaryMap for two operands. It returns nil for a nil function.
func newBinaryMap[A, B, R schema.Element](f func(a A, b B) R) *Map {
	if f == nil {
		return nil
	}
	return newMap(func(dst, a, b, _ unsafe.Pointer, rows, columns int, m *Map) {
		for row := range rows {
			results := unsafe.Slice((*R)(dst), rows*columns)[row*columns:][:columns]
			applyBinaryRow(f, results, getOperandRow[A](m, 0, a, row), getOperandRow[B](m, 1, b, row))
		}
	}, memory.SizeOf[R](), [maxOperands]int{memory.SizeOf[A](), memory.SizeOf[B]()})
}

// applyBinaryRow is a function of its own so that few values live across each call of f.
func applyBinaryRow[A, B, R any](f func(a A, b B) R, results []R, x operandRow[A], y operandRow[B]) {
	for i := range results {
		results[i] = f(x.get(i), y.get(i))
	}
}

func newTernaryMap[A, B, C, R schema.Element](f func(a A, b B, c C) R) *Map {
	return newMap(func(dst, a, b, c unsafe.Pointer, rows, columns int, m *Map) {
		for row := range rows {
			results := unsafe.Slice((*R)(dst), rows*columns)[row*columns:][:columns]
			x, y, z := getOperandRow[A](m, 0, a, row), getOperandRow[B](m, 1, b, row), getOperandRow[C](m, 2, c, row)
			for i := range results {
				results[i] = f(x.get(i), y.get(i), z.get(i))
			}
		}
	}, memory.SizeOf[R](), [maxOperands]int{memory.SizeOf[A](), memory.SizeOf[B](), memory.SizeOf[C]()})
}

func floatBits(x float32) int32 { return int32(math.Float32bits(x)) }
