module github.com/tflrun/tflrun/pal/simd/gen

go 1.27.0
