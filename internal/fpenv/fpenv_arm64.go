//go:build !purego

package fpenv

func readRegisters() (fpcr, fpsr uint64)

func readState() State {
	const inputDenormalFlag, underflowFlag = 1 << 7, 1 << 3
	fpcr, fpsr := readRegisters()
	return State{
		HasDefaultControl: fpcr == 0,
		FlushedSubnormal:  fpsr&inputDenormalFlag != 0,
		Underflowed:       fpsr&underflowFlag != 0,
	}
}
