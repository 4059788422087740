// Command features prints the CPU features that package simd requires for the level in its argument. The generator's module
// does not depend on that package, so the tests run this in the main module.
package main

import (
	"fmt"
	"os"

	"github.com/tflrun/tflrun/pal/simd"
)

func main() {
	for _, feature := range simd.Level(os.Args[1]).Features() {
		fmt.Println(feature)
	}
}
