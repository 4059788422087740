package bench

import "syscall"

func readMaxRSS() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // A failure leaves Maxrss at 0.
	return usage.Maxrss
}
