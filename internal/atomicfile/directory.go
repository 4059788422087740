package atomicfile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Layout identifies the files of a directory that are the result of a run. All other files belong to the user.
type Layout struct {
	// IsResult reports whether a slash-separated relative path is one that some run could have written.
	IsResult func(name string) bool
	// Recursive reports that results may be in subdirectories.
	Recursive bool
	// Marker names the file that Commit removes first and adds last, so that its presence implies a complete result.
	Marker string
}

// ListResults returns the paths of the existing files that a commit to directory would replace or remove.
func (l Layout) ListResults(directory string) ([]string, error) {
	directory = resolvePath(directory)
	paths, err := l.listNames(directory)
	for i, name := range paths {
		paths[i] = filepath.Join(directory, name)
	}
	return paths, wrapWriteError(directory, err)
}

// listNames returns the slash-separated relative paths of the results in directory, in lexical order.
func (l Layout) listNames(directory string) (names []string, err error) {
	err = fs.WalkDir(os.DirFS(directory), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil || name == ".":
			return err
		case entry.IsDir() && (!l.Recursive || isTemporary(entry)):
			return fs.SkipDir
		case !entry.IsDir() && l.IsResult(name):
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

// IsEmpty reports whether path does not exist, or is a directory with only this package's temporary entries.
func IsEmpty(path string) bool {
	entries, err := os.ReadDir(path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && len(slices.DeleteFunc(entries, isTemporary)) == 0
}

func isTemporary(entry fs.DirEntry) bool { return strings.HasPrefix(entry.Name(), stagingPrefix) }

// Directory stages the files of one run, which Commit then puts in place of those of the previous run.
//
// The directory itself is never renamed, so it may be a working directory, a mount point or a symbolic link.
type Directory struct {
	path    string
	layout  Layout
	staging *staging
	// createdPaths lists the directories that OpenDirectory created, innermost first.
	createdPaths []string
	// names lists the staged files.
	names []string
	lock  *os.File
}

// OpenDirectory creates a directory if necessary, and starts staging its new result. The caller must defer Discard.
func OpenDirectory(path string, layout Layout) (*Directory, error) {
	d := &Directory{path: resolvePath(path), layout: layout}
	for ancestor := d.path; ancestor != filepath.Dir(ancestor); ancestor = filepath.Dir(ancestor) {
		if _, err := os.Lstat(ancestor); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		d.createdPaths = append(d.createdPaths, ancestor)
	}
	err := os.MkdirAll(d.path, 0o777)
	if err == nil {
		d.staging, err = newStaging(d.path)
	}
	if err != nil {
		d.Discard()
		return nil, wrapWriteError(d.path, err)
	}
	return d, nil
}

// IsSame reports whether two values write to the same directory.
func (d *Directory) IsSame(other *Directory) bool {
	info, err := os.Stat(d.path)
	otherInfo, otherErr := os.Stat(other.path)
	return err == nil && otherErr == nil && os.SameFile(info, otherInfo)
}

func (d *Directory) getStagedPath(name string) string {
	return filepath.Join(d.staging.path, newFilesName, name)
}

// WriteAt writes part of a staged file, which it creates if necessary. name is relative and may have subdirectories.
// No file stays open, so their number is unlimited.
func (d *Directory) WriteAt(name string, data []byte, offset int64) error {
	changing.RLock()
	defer changing.RUnlock()
	path := d.getStagedPath(name)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		d.names = append(d.names, name)
		if err = os.MkdirAll(filepath.Dir(path), 0o777); err == nil {
			file, err = os.Create(path)
		}
	}
	if err == nil {
		_, err = file.WriteAt(data, offset)
		err = errors.Join(err, file.Close())
	}
	return wrapWriteError(filepath.Join(d.path, name), err)
}

// Appender writes a staged file sequentially.
type Appender struct {
	directory *Directory
	Name      string
	// Offset is the position in bytes of the next write.
	Offset int64
}

// Create returns a writer for a staged file, which its first write creates.
func (d *Directory) Create(name string) *Appender { return &Appender{directory: d, Name: name} }

func (a *Appender) Write(data []byte) (int, error) {
	if err := a.directory.WriteAt(a.Name, data, a.Offset); err != nil {
		return 0, err
	}
	a.Offset += int64(len(data))
	return len(data), nil
}

// Files returns the staged files for reading.
func (d *Directory) Files() fs.FS { return os.DirFS(d.getStagedPath(".")) }

// Truncate shortens a staged file to size bytes.
func (d *Directory) Truncate(name string, size int64) error {
	return wrapWriteError(filepath.Join(d.path, name), os.Truncate(d.getStagedPath(name), size))
}

// Remove deletes a staged file.
func (d *Directory) Remove(name string) {
	d.names = slices.DeleteFunc(d.names, func(staged string) bool { return staged == name })
	_ = os.Remove(d.getStagedPath(name)) // This only frees the disk space before Discard would.
}

// Lock waits for exclusive access to the directory, which lasts until Commit or Discard, and rolls back any commit that
// a kill interrupted. Commit calls it; call it earlier if the directory's content decides what to write.
func (d *Directory) Lock(ctx context.Context) (err error) {
	if d.lock != nil {
		return nil
	}
	if d.lock, err = acquireLock(ctx, filepath.Join(d.path, lockName)); err != nil {
		return wrapWriteError(d.path, err)
	}
	return wrapWriteError(d.path, rollBackOrphans(d.path))
}

// Commit moves all existing results out of the directory, and only then moves the staged files in. The directory
// therefore never holds files of both, even if the process is killed. After an error, it holds the previous result.
func (d *Directory) Commit(ctx context.Context) error {
	if err := d.Lock(ctx); err != nil {
		return err
	}
	renames, err := d.planRenames()
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	changing.RLock()
	defer changing.RUnlock()
	if err := d.staging.checkIntact(); err != nil {
		return wrapWriteError(d.path, err)
	}
	if err := applyRenames(d.path, d.staging.path, renames); err != nil {
		return err
	}
	d.createdPaths = nil
	d.Discard()
	return nil
}

// planRenames lists the renames of a commit, and does the slow and fallible work that can precede them.
func (d *Directory) planRenames() ([]rename, error) {
	oldNames, err := d.layout.listNames(d.path)
	if err != nil {
		return nil, wrapWriteError(d.path, err)
	}
	stagingName := filepath.Base(d.staging.path)
	var renames []rename
	for _, name := range d.sortMarkerFirst(oldNames) {
		renames = append(renames, rename{From: name, To: filepath.Join(stagingName, oldFilesName, name)})
	}
	for _, name := range slices.Backward(d.sortMarkerFirst(d.names)) {
		destination := filepath.Join(d.path, name)
		if info, err := os.Lstat(destination); err == nil && info.IsDir() {
			return nil, wrapWriteError(destination, errors.New("the path is a directory"))
		}
		if len(oldNames) > 0 {
			if err := prepareReplacement(d.getStagedPath(name), destination); err != nil {
				return nil, wrapWriteError(destination, err)
			}
		}
		renames = append(renames, rename{From: filepath.Join(stagingName, newFilesName, name), To: name})
	}
	return renames, nil
}

func (d *Directory) sortMarkerFirst(names []string) []string {
	if index := slices.Index(names, d.layout.Marker); index > 0 {
		names[0], names[index] = names[index], names[0]
	}
	return names
}

// Discard removes what was not committed and releases the lock. It may be called more than once.
func (d *Directory) Discard() {
	// Cleanup reports no errors: they would hide the failure that caused it.
	if d.staging != nil {
		d.staging.remove()
	}
	if d.lock != nil {
		releaseLock(d.lock)
		d.lock = nil
	}
	for _, path := range d.createdPaths {
		_ = os.Remove(path) // Only an empty directory is removed.
	}
}
