package winograd

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// These transforms implement F(2x2, 3x3) with the interpolation points 0, ±1 and infinity along each axis, in that order.
// Input 3 reaches only point 3, which only output 1 reads. Likewise input 0 reaches only output 0.

func defineFloat32Transforms(f *asm.File) {
	define := func(name string, srcSize, dstSize int, transformLine func(a laneArithmetic, x asm.Vecs, emit emitResult)) {
		defineTransform(f, "float32."+name, tileTransform{
			srcSize: srcSize, dstSize: dstSize, srcElement: asm.Bits32, dstElement: asm.Bits32, transformLine: transformLine, isFloat: true,
		})
	}
	define("transformInput", 4, 4, transformFloat32InputLine)
	define("transformWeights", 3, 4, transformFloat32WeightLine)
	define("transformOutput", 4, 2, transformFloat32OutputLine)
}

func transformFloat32InputLine(a laneArithmetic, d asm.Vecs, emit emitResult) {
	emit(0, func(out laneArithmetic) asm.Vec { return out.addMultiple(d[0], -1, d[2]) })
	emit(1, func(out laneArithmetic) asm.Vec { return out.addMultiple(d[1], 1, d[2]) })
	emit(2, func(out laneArithmetic) asm.Vec { return out.addMultiple(d[2], -1, d[1]) })
	emit(3, func(out laneArithmetic) asm.Vec { return out.addMultiple(d[1], -1, d[3]) })
}

func transformFloat32WeightLine(a laneArithmetic, g asm.Vecs, emit emitResult) {
	emit(0, func(laneArithmetic) asm.Vec { return g[0] })
	even := a.addMultiple(g[0], 1, g[2])
	for i, sign := range []int{1, -1} {
		emit(1+i, func(out laneArithmetic) asm.Vec {
			sum := asm.Vecs{out.addMultiple(even, sign, g[1])}
			a.OpF32(asm.MulF32, sum, sum, 0.5)
			return sum[0]
		})
	}
	emit(3, func(laneArithmetic) asm.Vec { return g[2] })
}

func transformFloat32OutputLine(a laneArithmetic, m asm.Vecs, emit emitResult) {
	emit(0, func(out laneArithmetic) asm.Vec { return out.addMultiple(a.addMultiple(m[1], 1, m[2]), 1, m[0]) })
	emit(1, func(out laneArithmetic) asm.Vec { return out.addMultiple(a.addMultiple(m[1], -1, m[2]), -1, m[3]) })
}
