package nms

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

func defineOverlap(f *asm.File) {
	if f.IsExtension() {
		return
	}
	f.DefineKernel("overlapsAny", "(coordinates []float32, stride, count int, top, left, bottom, right, threshold float32) int32", overlapsAny)
}

// overlapsAny needs no care for unused lanes: they hold an empty box.
func overlapsAny(k *asm.Function) {
	var box [4]asm.Vecs
	var coordinates []asm.Stream
	for i, name := range []string{"top", "left", "bottom", "right"} {
		box[i] = k.Splat(k.Param(name))
		coordinates = append(coordinates, k.LoadStream("coordinates", asm.Bits32))
		if i > 0 {
			k.Move(coordinates[i].Pointer, coordinates[i-1].Pointer)
			k.Add(coordinates[i].Pointer, k.Param("stride"))
		}
	}
	// emitArea clobbers the last two coordinates, and leaves the area in the last.
	emitArea := func(b [4]asm.Vecs) (height, area asm.Vecs) {
		k.Op(asm.SubF32, b[2], b[2], b[0])
		k.Op(asm.SubF32, b[3], b[3], b[1])
		k.Op(asm.MulF32, b[3], b[3], b[2])
		return b[2], b[3]
	}
	_, boxArea := emitArea([4]asm.Vecs{box[0], box[1], k.Splat(k.Param("bottom")), k.Splat(k.Param("right"))})
	threshold, zero, found := k.Splat(k.Param("threshold")), k.AllocZeros(1), k.AllocZeros(1)
	k.ForEach(k.LoadParam("count"), 1, coordinates, func(chunk asm.Chunk) {
		var other [4]asm.Vecs
		for i := range other {
			other[i] = chunk.Load(coordinates[i])
		}
		union, temp := chunk.AllocVecs(), chunk.AllocVecs()
		k.Op(asm.SubF32, union, other[2], other[0])
		k.Op(asm.SubF32, temp, other[3], other[1])
		k.Op(asm.MulF32, union, union, temp)
		for i, inner := range []asm.Instruction{asm.MaxF32, asm.MaxF32, asm.MinF32, asm.MinF32} {
			k.Op(inner, other[i], other[i], box[i])
		}
		height, intersection := emitArea(other)
		k.Op(asm.AddF32, union, union, boxArea)
		k.Op(asm.SubF32, union, union, intersection)
		k.Op(asm.DivF32, union, intersection, union)
		k.Compare(asm.GreaterEqualF32, union, union, threshold)
		for _, x := range []asm.Vecs{height, intersection} {
			k.Compare(asm.GreaterF32, x, x, zero)
			k.Op(asm.And, union, union, x)
		}
		k.Op(asm.Or, found, found, union)
	})
	k.Reduce(asm.Or, found)
	k.SetResult(found)
}
