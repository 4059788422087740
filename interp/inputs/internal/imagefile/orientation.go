package imagefile

import (
	"image"

	"github.com/kovidgoyal/imaging/exif"
	"github.com/tflrun/tflrun/internal/lazyregexp"
)

// orientation maps a stored image to the upright one: first the flips of the stored axes, then the transposition.
type orientation struct{ flipX, flipY, transposed bool }

// exifOrientations is keyed by the value of the Exif Orientation tag. Other values mean no transformation.
var exifOrientations = map[int]orientation{
	2: {flipX: true},
	3: {flipX: true, flipY: true},
	4: {flipY: true},
	5: {transposed: true},
	6: {flipY: true, transposed: true},
	7: {flipX: true, flipY: true, transposed: true},
	8: {flipX: true, transposed: true},
}

var getXMPOrientationPattern = lazyregexp.New(`tiff:Orientation(?:="|>)([0-9])`)

// metadata holds a file's Exif and XMP payloads. Either may be nil.
type metadata struct{ exif, xmp []byte }

// parseOrientation prefers Exif to XMP, and ignores damaged metadata, as Pillow does.
func (m metadata) parseOrientation() orientation {
	if value, err := parseExifOrientation(m.exif); err == nil {
		return exifOrientations[value]
	}
	if match := getXMPOrientationPattern().FindSubmatch(m.xmp); match != nil {
		return exifOrientations[int(match[1][0]-'0')]
	}
	return orientation{}
}

func parseExifOrientation(payload []byte) (int, error) {
	tags, err := exif.Decode(payload)
	if err != nil {
		return 0, err
	}
	tag, err := tags.Get(exif.Orientation)
	if err != nil {
		return 0, err
	}
	return tag.Int(0)
}

// transposeSize converts a stored size to the upright size, or back.
func (o orientation) transposeSize(size image.Point) image.Point {
	if o.transposed {
		return image.Pt(size.Y, size.X)
	}
	return size
}

// computeStrides locates stored pixel (x, y) in a region of an upright row-major array, at origin + x*xStride + y*yStride.
func (o orientation) computeStrides(region image.Rectangle, pixelStride, rowStride int) (origin, xStride, yStride int) {
	origin = region.Min.X*pixelStride + region.Min.Y*rowStride
	xStride, yStride = pixelStride, rowStride
	if o.transposed {
		xStride, yStride = yStride, xStride
	}
	storedSize := o.transposeSize(region.Size())
	if o.flipX {
		origin += (storedSize.X - 1) * xStride
		xStride = -xStride
	}
	if o.flipY {
		origin += (storedSize.Y - 1) * yStride
		yStride = -yStride
	}
	return origin, xStride, yStride
}
