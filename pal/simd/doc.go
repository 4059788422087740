// Package simd detects the instruction sets that the CPU supports.
//
// The microkernels are in the packages below it, one for each family. Each has a Kernels type, which holds the family's
// microkernels for one [ISA], and a Select function, which returns it. Every microkernel has a portable version in Go.
// The files whose names start with z hold the assembly. The generator in _gen writes them: change it and run go generate.
package simd

//go:generate go run -C _gen .
