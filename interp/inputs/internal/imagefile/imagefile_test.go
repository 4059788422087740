package imagefile

import (
	"archive/zip"
	"bytes"
	"flag"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/schema/npy"
)

var fixtureDirectory = flag.String("fixtures", "testdata", "output directory of testdata/generate.py")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func readFixture(name string) []byte {
	return must(os.ReadFile(filepath.Join(*fixtureDirectory, "images", name)))
}

func encodePNG(m image.Image) []byte {
	var content bytes.Buffer
	return must(&content, png.Encode(&content, m)).Bytes()
}

func resizeImage(m *Image, layout Layout) []byte {
	pixels := make([]byte, layout.Size.X*layout.Size.Y*layout.ChannelCount)
	m.Resize(pixels, layout)
	return pixels
}

// getTolerance returns the largest allowed difference from Pillow. Resizing may differ by 1 from the order of its passes.
func getTolerance(isResized bool) int {
	if isResized {
		return 1
	}
	return 0
}

// fitsByName has the last word of each key in expected.npz.
var fitsByName = map[string]Fit{
	"original": {}, "resized": {}, "cropped": {CropFraction: 1}, "zoomed": {CropFraction: 0.875}, "letterboxed": {IsLetterbox: true, PadValue: 114},
}

func TestPixelsMatchPillow(t *testing.T) {
	archive := must(zip.OpenReader(filepath.Join(*fixtureDirectory, "expected.npz")))
	defer func() { _ = archive.Close() }()
	// histograms counts the values by file extension and absolute difference.
	histograms := map[string]map[int]int{}
	for _, member := range archive.File {
		name, _, _ := strings.Cut(member.Name, " ")
		fitName := strings.TrimSuffix(member.Name[strings.LastIndexByte(member.Name, ' ')+1:], ".npy")
		isResized := fitName != "original"
		expected := must(npy.Read(must(member.Open())))
		layout := Layout{Size: image.Pt(expected.Shape[1], expected.Shape[0]), ChannelCount: expected.Shape[2], Fit: fitsByName[fitName]}
		content := readFixture(name)
		if _, err := ReadHeader(bytes.NewReader(content)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		m, err := Decode(content)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		if !isResized && m.Size() != layout.Size {
			t.Errorf("%s: size is %v, expected %v", name, m.Size(), layout.Size)
		}
		var counts [256]int
		for i, actual := range resizeImage(m, layout) {
			counts[max(actual, expected.Data[i])-min(actual, expected.Data[i])]++
		}
		if histograms[filepath.Ext(name)] == nil {
			histograms[filepath.Ext(name)] = map[int]int{}
		}
		maxDifference := 0
		for difference, count := range counts {
			if count > 0 {
				histograms[filepath.Ext(name)][difference] += count
				maxDifference = difference
			}
		}
		if maxDifference > getTolerance(isResized) {
			t.Errorf("%s: pixels differ from Pillow's by up to %d", member.Name, maxDifference)
		}
	}
	if len(histograms) < len(codecs) {
		t.Errorf("the fixtures cover %d formats, expected %d", len(histograms), len(codecs))
	}
	t.Logf("%d arrays; value counts by difference: %v", len(archive.File), histograms)
}

func TestContentOnlyInAlphaIsRejected(t *testing.T) {
	transparent, black := color.NRGBA{}, color.NRGBA{A: 255}
	for _, c := range []struct {
		name               string
		stroke, background color.NRGBA
		isRejected         bool
	}{
		{"black on a transparent canvas", black, transparent, true},
		{"near-black on a transparent canvas", color.NRGBA{R: 10, G: 10, B: 10, A: 255}, transparent, true},
		{"alpha mask over one color", color.NRGBA{R: 200, A: 40}, color.NRGBA{R: 200}, true},
		{"red on a transparent canvas", color.NRGBA{R: 255, A: 255}, transparent, false},
		{"black on transparent white", black, color.NRGBA{R: 255, G: 255, B: 255}, false},
		{"one translucent color", color.NRGBA{G: 9, A: 99}, color.NRGBA{G: 9, A: 99}, false},
		{"opaque black", black, black, false},
	} {
		bounds := image.Rect(0, 0, 3, 3)
		paletted := image.NewPaletted(bounds, color.Palette{c.background, c.stroke})
		paletted.Pix[8] = 1
		eightBit, sixteenBit := image.NewNRGBA(bounds), image.NewNRGBA64(bounds)
		for i, index := range paletted.Pix {
			pixel := []color.NRGBA{c.background, c.stroke}[index]
			for channel, value := range []byte{pixel.R, pixel.G, pixel.B, pixel.A} {
				eightBit.Pix[4*i+channel] = value
				sixteenBit.Pix[8*i+2*channel] = value
			}
		}
		for _, m := range []image.Image{paletted, eightBit, sixteenBit} {
			_, err := Decode(encodePNG(m))
			if (err != nil) != c.isRejected || err != nil && !strings.Contains(err.Error(), "only in the alpha channel") {
				t.Errorf("%s, %T: error is %v, expected rejection: %v", c.name, m, err, c.isRejected)
			}
		}
	}
}

// With millions of taps, each weight is below the fixed-point resolution, and their sum must still be 1.
func TestExtremeDownscalingKeepsTheMean(t *testing.T) {
	row := bytes.Repeat([]byte{100, 200}, 5<<20)
	m := &Image{size: image.Pt(len(row), 1), channelCount: 1, readRow: joinChannels(func(int) []byte { return row })}
	actual := resizeImage(m, Layout{Size: image.Pt(1, 1), ChannelCount: 1})
	if actual[0] < 149 || actual[0] > 151 {
		t.Errorf("the mean of 100 and 200 is %d", actual[0])
	}
}

// All allocations together, garbage included, must stay within the estimate of the live ones for these decoders.
func TestEstimateBoundsAllocations(t *testing.T) {
	photo := image.NewRGBA(image.Rect(0, 0, 1000, 700))
	for i := range photo.Pix {
		photo.Pix[i] = 255
	}
	var encoded bytes.Buffer
	must(0, jpeg.Encode(&encoded, photo, nil))
	for name, content := range map[string][]byte{
		"JPEG":     encoded.Bytes(),
		"PNG":      encodePNG(photo),
		"tall PNG": readFixture("stripes_tall.png"),
		"wide PNG": encodePNG(image.NewGray(image.Rect(0, 0, 200000, 2))),
	} {
		layout := Layout{Size: image.Pt(224, 224), ChannelCount: 3}
		output := make([]byte, 224*224*3)
		estimate := must(ParseHeader(content)).EstimatePeakBytes(int64(len(content)), layout.Size, Fit{})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		must(Decode(content)).Resize(output, layout)
		runtime.ReadMemStats(&after)
		actual := int64(after.TotalAlloc - before.TotalAlloc)
		if actual > estimate || estimate > 2*actual {
			t.Errorf("%s: allocated %d bytes, estimated %d", name, actual, estimate)
		}
	}
}

func TestReadHeaderSkipsLongMetadata(t *testing.T) {
	content := readFixture("420.jpg")
	comment := append([]byte{0xff, 0xfe, 0xf0, 0x02}, make([]byte, 0xf000)...)
	header := must(ReadHeader(bytes.NewReader(slices.Concat(content[:2], comment, comment, content[2:]))))
	if header.Size != image.Pt(35, 19) {
		t.Errorf("size is %v, expected (35,19)", header.Size)
	}
}

func TestTruncatedFilesAreRejected(t *testing.T) {
	for _, name := range []string{"420.jpg", "ycck_420.jpg", "progressive_restart_blocks.jpg", "lossy_alpha.webp", "type6_depth8.png", "rgb.bmp"} {
		content := readFixture(name)
		for size := range len(content) - 1 {
			if _, err := Decode(content[:size]); err == nil {
				t.Fatalf("%s: the first %d of %d bytes were accepted", name, size, len(content))
			}
		}
	}
}

func TestUnsupportedJPEGIsNamed(t *testing.T) {
	content := readFixture("420.jpg")
	frame := bytes.Index(content, []byte{0xff, markerSOF0})
	for _, c := range []struct {
		offset   int
		value    byte
		expected string
	}{
		{1, 0xc9, "arithmetic-coded"},
		{4, 12, "12 bits per sample"},
		{6, 0, "image size 35x0"},
		{11, 0x50, "sampling factors (5,0)"},
		{14, 0x31, "do not divide"},
	} {
		modified := slices.Clone(content)
		modified[frame+c.offset] = c.value
		if _, err := ParseHeader(modified); !strings.Contains(fmt.Sprint(err), c.expected) {
			t.Errorf("error is %v, expected %q", err, c.expected)
		}
	}
}

func TestJPEGScanCountIsLimited(t *testing.T) {
	content := readFixture("progressive.jpg")
	end := len(content) - 2
	firstScan := content[bytes.Index(content, []byte{0xff, markerSOS}):]
	firstScan = firstScan[:2+findMarker(firstScan[2:])]
	_, err := Decode(slices.Concat(content[:end], bytes.Repeat(firstScan, maxScanCount), content[end:]))
	if !strings.Contains(fmt.Sprint(err), "more than 100 scans") {
		t.Errorf("error is %v, expected the limit on scans", err)
	}
}

var corruptionCount = flag.Int("corruptions", 100, "number of damaged copies of each JPEG fixture")

func TestDamagedJPEGIsRejectedOrKeepsItsSize(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, path := range must(filepath.Glob("testdata/images/*.jpg")) {
		original := must(os.ReadFile(path))
		for range *corruptionCount {
			content := slices.Clone(original)
			for range 1 + random.IntN(3) {
				content[random.IntN(len(content))] ^= byte(1 + random.IntN(255)>>random.IntN(8))
			}
			checkDecodedSize(t, content)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, entry := range must(os.ReadDir(filepath.Join(*fixtureDirectory, "images"))) {
		f.Add(readFixture(entry.Name()))
	}
	f.Fuzz(checkDecodedSize)
}

// checkDecodedSize decodes and resizes content, unless that is invalid or large.
func checkDecodedSize(t *testing.T, content []byte) {
	header, err := ParseHeader(content)
	if err != nil || CountPixels(header.Size) > 1<<16 {
		return
	}
	m, err := Decode(content)
	if err != nil {
		return
	}
	if m.size != header.Size {
		t.Errorf("decoded size is %v, but the header says %v", m.size, header.Size)
	}
	resizeImage(m, Layout{Size: image.Pt(5, 3), ChannelCount: 3})
	for _, fit := range fitsByName {
		resizeImage(m, Layout{Size: image.Pt(4, 9), ChannelCount: 1, Fit: fit})
	}
}
