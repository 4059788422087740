// Package atomicfile writes results so that a failure or a kill leaves no partial file, no damaged older file, and no
// directory with the files of two runs.
package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteFile creates or replaces one file, following symbolic links. A device or a pipe is written to directly.
func WriteFile(path string, data []byte) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return wrapWriteError(path, os.WriteFile(path, data, 0o666))
	}
	directory, name := filepath.Split(resolvePath(path))
	d, err := OpenDirectory(directory, Layout{})
	if err != nil {
		return err
	}
	defer d.Discard()
	if err := d.WriteAt(name, data, 0); err != nil {
		return err
	}
	changing.RLock()
	defer changing.RUnlock()
	source, destination := d.getStagedPath(name), filepath.Join(d.path, name)
	if _, err := os.Lstat(destination); err == nil {
		if err := prepareReplacement(source, destination); err != nil {
			return wrapWriteError(path, err)
		}
	}
	return wrapWriteError(path, os.Rename(source, destination))
}

// CheckOverwrite returns an error if one of outputs is the same regular file as one of inputs, under any name:
// a relative path, a symbolic link or a hard link. Paths that are empty or do not exist are ignored.
func CheckOverwrite(outputs, inputs []string) error {
	type existingFile struct {
		path string
		info fs.FileInfo
	}
	// Grouping by size and modification time avoids comparing every input with every output.
	getKey := func(info fs.FileInfo) [2]int64 { return [2]int64{info.Size(), info.ModTime().UnixNano()} }
	existing := map[[2]int64][]existingFile{}
	for _, path := range outputs {
		if info, err := os.Stat(resolvePath(path)); err == nil && info.Mode().IsRegular() {
			existing[getKey(info)] = append(existing[getKey(info)], existingFile{path, info})
		}
	}
	if len(existing) == 0 {
		return nil
	}
	for _, input := range inputs {
		info, err := os.Stat(input)
		if err != nil {
			continue
		}
		for _, output := range existing[getKey(info)] {
			if os.SameFile(info, output.info) {
				return fmt.Errorf("output %s would replace input %s; choose another output path", output.path, input)
			}
		}
	}
	return nil
}

// resolvePath returns the path that this package writes to: without symbolic links if it exists, and lexically
// cleaned otherwise.
func resolvePath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Clean(path)
}

// prepareReplacement flushes source to the disk, so that a power failure cannot lose both versions, and gives it the
// permissions of the regular file at destination, if there is one.
func prepareReplacement(source, destination string) error {
	if err := syncFile(source); err != nil {
		return err
	}
	if info, err := os.Lstat(destination); err == nil && info.Mode().IsRegular() {
		return os.Chmod(source, info.Mode().Perm())
	}
	return nil
}

func syncFile(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// wrapWriteError names the path that the caller asked for, not the staged one. It returns nil for a nil err.
func wrapWriteError(path string, err error) error {
	if err == nil {
		return nil
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	} else if linkError, ok := errors.AsType[*os.LinkError](err); ok {
		err = linkError.Err
	}
	return fmt.Errorf("cannot write %s: %w", path, err)
}
