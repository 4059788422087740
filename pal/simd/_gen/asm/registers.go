package asm

import (
	"fmt"
	"slices"
)

// Reg is a general register, by its name in Go's assembler.
type Reg string

// Vec is a vector register, by number.
type Vec int

// Vecs is a group of registers that go through the same operations. As a source, one register serves a whole group.
type Vecs []Vec

// At returns register i of the group, wrapping around.
func (v Vecs) At(i int) Vec { return v[i%len(v)] }

// allocate removes the first count registers from a free list and returns them.
func allocate[T any](free *[]T, count int) []T {
	if count > len(*free) {
		panic(fmt.Sprintf("cannot allocate %d registers of type %T: %d are free", count, *new(T), len(*free)))
	}
	allocated := slices.Clone((*free)[:count])
	*free = (*free)[count:]
	return allocated
}

// Scope emits body, then frees the registers that body allocated.
func (k *Function) Scope(body func()) {
	regs, vecs := slices.Clone(k.freeRegs), slices.Clone(k.freeVecs)
	body()
	k.freeRegs, k.freeVecs = regs, vecs
}

// AllocRegs allocates count general registers until the end of the Scope.
func (k *Function) AllocRegs(count int) []Reg { return allocate(&k.freeRegs, count) }

// AllocReg allocates one general register.
func (k *Function) AllocReg() Reg { return k.AllocRegs(1)[0] }

// FreeRegs frees general registers until the end of the Scope. They are the first to be allocated again.
func (k *Function) FreeRegs(regs ...Reg) { k.freeRegs = slices.Concat(regs, k.freeRegs) }

// FreeRegCount returns the number of free general registers.
func (k *Function) FreeRegCount() int { return len(k.freeRegs) }

// WithSavedRegs spills registers to the stack, emits body, and restores them. body may allocate those in freed, and modify
// those in clobbered.
func (k *Function) WithSavedRegs(freed, clobbered []Reg, body func()) {
	saved := slices.Concat(freed, clobbered)
	slots := k.AllocStack(8 * len(saved))
	for i, r := range saved {
		k.Move(slots.Plus(8*i), r)
	}
	k.Scope(func() {
		k.freeRegs = slices.Concat(k.freeRegs, freed)
		body()
	})
	for i, r := range saved {
		k.Move(r, slots.Plus(8*i))
	}
}

// AllocVecs allocates count vector registers until the end of the Scope.
func (k *Function) AllocVecs(count int) Vecs { return allocate(&k.freeVecs, count) }

// AllocVec allocates one vector register.
func (k *Function) AllocVec() Vec { return k.AllocVecs(1)[0] }

// AllocLike allocates as many vector registers as x has.
func (k *Function) AllocLike(x Vecs) Vecs { return k.AllocVecs(len(x)) }

// ReserveVecs allocates specific registers, such as those that a finished Scope filled.
func (k *Function) ReserveVecs(v Vecs) {
	k.freeVecs = slices.DeleteFunc(slices.Clone(k.freeVecs), func(free Vec) bool { return slices.Contains(v, free) })
}

// FreeVecs frees vector registers. They are the last to be allocated again, which gives Schedule the fewest false dependencies.
func (k *Function) FreeVecs(v ...Vec) { k.freeVecs = slices.Concat(k.freeVecs, v) }

// FreeVecCount returns the number of free vector registers.
func (k *Function) FreeVecCount() int { return len(k.freeVecs) }

// PreferLowVecs makes the allocator return the lowest free vector registers first.
func (k *Function) PreferLowVecs() { slices.Sort(k.freeVecs) }

// PreferHighVecs makes the allocator return the highest free vector registers first.
func (k *Function) PreferHighVecs() {
	k.PreferLowVecs()
	slices.Reverse(k.freeVecs)
}
