package atomicfile

import (
	"errors"
	"iter"
	"os"
	"path/filepath"
	"sync"
)

// The temporary entries of an output directory.
const (
	stagingPrefix = ".tflrun-"
	lockName      = stagingPrefix + "lock"
)

// The entries of a staging directory.
const (
	// ownerName is a file that stays locked while its process runs. It is empty until it has been locked.
	ownerName    = "owner"
	newFilesName = "new"
	oldFilesName = "old"
	journalName  = "journal"
)

var (
	// activeStagings has each *staging of this process as a key.
	activeStagings sync.Map
	// changing is read-locked while files are written or moved, and write-locked permanently by Abandon.
	changing sync.RWMutex
)

// staging is a hidden subdirectory of an output directory. It is an orphan if its process was killed, and the next
// process that writes to the output directory then removes it.
type staging struct {
	path  string
	owner *os.File
}

func newStaging(parent string) (s *staging, err error) {
	for path := range findOrphans(parent) {
		removeUnlessJournaled(path)
	}
	s = &staging{}
	if s.path, err = os.MkdirTemp(parent, stagingPrefix); err != nil {
		return nil, err
	}
	activeStagings.Store(s, nil)
	if s.owner, err = os.Create(filepath.Join(s.path, ownerName)); err == nil && tryLock(s.owner) == nil {
		_, err = s.owner.WriteString("locked\n")
	}
	return s, err
}

// checkIntact fails if the staging directory was removed, since later writes would have recreated files with holes.
func (s *staging) checkIntact() error {
	if _, err := os.Stat(filepath.Join(s.path, ownerName)); err != nil {
		return errors.New("the staging directory " + s.path + " was removed")
	}
	return nil
}

func (s *staging) remove() {
	_ = s.owner.Close()
	removeUnlessJournaled(s.path)
	activeStagings.Delete(s)
}

// removeUnlessJournaled keeps a staging directory with a journal, which holds files that rollBack must restore.
func removeUnlessJournaled(path string) {
	if _, err := os.Lstat(filepath.Join(path, journalName)); err != nil {
		_ = os.RemoveAll(path)
	}
}

// findOrphans yields the paths of the staging directories in parent whose owner file is no longer locked.
func findOrphans(parent string) iter.Seq[string] {
	return func(yield func(string) bool) {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			path := filepath.Join(parent, entry.Name())
			if entry.IsDir() && isTemporary(entry) && isOrphan(path) && !yield(path) {
				return
			}
		}
	}
}

func isOrphan(path string) bool {
	owner, err := os.OpenFile(filepath.Join(path, ownerName), os.O_RDWR, 0)
	if err != nil {
		return false
	}
	defer func() { _ = owner.Close() }()
	info, err := owner.Stat()
	return err == nil && info.Size() > 0 && tryLock(owner) == nil
}

// rollBackOrphans restores the results that killed processes were replacing. The caller must hold the directory's lock.
func rollBackOrphans(directory string) error {
	for path := range findOrphans(directory) {
		if err := rollBack(directory, path); err != nil {
			return err
		}
		removeUnlessJournaled(path)
	}
	return nil
}

// Abandon removes all uncommitted files, for a process that is about to exit. Any later write blocks.
func Abandon() {
	changing.Lock()
	for key := range activeStagings.Range {
		if s, ok := key.(*staging); ok {
			s.remove()
		}
	}
}
