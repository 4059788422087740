package gemm

import (
	"fmt"
	"strings"

	"github.com/tflrun/tflrun/pal/simd/gen/asm"
)

// Format describes a multiply-accumulate sequence: each 32-bit lane accumulates GroupSize products of an input and a weight.
type Format struct {
	// Name is part of the function names. Input and Weight name schema types.
	Name, Input, Weight string
	GroupSize           int
	// TempCount is the number of temporary registers that MulAdd needs.
	TempCount int
	// MulAdd adds the products of x and w to acc. On x86, w may be an asm.Mem.
	MulAdd func(k *asm.Function, acc, x asm.Vec, w any)
	// isSplitK says that each channel has two lanes. See x86_split_k.go.
	isSplitK bool
	// hasSymmetricWeights says that 8-bit weights are packed without a zero point.
	hasSymmetricWeights bool
	// transfersSigns replaces MulAdd. See x86_sign_transfer.go.
	transfersSigns bool
}

// FieldName returns the name of the field of Kernels that holds the microkernels.
func (p Format) FieldName() string { return strings.ToLower(p.Name[:1]) + p.Name[1:] }

func (p Format) IsFloat() bool { return p.Input == "Float32" }

// widensWeights reports whether int8 weights are widened to int16 as they are loaded.
func (p Format) widensWeights() bool { return p.Input == "Int16" && p.Weight == "Int8" }

func (p Format) addInstruction() asm.Instruction {
	if p.IsFloat() {
		return asm.AddF32
	}
	return asm.AddI32
}

// FormatLiteral returns the Go source of the gemm.Format. kStep is the number of inputs of a row that one iteration reads.
func (p Format) FormatLiteral(f *asm.File, kStep int) string {
	lanes, group := f.LaneCount(), p.GroupSize
	if p.isSplitK {
		lanes, group = lanes/2, 2*group
	}
	return fmt.Sprintf("Format{Input: schema.%s, Weight: schema.%s, LaneCount: %d, GroupSize: %d, KStep: %d}", p.Input, p.Weight, lanes, group, kStep)
}

// TypeBytes holds the size of each schema type that a Format can name.
var TypeBytes = map[string]int{"Int8": 1, "Uint8": 1, "Int16": 2, "Float32": 4}

// WeightBytes returns the size of one group of weights for an ARM64 vector of accumulators: 16 or 8 bytes.
func (p Format) WeightBytes() int { return 4 * p.GroupSize * TypeBytes[p.Weight] }
