package asm

// Conversion maps elements in memory to wider lanes and back, where an Element cannot: it converts floats, or truncates
// integers instead of saturating them.
type Conversion struct {
	elementBytes, laneBytes int
	widen, narrow           conversionSteps
}

// conversionSteps holds the instructions of one direction of a Conversion.
type conversionSteps struct {
	x86 string
	// vex replaces x86 without EVEX. If it is empty, shuffles truncate the lanes.
	vex   string
	arm64 []Instruction
}

// The conversions, named by the type in memory and the type of a lane.
var (
	Float16AsFloat32 = &Conversion{
		elementBytes: 2, laneBytes: 4,
		widen:  conversionSteps{x86: "VCVTPH2PS", arm64: []Instruction{fcvtl16}},
		narrow: conversionSteps{x86: "VCVTPS2PH $0,", vex: "VCVTPS2PH $0,", arm64: []Instruction{fcvtn32}},
	}
	Float32AsFloat64 = &Conversion{
		elementBytes: 4, laneBytes: 8,
		widen:  conversionSteps{x86: "VCVTPS2PD", arm64: []Instruction{fcvtl32}},
		narrow: conversionSteps{x86: "VCVTPD2PS", vex: "VCVTPD2PSY", arm64: []Instruction{fcvtn64}},
	}
	Int32AsFloat64 = &Conversion{
		elementBytes: 4, laneBytes: 8,
		widen:  conversionSteps{x86: "VCVTDQ2PD", arm64: []Instruction{sxtl32, scvtf64}},
		narrow: conversionSteps{x86: "VCVTTPD2DQ", vex: "VCVTTPD2DQY", arm64: []Instruction{fcvtzs64, xtn64}},
	}
	Int32AsInt64 = &Conversion{
		elementBytes: 4, laneBytes: 8,
		widen:  conversionSteps{x86: "VPMOVSXDQ", arm64: []Instruction{sxtl32}},
		narrow: conversionSteps{x86: "VPMOVQD", arm64: []Instruction{xtn64}},
	}
	Uint32AsInt64 = &Conversion{
		elementBytes: 4, laneBytes: 8,
		widen:  conversionSteps{x86: "VPMOVZXDQ", arm64: []Instruction{uxtl32}},
		narrow: Int32AsInt64.narrow,
	}
	BoolAsInt64 = &Conversion{
		elementBytes: 1, laneBytes: 8,
		widen:  conversionSteps{x86: "VPMOVZXBQ", arm64: []Instruction{uxtl8, uxtl16, sxtl32}},
		narrow: conversionSteps{x86: "VPMOVQB", arm64: []Instruction{xtn64, xtn32, xtn16}},
	}
	// Float32AsInt64 only narrows, and requires Int64Arithmetic.
	Float32AsInt64 = &Conversion{elementBytes: 4, laneBytes: 8, narrow: conversionSteps{x86: "VCVTQQ2PS"}}
)

// storedBytes returns the memory size of the elements of one vector.
func (c *Conversion) storedBytes(t *Target) int { return t.VectorBytes * c.elementBytes / c.laneBytes }

// LoadConverted returns new registers with the chunk's elements at m, converted to lanes.
func (c Chunk) LoadConverted(m Mem, conversion *Conversion) Vecs {
	k, v := c.Function, c.AllocVecs()
	storedBytes := conversion.storedBytes(k.Target)
	for i, x := range v {
		if c.IsMasked() {
			k.Masks.Load(x, RemainderMask, m, conversion.elementBytes, storedBytes)
		} else {
			k.LoadBytes(x, m.Plus(i*storedBytes), conversion.elementBytes*c.ElementCount/c.VectorCount)
		}
		k.WidenLanes(conversion, x)
	}
	return v
}

// StoreConverted converts the lanes of v, which it clobbers, and stores the chunk's elements at m.
func (c Chunk) StoreConverted(m Mem, conversion *Conversion, v Vecs) {
	k := c.Function
	storedBytes := conversion.storedBytes(k.Target)
	for i, x := range v {
		k.NarrowLanes(conversion, x)
		if c.IsMasked() {
			k.Masks.Store(m, RemainderMask, x, conversion.elementBytes, storedBytes)
		} else {
			k.StoreBytes(m.Plus(i*storedBytes), x, conversion.elementBytes*c.ElementCount/c.VectorCount)
		}
	}
}

// Narrow saturates the lanes of v to e.Bytes, and returns the registers that then hold the elements in order.
func (k *Function) Narrow(v Vecs, e Element) Vecs {
	for laneBytes := e.LaneBytes; laneBytes > e.Bytes; laneBytes /= 2 {
		v = k.Pack(v, laneBytes, e.Signed || laneBytes/2 > e.Bytes)
	}
	if e.LaneBytes > e.Bytes {
		k.RestoreOrder(v, e.LaneBytes/e.Bytes)
	}
	return v
}
