// Package ops holds the operator registry and the kernels.
//
// # Adding an operator
//
// Declare an [Operator] and pass it to interp.WithOperators, whose example is complete. A kernel has two phases.
//
// Prepare gets a [Node]. It checks every type and shape, since the model is untrusted, sets the output shapes with
// [Node.SetShape], reserves scratch memory, and derives everything that does not depend on the data. The [Eval] that it
// returns gets a [Frame], and only computes. [In] and [Out] return the elements, and [Parallel] divides the work among
// threads.
//
// [Tensor.Coding] and package pal provide the runtimes' quantized arithmetic. [Traits] are optional: they let the optimizer
// fuse a node or share its memory. [Compiler] and [Runtime] are implemented by the interpreter, and few kernels need them.
//
// # Reading the builtins
//
// [All] lists them by family, and relu.go is a short one to start with. Most kernels build on one of the microkernel
// packages under pal/simd: elementwise for unary and binary operators, strided for data movement, reduce and rowwise for
// reductions and normalizations. Convolutions and matrix multiplications use the planner in internal/conv.
package ops
