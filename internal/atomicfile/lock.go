package atomicfile

import (
	"context"
	"errors"
	"os"
	"time"
)

// errLocked is the error of tryLock for a file that another open file description has locked.
var errLocked = errors.New("file is locked")

// lockPollInterval is the period of acquireLock's attempts. A blocking system call could not be canceled.
const lockPollInterval = 10 * time.Millisecond

// acquireLock creates the file at path and waits for an exclusive lock on it. On a file system without locks it
// returns the file unlocked.
func acquireLock(ctx context.Context, path string) (*os.File, error) {
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
		if err != nil {
			return nil, err
		}
		// The previous holder may have removed the file between the open and the lock.
		if !errors.Is(tryLock(file), errLocked) && isLinked(file) {
			return file, nil
		}
		_ = file.Close()
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(lockPollInterval):
		}
	}
}

// isLinked reports whether an open file is still the one that its name refers to.
func isLinked(file *os.File) bool {
	opened, err := file.Stat()
	named, nameErr := os.Stat(file.Name())
	return err == nil && nameErr == nil && os.SameFile(opened, named)
}

func releaseLock(file *os.File) {
	removeErr := os.Remove(file.Name())
	_ = file.Close()
	if removeErr != nil {
		_ = os.Remove(file.Name()) // Windows removes only a file that no process has open.
	}
}
