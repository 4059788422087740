package asm

import (
	"fmt"
	"strings"
)

// Mem is a memory operand: Base + Index + symbol + Offset, in bytes.
type Mem struct {
	Base, Index Reg
	// symbol is a constant from go_asm.h, or the name of data or of a parameter.
	symbol string
	Offset int
}

// At returns the address base + offset.
func At(base Reg, offset int) Mem { return Mem{Base: base, Offset: offset} }

// Field returns the address of a field of the Go struct at base, named as in go_asm.h: Field(p, "Type_field").
func Field(base Reg, name string) Mem { return Mem{Base: base, symbol: name} }

// Plus returns the address that is offset bytes after m.
func (m Mem) Plus(offset int) Mem {
	m.Offset += offset
	return m
}

// Field returns the address of a field of the Go struct at m, named as in go_asm.h.
func (m Mem) Field(name string) Mem {
	m.symbol = strings.TrimPrefix(m.symbol+"+"+name, "+")
	return m
}

// String returns the operand in the syntax of Go's assembler.
func (m Mem) String() string {
	text := fmt.Sprintf("%s+%d", m.symbol, m.Offset)
	switch {
	case m.symbol == "":
		text = strings.TrimPrefix(text[1:], "0")
	case m.Base != "FP" && m.Base != "SB":
		text = "(" + text + ")"
	}
	text += "(" + string(m.Base) + ")"
	if m.Index != "" {
		text += "(" + string(m.Index) + "*1)"
	}
	return text
}

// formatOperand returns an operand in the syntax of Go's assembler. An int is an immediate.
func formatOperand(operand any) string {
	if immediate, ok := operand.(int); ok {
		return fmt.Sprint("$", immediate)
	}
	return fmt.Sprint(operand)
}
