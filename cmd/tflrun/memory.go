package main

import (
	"math"

	cgroup "github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/tflrun/tflrun/internal/memlimit"
)

// Tests replace these functions.
var (
	// readCgroupLimit returns the memory limit in bytes of the process's cgroup, or an error if it has none.
	readCgroupLimit = cgroup.FromCgroup
	setProcessLimit = memlimit.Set
)

// minDefaultMemoryBytes is the smallest default of interp.Limits.Memory in a 64-bit program.
const minDefaultMemoryBytes = 2 << 30

// limitProcessMemory applies --max-memory, or else the cgroup's limit, to the whole process. It returns a function that
// lifts the limit.
func limitProcessMemory(cmd *cobra.Command) (restore func()) {
	flag := cmd.Flags().Lookup("max-memory")
	if flag == nil {
		return func() {}
	}
	flagBytes, _ := flag.Value.(*byteSizeFlag) // addModelFlags defines the flag.
	if flag.Changed {
		return setProcessLimit(int64(*flagBytes))
	}
	cgroupBytes, err := readCgroupLimit()
	if err != nil {
		return func() {}
	}
	// A tenth is left for the kernel's accounting and for the cgroup's other processes.
	limitBytes := int64(min(cgroupBytes, math.MaxInt64) / 10 * 9)
	// A small cgroup lowers the limits of models and inputs too. A large one must not raise them.
	if limitBytes < minDefaultMemoryBytes {
		*flagBytes = byteSizeFlag(limitBytes)
	}
	return setProcessLimit(limitBytes)
}
