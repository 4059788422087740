//go:build !(linux || darwin || freebsd || netbsd || openbsd || windows)

package atomicfile

import (
	"errors"
	"os"
)

func tryLock(*os.File) error { return errors.ErrUnsupported }
