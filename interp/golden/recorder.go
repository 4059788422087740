package golden

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"path"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/atomicfile"
	"github.com/tflrun/tflrun/internal/text"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/compat"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
	"github.com/tflrun/tflrun/schema/npy"
)

// outputDirectory is a subdirectory of a staged directory.
type outputDirectory struct {
	root *atomicfile.Directory
	path string
}

func (d outputDirectory) joinPath(name string) outputDirectory {
	return outputDirectory{root: d.root, path: path.Join(d.path, name)}
}

func (d outputDirectory) writeFile(name string, content []byte) error {
	return d.root.WriteAt(path.Join(d.path, name), content, 0)
}

func (d outputDirectory) createFile(name string) *atomicfile.Appender {
	return d.root.Create(path.Join(d.path, name))
}

func (d outputDirectory) writeArrays(prefix string, arrays []*npy.Array) error {
	for i, array := range arrays {
		if err := npy.Write(d.createFile(formatArrayFileName(prefix, i)), array); err != nil {
			return err
		}
	}
	return nil
}

// writeCase writes the model, the inputs, the manifest and the results of one profile to destination.
func (c *Case) writeCase(ctx context.Context, destination outputDirectory, options Recording, result *RecordResult) error {
	provenance, err := c.writeProfile(ctx, destination.joinPath(options.Profile), options, result)
	if err != nil {
		return err
	}
	if err := cmp.Or(destination.writeArrays(inputPrefix, c.Inputs), destination.writeArrays(initInputPrefix, c.InitInputs)); err != nil {
		return err
	}
	manifest, err := c.encodeManifest(options.Profile, provenance, nil)
	if err != nil {
		return err
	}
	return cmp.Or(destination.writeFile(manifestFile, manifest), destination.writeFile(modelFile, c.Model))
}

// recordedTensor is a tensor whose values over all steps are stored in the file PREFIX_INDEX.npy.
type recordedTensor struct {
	prefix    string
	fileIndex int
	// info has the shape at step 0.
	info interp.TensorInfo
	file *atomicfile.Appender
	// strings holds all steps of a string tensor.
	strings *npy.Array
}

// baseName returns the file name without its extension.
func (t *recordedTensor) baseName() string { return fmt.Sprintf("%s_%d", t.prefix, t.fileIndex) }

// operatorRequantization holds the requantization parameters of one operator, as observed at step 0.
type operatorRequantization struct {
	pal.Requantization
	index int
	name  string
	// inputTensors and outputTensor are tensor indices.
	inputTensors []int
	outputTensor int
}

// recorder runs a case and streams the results of one profile to the directory destination.
type recorder struct {
	*Case
	Recording
	model *interp.Model
	// isMicro reports that the profile's runtime is TFLite Micro.
	isMicro     bool
	destination outputDirectory
	// step is the step that is running.
	step int

	// tensors lists the inputs, the outputs and then the layers. layerTensors holds the layers by tensor index.
	tensors         []*recordedTensor
	layerTensors    map[int]*recordedTensor
	checksumRows    [][]string
	requantizations []operatorRequantization
	// operatorCases is keyed by operator index.
	operatorCases map[int]*operatorCase
	notes         []string
}

// writeProfile writes the results of options.Profile to destination.
func (c *Case) writeProfile(ctx context.Context, destination outputDirectory, options Recording, result *RecordResult) (Provenance, error) {
	model, err := c.Compile(options.Profile, options.Compile...)
	if err != nil {
		return Provenance{}, err
	}
	profile, err := pal.LookupProfile(options.Profile)
	if err == nil && profile.IsMicro {
		_, err = compat.CheckMicro(model, profile)
	}
	if err != nil {
		return Provenance{}, err
	}
	r := &recorder{
		Case:         c,
		Recording:    options,
		model:        model,
		isMicro:      profile.IsMicro,
		destination:  destination,
		layerTensors: map[int]*recordedTensor{},
	}
	if err := r.selectOperatorCases(); err != nil {
		return Provenance{}, err
	}
	if err := r.runSteps(ctx); err != nil {
		return Provenance{}, err
	}
	if err := r.writeOptionalFiles(ctx); err != nil {
		return Provenance{}, err
	}
	if err := r.writeOperatorCases(ctx); err != nil {
		return Provenance{}, err
	}
	deviations := compat.FindDeviations(model.Schema(), profile)
	result.Notes = slices.Concat(result.Notes, r.notes, formatDeviations(deviations, options.Profile))
	return Provenance{TflrunVersion: options.Version, ISA: model.ISA(), Deviations: deviations}, nil
}

// formatDeviations returns a note for each distinct message, which lists the operators that have it.
func formatDeviations(deviations []Deviation, profile string) []string {
	var messages []string
	operatorsByMessage := map[string][]string{}
	for _, deviation := range deviations {
		operator := fmt.Sprintf("operator %d (%s)", deviation.Operator, deviation.Name)
		if deviation.Subgraph > 0 {
			operator += fmt.Sprint(" of subgraph ", deviation.Subgraph)
		}
		if operatorsByMessage[deviation.Message] == nil {
			messages = append(messages, deviation.Message)
		}
		operatorsByMessage[deviation.Message] = append(operatorsByMessage[deviation.Message], operator)
	}
	var notes []string
	for _, message := range messages {
		const maxListedCount = 8
		all := operatorsByMessage[message]
		operators := strings.Join(all[:min(len(all), maxListedCount)], ", ")
		if len(all) > maxListedCount {
			operators += fmt.Sprintf(" and %d more", len(all)-maxListedCount)
		}
		notes = append(notes, fmt.Sprintf("the runtime of %s can deviate from this case at %s: %s", profile, operators, message))
	}
	return notes
}

// runSteps runs all steps, and writes the outputs, the layer dumps and the checksums.
func (r *recorder) runSteps(ctx context.Context) error {
	model := r.model
	if len(model.Outputs()) == 0 {
		return fmt.Errorf("%w: the model has no outputs", ErrNothingToCheck)
	}
	for i, info := range model.Inputs() {
		r.tensors = append(r.tensors, &recordedTensor{prefix: inputPrefix, fileIndex: i, info: info})
	}
	for i, info := range model.Outputs() {
		r.tensors = append(r.tensors, &recordedTensor{prefix: outputPrefix, fileIndex: i, info: info})
	}
	outputs := r.tensors[len(r.Inputs):]
	r.checksumRows = [][]string{strings.Fields("operator name tensor dtype crc32")}
	recordLayers := newLayerObserver(r.recordLayer)
	it, err := model.NewObservedInterpreter(func(observation *interp.Observation) error {
		if observation.Requantization != nil && r.step == 0 && len(observation.Outputs) > 0 {
			r.recordRequantization(model, observation)
		}
		if r.isMicro {
			if err := compat.CheckMicroValues(model, observation); err != nil {
				return err
			}
		}
		return cmp.Or(r.captureOperatorInputs(observation), recordLayers(observation))
	})
	if err != nil {
		return err
	}
	defer it.Close()
	for ; r.step < r.Manifest.Steps; r.step++ {
		if err := cmp.Or(r.SetInputs(it, r.step), r.recordFedBackInputs(ctx, it), ctx.Err(), it.Invoke(ctx)); err != nil {
			return fmt.Errorf("step %d: %w", r.step, err)
		}
		for i, recorded := range outputs {
			tensor := it.Output(i)
			if r.step > 0 && !slices.Equal(tensor.Shape(), recorded.info.Shape) {
				return fmt.Errorf("output %q has shape %v at step 0 and %v at step %d; record a separate case for each step",
					tensor.Name(), recorded.info.Shape, tensor.Shape(), r.step)
			}
			if err := r.appendStep(recorded, tensor); err != nil {
				return err
			}
		}
		if r.Progress != nil {
			r.Progress(r.step+1, r.Manifest.Steps)
		}
	}
	return r.writeTable(checksumFile, '\t', r.checksumRows)
}

func (r *recorder) recordRequantization(model *interp.Model, observation *interp.Observation) {
	op := operatorRequantization{
		Requantization: *observation.Requantization,
		index:          observation.Index,
		name:           observation.Name,
		inputTensors:   getEntryGraph(model).Operators[observation.Index].Inputs,
		outputTensor:   observation.Outputs[0].Info().Index,
	}
	op.Multipliers = slices.Clone(op.Multipliers)
	r.requantizations = append(r.requantizations, op)
}

// recordLayer records the checksum of an operator output at step 0 and, with Recording.Layers, its values at every step.
func (r *recorder) recordLayer(observation *interp.Observation, tensor *interp.Tensor) error {
	index := tensor.Info().Index
	if r.step == 0 && isInteger(tensor.Type()) {
		checksum := fmt.Sprintf("%08x", crc32.ChecksumIEEE(tensor.Bytes()))
		r.checksumRows = append(r.checksumRows, formatRow(observation.Index, text.EscapeCell(observation.Name), index, tensor.Type(), checksum))
	}
	if r.step == 0 && r.Layers {
		r.layerTensors[index] = &recordedTensor{prefix: tensorPrefix, fileIndex: index}
		r.tensors = append(r.tensors, r.layerTensors[index])
	}
	recorded := r.layerTensors[index]
	switch {
	case recorded == nil:
		return nil
	case r.step == 0 || slices.Equal(tensor.Shape(), recorded.info.Shape):
		return r.appendStep(recorded, tensor)
	}
	// One array cannot hold steps of different shapes, so only step 0 is kept.
	delete(r.layerTensors, index)
	r.notes = append(r.notes, fmt.Sprintf("%s has only step 0, because the tensor's shape changes", path.Join(r.Profile, recorded.baseName())))
	return r.truncateToFirstStep(recorded)
}

// appendStep appends the values of tensor to the file of recorded, which it creates at step 0.
func (r *recorder) appendStep(recorded *recordedTensor, tensor *interp.Tensor) error {
	if tensor.Type() == schema.String {
		return r.appendStringStep(recorded, tensor)
	}
	array, err := convertToArray(tensor)
	if err != nil {
		return err
	}
	if r.step == 0 {
		recorded.info = tensor.Info()
		recorded.info.Type = array.Type
		recorded.info.Shape = slices.Clone(array.Shape)
		prefix := recorded.prefix
		if prefix == inputPrefix {
			prefix = feedbackPrefix // Find takes a directory with an input file for a case.
		}
		recorded.file = r.destination.createFile(formatArrayFileName(prefix, recorded.fileIndex))
		if err := npy.WriteHeader(recorded.file, array.Type, prependStepAxis(r.Manifest.Steps, array.Shape)); err != nil {
			return err
		}
	}
	_, err = recorded.file.Write(array.Data)
	return err
}

// truncateToFirstStep rewrites the .npy header for one step, and drops the data of the other steps.
func (r *recorder) truncateToFirstStep(recorded *recordedTensor) error {
	info := recorded.info
	recorded.file.Offset = 0
	if err := npy.WriteHeader(recorded.file, info.Type, prependStepAxis(1, info.Shape)); err != nil {
		return err
	}
	stepBytes := int64(info.Type.Bytes(info.Shape.Elements()))
	return r.destination.root.Truncate(recorded.file.Name, recorded.file.Offset+stepBytes)
}
