//go:build !purego

#include "textflag.h"

// func clearStatus()
TEXT ·clearStatus(SB), NOSPLIT, $8-0
	STMXCSR (SP)
	ANDL    $~0x3f, (SP)
	LDMXCSR (SP)
	RET

// func readMXCSR() uint32
TEXT ·readMXCSR(SB), NOSPLIT, $8-4
	STMXCSR (SP)
	MOVL    (SP), AX
	MOVL    AX, ret+0(FP)
	RET
