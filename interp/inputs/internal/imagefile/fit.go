package imagefile

import (
	"cmp"
	"image"
	"math"
)

// Fit says how an image is adapted to an output of another aspect ratio. The zero value stretches it.
type Fit struct {
	// CropFraction, if positive, selects a center crop as in Pillow's ImageOps.fit: this fraction of the width and height
	// of the largest centered region that has the output's aspect ratio.
	CropFraction float64
	// IsLetterbox selects Pillow's ImageOps.pad: the entire image is centered, and the rest is filled with PadValue.
	IsLetterbox bool
	PadValue    byte
}

// Interval is a range of coordinates along one axis, in pixels.
type Interval struct{ Start, Length float64 }

// Geometry says which region of the upright image is resized onto which region of the output.
type Geometry struct {
	SourceX, SourceY Interval
	Destination      image.Rectangle
}

// ResolveSize replaces each zero coordinate of outputSize with that of imageSize.
func ResolveSize(outputSize, imageSize image.Point) image.Point {
	return image.Pt(cmp.Or(outputSize.X, imageSize.X), cmp.Or(outputSize.Y, imageSize.Y))
}

// ComputeGeometry fits an upright image of imageSize to outputSize.
func (f Fit) ComputeGeometry(imageSize, outputSize image.Point) Geometry {
	width, height := float64(imageSize.X), float64(imageSize.Y)
	outputWidth, outputHeight := float64(outputSize.X), float64(outputSize.Y)
	g := Geometry{SourceX: Interval{0, width}, SourceY: Interval{0, height}, Destination: image.Rectangle{Max: outputSize}}
	switch {
	case f.CropFraction > 0:
		g.SourceX = centerInterval(width, f.CropFraction*min(width, outputWidth/outputHeight*height))
		g.SourceY = centerInterval(height, f.CropFraction*min(height, outputHeight/outputWidth*width))
	case f.IsLetterbox:
		roundSize := func(size float64) int { return max(1, int(math.RoundToEven(size))) }
		size := image.Pt(roundSize(width/height*outputHeight), outputSize.Y)
		if width/height > outputWidth/outputHeight {
			size = image.Pt(outputSize.X, roundSize(height/width*outputWidth))
		}
		margin := outputSize.Sub(size)
		offset := image.Pt(int(math.RoundToEven(float64(margin.X)/2)), int(math.RoundToEven(float64(margin.Y)/2)))
		g.Destination = image.Rectangle{Min: offset, Max: offset.Add(size)}
	}
	return g
}

// centerInterval rounds the bounds to float32, as Pillow does, unless that would leave an empty interval.
func centerInterval(fullLength, length float64) Interval {
	start := (fullLength - length) / 2
	if roundedLength := float32(start+length) - float32(start); roundedLength > 0 && fullLength < 1<<24 {
		return Interval{float64(float32(start)), float64(roundedLength)}
	}
	return Interval{start, length}
}
