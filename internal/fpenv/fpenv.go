//go:build (amd64 || arm64) && !purego

// Package fpenv lets tests read the floating-point control and status registers.
package fpenv

import "runtime"

// State describes the floating-point registers of a thread.
type State struct {
	// HasDefaultControl says that the rounding mode and the treatment of subnormals are those that Go expects.
	HasDefaultControl bool
	// UsedSubnormal is the denormal-operand flag of x86, which only an operand that was not flushed sets.
	UsedSubnormal bool
	// FlushedSubnormal is the input-denormal flag of ARM64, which only an operand that was flushed sets.
	FlushedSubnormal bool
	// Underflowed is the underflow flag.
	Underflowed bool
}

// Observe clears the status flags, calls function, and returns the state that it leaves on its thread.
func Observe(function func()) State {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	clearStatus()
	function()
	return readState()
}

func clearStatus()
