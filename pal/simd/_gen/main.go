// Command gen writes the assembly of the packages under pal/simd. Each package under kernels describes microkernels once,
// against package asm, which emits them for every target. kernels/requant/requantize.go is a short example.
package main

import (
	"flag"
	"log"
	"path/filepath"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/argmaxpool"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/dwconv"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/dynquant"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/elementwise"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/fft"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/gemm"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/gemmdirect"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/matmul"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/nms"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/preprocess"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/recurrent"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/reduce"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/requant"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/resize"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/rowwise"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/softmax"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/sparse"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/stats"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/strided"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/vector"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/wideacc"
	"github.com/tflrun/tflrun/pal/simd/gen/kernels/winograd"
)

var groups = []asm.Group{
	argmaxpool.Group,
	dwconv.Group,
	dynquant.Group,
	elementwise.Group,
	fft.Group,
	gemm.Group,
	gemmdirect.Group,
	matmul.Group,
	nms.Group,
	preprocess.Group,
	recurrent.Group,
	reduce.Group,
	requant.Group,
	resize.Group,
	rowwise.Group,
	softmax.Group,
	sparse.Group,
	stats.Group,
	strided.Group,
	vector.Group,
	wideacc.Group,
	winograd.Group,
}

func main() {
	directory := flag.String("dir", "..", "directory of package simd")
	flag.Parse()
	packageFamilies := map[string][]asm.Family{}
	for _, group := range groups {
		packageFamilies[group.Package] = append(packageFamilies[group.Package], group.Families...)
	}
	for name, families := range packageFamilies {
		if err := writePackage(filepath.Join(*directory, name), families); err != nil {
			log.Fatalf("package %s: %v", name, err)
		}
	}
}
