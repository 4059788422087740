// Package golden records conformance test cases, and checks them and the results of other runtimes against a model.
//
// A case is a directory with a model, its inputs, and the expected results for one or more numerics profiles. Every
// array in it has a leading axis of steps; a step is one invocation of the model on one input sample.
//
// Test and Verify replay cases. NewCase or RandomCase, followed by Record, creates one. ReadResults and Check find the
// first operator at which firmware or an NPU diverges.
package golden

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/memlimit"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// The file names in a case directory. An array file is named PREFIX_INDEX.npy.
const (
	modelFile       = "model.tflite"
	manifestFile    = "manifest.json"
	checksumFile    = "layers.tsv"
	inputPrefix     = "input"
	initInputPrefix = "init_input"
	feedbackPrefix  = "feedback"
	outputPrefix    = "output"
	tensorPrefix    = "tensor"
)

// maxStepCount limits the number of steps, which the file size does not limit if the tensors are empty.
const maxStepCount = 1 << 20

func formatArrayFileName(prefix string, index int) string {
	return fmt.Sprintf("%s_%d.npy", prefix, index)
}

// Case is a model with inputs. Its steps run in order on one interpreter.
type Case struct {
	// Model is the content of the .tflite file.
	Model []byte
	// Inputs has one array for each graph input, in the graph's order. Each has a leading axis of steps.
	Inputs []*npy.Array
	// InitInputs has an array of one step for each input of Manifest.InitSignature.
	InitInputs []*npy.Array
	// Manifest is the content of manifest.json. Without that file, it is inferred from the input arrays.
	Manifest Manifest

	// files and dir locate a case that was read; files is nil for a new case.
	files fs.FS
	dir   string
	// manifestJSON is the text of manifest.json, or nil if there is no such file.
	manifestJSON []byte
}

// Find returns the directories in files that contain a case. It skips hidden directories, and follows a symbolic link
// only if its target is a case.
func Find(files fs.FS) ([]string, error) {
	hasFile := func(dir, name string) bool {
		_, err := fs.Stat(files, path.Join(dir, name))
		return err == nil
	}
	var dirs []string
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.Type().IsRegular():
		case name != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "__MACOSX"):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case hasFile(name, modelFile) || hasFile(name, formatArrayFileName(inputPrefix, 0)):
			dirs = append(dirs, name)
		}
		return err
	})
	return dirs, err
}

// Open reads the case in the directory dir on disk.
func Open(dir string) (*Case, error) { return Read(os.DirFS(dir), ".") }

// Read reads the case in the directory dir of any file system, such as an embedded one.
func Read(files fs.FS, dir string) (*Case, error) {
	c := &Case{files: files, dir: dir}
	// The manifest is read first, because a newer version may use a different directory layout.
	err := c.readManifest()
	if err != nil {
		return nil, err
	}
	if c.Model, err = readFile(files, dir, modelFile); err != nil {
		return nil, err
	}
	if c.manifestJSON != nil && hashModel(c.Model) != c.Manifest.ModelSHA256 {
		return nil, fmt.Errorf("%s has SHA-256 %s, but %s records %.64q", modelFile, hashModel(c.Model), manifestFile, c.Manifest.ModelSHA256)
	}
	if c.Model, err = schema.InlineExternalBuffers(c.Model, c.readExternalFile); err != nil {
		return nil, fmt.Errorf("%s: %w", modelFile, err)
	}
	if c.Inputs, err = c.readConsecutiveArrays(".", inputPrefix); err != nil {
		return nil, err
	}
	if c.Manifest.InitSignature != nil {
		if c.InitInputs, err = c.readConsecutiveArrays(".", initInputPrefix); err != nil {
			return nil, err
		}
	}
	if len(c.Manifest.Feedback) > 0 {
		return c, nil // Compile checks the step counts, since only the model says which inputs have feedback.
	}
	for i, input := range c.Inputs {
		if c.Manifest.Steps == 0 {
			c.Manifest.Steps = input.Shape[0]
		}
		if err := c.checkInputStepCount(i, false); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// countInputSteps returns the number of steps in the array of an input.
func (c *Case) countInputSteps(hasFeedback bool) int {
	if hasFeedback {
		return 1
	}
	return c.Manifest.Steps
}

func (c *Case) checkInputStepCount(position int, hasFeedback bool) error {
	actual := c.Inputs[position].Shape[0]
	switch name := formatArrayFileName(inputPrefix, position); {
	case actual == c.countInputSteps(hasFeedback):
		return nil
	case hasFeedback:
		return fmt.Errorf("%s has %d steps, but an input with feedback has only its initial value", name, actual)
	default:
		return fmt.Errorf("%s has %d steps, but the case has %d", name, actual, c.Manifest.Steps)
	}
}

// readExternalFile is the schema.ExternalReader of the case's directory. A symbolic link could lead out of that directory.
func (c *Case) readExternalFile(name string) ([]byte, error) {
	if info, err := fs.Lstat(c.files, path.Join(c.dir, name)); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return nil, fmt.Errorf("%s is a symbolic link", name)
	}
	return readFile(c.files, c.dir, name)
}

// Compile compiles the model for a numerics profile, with the case's signature, state options and input shapes.
func (c *Case) Compile(profile string, options ...interp.Option) (*interp.Model, error) {
	options = slices.Concat(options, c.buildStateOptions(), []interp.Option{interp.WithNumerics(profile), interp.WithSignature(c.Manifest.Signature)})
	shapes := listStepShapes(c.Inputs)
	model, err := interp.Compile(c.Model, append(options, interp.WithInputShapes(shapes...))...)
	if err == nil {
		return model, c.checkInputs(model)
	}
	// If the model compiles with its declared shapes, the error is in the case's inputs and not in an operator.
	declaredModel, declaredErr := interp.Compile(c.Model, options...)
	if declaredErr != nil {
		return nil, err
	}
	if err := c.checkInputs(declaredModel); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("the model does not run on the per-step input shapes %v: %w", shapes, err)
}

// checkInputs checks the number and the types of the case's inputs against model.
func (c *Case) checkInputs(model *interp.Model) error {
	infos := model.Inputs()
	if len(infos) != len(c.Inputs) {
		return fmt.Errorf("the case has %d input files, but the model has %d inputs", len(c.Inputs), len(infos))
	}
	for i, info := range infos {
		if c.Inputs[i].Type != info.Type {
			return fmt.Errorf("%s has type %v, but input %q has type %v", formatArrayFileName(inputPrefix, i), c.Inputs[i].Type, info.Name, info.Type)
		}
		if len(c.Manifest.Feedback) > 0 {
			if err := c.checkInputStepCount(i, info.HasFeedback); err != nil {
				return err
			}
		}
	}
	return nil
}

// SetInputs copies the inputs of one step into it, after resetting its state if Manifest.ResetState is set.
// The interpreter's model must come from Compile.
func (c *Case) SetInputs(it *interp.Interpreter, step int) error {
	if c.Manifest.ResetState {
		it.Reset()
	}
	for i, input := range c.Inputs {
		var err error
		switch tensor := it.Input(i); {
		case !tensor.Info().HasFeedback:
			err = loadStep(tensor, input, step)
		case it.IsInitialState():
			err = loadStep(tensor, input, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// openRegularFile opens a file that the caller reads into memory. It rejects a file that exceeds the process memory
// limit, and pipes and devices, since reading them might never end.
func openRegularFile(files fs.FS, dir, name string) (fs.File, error) {
	info, err := fs.Stat(files, path.Join(dir, name))
	if err != nil {
		return nil, wrapFileError(name, err)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	if err := memlimit.Check(info.Size()); err != nil {
		return nil, wrapFileError(name, err)
	}
	file, err := files.Open(path.Join(dir, name))
	return file, wrapFileError(name, err)
}

func readFile(files fs.FS, dir, name string) ([]byte, error) {
	file, err := openRegularFile(files, dir, name)
	if err != nil {
		return nil, err
	}
	_ = file.Close() // Unlike io.ReadAll, fs.ReadFile knows the file size and allocates only once.
	content, err := fs.ReadFile(files, path.Join(dir, name))
	return content, wrapFileError(name, err)
}

// wrapFileError prefixes err with name, which replaces the path of an fs.PathError. It returns nil if err is nil.
func wrapFileError(name string, err error) error {
	if err == nil {
		return nil
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	return fmt.Errorf("%s: %w", name, err)
}

func readArray(files fs.FS, dir, name string) (*npy.Array, error) {
	file, err := openRegularFile(files, dir, name)
	if err != nil {
		return nil, err
	}
	array, err := npy.Read(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, wrapFileError(name, err)
	}
	if len(array.Shape) == 0 || array.Shape[0] == 0 || array.Shape[0] > maxStepCount {
		return nil, fmt.Errorf("%s: shape %v does not start with an axis of 1 to %d steps", name, array.Shape, maxStepCount)
	}
	return array, nil
}

// readArrays reads every file PREFIX_INDEX.npy in a subdirectory of the case, and returns the arrays by INDEX.
func (c *Case) readArrays(subdirectory, prefix string) (map[int]*npy.Array, error) {
	entries, err := fs.ReadDir(c.files, path.Join(c.dir, subdirectory))
	if err != nil {
		return nil, wrapFileError(subdirectory, err)
	}
	arrays := map[int]*npy.Array{}
	for _, entry := range entries {
		var index int
		_, err := fmt.Sscanf(entry.Name(), prefix+"_%d", &index)
		if err != nil || index < 0 || entry.Name() != formatArrayFileName(prefix, index) {
			continue
		}
		if arrays[index], err = readArray(c.files, c.dir, path.Join(subdirectory, entry.Name())); err != nil {
			return nil, err
		}
	}
	return arrays, nil
}

// readConsecutiveArrays is like readArrays, but requires consecutive indices that start at 0.
func (c *Case) readConsecutiveArrays(subdirectory, prefix string) ([]*npy.Array, error) {
	arraysByIndex, err := c.readArrays(subdirectory, prefix)
	if err != nil {
		return nil, err
	}
	arrays := make([]*npy.Array, len(arraysByIndex))
	for i := range arrays {
		arrays[i] = arraysByIndex[i]
		if arrays[i] == nil {
			return nil, fmt.Errorf("%s is missing", path.Join(subdirectory, formatArrayFileName(prefix, i)))
		}
	}
	return arrays, nil
}
