// Package serve classifies images and detects objects in them for concurrent requests. It combines an
// inputs.ImageLoader, an interp.Pool and the labels of package run, and gives the results of the tflrun command.
package serve

import (
	"context"
	"errors"
	"fmt"
	"image"
	"io"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/interp/run"
)

// Options configures a Classifier or a Detector. The zero value suits a model with metadata.
type Options struct {
	// Input sets the resizing and normalization of images, and the memory limit for one.
	Input inputs.Options
	// LabelFile is the path of a file with one label per line. The default is the labels that the model embeds.
	LabelFile string
	// PoolSize is the number of requests that are decoded and run at once. The default occupies all cores.
	PoolSize int
}

// fillFunc writes one request's image to an interpreter.
type fillFunc func(*interp.Interpreter) (inputs.ImageMapping, error)

// imageModel runs a model whose only input is an image.
type imageModel struct {
	loader  *inputs.ImageLoader
	pool    *interp.Pool
	outputs []run.Output
}

func newImageModel(model *interp.Model, options Options) (*imageModel, error) {
	if inputCount := len(model.Inputs()); inputCount != 1 {
		return nil, fmt.Errorf("the model has %d inputs, expected one image; use inputs.ImageLoader with interp.Pool", inputCount)
	}
	loader, err := inputs.NewImageLoader(model, 0, options.Input)
	if err != nil {
		return nil, err
	}
	outputs, notes, err := run.DescribeOutputs(model, options.LabelFile)
	if err != nil {
		return nil, err
	}
	// A server has nowhere to show a note about unreadable labels.
	if len(notes) > 0 && options.LabelFile == "" {
		return nil, errors.New(notes[0] + "; set serve.Options.LabelFile")
	}
	pool, err := model.NewPool(options.PoolSize)
	return &imageModel{loader: loader, pool: pool, outputs: outputs}, err
}

// readFile buffers a request before it takes an interpreter, so that a slow client does not hold one.
func (m *imageModel) readFile(r io.Reader) (fillFunc, error) {
	content, err := m.loader.ReadFile(r)
	return func(it *interp.Interpreter) (inputs.ImageMapping, error) { return m.loader.FillFromBytes(it, content) }, err
}

func (m *imageModel) wrapImage(source image.Image) fillFunc {
	return func(it *interp.Interpreter) (inputs.ImageMapping, error) { return m.loader.FillFromImage(it, source) }
}

// invoke runs the model on an interpreter of the pool, and returns what readResults makes of the outputs.
func invoke[T any](ctx context.Context, pool *interp.Pool, fill fillFunc, readResults func(*interp.Interpreter, inputs.ImageMapping) ([]T, error)) ([]T, error) {
	it, err := pool.Get(ctx)
	if err != nil {
		return nil, err
	}
	defer pool.Put(it)
	mapping, err := fill(it)
	if err != nil {
		return nil, err
	}
	if err := it.Invoke(ctx); err != nil {
		return nil, err
	}
	return readResults(it, mapping)
}

// Classifier finds the top classes of images. It is safe for concurrent use.
type Classifier struct {
	model          *imageModel
	outputPosition int
}

// NewClassifier fails unless the model has one input, an image, and run.FindClassifierOutput finds its scores.
func NewClassifier(model *interp.Model, options Options) (*Classifier, error) {
	m, err := newImageModel(model, options)
	if err != nil {
		return nil, err
	}
	position, err := run.FindClassifierOutput(m.outputs)
	if err != nil {
		return nil, err
	}
	return &Classifier{model: m, outputPosition: position}, nil
}

// Classify returns the top count classes of a PNG, JPEG, BMP or WebP file, in descending order. It waits while all
// interpreters are busy. An error about the file wraps inputs.ErrInvalidImage.
func (c *Classifier) Classify(ctx context.Context, r io.Reader, count int) ([]run.Class, error) {
	fill, err := c.model.readFile(r)
	if err != nil {
		return nil, err
	}
	return c.classify(ctx, fill, count)
}

// ClassifyImage is Classify for a decoded, upright image.
func (c *Classifier) ClassifyImage(ctx context.Context, source image.Image, count int) ([]run.Class, error) {
	return c.classify(ctx, c.model.wrapImage(source), count)
}

func (c *Classifier) classify(ctx context.Context, fill fillFunc, count int) ([]run.Class, error) {
	return invoke(ctx, c.model.pool, fill, func(it *interp.Interpreter, _ inputs.ImageMapping) ([]run.Class, error) {
		return c.model.outputs[c.outputPosition].ReadTopClasses(it.Output(c.outputPosition), count)
	})
}

// Close lets running requests finish, and makes the others fail with interp.ErrClosed.
func (c *Classifier) Close() { c.model.pool.Close() }

// Detector finds objects in images. It is safe for concurrent use.
type Detector struct {
	model   *imageModel
	decoder *run.DetectionDecoder
}

// NewDetector fails unless the model has one input, an image, and run.NewDetectionDecoder accepts its outputs.
func NewDetector(model *interp.Model, options Options) (*Detector, error) {
	m, err := newImageModel(model, options)
	if err != nil {
		return nil, err
	}
	decoder, err := run.NewDetectionDecoder(m.outputs)
	if err != nil {
		return nil, err
	}
	return &Detector{model: m, decoder: decoder}, nil
}

// Detect returns the objects in a PNG, JPEG, BMP or WebP file whose score is at least minScore, in descending order.
// It waits while all interpreters are busy. An error about the file wraps inputs.ErrInvalidImage.
func (d *Detector) Detect(ctx context.Context, r io.Reader, minScore float32) ([]run.Detection, error) {
	fill, err := d.model.readFile(r)
	if err != nil {
		return nil, err
	}
	return d.detect(ctx, fill, minScore)
}

// DetectImage is Detect for a decoded, upright image.
func (d *Detector) DetectImage(ctx context.Context, source image.Image, minScore float32) ([]run.Detection, error) {
	return d.detect(ctx, d.model.wrapImage(source), minScore)
}

func (d *Detector) detect(ctx context.Context, fill fillFunc, minScore float32) ([]run.Detection, error) {
	return invoke(ctx, d.model.pool, fill, func(it *interp.Interpreter, mapping inputs.ImageMapping) ([]run.Detection, error) {
		return d.decoder.ReadDetections(it, mapping, minScore)
	})
}

// Close lets running requests finish, and makes the others fail with interp.ErrClosed.
func (d *Detector) Close() { d.model.pool.Close() }
