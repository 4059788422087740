package fft

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// An fft.Point is a plane of real parts, then one of imaginary parts.
const (
	planeBytes = 64
	pointShift = 7
)

func defineFFT(f *asm.File) {
	if f.IsExtension() {
		return
	}
	f.DefineKernel("butterflies", "(points []Point, twiddles []complex64, half, stride int)", emitButterflies)
	f.DefineKernel("realBins", "(dst, points []Point, bins []realBin)", emitRealBins)
	f.DefineKernel("magnitudes", "(dst []float32, src []complex64)", emitMagnitudes)
}

// forEachPlaneVector runs body for the offset of each vector in a plane.
func forEachPlaneVector(k *asm.Function, body func(offset int)) {
	for offset := 0; offset < planeBytes; offset += k.VectorBytes {
		k.Scope(func() { body(offset) })
	}
}

// loadPoint returns a register of real parts and one of imaginary parts.
func loadPoint(k *asm.Function, m asm.Mem) asm.Vecs {
	return append(k.Load(m, 1), k.Load(m.Plus(planeBytes), 1)...)
}

func storePoint(k *asm.Function, m asm.Mem, point asm.Vecs) {
	k.StoreBytes(m, point[0], k.VectorBytes)
	k.StoreBytes(m.Plus(planeBytes), point[1], k.VectorBytes)
}

func emitButterflies(k *asm.Function) {
	a, end, distance, stride := k.LoadParam("points"), k.LoadLen("points"), k.LoadParam("half"), k.LoadParam("stride")
	k.ShiftLeft(end, pointShift)
	k.Add(end, a)
	k.ShiftLeft(distance, pointShift)
	k.ShiftLeft(stride, 3)
	k.DoWhile(func() {
		b, twiddle := k.LoadReg(a), k.LoadParam("twiddles")
		k.Add(b, distance)
		k.RepeatNonzero(k.LoadParam("half"), func() {
			cos, sin := k.Splat(asm.At(twiddle, 0)), k.Splat(asm.At(twiddle, 4))
			forEachPlaneVector(k, func(offset int) {
				x, y, sum := loadPoint(k, asm.At(a, offset)), loadPoint(k, asm.At(b, offset)), k.AllocVecs(2)
				k.Op(asm.AddF32, sum, x, y)
				storePoint(k, asm.At(a, offset), sum)
				k.Op(asm.SubF32, x, x, y)
				k.Op(asm.MulF32, y, x, sin)
				k.Op(asm.MulF32, x, x, cos)
				k.Op(asm.SubF32, x[:1], x[:1], y[1:])
				k.Op(asm.AddF32, x[1:], x[1:], y[:1])
				storePoint(k, asm.At(b, offset), x)
			})
			k.Add(a, 1<<pointShift)
			k.Add(b, 1<<pointShift)
			k.Add(twiddle, stride)
		})
		k.Move(a, b)
	}, a, asm.Less, end)
}

func emitRealBins(k *asm.Function) {
	dst, points, bin := k.LoadParam("dst"), k.LoadParam("points"), k.LoadParam("bins")
	locate := func(name string) asm.Reg {
		point := k.LoadReg(asm.Field(bin, name))
		k.ShiftLeft(point, pointShift)
		k.Add(point, points)
		return point
	}
	k.RepeatNonzero(k.LoadLen("bins"), func() {
		point, mirror := locate("realBin_point"), locate("realBin_mirror")
		direct, mirrored := k.Splat(asm.Field(bin, "realBin_direct")), k.Splat(asm.Field(bin, "realBin_mirrored"))
		crossed := k.Splat(asm.Field(bin, "realBin_crossed"))
		forEachPlaneVector(k, func(offset int) {
			z, y, cross := loadPoint(k, asm.At(point, offset)), loadPoint(k, asm.At(mirror, offset)), k.AllocVecs(2)
			k.Op(asm.AddF32, cross[:1], z[1:], y[1:])
			k.Op(asm.SubF32, cross[1:], y[:1], z[:1])
			k.Op(asm.MulF32, cross, cross, crossed)
			k.Op(asm.MulF32, z, z, direct)
			k.Op(asm.MulF32, y, y, mirrored)
			k.Op(asm.AddF32, z[:1], z[:1], y[:1])
			k.Op(asm.SubF32, z[1:], z[1:], y[1:])
			k.Op(asm.AddF32, z, z, cross)
			storePoint(k, asm.At(dst, offset), z)
		})
		k.Add(dst, 1<<pointShift)
		k.Add(bin, "$realBin__size")
	})
}

// emitMagnitudes brings the larger part near one by a power of two, so that the squares neither overflow nor vanish.
func emitMagnitudes(k *asm.Function) {
	dst, src, count := k.LoadParam("dst"), k.LoadParam("src"), k.LoadLen("dst")
	exponentBits, smallest, largest, inverse := k.SplatBits(255<<23), k.SplatBits(1<<23), k.SplatBits(253<<23), k.SplatBits(254<<23)
	k.While(count, asm.Greater, 0, func() {
		x, parts := k.Load(asm.At(src, 0), 2), k.AllocVecs(2)
		k.Op(asm.UnzipEven32, parts[:1], x[:1], x[1:])
		k.Op(asm.UnzipOdd32, parts[1:], x[:1], x[1:])
		k.Op(asm.And, x, parts, exponentBits)
		power, inversePower, sum := x[:1], x[1:], parts[:1]
		k.Op(asm.MaxI32, power, power, inversePower)
		k.Op(asm.MaxI32, power, power, smallest)
		k.Op(asm.MinI32, power, power, largest)
		k.Op(asm.SubI32, inversePower, inverse, power)
		k.Op(asm.MulF32, parts, parts, inversePower)
		k.Op(asm.MulF32, parts, parts, parts)
		k.Op(asm.AddF32, sum, sum, parts[1:])
		k.Op(asm.SqrtF32, sum, sum)
		k.Op(asm.MulF32, sum, sum, power)
		k.RestoreOrder(sum, 2)
		k.StoreBytes(asm.At(dst, 0), sum[0], k.VectorBytes)
		k.Add(dst, k.VectorBytes)
		k.Add(src, 2*k.VectorBytes)
		k.Sub(count, k.LaneCount())
	})
}
