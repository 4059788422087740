package atomicfile

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// rename is one operation of a commit. Both paths are relative to the output directory.
type rename struct{ From, To string }

// beforeRename lets tests inspect, or abort, a commit between any two renames.
var beforeRename = func() {}

// applyRenames performs all renames or none. While it runs, a journal in the staging directory lists them, so that
// the next process can roll them back after a kill. Removing the journal is the commit point.
func applyRenames(directory, stagingPath string, renames []rename) error {
	// A Root keeps a symbolic link, or a forged journal, from moving files outside the directory.
	root, err := os.OpenRoot(directory)
	if err != nil {
		return wrapWriteError(directory, err)
	}
	defer func() { _ = root.Close() }()
	journal, err := json.Marshal(renames)
	if err == nil {
		err = os.WriteFile(filepath.Join(stagingPath, journalName), journal, 0o666)
	}
	if err != nil {
		return errors.Join(wrapWriteError(directory, err), removeJournal(stagingPath))
	}
	for _, r := range renames {
		beforeRename()
		if err := moveFile(root, r.From, r.To); err != nil {
			return errors.Join(wrapWriteError(directory, err), rollBack(directory, stagingPath))
		}
	}
	return removeJournal(stagingPath)
}

// rollBack undoes, in reverse order, the renames in a staging directory's journal that have been performed.
// It is idempotent, so it may itself be interrupted.
func rollBack(directory, stagingPath string) error {
	journal, err := os.ReadFile(filepath.Join(stagingPath, journalName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var renames []rename
	if json.Unmarshal(journal, &renames) != nil {
		return removeJournal(stagingPath) // The kill preceded the end of the journal, and so the first rename.
	}
	root, err := os.OpenRoot(directory)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	exists := func(name string) bool {
		_, err := root.Lstat(name)
		return err == nil
	}
	for _, r := range slices.Backward(renames) {
		if exists(r.To) && !exists(r.From) {
			if err := moveFile(root, r.To, r.From); err != nil {
				return err
			}
		}
	}
	return removeJournal(stagingPath)
}

func removeJournal(stagingPath string) error {
	return os.RemoveAll(filepath.Join(stagingPath, journalName))
}

// moveFile creates the destination's parent directories, and removes those of the source that become empty.
func moveFile(root *os.Root, source, destination string) error {
	if err := root.MkdirAll(filepath.Dir(destination), 0o777); err != nil {
		return err
	}
	if err := root.Rename(source, destination); err != nil {
		return err
	}
	removeEmptyParents(root, source)
	return nil
}

// removeEmptyParents removes the ancestors of path, up to the first that is not an empty directory.
func removeEmptyParents(root *os.Root, path string) {
	for parent := filepath.Dir(path); parent != "."; parent = filepath.Dir(parent) {
		if info, err := root.Lstat(parent); err != nil || !info.IsDir() || root.Remove(parent) != nil {
			return
		}
	}
}
