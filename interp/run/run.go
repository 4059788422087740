// Package run runs a model on a set of input samples. It processes samples in parallel, saves outputs and intermediate
// tensors as NumPy files, and reads the results of classifiers and object detectors.
package run

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

// Options configures Run. The zero value runs every sample and discards the results.
type Options struct {
	// WorkerCount bounds the number of samples that run concurrently; the default is GOMAXPROCS.
	// Results do not depend on it.
	WorkerCount int
	// ResetState resets the model's state before each sample. Without it, a stateful model runs its samples sequentially.
	ResetState bool

	// OutputDirectory, if set, receives output K as output_K.npy.
	OutputDirectory string
	// DumpDirectory, if set, receives every operator output as tensor_INDEX.npy. It may be OutputDirectory.
	DumpDirectory string
	// Dequantize saves quantized tensors as float32.
	Dequantize bool
	// Draw saves images with their detections.
	Draw DrawOptions
	// InputFiles lists files, besides those of the input set, that Run must not replace, such as the model's.
	InputFiles []string

	// Format, if set, appends the text for a sample to buffer, after the interpreter has run it. Calls are concurrent,
	// and may be repeated for a sample.
	Format func(buffer []byte, sample *inputs.Sample, it *interp.Interpreter) ([]byte, error)
	// Writer receives the text of Format in sample order. It is required with Format. A write error stops the run.
	Writer io.Writer
	// Progress, if set, is called as samples finish, by one goroutine at a time.
	Progress func(done, total int)
}

// A chunk has up to maxChunkSize samples whose arenas, inputs and results sum to at most maxChunkBytes. This amortizes the scheduling
// cost for a small model.
const (
	maxChunkBytes = 64 << 10
	maxChunkSize  = 256
)

// Run runs a model on every sample of a set that was opened for it, in memory that does not depend on the sample count,
// and returns the paths of the files that it wrote.
//
// The files appear only if all samples succeed. They replace every output_K, tensor_INDEX and detections_STEP file of an earlier run in
// their directory, and no other file. If one of those is an input file, Run fails before it runs a sample.
func Run(ctx context.Context, model *interp.Model, set *inputs.Set, options Options) (paths []string, err error) {
	if err := options.Draw.validate(set, options.InputFiles); err != nil {
		return nil, err
	}
	writer, err := newArrayWriter(set, options.InputFiles, options.OutputDirectory, options.DumpDirectory, options.Draw.getDirectory())
	if err != nil {
		return nil, err
	}
	defer writer.discard()
	p := &pipeline{options: options, model: model, set: set, writer: writer}
	p.imageWriter = &imageWriter{options: &options.Draw, directory: writer.directoryByPath[options.Draw.getDirectory()]}
	_, err = parallel.Process(ctx, p.planWorkers(), set.Next, p.newWorker)
	if err == nil && set.Len() == 0 {
		err = p.addEmptyOutputs()
	}
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	if err := p.imageWriter.commitFile(); err != nil {
		return nil, err
	}
	paths, err = writer.commit(ctx)
	if err != nil {
		return nil, err
	}
	return append(paths, p.imageWriter.paths...), nil
}

// DescribeSample names a sample in messages: "step 3", with its file if the set has several and with its time in a WAV
// file, as in "step 3 (dog.wav, 2.925-3.900 s)".
func DescribeSample(sample *inputs.Sample) string {
	var details []string
	if sample.File != "" {
		details = append(details, sample.File)
	}
	if window := sample.AudioWindow(); window != nil {
		details = append(details, fmt.Sprintf("%.3f-%.3f s", window.Start, window.End))
	}
	if details == nil {
		return fmt.Sprintf("step %d", sample.Index)
	}
	return fmt.Sprintf("step %d (%s)", sample.Index, strings.Join(details, ", "))
}

// pipeline is the state that the workers of one Run share.
type pipeline struct {
	options     Options
	model       *interp.Model
	set         *inputs.Set
	writer      *arrayWriter
	imageWriter *imageWriter
}

// planWorkers chooses between parallelism across samples, which scales better, and threads within one invocation.
func (p *pipeline) planWorkers() parallel.Config {
	usage := p.set.MemoryUsage()
	arenaBytes, sampleBytes := p.model.ArenaBytes(), usage.SampleBytes+p.estimateResultBytes()
	if p.options.Draw.Path != "" {
		usage.DecodeBytes += usage.ImageBytes
	}
	chunkSize := max(1, min(maxChunkBytes/(arenaBytes+sampleBytes+1), maxChunkSize))
	if slices.ContainsFunc(p.model.Outputs(), func(output interp.TensorInfo) bool { return output.Dynamic }) {
		chunkSize = 1 // The size of the results is unknown.
	}
	config := parallel.Config{
		MaxWorkers:  p.options.WorkerCount,
		SampleCount: p.set.Len(),
		WorkerBytes: arenaBytes + chunkSize*sampleBytes,
		SampleBytes: usage.SampleBytes,
		DecodeBytes: usage.DecodeBytes,
	}
	config.MaxWorkers = config.CountWorkers()
	if config.MaxWorkers < p.model.Threads() || p.model.Stateful() && !p.options.ResetState {
		config.MaxWorkers = 1
	}
	// Several chunks for each worker balance the load.
	const minChunksPerWorker = 4
	config.ChunkSize = min(int(chunkSize), p.set.Len()/(minChunksPerWorker*config.MaxWorkers))
	return config
}

// estimateResultBytes returns the size of the tensor copies that one sample leaves in a worker until its chunk finishes.
func (p *pipeline) estimateResultBytes() (total int64) {
	addTensor := func(t schema.Type, shape schema.Shape, dequantize bool) {
		if numbers.IsNumeric(t) {
			total += int64(numbers.ExportType(t, dequantize).Bytes(shape.Elements()))
		}
	}
	for _, output := range p.model.Outputs() {
		if p.options.OutputDirectory != "" {
			addTensor(output.Type, output.Shape, p.options.Dequantize && output.Quantization != nil)
		}
		if p.options.Format != nil {
			addTensor(output.Type, output.Shape, output.Quantization != nil)
		}
	}
	if p.options.DumpDirectory != "" {
		graph := p.model.Schema().Subgraphs[p.model.Subgraph()]
		for _, t := range graph.Tensors {
			if t.Data == nil {
				addTensor(t.Type, t.Shape, p.options.Dequantize && t.Quantization != nil)
			}
		}
	}
	return total
}

// addEmptyOutputs saves the outputs of a set without samples: arrays whose leading axis has length 0.
func (p *pipeline) addEmptyOutputs() error {
	if p.options.OutputDirectory == "" {
		return nil
	}
	for position, output := range p.model.Outputs() {
		key := arrayKey{directory: p.options.OutputDirectory, stem: formatOutputStem(position)}
		elementType := numbers.ExportType(output.Type, p.options.Dequantize && output.Quantization != nil)
		if _, err := p.writer.getFile(key, elementType, output.Shape); err != nil {
			return err
		}
	}
	return nil
}
