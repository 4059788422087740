//go:build !purego

#include "textflag.h"

// func clearStatus()
TEXT ·clearStatus(SB), NOSPLIT, $0-0
	MSR ZR, FPSR
	RET

// func readRegisters() (fpcr, fpsr uint64)
TEXT ·readRegisters(SB), NOSPLIT, $0-16
	MRS  FPCR, R0
	MRS  FPSR, R1
	MOVD R0, fpcr+0(FP)
	MOVD R1, fpsr+8(FP)
	RET
