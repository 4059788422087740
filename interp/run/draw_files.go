package run

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/tflrun/tflrun/internal/atomicfile"
	"github.com/tflrun/tflrun/internal/option"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
)

// DrawOptions makes Run save each sample's image with its detections drawn on it.
type DrawOptions struct {
	// Path is a .png or .jpg file for a single sample, or else a directory, which receives detections_STEP.jpg.
	// If it is empty, nothing is drawn.
	Path string
	// Decoder is required with Path.
	Decoder *DetectionDecoder
	// MinScore is the lowest score that is drawn.
	MinScore float32
}

// getDirectory returns Path if it names a directory, and otherwise "".
func (o *DrawOptions) getDirectory() string {
	if imageEncoders[getExtension(o.Path)] != nil {
		return ""
	}
	return o.Path
}

func (o *DrawOptions) validate(set *inputs.Set, inputFiles []string) error {
	_, statErr := os.Stat(o.Path)
	switch {
	case o.Path == "":
		return nil
	case o.Decoder == nil:
		return fmt.Errorf("%v: %w", option.DrawPath, ErrNotDetector)
	case set.MemoryUsage().ImageBytes == 0:
		return fmt.Errorf("%v requires an image, but no input file is one", option.DrawPath)
	case o.getDirectory() != "" && statErr != nil && slices.Contains([]string{".bmp", ".webp", ".gif", ".tif", ".tiff", ".svg"}, getExtension(o.Path)):
		return fmt.Errorf("%s: the image format must be .png or .jpg", option.DrawPath.WithValue(o.Path))
	case o.getDirectory() == "" && set.Len() != 1:
		return fmt.Errorf("%s names one file, but there are %d samples; name a directory", option.DrawPath.WithValue(o.Path), set.Len())
	}
	return atomicfile.CheckOverwrite([]string{o.Path}, slices.Concat(inputFiles, set.Files()))
}

// encodedImage is a file for DrawOptions.Path. name is relative to that, if it is a directory.
type encodedImage struct {
	name    string
	content []byte
}

// drawSample draws the detections of the interpreter's last invocation.
func (o *DrawOptions) drawSample(sample *inputs.Sample, it *interp.Interpreter) (encodedImage, error) {
	detections, err := o.Decoder.ReadSampleDetections(sample, it, o.MinScore)
	if err != nil {
		return encodedImage{}, err
	}
	canvas, err := sample.DecodeImage()
	if err != nil {
		return encodedImage{}, err
	}
	if err := DrawDetections(canvas, detections); err != nil {
		return encodedImage{}, err
	}
	encoded := encodedImage{name: o.Path}
	if o.getDirectory() != "" {
		encoded.name = fmt.Sprintf("detections_%d.jpg", sample.Index)
	}
	encoded.content, err = encodeImage(encoded.name, canvas)
	return encoded, err
}

// imageWriter stages drawn images until the run has succeeded.
type imageWriter struct {
	options *DrawOptions
	// directory is nil for a single file, which is kept in memory.
	directory *atomicfile.Directory
	content   []byte
	paths     []string
}

func (w *imageWriter) stageImages(images []encodedImage) error {
	for _, encoded := range images {
		if w.directory == nil {
			w.content = encoded.content
			w.paths = []string{encoded.name}
			continue
		}
		w.paths = append(w.paths, filepath.Join(w.options.Path, encoded.name))
		if err := w.directory.WriteAt(encoded.name, encoded.content, 0); err != nil {
			return err
		}
	}
	return nil
}

// commitFile writes a single file. The arrayWriter commits a directory.
func (w *imageWriter) commitFile() error {
	if w.content == nil {
		return nil
	}
	return atomicfile.WriteFile(w.options.Path, w.content)
}
