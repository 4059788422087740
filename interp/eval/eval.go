// Package eval measures a classifier's top-1 and top-5 accuracy against the true classes of a data set.
package eval

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/classes"
	"github.com/tflrun/tflrun/internal/parallel"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/run"
	"github.com/tflrun/tflrun/schema"
)

// Options configures Run. The zero value takes each sample's class from the name of its directory.
type Options struct {
	// TruthFile holds the true classes: a .npy array, or text with a class, or a file and its class, on each line.
	TruthFile string
	// TruthOffset is added to each class index of the truth, such as 1 for a model whose class 0 is the background.
	TruthOffset int
	// LabelFile names the model's classes, one on each line. The default is the labels that the model embeds.
	LabelFile string
	// Reference, if not nil, is evaluated on the same samples. It is usually the float original.
	Reference *interp.Model
	// WorkerCount bounds the number of samples that run concurrently; the default is GOMAXPROCS. Results do not depend on it.
	WorkerCount int
	// ResetState resets the models before each sample. Without it, the samples of a stateful model run sequentially.
	ResetState bool
	// Progress, if not nil, is called as samples finish, by one goroutine at a time.
	Progress func(done, total int)
}

// A worker takes up to maxChunkSize samples at once, whose arenas and inputs total about chunkBytes.
const (
	chunkBytes   = 256 << 10
	maxChunkSize = 64
)

// Run evaluates model on all samples of set, which must have been opened for it. The samples are streamed.
func Run(ctx context.Context, model *interp.Model, set *inputs.Set, options Options) (*Report, error) {
	e := &evaluation{Options: options, sampleCount: set.Len()}
	if err := e.addClassifier(model, options.LabelFile); err != nil {
		return nil, err
	}
	candidate := e.classifiers[0]
	if options.Reference != nil {
		if err := e.addClassifier(options.Reference, ""); err != nil {
			return nil, fmt.Errorf("the reference model: %w", err)
		}
		if reference := e.classifiers[1]; reference.classCount != candidate.classCount {
			return nil, fmt.Errorf("the model scores %d classes, but the reference model %d", candidate.classCount, reference.classCount)
		}
	}
	var err error
	if e.truth, err = readTruth(set, candidate, options); err != nil {
		return nil, err
	}
	usage := set.MemoryUsage()
	config := parallel.Config{MaxWorkers: options.WorkerCount, SampleCount: set.Len(), SampleBytes: usage.SampleBytes, DecodeBytes: usage.DecodeBytes}
	for _, c := range e.classifiers {
		config.WorkerBytes += c.model.ArenaBytes()
		if c.model.Stateful() && !options.ResetState {
			config.MaxWorkers = 1
		}
	}
	config.ChunkSize = int(max(1, min(chunkBytes/(config.WorkerBytes+usage.SampleBytes+1), maxChunkSize)))
	config.WorkerBytes += int64(config.ChunkSize) * usage.SampleBytes
	if _, err := parallel.Process(ctx, config, set.Next, e.newWorker); err != nil {
		return nil, err
	}
	if e.finishedCount == 0 {
		return nil, errors.New("the input set has no samples")
	}
	return e.buildReport(), nil
}

// evaluation is the state that the workers of one Run share.
type evaluation struct {
	Options
	// classifiers holds the model, and then the reference if there is one.
	classifiers                []*classifier
	truth                      *truth
	notes                      []string
	sampleCount, finishedCount int
}

// classifier is a model with the location of its class scores, and its results so far.
type classifier struct {
	model          *interp.Model
	outputPosition int
	labels         run.Labels
	// classCount is 2 if isBinary is set: the output is then the probability of class 1.
	classCount int
	isBinary   bool
	// rowCount is the number of items in each sample, which exceeds 1 for a model with a fixed batch size.
	rowCount int
	// counts is indexed by true class.
	counts []hitCounts
	// offsetHitCounts counts the top classes that are one below, and one above, the true class.
	offsetHitCounts [2]int
}

// hitCounts counts items, and those whose true class is in the top 1 and top 5.
type hitCounts struct{ itemCount, top1Count, top5Count int }

func (e *evaluation) addClassifier(model *interp.Model, labelFile string) error {
	outputs, notes, err := run.DescribeOutputs(model, labelFile)
	if err != nil {
		return err
	}
	position, err := run.FindClassifierOutput(outputs)
	if err != nil {
		return err
	}
	output := outputs[position]
	c := &classifier{model: model, outputPosition: position, labels: output.AxisLabels, classCount: output.ClassCount}
	c.rowCount = output.Shape.Elements() / output.ClassCount
	if output.ClassCount == 1 {
		producer, _ := classes.FindProducer(model.Schema().Subgraphs[model.Subgraph()], output.Index)
		if producer == nil || producer.Code != schema.OpLogistic {
			return fmt.Errorf("output %q has one value for each item, which is not the probability of a LOGISTIC", output.Name)
		}
		c.isBinary = true
		c.classCount = 2
		c.labels = nil
	}
	c.counts = make([]hitCounts, c.classCount)
	e.classifiers = append(e.classifiers, c)
	e.notes = append(e.notes, notes...)
	return nil
}

// prediction is one classifier's result for one item.
type prediction struct {
	classifier *classifier
	// rank is the position of trueClass among the scores, from 0.
	trueClass, topClass, rank int
}

// worker implements parallel.SampleWorker.
type worker struct {
	*evaluation
	interpreters []*interp.Interpreter
	scores       []float32
	predictions  []prediction
}

func (e *evaluation) newWorker(isConcurrent bool) (*worker, error) {
	w := &worker{evaluation: e}
	for _, c := range e.classifiers {
		model := c.model
		if isConcurrent {
			model = model.SingleThreaded()
		}
		it, err := model.NewInterpreter()
		if err != nil {
			w.Close()
			return nil, err
		}
		w.interpreters = append(w.interpreters, it)
	}
	return w, nil
}

// Close releases the worker's interpreters.
func (w *worker) Close() {
	for _, it := range w.interpreters {
		it.Close()
	}
}

// Run classifies one sample with each model.
func (w *worker) Run(ctx context.Context, sample *inputs.Sample) error {
	for i, it := range w.interpreters {
		c := w.classifiers[i]
		if w.ResetState {
			it.Reset()
		}
		if err := sample.Fill(it); err != nil {
			return err
		}
		err := it.Invoke(ctx)
		if err == nil {
			w.scores, err = it.Output(c.outputPosition).Floats(w.scores)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", run.DescribeSample(sample), err)
		}
		if err := w.addPredictions(c, sample); err != nil {
			return err
		}
	}
	return nil
}

// addPredictions ranks the true class of each row of w.scores. Of equal scores, the lower class index ranks first.
func (w *worker) addPredictions(c *classifier, sample *inputs.Sample) error {
	rowLength := c.classCount
	if c.isBinary {
		rowLength = 1
	}
	if expected := w.classifiers[0].rowCount * rowLength; len(w.scores) != expected {
		return fmt.Errorf("%s has %d class scores, expected %d", run.DescribeSample(sample), len(w.scores), expected)
	}
	row := 0
	for scores := range slices.Chunk(w.scores, rowLength) {
		if c.isBinary {
			scores = []float32{0.5, scores[0]}
		}
		trueClass := w.truth.getClass(sample, row)
		w.predictions = append(w.predictions, prediction{
			classifier: c, trueClass: trueClass, topClass: classes.FindTopClass(scores), rank: classes.ComputeRank(scores, trueClass),
		})
		row++
	}
	return nil
}

// Finish adds the predictions for samples to the totals.
func (w *worker) Finish(samples []*inputs.Sample) error {
	for _, p := range w.predictions {
		counts := &p.classifier.counts[p.trueClass]
		counts.itemCount++
		if p.rank == 0 {
			counts.top1Count++
		}
		if p.rank < topK {
			counts.top5Count++
		}
		switch p.topClass {
		case p.trueClass - 1:
			p.classifier.offsetHitCounts[0]++
		case p.trueClass + 1:
			p.classifier.offsetHitCounts[1]++
		}
	}
	w.predictions = w.predictions[:0]
	w.finishedCount += len(samples)
	if w.Progress != nil {
		w.Progress(w.finishedCount, w.sampleCount)
	}
	return nil
}
