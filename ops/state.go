package ops

import (
	"fmt"
	"unsafe"

	"github.com/tflrun/tflrun/schema"
)

// nodeState is memory of one node that persists across invocations: a header of type H, which must not contain pointers,
// and an array of bytes. Both are zero in a new interpreter and after a reset. The operator must set Operator.Stateful.
type nodeState[H any] struct {
	handle  int32
	initial Array
}

// newNodeState returns the state with byteCount bytes after the header. A negative byteCount reports an overflow.
func newNodeState[H any](n *Node, byteCount int) (*nodeState[H], error) {
	s := &nodeState[H]{handle: n.Compiler.Handle(n.Op.Name(), fmt.Sprintf("%p", n.Op))}
	n.Traits.Stateful = true
	if byteCount < 0 {
		return nil, schema.Invalidf("the size of the operator's state overflows")
	}
	if err := n.Compiler.Reserve(int64(byteCount)); err != nil {
		return nil, err
	}
	// The state is a resource variable of a type that no operator can read or assign.
	s.initial = Array{Type: schema.Variant, Data: make([]byte, s.getHeaderBytes()+byteCount)}
	return s, nil
}

// getHeaderBytes returns a nonzero size that keeps the bytes after the header aligned for any element type.
func (s *nodeState[H]) getHeaderBytes() int {
	var header H
	return int(unsafe.Sizeof(header))&^15 + 16
}

// get returns the interpreter's state. It restarts from zero if the node's shapes have changed its size.
func (s *nodeState[H]) get(f *Frame) (header *H, data []byte, err error) {
	variable := f.Runtime.Variable(s.handle)
	if variable == nil || variable.Type != s.initial.Type || len(variable.Data) != len(s.initial.Data) {
		if err := f.Runtime.Assign(s.handle, s.initial); err != nil {
			return nil, nil, err
		}
		variable = f.Runtime.Variable(s.handle)
	}
	return (*H)(unsafe.Pointer(&variable.Data[0])), variable.Data[s.getHeaderBytes():], nil
}
