package asm

import (
	"fmt"
	"regexp"
	"strings"
)

// Group is the description of the microkernels that are generated into one package.
type Group struct {
	// Package is the output directory under pal/simd. Groups may share one.
	Package  string
	Families []Family
}

// Family is a set of microkernels that share an assembly file for each architecture.
type Family struct {
	// Name is the name of that file, without the prefix z and the architecture.
	Name string
	// Define is called for each Target, and emits the microkernels that the target does not inherit.
	Define func(f *File)
}

// File collects the output of one Family for one architecture. Its Target is the one being generated.
type File struct {
	*Target
	assembly, declarations strings.Builder
	installs               map[*Target]string
	variants               []Variant
	// dataSymbols holds the symbol of each distinct block of read-only data, by its values.
	dataSymbols map[string]string
}

// Generate runs the family's description for every target of arch.
func (family Family) Generate(arch Arch) *File {
	f := &File{installs: map[*Target]string{}, dataSymbols: map[string]string{}}
	for _, t := range Targets {
		if t.Arch == arch {
			f.Target = t
			family.Define(f)
		}
	}
	return f
}

// Assembly returns the functions and their data.
func (f *File) Assembly() string { return f.assembly.String() }

// Declarations returns the Go declarations of the functions.
func (f *File) Declarations() string { return f.declarations.String() }

// InstallStatements returns the statements that Install has added for a target, one on each line.
func (f *File) InstallStatements(t *Target) string { return f.installs[t] }

// Install adds a Go statement that runs if the CPU supports the current target. The variable t is the package's kernel table.
func (f *File) Install(format string, args ...any) {
	f.installs[f.Target] += fmt.Sprintf(format+"\n", args...)
}

// Variant is one of the microkernels that share a name, and differ in their types or target. A package finds it by its
// Group, so a program links only the groups that it uses.
type Variant struct {
	Group, Types, Symbol string
	Target               *Target
}

// AddVariant adds the function symbol of the current target to a group. types holds type names, separated by spaces.
func (f *File) AddVariant(group, types, symbol string) {
	f.variants = append(f.variants, Variant{Group: group, Types: types, Symbol: symbol, Target: f.Target})
}

// Variants returns those that AddVariant has added.
func (f *File) Variants() []Variant { return f.variants }

// separatorPattern matches a character that cannot be in an identifier, and the character after it.
var separatorPattern = regexp.MustCompile(`\W(.?)`)

// DefineKernel defines a function like DefineFunction, and installs it in a field of the kernel table, such as "quantize[0]".
func (f *File) DefineKernel(field, signature string, body func(k *Function)) {
	name := separatorPattern.ReplaceAllStringFunc(field, func(s string) string { return strings.ToUpper(s[1:]) })
	f.Install("t.%s = %s", field, f.DefineFunction(strings.ToLower(name[:1])+name[1:], signature, body))
}

// defineData returns the symbol of read-only data with the given values, and emits the data on its first use.
func (f *File) defineData(values []uint32) string {
	key := fmt.Sprint(values)
	if symbol, ok := f.dataSymbols[key]; ok {
		return symbol
	}
	symbol := fmt.Sprintf("constant%d<>", len(f.dataSymbols))
	f.dataSymbols[key] = symbol
	f.assembly.WriteString("\n")
	for i, value := range values {
		fmt.Fprintf(&f.assembly, "DATA %s+%d(SB)/4, $%#08x\n", symbol, 4*i, value)
	}
	fmt.Fprintf(&f.assembly, "GLOBL %s(SB), RODATA|NOPTR, $%d\n", symbol, 4*len(values))
	return symbol
}
