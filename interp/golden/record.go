package golden

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/atomicfile"
	"github.com/tflrun/tflrun/internal/lazyregexp"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// Recording holds the options of Record. The zero value records the outputs and layer checksums of the reference profile.
type Recording struct {
	// Profile is the numerics profile to record.
	Profile string
	// Compile is passed to every compilation, for example to register custom operators.
	Compile []interp.Option
	// Layers adds every operator's outputs at every step.
	Layers bool
	// Requantization adds each layer's multipliers, shifts and activation range.
	Requantization bool
	// Formats lists additional formats for the arrays; see the function Formats.
	Formats []string
	// Prefix starts the identifiers in the C header. The default is "golden".
	Prefix string
	// ExtractOperators lists the indices of operators that are each also recorded as a single-operator case.
	ExtractOperators []int
	// ExtractAll also extracts every other operator. It skips, with a note, those that cannot be extracted.
	ExtractAll bool
	// Force allows overwriting the results of Profile or, if the model or the inputs differ, the entire case.
	Force bool
	// InputFiles lists the files that the case was created from. Record fails rather than replace or remove one of them.
	InputFiles []string
	// Version is the tflrun version to store in the manifest. The default comes from the program's build information.
	Version string
	// Progress is called after each step.
	Progress func(done, total int)
}

// RecordResult describes the changes that Record made.
type RecordResult struct {
	// Kept lists the other profiles that the case already had. Removed lists those that were deleted because the model
	// or the inputs were replaced.
	Kept, Removed []string
	// Notes are messages for the user about data that was omitted, and about the deviations of the runtime.
	Notes []string
}

// Record runs the case and writes it to the directory dir, which never holds a mix of two recordings. If dir holds a
// case with the same model and inputs, Record adds only the profile. Without Force it overwrites nothing, and fails with
// fs.ErrExist instead. It never removes a file that is not part of a case. Concurrent recordings to dir run sequentially.
//
// If the profile's runtime is TFLite Micro and it rejects or misreads the model, the error wraps interp.ErrUnsupported.
func (c *Case) Record(ctx context.Context, dir string, options Recording) (*RecordResult, error) {
	options.applyDefaults()
	if err := cmp.Or(options.validate(), checkStepCount(c.Manifest.Steps)); err != nil {
		return nil, err
	}
	layout := newCaseLayout(dir)
	caseDirectory, err := atomicfile.OpenDirectory(dir, layout)
	if err != nil {
		return nil, err
	}
	defer caseDirectory.Discard()
	// The lock is taken before dir is inspected, because its content determines what is written.
	if err := caseDirectory.Lock(ctx); err != nil {
		return nil, err
	}
	result := &RecordResult{}
	if !atomicfile.IsEmpty(dir) {
		existing, err := Open(dir)
		var conflict string
		switch {
		case errors.Is(err, schema.ErrUnsupported):
			return nil, fmt.Errorf("%s: %w", dir, err)
		case err != nil:
			conflict = fmt.Sprintf("an invalid case (%v)", err)
		default:
			conflict = c.describeConflict(existing)
		}
		if conflict == "" {
			return c.addProfile(ctx, dir, existing, options)
		}
		// An invalid case cannot be opened, but its files can still be listed.
		onDisk := &Case{files: os.DirFS(dir), dir: "."}
		profiles := onDisk.Profiles()
		switch {
		case !onDisk.hasPath(modelFile) || len(profiles) == 0 && (existing == nil || existing.manifestJSON == nil):
			return nil, existsError{fmt.Errorf("%s is not empty and contains no case; choose a new or empty directory", dir)}
		case !options.Force:
			return nil, existsError{fmt.Errorf("%s already contains %s; %v replaces it, with the results of all its profiles", dir, conflict, option.Force)}
		}
		result.Removed = removeProfile(profiles, options.Profile)
	}
	if err := checkOverwrite(dir, layout, options.InputFiles); err != nil {
		return nil, err
	}
	if err := c.writeCase(ctx, outputDirectory{root: caseDirectory, path: "."}, options, result); err != nil {
		return nil, err
	}
	return result, caseDirectory.Commit(ctx)
}

// newCaseLayout identifies the files in dir that replacing the entire case removes.
func newCaseLayout(dir string) atomicfile.Layout {
	isResult := func(name string) bool {
		if slices.Contains(interp.NumericsProfiles(), name) {
			// A symbolic link to a profile directory is removed, since its results belong to the replaced case.
			info, err := os.Stat(filepath.Join(dir, name))
			return err == nil && info.IsDir()
		}
		return isCaseFile(name)
	}
	return atomicfile.Layout{IsResult: isResult, Recursive: true, Marker: modelFile}
}

// checkOverwrite returns an error if a commit to dir would replace or remove one of inputFiles.
func checkOverwrite(dir string, layout atomicfile.Layout, inputFiles []string) error {
	replacedFiles, err := layout.ListResults(dir)
	if err != nil {
		return err
	}
	return atomicfile.CheckOverwrite(replacedFiles, inputFiles)
}

// existsError matches fs.ErrExist without including its text.
type existsError struct{ error }

func (e existsError) Unwrap() []error { return []error{e.error, fs.ErrExist} }

func removeProfile(profiles []string, profile string) []string {
	return slices.DeleteFunc(profiles, func(name string) bool { return name == profile })
}

func (r *Recording) applyDefaults() {
	r.Profile = cmp.Or(r.Profile, interp.NumericsProfiles()[0])
	r.Prefix = cmp.Or(r.Prefix, "golden")
	r.Version = cmp.Or(r.Version, getModuleVersion())
	r.ExtractOperators = slices.Compact(slices.Sorted(slices.Values(r.ExtractOperators)))
}

var getCIdentifierPattern = lazyregexp.New(`^[A-Za-z][A-Za-z0-9_]*$`)

func (r *Recording) validate() error {
	if _, err := pal.LookupProfile(r.Profile); err != nil {
		return err
	}
	for _, format := range r.Formats {
		if !slices.Contains(Formats(), format) {
			return fmt.Errorf("unknown format %q; choose from %s", format, strings.Join(Formats(), ", "))
		}
	}
	if !getCIdentifierPattern().MatchString(r.Prefix) {
		return fmt.Errorf("prefix %q is not a C identifier that starts with a letter", r.Prefix)
	}
	return nil
}

// describeConflict returns a noun phrase for existing if its results are not valid for c, and otherwise "".
func (c *Case) describeConflict(existing *Case) string {
	areEqual := func(a, b *npy.Array) bool {
		return a.Type == b.Type && slices.Equal(a.Shape, b.Shape) && bytes.Equal(a.Data, b.Data)
	}
	switch {
	case !bytes.Equal(c.Model, existing.Model):
		return "a case of another model"
	case c.Manifest.Signature != existing.Manifest.Signature:
		return "a case of another signature"
	case !slices.Equal(c.Manifest.Feedback, existing.Manifest.Feedback):
		return "a case with other feedback"
	case !reflect.DeepEqual(c.Manifest.InitSignature, existing.Manifest.InitSignature) || !slices.EqualFunc(c.InitInputs, existing.InitInputs, areEqual):
		return "a case with another initializing signature, or other inputs for it"
	case !slices.EqualFunc(c.Inputs, existing.Inputs, areEqual) || existing.Manifest.Steps != 0 && existing.Manifest.Steps != c.Manifest.Steps:
		return "a case with other inputs"
	case c.Manifest.ResetState != existing.Manifest.ResetState:
		return fmt.Sprintf("a case with the opposite setting of %v", option.ResetState)
	}
	return ""
}

// addProfile commits the profile's directory, and then the manifest. The case is valid between the two, because a
// profile needs no entry in the manifest. The caller must hold the lock of dir.
func (c *Case) addProfile(ctx context.Context, dir string, existing *Case, options Recording) (*RecordResult, error) {
	profilePath := filepath.Join(dir, options.Profile)
	manifestPath := filepath.Join(dir, manifestFile)
	layout := atomicfile.Layout{
		IsResult:  func(name string) bool { return isCaseFile(options.Profile + "/" + name) },
		Recursive: true,
		Marker:    formatArrayFileName(outputPrefix, 0),
	}
	profileDirectory, err := atomicfile.OpenDirectory(profilePath, layout)
	if err != nil {
		return nil, err
	}
	defer profileDirectory.Discard()
	// Locking rolls back an interrupted commit, so it must precede the checks.
	if err := profileDirectory.Lock(ctx); err != nil {
		return nil, err
	}
	if existing.hasResults(options.Profile) && !options.Force {
		return nil, existsError{fmt.Errorf("%s already has results for %s; %v replaces them", dir, options.Profile, option.Force)}
	}
	err = cmp.Or(checkOverwrite(profilePath, layout, options.InputFiles), atomicfile.CheckOverwrite([]string{manifestPath}, options.InputFiles))
	if err != nil {
		return nil, err
	}
	result := &RecordResult{Kept: removeProfile(existing.Profiles(), options.Profile)}
	provenance, err := c.writeProfile(ctx, outputDirectory{root: profileDirectory, path: "."}, options, result)
	if err != nil {
		return nil, err
	}
	manifest, err := c.encodeManifest(options.Profile, provenance, existing.manifestJSON)
	if err != nil {
		return nil, err
	}
	if err := profileDirectory.Commit(ctx); err != nil {
		return nil, err
	}
	return result, atomicfile.WriteFile(manifestPath, manifest)
}
