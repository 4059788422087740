package golden

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
)

// ErrNothingToCheck is wrapped by the error that Verify returns if no case has expected results.
var ErrNothingToCheck = errors.New("nothing to check")

// TB is the subset of testing.TB that Test uses.
type TB interface {
	Helper()
	Context() context.Context
	Log(args ...any)
	Error(args ...any)
}

// Test verifies the cases in the directory or zip file at path. It reports a test error for each check that does not
// pass, and if there is nothing to check.
func Test(t TB, path string, options ...interp.Option) {
	t.Helper()
	report, err := Verify(t.Context(), []string{path}, Options{Compile: options})
	for _, result := range report {
		if !result.OK() {
			t.Error(result)
		} else if result.Status != Passed {
			t.Log(result)
		}
	}
	if err != nil {
		t.Error(err)
	}
}

// caseLocation identifies a case that has not been read yet.
type caseLocation struct {
	files fs.FS
	dir   string
	// displayName is the value of Result.Case.
	displayName string
}

// Verify replays, in parallel, every case in or under the directories and zip files in paths. It returns the results in
// the order of the cases. A case that fails or is invalid yields a Result, not an error. The error wraps
// ErrNothingToCheck if a path has no case, or if no case has expected results.
func Verify(ctx context.Context, paths []string, options Options) (Report, error) {
	for _, profile := range options.Profiles {
		if _, err := pal.LookupProfile(profile); err != nil {
			return nil, err
		}
	}
	var cases []caseLocation
	for _, root := range paths {
		files, closeFiles, err := openFileSystem(root)
		if err != nil {
			return nil, err
		}
		defer closeFiles()
		dirs, err := Find(files)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", root, err)
		}
		if len(dirs) == 0 {
			return nil, fmt.Errorf("%w: %s contains no case, which is a directory with a %s", ErrNothingToCheck, root, modelFile)
		}
		for _, dir := range dirs {
			cases = append(cases, caseLocation{files: files, dir: dir, displayName: filepath.Join(root, dir)})
		}
	}
	report := verifyCases(ctx, cases, options)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if report.Count(Skipped) == len(report) {
		return report, fmt.Errorf("%w: no case has results to compare", ErrNothingToCheck)
	}
	return report, nil
}

// verifyCases distributes cases over worker goroutines, and concatenates their results in order.
func verifyCases(ctx context.Context, cases []caseLocation, options Options) Report {
	reports := make([]Report, len(cases))
	var startedCount, finishedCount atomic.Int64
	var workers sync.WaitGroup
	workerCount := max(1, memlimit.CountFitting(estimateWorkerBytes(cases), min(runtime.GOMAXPROCS(0), len(cases))))
	for range workerCount {
		workers.Go(func() {
			for ctx.Err() == nil {
				index := int(startedCount.Add(1)) - 1
				if index >= len(cases) {
					return
				}
				reports[index] = verifyCase(ctx, cases[index], options)
				if options.Progress != nil {
					options.Progress(int(finishedCount.Add(1)), len(cases))
				}
			}
		})
	}
	workers.Wait()
	// The estimate omits the arenas. A case that ran out of memory is retried alone, so that its result does not
	// depend on workerCount.
	exceededMemory := func(result Result) bool { return errors.Is(result.Err, memlimit.ErrExceeded) }
	for i, report := range reports {
		if workerCount > 1 && ctx.Err() == nil && slices.ContainsFunc(report, exceededMemory) {
			reports[i] = verifyCase(ctx, cases[i], options)
		}
	}
	return slices.Concat(reports...)
}

// estimateWorkerBytes returns twice the file size of the largest case, which allows for packed weights and read buffers.
func estimateWorkerBytes(cases []caseLocation) int64 {
	var maxCaseBytes int64
	for _, location := range cases {
		var caseBytes int64
		for _, name := range listCaseFiles(location.files, location.dir) {
			if info, err := fs.Stat(location.files, name); err == nil {
				caseBytes += info.Size()
			}
		}
		maxCaseBytes = max(maxCaseBytes, caseBytes)
	}
	return 2 * maxCaseBytes
}

// The uncompressed size of a zip file is limited to maxCompressionRatio times its size, but at least minZipLimitBytes.
const (
	minZipLimitBytes    = 128 << 20
	maxCompressionRatio = 50
)

// openFileSystem opens the directory or zip file root.
func openFileSystem(root string) (files fs.FS, closeFiles func(), err error) {
	info, err := os.Stat(root)
	switch {
	case err != nil:
		return nil, nil, wrapFileError(root, err)
	case info.IsDir():
		return os.DirFS(root), func() {}, nil
	case !strings.EqualFold(filepath.Ext(root), ".zip") || !info.Mode().IsRegular():
		return nil, nil, fmt.Errorf("%s is neither a directory nor a zip file of cases", root)
	}
	archive, err := zip.OpenReader(root)
	if err != nil {
		return nil, nil, wrapFileError(root, err)
	}
	closeFiles = func() { _ = archive.Close() }
	// Cases are read into memory. Checking the declared sizes is enough, because package zip enforces them.
	remainingBytes := uint64(max(minZipLimitBytes, maxCompressionRatio*info.Size()))
	for _, file := range archive.File {
		if file.UncompressedSize64 > remainingBytes {
			closeFiles()
			return nil, nil, fmt.Errorf("%s decompresses to over %d times its size; if you trust it, extract it first", root, maxCompressionRatio)
		}
		remainingBytes -= file.UncompressedSize64
	}
	return archive, closeFiles, nil
}

// verifyCase returns at least one result.
func verifyCase(ctx context.Context, location caseLocation, options Options) Report {
	var report Report
	start := time.Now()
	addResult := func(result Result) {
		result.Case = location.displayName
		result.Elapsed = time.Since(start)
		report = append(report, result.applyStrictMode(options))
		start = time.Now()
	}
	c, err := Read(location.files, location.dir)
	if err != nil {
		addResult(Result{Status: Errored, Err: err})
		return report
	}
	requestedProfiles := options.Profiles
	if len(requestedProfiles) == 0 {
		requestedProfiles = interp.NumericsProfiles()
	}
	for _, profile := range interp.NumericsProfiles() {
		if c.hasPath(profile) && !c.hasOnlyHiddenEntries(profile) && slices.Contains(requestedProfiles, profile) {
			addResult(c.verifyProfile(ctx, profile, options))
		}
	}
	if len(options.Profiles) == 0 {
		for _, name := range c.findUnknownProfiles() {
			addResult(Result{Status: Skipped, Err: fmt.Errorf("directory %q has outputs, but is not named after a numerics profile", name)})
		}
	}
	if len(report) == 0 {
		addResult(Result{Status: Skipped, Err: fmt.Errorf("the case has no results for %s", strings.Join(requestedProfiles, ", "))})
	}
	return report
}

func (c *Case) verifyProfile(ctx context.Context, profile string, options Options) Result {
	expected, err := c.ReadExpected(profile)
	if err != nil {
		return Result{Profile: profile, Status: Errored, Err: err}
	}
	if expected == nil {
		return Result{Profile: profile, Status: Skipped, Err: fmt.Errorf("directory %q has no %s", profile, formatArrayFileName(outputPrefix, 0))}
	}
	model, err := c.Compile(profile, options.Compile...)
	if err != nil {
		return Result{Profile: profile, Status: Errored, Err: err}
	}
	return c.Check(ctx, model, expected, options)
}

// hasOnlyHiddenEntries reports whether a subdirectory has entries, all of which are hidden. That is the state of a new
// profile's directory while Record stages its files, or after Record was killed.
func (c *Case) hasOnlyHiddenEntries(subdirectory string) bool {
	entries, _ := fs.ReadDir(c.files, path.Join(c.dir, subdirectory)) // ReadExpected reports an unreadable directory.
	isVisible := func(entry fs.DirEntry) bool { return !strings.HasPrefix(entry.Name(), ".") }
	return len(entries) > 0 && !slices.ContainsFunc(entries, isVisible)
}

// findUnknownProfiles returns the subdirectories that contain outputs but are not named after a numerics profile.
func (c *Case) findUnknownProfiles() (names []string) {
	entries, _ := fs.ReadDir(c.files, c.dir) // Read has already listed this directory without an error.
	for _, entry := range entries {
		name := entry.Name()
		if entry.IsDir() && !slices.Contains(interp.NumericsProfiles(), name) && c.hasPath(path.Join(name, formatArrayFileName(outputPrefix, 0))) {
			names = append(names, name)
		}
	}
	return names
}
