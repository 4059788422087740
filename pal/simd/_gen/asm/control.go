package asm

import (
	"fmt"
	"strings"
)

// Label is a branch target.
type Label string

// NewLabel returns a label that is unique in the function and starts with prefix.
func (k *Function) NewLabel(prefix string) Label {
	k.labelCount++
	return Label(fmt.Sprint(prefix, k.labelCount))
}

// BindLabel places label before the next instruction.
func (k *Function) BindLabel(label Label) { fmt.Fprintf(k.body, "%s:\n", label) }

// Jump emits an unconditional branch.
func (k *Function) Jump(to Label) { k.Emit("JMP %s", to) }

// AlignCode aligns the next instruction to a multiple of byteCount.
func (k *Function) AlignCode(byteCount int) { k.Emit("PCALIGN $%d", byteCount) }

// Condition is a signed comparison.
type Condition string

// The conditions of Branch.
const (
	Equal        Condition = "EQ"
	NotEqual     Condition = "NE"
	Less         Condition = "LT"
	LessEqual    Condition = "LE"
	Greater      Condition = "GT"
	GreaterEqual Condition = "GE"
)

var negatedConditions = map[Condition]Condition{
	Equal: NotEqual, NotEqual: Equal, Less: GreaterEqual, GreaterEqual: Less, Greater: LessEqual, LessEqual: Greater,
}

// If runs body if "a c b" holds. The operands are those of Branch. Like every body in this file, body has its own Scope.
func (k *Function) If(a any, c Condition, b any, body func()) {
	skip := k.NewLabel("skip")
	k.Branch(a, negatedConditions[c], b, skip)
	k.Scope(body)
	k.BindLabel(skip)
}

// IfUnlikely is If with body on a cold path, so that no branch is taken unless the condition holds.
func (k *Function) IfUnlikely(a any, c Condition, b any, body func()) {
	resume := k.NewLabel("resume")
	k.BranchToColdPath(a, c, b, resume, body)
	k.BindLabel(resume)
}

// BranchToColdPath runs body, which is emitted out of line, if "a c b" holds, and then continues at resume.
func (k *Function) BranchToColdPath(a any, c Condition, b any, resume Label, body func()) {
	cold := k.NewLabel("cold")
	k.Branch(a, c, b, cold)
	k.coldPaths.WriteString(k.capture(func() {
		k.BindLabel(cold)
		k.Scope(body)
		k.Jump(resume)
	}))
}

// capture returns the lines that body emits, instead of appending them to the function.
func (k *Function) capture(body func()) string {
	outer := k.body
	k.body = new(strings.Builder)
	defer func() { k.body = outer }()
	body()
	return k.body.String()
}

// While repeats body as long as "a c b" holds.
func (k *Function) While(a any, c Condition, b any, body func()) {
	k.If(a, c, b, func() { k.DoWhile(body, a, c, b) })
}

// DoWhile runs body, then repeats it as long as "a c b" holds.
func (k *Function) DoWhile(body func(), a any, c Condition, b any) {
	loop := k.NewLabel("loop")
	k.BindLabel(loop)
	k.Scope(body)
	k.Branch(a, c, b, loop)
}

// Repeat runs body count times, and decrements count to zero.
func (k *Function) Repeat(count Reg, body func()) {
	k.While(count, Greater, 0, func() {
		body()
		k.Sub(count, 1)
	})
}

// RepeatNonzero is Repeat for a count that is known to be positive.
func (k *Function) RepeatNonzero(count Reg, body func()) {
	loop := k.NewLabel("loop")
	k.BindLabel(loop)
	k.Scope(body)
	k.decrementAndBranch(count, loop)
}

// SwitchCase is one branch of Switch.
type SwitchCase struct {
	immediate any
	body      func()
}

// Case returns the branch of Switch for value: an int, or the name of a constant in the generated package.
func Case(value any, body func()) SwitchCase {
	if name, ok := value.(string); ok {
		value = "$const_" + name
	}
	return SwitchCase{value, body}
}

// Switch runs the case whose value equals the int at selector. The last case is the default. The first is inline, and the
// others are on cold paths.
func (k *Function) Switch(selector Mem, cases ...SwitchCase) {
	end := k.NewLabel("endSwitch")
	last := len(cases) - 1
	if last > 0 {
		k.BranchToColdPath(selector, NotEqual, cases[0].immediate, end, func() {
			for _, c := range cases[1:last] {
				k.BranchToColdPath(selector, Equal, c.immediate, end, c.body)
			}
			cases[last].body()
		})
	}
	k.Scope(cases[0].body)
	k.BindLabel(end)
}

// IfAny runs body if any bit of mask is set.
func (k *Function) IfAny(mask Vecs, body func()) {
	skip := k.NewLabel("skip")
	k.Scope(func() {
		union := k.AllocVecs(1)
		k.Copy(union, mask)
		for _, v := range mask[1:] {
			k.Op(Or, union, union, Vecs{v})
		}
		k.JumpIfZero(union, skip)
	})
	k.Scope(body)
	k.BindLabel(skip)
}
