package gemm

import "github.com/tflrun/tflrun/pal/simd/gen/asm"

// definePeaks emits microkernels that only multiply-accumulate on registers, to measure the peak throughput.
func definePeaks(f *asm.File) { backends[f.Arch].definePeaks(f) }

// definePeak installs a loop of independent multiply-accumulate instructions, each with macCount products.
func definePeak(f *asm.File, name, input string, macCount int, accumulate func(k *asm.Function, acc, x, w asm.Vec)) {
	accumulators := f.RegisterCount * 3 / 4
	function := f.DefineFunction("peak"+name, "(iterationCount int)", func(k *asm.Function) {
		zeros := k.AllocZeros(2 + accumulators)
		k.Repeat(k.LoadParam("iterationCount"), func() {
			for _, acc := range zeros[2:] {
				accumulate(k, acc, zeros[0], zeros[1])
			}
		})
	})
	f.Install("t.peaks = append(t.peaks, PeakKernel{OperandType: schema.%s, MACsPerIteration: %d, Run: %s})", input, accumulators*macCount, function)
}
