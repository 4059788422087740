package golden

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/lazyregexp"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// ErrMismatch is wrapped by the error for a case whose stored results tflrun does not reproduce.
var ErrMismatch = errors.New("the stored results differ from tflrun's")

var getExtractedCasePattern = lazyregexp.New(`(^|/)(` + strings.Join(interp.NumericsProfiles(), "|") + `)/operator_\d+$`)

// ExportResult describes the export of one case.
type ExportResult struct {
	// Source is the path of the existing case, and Directory that of the new one.
	Source, Directory string
	// Recorded is nil if the case was skipped. Err is then the reason, which wraps interp.ErrUnsupported.
	Recorded *RecordResult
	Err      error
}

// Export records existing cases again with their own models and inputs, so that options can add formats, layers or
// single-operator cases. If source is a case, the new case is the directory dir. If source is a directory or zip file of
// cases, each has the same relative path under dir.
//
// If a case has results for the profile, Export verifies them first. It skips a case that is unsupported, and fails if
// it skips all of them. Any other error ends the export, and the results list the cases that are complete.
func Export(ctx context.Context, source, dir string, options Recording) (results []ExportResult, err error) {
	options.applyDefaults()
	if err := options.validate(); err != nil {
		return nil, err
	}
	files, closeFiles, err := openFileSystem(source)
	if err != nil {
		return nil, err
	}
	defer closeFiles()
	caseDirs, err := Find(files)
	// The single-operator cases within a profile's directory are results of the enclosing case.
	caseDirs = slices.DeleteFunc(caseDirs, getExtractedCasePattern().MatchString)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", source, err)
	case len(caseDirs) == 0:
		return nil, fmt.Errorf("%s contains no case, which is a directory with a %s", source, modelFile)
	}
	progress := options.Progress
	options.Progress = nil
	for i, caseDir := range caseDirs {
		result := ExportResult{Source: filepath.Join(source, caseDir), Directory: filepath.Join(dir, caseDir)}
		if !filepath.IsLocal(caseDir) {
			return results, fmt.Errorf("%s: the case name %q is not a valid relative path", source, caseDir)
		}
		c, err := Read(files, caseDir)
		if err == nil {
			result.Recorded, err = c.verifyAndRecord(ctx, result.Directory, options)
		}
		if err != nil {
			result.Recorded = nil
			result.Err = fmt.Errorf("%s: %w", result.Source, err)
		}
		if err != nil && !errors.Is(err, schema.ErrUnsupported) {
			return results, result.Err
		}
		results = append(results, result)
		if progress != nil {
			progress(i+1, len(caseDirs))
		}
	}
	if !slices.ContainsFunc(results, func(result ExportResult) bool { return result.Err == nil }) {
		return results[1:], results[0].Err
	}
	return results, nil
}

func (c *Case) verifyAndRecord(ctx context.Context, dir string, options Recording) (*RecordResult, error) {
	// A case of a model without inputs may lack a manifest, and then has one step.
	c.Manifest.Steps = max(c.Manifest.Steps, 1)
	if c.hasResults(options.Profile) {
		result := c.verifyProfile(ctx, options.Profile, Options{Compile: options.Compile})
		switch result.Status {
		case Errored:
			return nil, result.Err
		case Failed:
			return nil, fmt.Errorf("%w for the profile %s", ErrMismatch, options.Profile)
		}
	}
	return c.Record(ctx, dir, options)
}
