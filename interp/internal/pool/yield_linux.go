package pool

import "syscall"

// yieldThread lets the operating system run another thread on this core. runtime.Gosched yields only to goroutines.
func yieldThread() { _, _, _ = syscall.Syscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
