package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

// worker runs samples on its own interpreter, and buffers their results until the preceding chunks have finished.
type worker struct {
	*pipeline
	it     *interp.Interpreter
	text   []byte
	arrays []sampleArray
	images []encodedImage
}

func (p *pipeline) newWorker(concurrent bool) (w *worker, err error) {
	model := p.model
	if concurrent {
		model = model.SingleThreaded()
	}
	w = &worker{pipeline: p}
	if p.options.DumpDirectory == "" {
		w.it, err = model.NewInterpreter()
	} else {
		w.it, err = model.NewObservedInterpreter(w.dumpOutputs)
	}
	return w, err
}

func (w *worker) dumpOutputs(observation *interp.Observation) error {
	for _, t := range observation.Outputs {
		if !numbers.IsNumeric(t.Type()) && t.Type() != schema.String {
			continue
		}
		if err := w.bufferTensor(arrayKey{directory: w.options.DumpDirectory, stem: formatTensorStem(t.Info().Index)}, t); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) bufferTensor(key arrayKey, t *interp.Tensor) error {
	elementType, data, err := numbers.ExportTensor(t, w.options.Dequantize)
	if err == nil {
		w.arrays = append(w.arrays, sampleArray{key: key, elementType: elementType, shape: slices.Clone(t.Shape()), data: data})
	}
	return err
}

func (w *worker) Run(ctx context.Context, sample *inputs.Sample) error {
	if w.options.ResetState {
		w.it.Reset()
	}
	if err := sample.Fill(w.it); err != nil {
		return err
	}
	if err := w.it.Invoke(ctx); err != nil {
		if w.set.Stacked() {
			return fmt.Errorf("%s: %w", DescribeSample(sample), err)
		}
		return err
	}
	if w.options.OutputDirectory != "" {
		for position := range w.it.NumOutputs() {
			key := arrayKey{directory: w.options.OutputDirectory, stem: formatOutputStem(position)}
			if err := w.bufferTensor(key, w.it.Output(position)); err != nil {
				return err
			}
		}
	}
	if w.options.Draw.Path != "" {
		encoded, err := w.options.Draw.drawSample(sample, w.it)
		if err != nil {
			return err
		}
		w.images = append(w.images, encoded)
	}
	if w.options.Format == nil {
		return nil
	}
	// After an error, w.text must not end in a part of the failed sample's text.
	text, err := w.options.Format(w.text, sample, w.it)
	if err == nil {
		w.text = text
	}
	return err
}

func (w *worker) Finish(samples []*inputs.Sample) error {
	if w.options.Progress != nil {
		w.options.Progress(samples[len(samples)-1].Index+1, w.set.Len())
	}
	if len(w.text) > 0 {
		if _, err := w.options.Writer.Write(w.text); err != nil {
			return err
		}
	}
	err := cmp.Or(w.writer.appendArrays(w.arrays), w.imageWriter.stageImages(w.images))
	w.text = w.text[:0]
	w.arrays = nil
	w.images = nil
	return err
}

func (w *worker) Close() { w.it.Close() }
