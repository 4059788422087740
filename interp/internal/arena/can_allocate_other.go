//go:build !unix

package arena

// CanAllocate reports true, since this operating system offers no way to check.
func CanAllocate(int64) bool { return true }
