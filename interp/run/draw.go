package run

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/gomedium"
	"golang.org/x/image/font/opentype"
	"golang.org/x/image/math/fixed"

	"github.com/tflrun/tflrun/internal/text"
)

// maxCaptionLength is the number of characters of a label that are drawn.
const maxCaptionLength = 40

// classColors are dark enough for white text.
var classColors = []color.RGBA{
	{200, 30, 45, 255}, {0, 100, 200, 255}, {0, 130, 60, 255}, {190, 90, 0, 255},
	{130, 50, 180, 255}, {0, 120, 130, 255}, {190, 30, 130, 255}, {110, 110, 0, 255},
}

var parseCaptionFont = sync.OnceValues(func() (*opentype.Font, error) { return opentype.Parse(gomedium.TTF) })

// DrawDetections outlines each box on the image in which it was detected, with a caption of its label and score.
// The font has Latin, Greek and Cyrillic letters.
func DrawDetections(canvas draw.Image, detections []Detection) error {
	bounds := canvas.Bounds()
	lineWidth := max(2, min(bounds.Dx(), bounds.Dy())/250)
	captionFont, err := parseCaptionFont()
	if err != nil {
		return err
	}
	face, err := opentype.NewFace(captionFont, &opentype.FaceOptions{Size: float64(6*lineWidth + 1), DPI: 72})
	if err != nil {
		return err
	}
	// Captions cover outlines, and higher scores cover lower ones.
	for _, detection := range slices.Backward(detections) {
		drawOutline(canvas, detection.Box.round().Add(bounds.Min), getClassColor(detection.Index), lineWidth)
	}
	for _, detection := range slices.Backward(detections) {
		drawCaption(canvas, face, formatCaption(detection), detection.Box.round().Min.Add(bounds.Min), getClassColor(detection.Index), lineWidth)
	}
	return face.Close()
}

func getClassColor(classIndex int) image.Image {
	return image.NewUniform(classColors[uint(classIndex)%uint(len(classColors))])
}

func (b Box) round() image.Rectangle {
	return image.Rect(int(b.Left+0.5), int(b.Top+0.5), int(b.Right+0.5), int(b.Bottom+0.5))
}

func drawOutline(canvas draw.Image, box image.Rectangle, fill image.Image, lineWidth int) {
	inner := box.Inset(lineWidth)
	for _, edge := range []image.Rectangle{
		{Min: box.Min, Max: image.Pt(box.Max.X, inner.Min.Y)}, {Min: image.Pt(box.Min.X, inner.Max.Y), Max: box.Max},
		{Min: box.Min, Max: image.Pt(inner.Min.X, box.Max.Y)}, {Min: image.Pt(inner.Max.X, box.Min.Y), Max: box.Max},
	} {
		draw.Draw(canvas, edge, fill, image.Point{}, draw.Src)
	}
}

func formatCaption(detection Detection) string {
	if detection.Label == "" {
		return fmt.Sprintf("class %d %.2f", detection.Index, detection.Score)
	}
	return fmt.Sprintf("%.*s %.2f", maxCaptionLength, text.EscapeNonPrintable(detection.Label), detection.Score)
}

// drawCaption draws text above corner, moved as far as necessary to stay inside the canvas.
func drawCaption(canvas draw.Image, face font.Face, caption string, corner image.Point, background image.Image, padding int) {
	bounds, metrics := canvas.Bounds(), face.Metrics()
	size := image.Pt(font.MeasureString(face, caption).Ceil()+2*padding, metrics.Height.Ceil()+padding)
	origin := image.Pt(max(bounds.Min.X, min(corner.X, bounds.Max.X-size.X)), max(bounds.Min.Y, corner.Y-size.Y))
	draw.Draw(canvas, image.Rectangle{Min: origin, Max: origin.Add(size)}, background, image.Point{}, draw.Src)
	drawer := font.Drawer{Dst: canvas, Src: image.White, Face: face, Dot: fixed.P(origin.X+padding, origin.Y+metrics.Ascent.Ceil()+padding/2)}
	drawer.DrawString(caption)
}

func encodeJPEG(w io.Writer, m image.Image) error {
	return jpeg.Encode(w, m, &jpeg.Options{Quality: 90})
}

var imageEncoders = map[string]func(io.Writer, image.Image) error{
	".png": (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode, ".jpg": encodeJPEG, ".jpeg": encodeJPEG,
}

func getExtension(path string) string { return strings.ToLower(filepath.Ext(path)) }

// encodeImage selects the format by the extension of name, which must be in imageEncoders.
func encodeImage(name string, m image.Image) ([]byte, error) {
	var content bytes.Buffer
	err := imageEncoders[getExtension(name)](&content, m)
	return content.Bytes(), err
}
