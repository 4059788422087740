package ops

import (
	"errors"

	"github.com/tflrun/tflrun/schema"
)

// Operator is an entry of the registry. Declare one as a package-level variable made of literals and top-level function
// names, so that the linker can drop the operators that a program does not list.
type Operator struct {
	// Code is the builtin operator code. For schema.OpCustom, CustomName identifies the operator.
	Code       schema.OpCode
	CustomName string

	// Inputs is the number of required inputs, and OptionalInputs the number of further ones, which may be omitted.
	// With OptionalInputs set to Variadic any number may follow, all present.
	Inputs, OptionalInputs int
	// Outputs is the number of outputs, or Variadic.
	Outputs int

	// Types lists the element types accepted for the input at position TypedInput; zero accepts any.
	Types      TypeSet
	TypedInput int
	// Notes adds schemes and limits to the operator's row in the documentation: short lower-case phrases between semicolons.
	Notes string

	// Quantization is the rule that the quantizer applies and the inspector checks. The zero value keeps the operator in float.
	Quantization QuantizationRule

	// Stateful marks an operator whose outputs depend on earlier invocations, other than through a variable tensor.
	Stateful bool

	// Inlined marks an operator that is replaced by the subgraph that its options name. It needs no Prepare.
	Inlined bool
	// Prepare runs after the counts and Types above are checked. Its errors should come from schema.Invalidf or
	// schema.Unsupportedf; the caller adds the operator's name and index.
	Prepare func(n *Node) (Eval, error)
}

// Eval computes a prepared operator's outputs. It is shared by all interpreters of a model, so it must modify nothing
// but the Frame's buffers, and it should not allocate.
type Eval func(f *Frame) error

// ErrEndInvocation, which only a node with Traits.MayEndInvocation may return, ends an invocation successfully.
var ErrEndInvocation = errors.New("the invocation ends at this operator")

// Variadic means any number of operands.
const Variadic = -1

// Name returns the builtin or custom name.
func (o *Operator) Name() string {
	if o.Code == schema.OpCustom {
		return o.CustomName
	}
	return o.Code.String()
}

// TypeSet is a set of element types.
type TypeSet uint32

// Sets of one type, to be combined with |, and the common unions.
const (
	Float32   TypeSet = 1 << schema.Float32
	Float16   TypeSet = 1 << schema.Float16
	BFloat16  TypeSet = 1 << schema.BFloat16
	Float64   TypeSet = 1 << schema.Float64
	Int2      TypeSet = 1 << schema.Int2
	Int4      TypeSet = 1 << schema.Int4
	Int8      TypeSet = 1 << schema.Int8
	Int16     TypeSet = 1 << schema.Int16
	Int32     TypeSet = 1 << schema.Int32
	Int64     TypeSet = 1 << schema.Int64
	Uint8     TypeSet = 1 << schema.Uint8
	Uint16    TypeSet = 1 << schema.Uint16
	Uint32    TypeSet = 1 << schema.Uint32
	Uint64    TypeSet = 1 << schema.Uint64
	Bool      TypeSet = 1 << schema.Bool
	Complex64 TypeSet = 1 << schema.Complex64
	String    TypeSet = 1 << schema.String
	Resource  TypeSet = 1 << schema.Resource

	// Quantized holds the types of quantized activations.
	Quantized = Int8 | Uint8 | Int16
	// Copyable holds every type whose elements occupy an integer number of bytes.
	Copyable = Quantized | Float32 | Float16 | BFloat16 | Float64 | Int32 | Int64 | Uint16 | Uint32 | Uint64 | Bool | Complex64
)

// Has reports whether t is in the set.
func (s TypeSet) Has(t schema.Type) bool { return s>>t&1 != 0 }
