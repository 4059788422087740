package dwconv

import (
	"fmt"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/gemm"
)

// backend holds the descriptions that belong to one architecture.
type backend struct {
	// listFormats returns the multiply-accumulate formats that a target does not inherit.
	listFormats func(t *asm.Target) []gemm.Format
	// emit emits the body of a microkernel.
	emit func(k *asm.Function, p gemm.Format, variants []variant, width int, heights []int)
}

var backends = map[asm.Arch]backend{
	asm.X86:   {listFormats: listFormatsX86, emit: emitDepthwise},
	asm.ARM64: {listFormats: listFormatsARM64, emit: emitDepthwiseARM64},
}

// variant is a code path for a square window whose taps are unrolled, so that the rows of a tile share their loads. A
// kernelSize of 0 handles any window, as a list of taps. Each weight is the sum of termCount packed values.
type variant struct {
	kernelSize, stride, termCount int
}

// chooseTileShape returns the width in vectors and the heights of the register tiles.
func chooseTileShape(t *asm.Target, p gemm.Format) (width int, heights []int) {
	switch {
	case t.RegisterCount == 32 && t.Has(asm.MemoryOperands): // the weights need no registers
		return 4, []int{5, 2, 1}
	case t.RegisterCount == 32:
		return 4, []int{4, 3, 2, 1}
	case p.GroupSize == 4:
		return 4, []int{2, 1}
	}
	return 2, []int{4, 3, 2, 1}
}

func defineDepthwise(f *asm.File) {
	for _, p := range backends[f.Arch].listFormats(f.Target) {
		var variants []variant
		if p.GroupSize != 2 || !f.Has(asm.DotProduct) { // with dot products, few layers use int16 pairs
			for _, kernelSize := range []int{3, 5} {
				variants = append(variants, variant{kernelSize: kernelSize, stride: 1, termCount: 1}, variant{kernelSize: kernelSize, stride: 2, termCount: 1})
			}
		}
		if p.Name != pairedFormat.Name {
			variants = append(variants, variant{termCount: 1})
		}
		if p.Weight == "Int8" && p.GroupSize > 1 {
			variants = append(variants, variant{kernelSize: 3, stride: 1, termCount: 2}, variant{kernelSize: 3, stride: 2, termCount: 2},
				variant{termCount: 2})
		}
		width, heights := chooseTileShape(f.Target, p)
		name := f.DefineFunction("convolve"+p.Name, "(p *params, dst, src, packed []byte, rowCount, first, end, stride int)",
			func(k *asm.Function) {
				gemm.WithFloatMode(k, p, func() { backends[f.Arch].emit(k, p, variants, width, heights) })
			})
		list := ""
		for _, w := range variants {
			list += fmt.Sprintf("{kernelSize: %d, stride: %d, termCount: %d},\n", w.kernelSize, w.stride, w.termCount)
		}
		f.Install("t.%s = &microkernel{\nFormat: gemm.%s,\nconvolve: %s, blockVectorCount: %d, tileHeight: %d,\nvariants: []variant{\n%s},\n}",
			p.FieldName(), p.FormatLiteral(f, p.GroupSize), name, width, heights[0], list)
		if f.Arch == asm.ARM64 && repeatsBiases(p) {
			f.Install("t.%s.repeatsBiases = true", p.FieldName())
		}
		if f.Arch == asm.ARM64 && hasNarrowBlockFlags(p) {
			f.Install("t.%s.hasNarrowBlockFlags = true", p.FieldName())
		}
		if f.Arch == asm.ARM64 && p.GroupSize == 4 {
			f.Install("t.%s.separatesEvenAndOdd = true", p.FieldName())
			f.Install("t.int8Paired = nil")
		}
	}
}
