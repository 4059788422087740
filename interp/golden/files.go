package golden

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/tflrun/tflrun/interp"
)

// getCaseFilePattern returns the pattern of the paths that Record writes, including those of single-operator cases.
// Compiling it at startup would delay every command.
var getCaseFilePattern = sync.OnceValue(func() *regexp.Regexp {
	profile := "(" + strings.Join(interp.NumericsProfiles(), "|") + ")/"
	const array = `(input|feedback|output|tensor)_\d+`
	return regexp.MustCompile(`^(` + profile + `operator_\d+/)?(manifest\.json|model\.tflite|(init_)?input_\d+\.npy|` +
		profile + `(` + array + `\.npy|csv/` + array + `\.csv|raw/` + array + `\.bin|layers\.tsv|(tensors|requantization)\.csv|golden\.h))$`)
})

// isCaseFile reports whether name, a slash-separated path relative to the case directory, is one that Record writes.
// All other files belong to the user.
func isCaseFile(name string) bool { return getCaseFilePattern().MatchString(name) }

// listCaseFiles returns the paths in files of the case files that are directly in dir or in one of its profile
// directories. These include every file that a replay reads.
func listCaseFiles(files fs.FS, dir string) (paths []string) {
	for _, subdirectory := range append([]string{"."}, interp.NumericsProfiles()...) {
		entries, _ := fs.ReadDir(files, path.Join(dir, subdirectory)) // The replay reports an unreadable directory.
		for _, entry := range entries {
			name := path.Join(subdirectory, entry.Name())
			if isCaseFile(name) {
				paths = append(paths, path.Join(dir, name))
			}
		}
	}
	return paths
}

// ListFiles returns the files on disk that Verify or Open may read for paths, so that a caller can avoid overwriting
// them. A path that is not a directory, such as a zip file, is returned as it is.
func ListFiles(paths []string) ([]string, error) {
	var filePaths []string
	for _, root := range paths {
		if info, err := os.Stat(root); err != nil || !info.IsDir() {
			filePaths = append(filePaths, root)
			continue
		}
		files := os.DirFS(root)
		dirs, err := Find(files)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", root, err)
		}
		for _, dir := range dirs {
			for _, name := range listCaseFiles(files, dir) {
				filePaths = append(filePaths, filepath.Join(root, name))
			}
		}
	}
	return filePaths, nil
}
