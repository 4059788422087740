//go:build !darwin

package bench

func readMaxRSS() int64 { return 0 }
