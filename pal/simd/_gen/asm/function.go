package asm

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/types"
	"strings"
)

// Function is one assembly function under construction.
type Function struct {
	*Target
	Backend
	// Masks is nil unless the target has LaneMasks.
	Masks MaskBackend

	file *File
	// body receives the instructions. coldPaths collects those that are placed after the return.
	body, coldPaths *strings.Builder
	params          map[string]parameter
	frameBytes      int
	labelCount      int
	freeRegs        []Reg
	freeVecs        []Vec
	// pinned maps each memory operand that Pin was given to its register.
	pinned map[Mem]Reg
	// flushesSubnormals says that the epilogue must restore the floating-point control register.
	flushesSubnormals bool
}

// parameter is a parameter or the result of a Function, at offset bytes from FP.
type parameter struct {
	goType string
	offset int
}

// maxNoSplitFrameBytes is the largest frame of a function without a stack overflow check.
const maxNoSplitFrameBytes = 256

// DefineFunction emits an assembly function and returns its full name, which ends with the target's Suffix. signature is in
// Go syntax, without the keyword func. The body ends with an implicit return.
func (f *File) DefineFunction(name, signature string, body func(k *Function)) string {
	name += f.Suffix
	k := &Function{Target: f.Target, file: f, body: new(strings.Builder), coldPaths: new(strings.Builder)}
	k.Backend = backends[f.Arch](k)
	if f.Has(LaneMasks) {
		k.Masks = x86Masks{k}
	}
	k.freeRegs = k.generalRegisters()
	k.pinned = map[Mem]Reg{}
	for v := range f.RegisterCount {
		k.freeVecs = append(k.freeVecs, Vec(v))
	}
	paramBytes := k.declareParams(signature)
	body(k)
	if k.flushesSubnormals {
		k.setFlushToZero(false)
	}
	k.emitReturn()
	flags := "NOSPLIT"
	if k.frameBytes > maxNoSplitFrameBytes {
		flags = "0"
	}
	fmt.Fprintf(&f.declarations, "\n//go:noescape\nfunc %s%s\n", name, signature)
	fmt.Fprintf(&f.assembly, "\n// func %s%s\nTEXT ·%[1]s(SB), %[3]s, $%d-%d\n%s%s", name, signature, flags, k.frameBytes, paramBytes, k.body, k.coldPaths)
	return name
}

// FlushSubnormals makes the rest of the function treat subnormal operands and results as zero, as LiteRT does. Intel cores
// take over 100 cycles for each multiplication or division that has one. The epilogue restores the default, which Go
// requires. That is safe because Go never preempts an assembly function.
//
// The call must be on every path, and results must not depend on the size of the operands, so it belongs in the prologue.
func (k *Function) FlushSubnormals() {
	k.flushesSubnormals = true
	k.setFlushToZero(true)
}

// declareParams lays out the parameters and the optional unnamed result, and returns their total size in bytes.
func (k *Function) declareParams(signature string) int {
	expression, err := parser.ParseExpr("func" + signature)
	if err != nil {
		panic(fmt.Sprintf("signature %q: %v", signature, err))
	}
	k.params = map[string]parameter{}
	offset := 0
	declare := func(name, goType string, alignment int) {
		size := 8
		switch {
		case strings.HasPrefix(goType, "[]"):
			size = 24
		case goType == "int32" || goType == "uint32" || goType == "float32":
			size = 4
		case goType == "byte":
			size = 1
		}
		alignment = max(alignment, min(size, 8))
		offset = (offset + alignment - 1) / alignment * alignment
		k.params[name] = parameter{goType, offset}
		offset += size
	}
	function := expression.(*ast.FuncType)
	for _, field := range function.Params.List {
		for _, name := range field.Names {
			declare(name.Name, types.ExprString(field.Type), 1)
		}
	}
	if function.Results != nil {
		declare("ret", types.ExprString(function.Results.List[0].Type), 8)
	}
	return offset
}

// Emit appends one line in the syntax of Go's assembler.
func (k *Function) Emit(format string, args ...any) { fmt.Fprintf(k.body, "\t"+format+"\n", args...) }

// Param returns the address of a parameter, or of the pointer of a slice parameter. The function may modify it in place.
func (k *Function) Param(name string) Mem {
	param, ok := k.params[name]
	if !ok {
		panic(fmt.Sprintf("the signature has no parameter %q", name))
	}
	if strings.HasPrefix(param.goType, "[]") {
		name += "_base"
	}
	return Mem{Base: "FP", symbol: name, Offset: param.offset}
}

// ParamLen returns the address of the length of a slice parameter.
func (k *Function) ParamLen(name string) Mem {
	return Mem{Base: "FP", symbol: name + "_len", Offset: k.Param(name).Offset + 8}
}

// LoadParam returns a new register with a pointer, an int, or the pointer of a slice parameter.
func (k *Function) LoadParam(name string) Reg { return k.LoadReg(k.Param(name)) }

// LoadLen returns a new register with the length of a slice parameter.
func (k *Function) LoadLen(name string) Reg { return k.LoadReg(k.ParamLen(name)) }

// SetResult stores the first lane of v as the function's 32-bit result.
func (k *Function) SetResult(v Vecs) { k.StoreInt32(k.Param("ret"), k.ExtractLane0(v)) }

// AllocStack reserves byteCount bytes of the frame and returns their address.
func (k *Function) AllocStack(byteCount int) Mem {
	m := k.stackAddress(k.frameBytes)
	k.frameBytes += (byteCount + 15) &^ 15
	return m
}

// Data returns the address of read-only data with the given 32-bit values.
func (k *Function) Data(values ...uint32) Mem {
	return Mem{Base: "SB", symbol: k.file.defineData(values)}
}

// WithVectorBytes emits body as if vectors had only vectorBytes bytes, but no fewer than 16.
func (k *Function) WithVectorBytes(vectorBytes int, body func()) {
	original := k.Target
	narrowed := *original
	narrowed.VectorBytes = max(vectorBytes, 16)
	k.Target = &narrowed
	body()
	k.Target = original
}

// Schedule emits body, reordered for in-order cores if the architecture has any. body must have no branch, and must not
// load what it has stored. Its loads are assumed to feed the code that follows.
func (k *Function) Schedule(body func()) { k.schedule(0, body) }

// ScheduleInBursts is Schedule for cores that cannot dual-issue a load with a vector operation. Loads are delayed until
// loadBurst of them can issue together; 0 spreads them out.
func (k *Function) ScheduleInBursts(loadBurst int, body func()) { k.schedule(loadBurst, body) }

// requireArch panics if an instruction of arch is emitted for another architecture.
func (k *Function) requireArch(arch Arch, instruction string) {
	if k.Arch != arch {
		panic(fmt.Sprintf("%s instruction %q emitted for target %s", arch, instruction, k.Name))
	}
}
