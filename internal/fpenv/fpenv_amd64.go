//go:build !purego

package fpenv

func readMXCSR() uint32

func readState() State {
	const statusMask, defaultControl, denormalFlag, underflowFlag = 0x3f, 0x1f80, 1 << 1, 1 << 4
	mxcsr := readMXCSR()
	return State{
		HasDefaultControl: mxcsr&^statusMask == defaultControl,
		UsedSubnormal:     mxcsr&denormalFlag != 0,
		Underflowed:       mxcsr&underflowFlag != 0,
	}
}
