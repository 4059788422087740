package elementwise

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// mapCase is a random Map, with the scalar reference that it must equal on every instruction set.
type mapCase struct {
	build     func(k *Kernels) *Map
	reference reference
	dst       schema.Type
	operands  []schema.Type
	// restrictDomain, unless nil, adjusts an operand's values to lie in the formula's domain.
	restrictDomain func(operand int, values []byte)
}

func newBinaryCase(dst, operands schema.Type, formula reference, build func(k *Kernels) *Map) mapCase {
	return mapCase{build: build, reference: formula, dst: dst, operands: []schema.Type{operands, operands}}
}

func newUnaryCase(dst, operand schema.Type, formula reference, build func(k *Kernels) *Map) mapCase {
	return mapCase{build: build, reference: formula, dst: dst, operands: []schema.Type{operand}}
}

var quantizedTypes = []schema.Type{schema.Int8, schema.Uint8, schema.Int16}

func generateParams(tc simdtest.Case, t schema.Type) pal.QuantizationParams {
	c := pal.QuantizationParams{Type: t, Scale: float32(math.Ldexp(simdtest.Choose(tc, 0.5, 0.75, 0.5+tc.Float64()/2, 0.5+tc.Float64()/2), tc.IntBetween(-6, -3)))}
	if tc.IntN(6) == 0 {
		c.Scale = float32(math.Ldexp(float64(c.Scale), tc.IntBetween(-14, 14)))
	}
	if qmin, qmax, _ := t.Range(); t.Size() == 1 {
		c.ZeroPoint = int32(simdtest.Choose(tc, qmin, qmax, qmin+tc.Int64N(256), qmin+tc.Int64N(256)))
	} else if tc.IntN(10) == 0 {
		c.ZeroPoint = int32(tc.IntBetween(-500, 500))
	}
	return c
}

func generateActivation(tc simdtest.Case) pal.Interval {
	return simdtest.Choose(tc, pal.Unbounded(), pal.Unbounded(), pal.Interval{Max: 6}, pal.Interval{Min: -1, Max: 1})
}

func generateFloat(tc simdtest.Case) float32 {
	switch tc.IntN(12) {
	case 0:
		return float32(simdtest.Choose(tc, 0, 1, -1, math.Inf(1), math.Inf(-1), math.NaN(), 0x1p31, -0x1p31, 1e-42, math.MaxFloat32))
	case 1:
		return float32(math.Ldexp(tc.NormFloat64(), tc.IntBetween(-40, 40)))
	case 2, 3:
		return float32(tc.IntBetween(-300, 300)) / 64
	}
	return float32(math.Ldexp(tc.NormFloat64(), tc.IntBetween(-3, 5)))
}

func generateElements(tc simdtest.Case, t schema.Type, count int) []byte {
	values := simdtest.NewGuarded[byte](tc, count*t.Size())
	for i := range count {
		element := values[i*t.Size():][:t.Size()]
		switch t {
		case schema.Float32:
			schema.View[float32](element)[0] = generateFloat(tc)
		case schema.Complex64:
			schema.View[complex64](element)[0] = complex(generateFloat(tc), generateFloat(tc))
		case schema.Float16:
			schema.View[uint16](element)[0] = pal.ToFloat16(generateFloat(tc))
		case schema.Bool:
			element[0] = byte(tc.IntN(2))
		default:
			qmin, qmax, _ := t.Range()
			copy(element, schema.BytesOf([]int64{simdtest.Choose(tc, qmin, qmax, tc.Int64N(40)-8, tc.Int64N(4000)-2000, tc.Int64(), tc.Int64())}))
		}
	}
	return values
}

// assertEqualElements treats all NaNs as equal, and both zeros too.
func assertEqualElements(tc simdtest.Case, name string, t schema.Type, actual, expected []byte) {
	tc.Helper()
	if t == schema.Complex64 {
		t = schema.Float32
	}
	for i := 0; i < len(expected); i += t.Size() {
		actualBytes, expectedBytes := actual[i:i+t.Size()], expected[i:i+t.Size()]
		same := bytes.Equal(actualBytes, expectedBytes)
		if isFloat(t) && !same {
			x, y := decodeScalar(t, actualBytes).float, decodeScalar(t, expectedBytes).float
			same = x == y || math.IsNaN(x) && math.IsNaN(y)
		}
		if !same {
			tc.Fatalf("%s: element %d of %d is %x, expected %x", name, i/t.Size(), len(expected)/t.Size(), actualBytes, expectedBytes)
		}
	}
}

// flushingAssembly names the microkernels that must flush subnormals. No other one may.
var flushingAssembly = []string{
	"mul float32", "div float32", "square float32", "squaredDifference float32", "power float32", "prelu float32", "leakyRelu float32",
}

// flushSubnormal returns zero with the sign of x if x is subnormal, and otherwise x.
func flushSubnormal(x float32) float32 {
	if math.Abs(float64(x)) < 0x1p-126 {
		return x * 0
	}
	return x
}

// flushSubnormals applies flushSubnormal to each element of the float32 arrays.
func flushSubnormals(arrays ...[]byte) {
	for _, array := range arrays {
		values := schema.View[float32](array)
		for i, x := range values {
			values[i] = flushSubnormal(x)
		}
	}
}

// check runs the case through a Broadcast in two randomly split calls, and compares the result with the reference.
func (c mapCase) check(tc simdtest.Case, shape schema.Shape) (name string) {
	operands, src, expanded := make([]Operand, len(c.operands)), make([][]byte, len(c.operands)), make([][]byte, len(c.operands))
	for i, t := range c.operands {
		operandShape := slices.Clone(shape)
		if len(c.operands) > 1 && tc.IntN(3) > 0 {
			operandShape = operandShape[tc.IntN(len(operandShape)+1)/2:]
			for k := range operandShape {
				operandShape[k] = simdtest.Choose(tc, operandShape[k], 1)
			}
		}
		values := generateElements(tc, t, operandShape.Elements())
		if c.restrictDomain != nil {
			c.restrictDomain(i, values)
		}
		operands[i], src[i], expanded[i] = Operand{Shape: operandShape}, values, expandNaively(values, operandShape, shape, t.Size())
		if tc.IntN(3) == 0 {
			operands[i].Data, src[i] = values, nil
		}
	}
	actual, expected := simdtest.NewGuarded[byte](tc, shape.Elements()*c.dst.Size()), make([]byte, shape.Elements()*c.dst.Size())
	m := c.build(Select(tc.ISA))
	isFlushing := slices.Contains(flushingAssembly, m.assemblyName)
	if isFlushing {
		flushSubnormals(expanded...)
	}
	x := make([]scalar, len(c.operands))
	for i := range shape.Elements() {
		for k, t := range c.operands {
			x[k] = decodeScalar(t, expanded[k][i*t.Size():])
		}
		encodeScalar(c.dst, expected[i*c.dst.Size():], c.reference(x))
	}
	b := Select(tc.ISA).NewBroadcast(m, shape, operands...)
	itemCount, _ := b.CountItems()
	split := simdtest.Choose(tc, 0, tc.IntN(itemCount+1))
	for _, part := range [][2]int{{split, itemCount}, {0, split}} {
		if part[0] < part[1] {
			b.Run(actual, src, simdtest.NewGuarded[byte](tc, b.ScratchBytes()), part[0], part[1])
		}
	}
	if isFlushing {
		flushSubnormals(expected)
	}
	if slices.Contains([]string{"prelu float32", "leakyRelu float32", "power float32"}, m.assemblyName) {
		flushSubnormals(actual) // these copy a positive input, or any for an exponent of 1
	}
	assertEqualElements(tc, m.assemblyName, c.dst, actual, expected)
	return m.assemblyName
}

func expandNaively(values []byte, from, to schema.Shape, size int) []byte {
	var expanded []byte
	for i := range to.Elements() {
		at, stride := 0, 1
		for back := 1; back <= len(from); back++ {
			d := to[len(to)-back]
			at += i % d % from[len(from)-back] * stride
			i, stride = i/d, stride*from[len(from)-back]
		}
		expanded = append(expanded, values[at*size:][:size]...)
	}
	return expanded
}

func TestBroadcast(t *testing.T) {
	simdtest.Run(t, 300, func(tc simdtest.Case) {
		var shape schema.Shape
		for range tc.IntBetween(0, 7) {
			if d := simdtest.Choose(tc, 1, 2, 3, 5, 17, 64, 100, 700, 2100); shape.Elements()*d < 20_000 {
				shape = append(shape, d)
			}
		}
		simdtest.Choose(tc,
			newBinaryCase(schema.Int16, schema.Int16, newOperationReference(pal.Sub, schema.Int16, pal.Unbounded()), func(k *Kernels) *Map { return k.NewOperation(pal.Sub, schema.Int16, pal.Unbounded()) }),
			generateSelectCase(tc)).check(tc, shape)
	})
}

// listAssemblyNames returns the group and the types of each assembly microkernel, as in Map.assemblyName.
func listAssemblyNames(k *Kernels) (names []string) {
	typeLists := []string{""}
	for first := range schema.Type(simd.TypeCount) {
		typeLists = append(typeLists, formatTypes(first))
		for second := range schema.Type(simd.TypeCount) {
			typeLists = append(typeLists, formatTypes(first, second))
		}
	}
	for _, group := range assemblyGroups {
		for _, types := range typeLists {
			if k.findAssembly(group, types) != nil {
				names = append(names, group.name+" "+types)
			}
		}
	}
	return names
}

func TestMaps(t *testing.T) {
	generators := []func(tc simdtest.Case) mapCase{
		generateAddCase, generateMulCase, generateRequantizeCase, generateQuantizeCase, generateLUTCase,
		generateSelectCase, generateComparisonCase, generateExactFunctionCase,
		generateOperationCase, generateOperationCase, generateComplexMulCase,
		generateCastCase, generateCastCase, generateCastCase, generateCastCase,
	}
	covered := map[*Kernels]map[string]bool{}
	simdtest.Run(t, 400, func(tc simdtest.Case) {
		if covered[Select(tc.ISA)] == nil {
			covered[Select(tc.ISA)] = map[string]bool{}
		}
		for _, generate := range generators {
			covered[Select(tc.ISA)][generate(tc).check(tc, schema.Shape{tc.IntBetween(1, 3), tc.IntBetween(1, simdtest.Choose(tc, 70, 300))})] = true
		}
	})
	for kernels, names := range covered {
		for _, f := range approximateFunctions {
			names[functionKernels[f].assembly.name+" float32"] = true
			names[functionKernels[f].assembly.name+" float16"] = true
		}
		names["pow float32"], names["atan2 float32"], names["atan2 float64"], names["swish float32"] = true, true, true, true
		for _, name := range listAssemblyNames(kernels) {
			if !names[name] && !t.Failed() && !testing.Short() {
				t.Errorf("no test case covers the microkernel %q of %s", name, kernels.Name)
			}
		}
	}
}

// Random operands would miss the few pairs that are substituted.
func TestAddWithOperandSubstitutions(t *testing.T) {
	simdtest.Run(t, 12, func(tc simdtest.Case) {
		typ := simdtest.Choose(tc, schema.Int8, schema.Uint8)
		qmin := pal.QuantizationParams{Type: typ}.Bounds().Min
		var s pal.AddParams
		for linear := new(pal.LinearAdd); linear == nil || linear.Substitutions == nil; linear = s.Linearize(qmin) {
			options := pal.AddOptions{Subtracts: tc.IntN(2) == 0, Activation: generateActivation(tc)}
			s = pal.ElementwiseRules{}.NewAddParams(generateParams(tc, typ), generateParams(tc, typ), generateParams(tc, typ), options)
		}
		var a, b, actual, expected [1 << 16]byte
		for i := range int32(len(expected)) {
			x, y := qmin+i>>8, qmin+i&255
			a[i], b[i], expected[i] = byte(x), byte(y), byte(s.Apply(x, y))
		}
		Select(tc.ISA).NewQuantizedAdd(s, typ).Apply(actual[:], a[:], b[:])
		assertEqualElements(tc, "quantizedAdd", typ, actual[:], expected[:])
	})
}

func TestQuantizeAroundEveryTie(t *testing.T) {
	simdtest.Run(t, 300, func(tc simdtest.Case) {
		c := generateParams(tc, simdtest.Choose(tc, quantizedTypes...))
		nearRound := math.Float32frombits(math.Float32bits(c.Scale)&^0xffff + uint32(tc.IntBetween(-12, 12)))
		c.Scale = simdtest.Choose(tc, c.Scale, c.Scale, nearRound, nearRound, math.Nextafter32(0.125, 0), 1.0/255)
		q, first := generateRules(tc).NewQuantizer(c), simdtest.Choose(tc, -256, tc.IntBetween(-33000, 33000))
		var values []float32
		for q := first; q < first+512; q++ {
			for ulps := range 5 {
				values = append(values, math.Float32frombits(math.Float32bits((float32(q)+0.5)*c.Scale)+uint32(ulps)-2))
			}
		}
		actual, expected := simdtest.NewGuarded[byte](tc, c.Type.Bytes(len(values))), make([]byte, c.Type.Bytes(len(values)))
		Select(tc.ISA).NewQuantize(q, c.Type).Apply(actual, schema.BytesOf(values))
		for i, x := range values {
			encodeScalar(c.Type, expected[i*c.Type.Size():], fromInt(q.Apply(x)))
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func TestContainsInRange(t *testing.T) {
	simdtest.Run(t, 300, func(tc simdtest.Case) {
		typ, low := simdtest.Choose(tc, schema.Int8, schema.Uint8, schema.Int16, schema.Int32, schema.Int64), int32(tc.IntBetween(-9, 9))
		values, high := generateElements(tc, typ, tc.IntN(simdtest.Choose(tc, 10, 100))), low+int32(tc.IntN(2))
		low = simdtest.Choose(tc, low, low, math.MinInt32)
		wide := make([]int64, len(values)/typ.Size())
		for i := range wide {
			wide[i] = decodeScalar(typ, values[i*typ.Size():]).integer
		}
		expected := slices.ContainsFunc(wide, func(x int64) bool { return x >= int64(low) && x <= int64(high) })
		simdtest.AssertEqual(tc, []bool{Select(tc.ISA).ContainsInRange(values, typ, low, high)}, []bool{expected})
	})
}

func TestLookup(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		table, src := (*[256]byte)(simdtest.RandomInts[byte](tc, 256, 0, 255)), simdtest.RandomInts[byte](tc, tc.IntN(700), 0, 255)
		actual, expected := simdtest.Choose(tc, src, simdtest.NewGuarded[byte](tc, len(src))), make([]byte, len(src))
		for i, b := range src {
			expected[i] = table[b]
		}
		Select(tc.ISA).Lookup(actual, src, table)
		simdtest.AssertEqual(tc, actual, expected)
	})
}
