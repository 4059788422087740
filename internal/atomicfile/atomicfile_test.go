package atomicfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

var testLayout = Layout{
	IsResult:  func(name string) bool { return strings.HasPrefix(path.Base(name), "result") },
	Recursive: true,
	Marker:    "result_marker",
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stageFiles opens a directory and stages each file with the given content.
func stageFiles(t *testing.T, directory string, files map[string]string) *Directory {
	t.Helper()
	d, err := OpenDirectory(directory, testLayout)
	requireNoError(t, err)
	t.Cleanup(d.Discard)
	for name, content := range files {
		requireNoError(t, d.WriteAt(name, []byte(content), 0))
	}
	return d
}

// readFiles returns the content of the files under directory, except temporary ones.
func readFiles(t *testing.T, directory string) map[string]string {
	t.Helper()
	files := map[string]string{}
	names, err := Layout{IsResult: func(name string) bool { return name != lockName }, Recursive: true}.listNames(directory)
	requireNoError(t, err)
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(directory, name))
		requireNoError(t, err)
		files[name] = string(content)
	}
	return files
}

func checkFiles(t *testing.T, directory string, expected map[string]string) {
	t.Helper()
	if actual := readFiles(t, directory); !maps.Equal(actual, expected) {
		t.Errorf("%s holds %v, expected %v", directory, actual, expected)
	}
}

func checkEntryCount(t *testing.T, directory string, expected int) {
	t.Helper()
	if entries, err := os.ReadDir(directory); err != nil || len(entries) != expected {
		t.Errorf("%s holds %v (%v), expected %d entries", directory, entries, err, expected)
	}
}

// skipWithoutLocks skips a test on a system where tryLock is not implemented.
func skipWithoutLocks(t *testing.T) {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "lock"))
	requireNoError(t, err)
	defer func() { _ = file.Close() }()
	if err := tryLock(file); err != nil {
		t.Skip(err)
	}
}

var (
	oldFiles = map[string]string{"result_marker": "old", "result_a": "old", "stale/result": "old", "mixed/result": "old"}
	newFiles = map[string]string{"result_marker": "new", "result_a": "new", "result_b": "new", "inner/result": "new"}
)

func TestCommitReplacesResultsAndKeepsOtherFiles(t *testing.T) {
	directory := t.TempDir()
	requireNoError(t, stageFiles(t, directory, oldFiles).Commit(t.Context()))
	requireNoError(t, WriteFile(filepath.Join(directory, "mixed", "notes"), []byte("user")))
	requireNoError(t, os.Mkdir(filepath.Join(directory, "empty"), 0o777))
	before, err := os.Stat(directory)
	requireNoError(t, err)

	d := stageFiles(t, directory, newFiles)
	if actual := readFiles(t, directory)["result_a"]; actual != "old" {
		t.Errorf("result_a is %q before the commit", actual)
	}
	requireNoError(t, d.Commit(t.Context()))
	expected := maps.Clone(newFiles)
	expected["mixed/notes"] = "user"
	checkFiles(t, directory, expected)
	checkEntryCount(t, directory, 6) // Three results, and the directories inner, mixed and empty.
	if after, err := os.Stat(directory); err != nil || !os.SameFile(before, after) {
		t.Errorf("the directory was replaced (%v)", err)
	}
}

func TestKillNeverMixesRunsAndIsRolledBack(t *testing.T) {
	skipWithoutLocks(t)
	t.Cleanup(func() { beforeRename = func() {} })
	for killIndex := range len(oldFiles) + len(newFiles) {
		directory := t.TempDir()
		requireNoError(t, stageFiles(t, directory, oldFiles).Commit(t.Context()))
		killed, renameCount := stageFiles(t, directory, newFiles), 0
		beforeRename = func() {
			if renameCount == killIndex {
				runtime.Goexit()
			}
			renameCount++
		}
		var commit sync.WaitGroup
		commit.Go(func() { t.Errorf("Commit returned %v", killed.Commit(t.Context())) })
		commit.Wait()
		beforeRename = func() {}
		// The operating system closes the files of a killed process.
		requireNoError(t, errors.Join(killed.staging.owner.Close(), killed.lock.Close()))

		files := readFiles(t, directory)
		runs := slices.Compact(slices.Sorted(maps.Values(files)))
		if len(runs) > 1 || files[testLayout.Marker] != "" && !maps.Equal(files, oldFiles) {
			t.Errorf("a kill before rename %d left %v", killIndex, files)
		}
		next := stageFiles(t, directory, nil)
		requireNoError(t, next.Lock(t.Context()))
		next.Discard()
		checkFiles(t, directory, oldFiles)
		checkEntryCount(t, directory, 4)
	}
}

func TestConcurrentCommitsDoNotMix(t *testing.T) {
	skipWithoutLocks(t)
	const runCount, fileCount = 6, 20
	directory := t.TempDir()
	var commits sync.WaitGroup
	start := make(chan struct{})
	for run := range runCount {
		files := map[string]string{}
		for i := range fileCount {
			files[fmt.Sprint("result_", run+i)] = fmt.Sprint(run)
		}
		d := stageFiles(t, directory, files)
		commits.Go(func() {
			<-start
			if err := d.Commit(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	close(start)
	commits.Wait()
	files := readFiles(t, directory)
	if runs := slices.Compact(slices.Sorted(maps.Values(files))); len(runs) != 1 {
		t.Errorf("the directory holds %v", files)
	}
	checkEntryCount(t, directory, fileCount)
}

func TestWaitForLockIsCancelable(t *testing.T) {
	skipWithoutLocks(t)
	directory := t.TempDir()
	requireNoError(t, stageFiles(t, directory, nil).Lock(t.Context()))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := stageFiles(t, directory, nil).Lock(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Lock returned %v", err)
	}
}

func TestDiscardRemovesCreatedDirectories(t *testing.T) {
	directory := t.TempDir()
	stageFiles(t, filepath.Join(directory, "new", "nested"), newFiles).Discard()
	checkEntryCount(t, directory, 0)
}

func TestFailedCommitKeepsPreviousResult(t *testing.T) {
	// The first conflict is found before any rename, and the second during them.
	for _, conflict := range []string{"result_b/notes", "inner"} {
		directory := t.TempDir()
		requireNoError(t, stageFiles(t, directory, oldFiles).Commit(t.Context()))
		requireNoError(t, WriteFile(filepath.Join(directory, conflict), []byte("user")))
		expected := readFiles(t, directory)
		d := stageFiles(t, directory, newFiles)
		if err := d.Commit(t.Context()); err == nil || !strings.Contains(err.Error(), "cannot write") {
			t.Errorf("%s: Commit returned %v", conflict, err)
		}
		d.Discard()
		checkFiles(t, directory, expected)
		checkEntryCount(t, directory, 5)
	}
}

func TestOnlyOrphanedStagingDirectoriesAreRemoved(t *testing.T) {
	skipWithoutLocks(t)
	directory := t.TempDir()
	files := map[string]string{"result": "new"}
	running, killed := stageFiles(t, directory, files), stageFiles(t, directory, files)
	requireNoError(t, killed.staging.owner.Close())
	requireNoError(t, WriteFile(filepath.Join(directory, "other"), nil))
	requireNoError(t, running.Commit(t.Context()))
	checkEntryCount(t, directory, 2)

	requireNoError(t, killed.WriteAt("result", []byte("hole"), 3))
	if err := killed.Commit(t.Context()); err == nil {
		t.Error("files from a removed staging directory were committed")
	}
	checkFiles(t, directory, map[string]string{"result": "new", "other": ""})
}

func TestWriteFileKeepsLinkAndMode(t *testing.T) {
	directory, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	file := filepath.Join(directory, "file")
	requireNoError(t, os.WriteFile(file, nil, 0o600))
	if err := os.Symlink(file, link); err != nil {
		t.Skip(err)
	}
	before, err := os.Stat(file)
	requireNoError(t, err)
	requireNoError(t, WriteFile(link, []byte("new")))
	checkFiles(t, directory, map[string]string{"file": "new"})
	if after, err := os.Stat(file); err != nil || after.Mode() != before.Mode() {
		t.Errorf("the mode changed from %v: %v, %v", before.Mode(), after, err)
	}
}

func TestCheckOverwriteSeesThroughAliases(t *testing.T) {
	t.Chdir(t.TempDir())
	requireNoError(t, errors.Join(os.WriteFile("input", nil, fs.ModePerm), os.WriteFile("other", nil, fs.ModePerm)))
	if err := errors.Join(os.Link("input", "hard"), os.Symlink("input", "symbolic"), os.Symlink(".", "here")); err != nil {
		t.Skip(err)
	}
	for _, output := range []string{"input", "./input", "hard", "symbolic", "here/input", "missing/../input"} {
		if CheckOverwrite([]string{"other", output}, []string{"missing", "symbolic"}) == nil {
			t.Errorf("output %s was accepted", output)
		}
	}
	requireNoError(t, CheckOverwrite([]string{"", "other", "missing", os.DevNull}, []string{"", "input", "missing", os.DevNull}))
}
