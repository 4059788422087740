package elementwise

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// quantizedValue is a Go type of quantized tensors.
type quantizedValue interface{ int8 | uint8 | int16 | int32 }

// newQuantizedBinaryMap returns the portable Map of a formula on two operands of one type, for a result of 8 or 16 bits.
func newQuantizedBinaryMap(from, to schema.Type, f func(a, b int32) int32) *Map {
	switch {
	case from == schema.Int8:
		return newTypedBinaryMap[int8, int8](f)
	case from == schema.Uint8:
		return newTypedBinaryMap[uint8, int8](f)
	case to.Size() == 1:
		return newTypedBinaryMap[int16, int8](f)
	}
	return newTypedBinaryMap[int16, int16](f)
}

func newTypedBinaryMap[T, R quantizedValue](f func(a, b int32) int32) *Map {
	return newBinaryMap(func(a, b T) R { return R(f(int32(a), int32(b))) })
}

func (c *mapParams) setBounds(b pal.Bounds) {
	c.zeroPointOut = b.ZeroPoint
	c.low = b.Min - b.ZeroPoint
	c.high = b.Max - b.ZeroPoint
}

// fitsLanes reports whether an operand less its zero point has at most 16 bits, as the assembly needs.
func fitsLanes(t schema.Type, zeroPoint int32) bool { return t.Size() == 1 || zeroPoint == 0 }

// setLinearAdd sets the parameters of a pal.LinearAdd on 8-bit values, which the assembly makes unsigned by an XOR with
// zeroPointA. The factors hold the low and the high 15 bits of both weights, zeroPointB the fractional part of the bias, and zeroPointOut,
// in 16 bits, its integer part. It reports false if that does not fit.
func (c *mapParams) setLinearAdd(l *pal.LinearAdd, bounds pal.Bounds, qmin int32) bool {
	const digitBits = 15
	extraShift := max(digitBits-l.Shift, 0)
	a, b, shift := l.A<<extraShift, l.B<<extraShift, l.Shift+extraShift
	bias := l.Bias<<extraShift + int64(qmin)*(a+b)
	offset := bias>>shift + int64(bounds.ZeroPoint-qmin)
	packInt16Pair := func(low, high int64) int32 { return int32(uint32(uint16(low)) | uint32(high)<<16) }
	c.factorA, c.factorB = packInt16Pair(a&math.MaxInt16, b&math.MaxInt16), packInt16Pair(a>>digitBits, b>>digitBits)
	c.zeroPointA = replicateByte(byte(qmin))
	c.zeroPointB = int32(bias & (1<<shift - 1))
	c.zeroPointOut = packInt16Pair(offset, offset)
	c.shift = int32(shift - digitBits)
	c.setByteBounds(bounds, qmin)
	for _, s := range l.Substitutions {
		c.substitutions = append(c.substitutions, [4]int32{
			replicateByte(byte(s.Original[0])), replicateByte(byte(s.Original[1])), replicateByte(byte(s.Original[0] ^ s.Replacement[0])), replicateByte(byte(s.Original[1] ^ s.Replacement[1])),
		})
	}
	return max(offset, -offset) < math.MaxInt16-256
}

// The operations with which the assembly combines the two rescaled inputs.
const (
	combineAdd      = iota
	combineFloorAdd // ADD after the right shifts of pal.InputRescale.FloorShift
	combineSubtract
	combineSquaredDifference
)

// NewQuantizedAdd returns the Map of quantized ADD, SUB or SQUARED_DIFFERENCE.
func (k *Kernels) NewQuantizedAdd(s pal.AddParams, typ schema.Type) *Map {
	if min(s.A.Shift, s.B.Shift) < 0 {
		return newQuantizedBinaryMap(typ, typ, s.Apply)
	}
	if typ.Size() == 1 {
		qmin, _, _ := typ.Range()
		s.Linear = s.Linearize(int32(qmin))
		if s.Linear != nil {
			m := newQuantizedBinaryMap(typ, typ, s.Apply)
			if !m.setLinearAdd(s.Linear, s.Bounds, int32(qmin)) {
				return m
			}
			return k.withAssembly(m, 8+2*len(m.substitutions), &linearAddAssembly)
		}
	}
	m := newQuantizedBinaryMap(typ, typ, s.Apply)
	if !fitsLanes(typ, s.A.ZeroPoint) || !fitsLanes(typ, s.B.ZeroPoint) {
		return m
	}
	switch {
	case s.Squares:
		m.variant = combineSquaredDifference
	case s.Subtracts:
		m.variant = combineSubtract
	case max(s.A.FloorShift, s.B.FloorShift) > 0:
		m.variant = combineFloorAdd
		m.floorShiftA, m.floorShiftB = int32(s.A.FloorShift), int32(s.B.FloorShift)
	}
	if a, b, ok := s.GetPOTShifts(); ok && typ == schema.Int16 && s.ZeroPoint == 0 && max(a, b) <= 15 {
		replicateInt16 := func(x int32) int32 { return int32(intmath.Replicate(x, 2)) }
		m.factorA = replicateInt16(1 << 15 >> a & math.MaxInt16)
		m.factorB = replicateInt16(1 << 15 >> b & math.MaxInt16)
		m.low = replicateInt16(s.Min)
		m.high = replicateInt16(s.Max)
		return k.withAssembly(m, 5, &potAddAssembly, typ)
	}
	m.setBounds(s.Bounds)
	if a, b, ok := s.GetExactWeights(); ok && typ.Size() == 1 {
		m.factorA = floatBits(a)
		m.factorB = floatBits(b)
		m.zeroPointA = floatBits(-a*float32(s.A.ZeroPoint) - b*float32(s.B.ZeroPoint))
		return k.withAssembly(m, 14, &exactAddAssembly, typ)
	}
	k.setInputRescales(m, s.A, s.B)
	m.scaleOut = k.requant.NewVectorMultiplier(s.Output)
	return k.withAssembly(m, 40, &quantizedAddAssembly, typ)
}

func (k *Kernels) setInputRescales(m *Map, a, b pal.InputRescale) {
	m.zeroPointA, m.zeroPointB = a.ZeroPoint, b.ZeroPoint
	m.factorA, m.scaleA = k.prepareInputRescale(a)
	m.factorB, m.scaleB = k.prepareInputRescale(b)
}

// prepareInputRescale returns an input's left shift and the multiplier that follows it. The input with the larger scale
// needs no multiplier: its factor of 1/2 is merged into the shift.
func (k *Kernels) prepareInputRescale(rescale pal.InputRescale) (int32, requant.VectorMultiplier) {
	if rightShift := 1 - rescale.Exponent; rescale.Mantissa == 1<<30 && rightShift > 0 && rightShift <= rescale.Shift {
		return int32(rescale.Shift - rightShift), requant.VectorMultiplier{}
	}
	return int32(rescale.Shift), k.requant.NewVectorMultiplier(rescale.Scaler)
}

// NewQuantizedMul returns the Map of quantized MUL. Only int16 operands may have a result of another type.
func (k *Kernels) NewQuantizedMul(p pal.MulParams, from, to schema.Type) *Map {
	m := newQuantizedBinaryMap(from, to, p.Apply)
	if from.Size() == 1 && k.VectorBytes > 0 {
		if f, ok := p.FindFloatMultiplier(); ok {
			qmin, _, _ := from.Range()
			m.setFloatMul(&p, f, int32(qmin))
			return k.withAssembly(m, 10, &floatMulAssembly)
		}
	}
	if !fitsLanes(from, p.ZeroPointA) || !fitsLanes(from, p.ZeroPointB) {
		return m
	}
	k.setMul(m, &p)
	return k.withAssembly(m, 20, &quantizedMulAssembly, from, to)
}

// setFloatMul sets the parameters of an 8-bit MUL, whose operands the assembly makes unsigned by an XOR with shift.
func (c *mapParams) setFloatMul(p *pal.MulParams, f pal.FloatMultiplier, qmin int32) {
	replicateInt16 := func(zeroPoint int32) int32 { return (zeroPoint - qmin) * 0x10001 }
	c.zeroPointA = replicateInt16(p.ZeroPointA)
	c.zeroPointB = replicateInt16(p.ZeroPointB)
	c.zeroPointOut = replicateInt16(p.ZeroPoint)
	c.shift = replicateByte(byte(qmin))
	c.factorA, c.factorB = floatBits(f.Factor), floatBits(f.RoundingOffset)
	if f.TiesAway {
		c.offsetSignMask = math.MinInt32
	}
	c.setByteBounds(p.Bounds, qmin)
}

func (c *mapParams) setByteBounds(bounds pal.Bounds, qmin int32) {
	c.low, c.high = replicateByte(byte(bounds.Min-qmin)), replicateByte(byte(bounds.Max-qmin))
}

func (k *Kernels) setMul(m *Map, p *pal.MulParams) {
	m.zeroPointA = p.ZeroPointA
	m.zeroPointB = p.ZeroPointB
	m.scaleOut = k.requant.NewVectorMultiplier(p.Output)
	m.setBounds(p.Bounds)
}

// NewQuantizedPrelu returns the Map of quantized PRELU. alphaType is typ or int8.
func (k *Kernels) NewQuantizedPrelu(p pal.PreluParams, typ, alphaType schema.Type) *Map {
	m := newQuantizedBinaryMap(typ, typ, p.Apply)
	if alphaType != typ {
		m = newBinaryMap(func(x int16, alpha int8) int16 { return int16(p.Apply(int32(x), int32(alpha))) })
	}
	if !fitsLanes(typ, p.ZeroPointA) || !fitsLanes(alphaType, p.ZeroPointB) {
		return m
	}
	k.setMul(m, &p.MulParams)
	m.scaleA = k.requant.NewVectorMultiplier(p.Positive)
	return k.withAssembly(m, 30, &quantizedPreluAssembly, typ, alphaType)
}

// NewQuantizedDiv returns the Map of quantized DIV.
func (k *Kernels) NewQuantizedDiv(q pal.DivParams, typ schema.Type) *Map {
	m := newQuantizedBinaryMap(typ, typ, q.Apply)
	if q.Output.Exponent > 14 {
		return m // the last step could be a left shift
	}
	m.zeroPointA = q.ZeroPointA
	m.zeroPointB = q.ZeroPointB
	m.factorA = q.Output.Mantissa
	m.shift = int32(30 - q.Output.Exponent)
	m.setBounds(q.Bounds)
	if q.Output.Rounding == pal.RoundOnce {
		return k.withAssembly(m, 100, &quantizedDivOnceAssembly, typ)
	}
	return k.withAssembly(m, 100, &quantizedDivAssembly, typ)
}

// maxExactResult is the size of result up to which a VectorMultiplier is exact.
const maxExactResult = 1 << 28
