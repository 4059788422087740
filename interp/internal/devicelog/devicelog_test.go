package devicelog

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

func newOptions(elementType schema.Type, elementCount, stepCount int) Options {
	return Options{Type: elementType, ElementCount: elementCount, StepCount: stepCount, MaxBytes: 1 << 30}
}

func readString(log string, options Options) (*Values, error) {
	return Read(func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(log)), nil }, options)
}

// readSteps returns the values of each step of a log.
func readSteps(log string, options Options) ([][]float64, error) {
	values, err := readString(log, options)
	if err != nil {
		return nil, err
	}
	list := numbers.NewList(values.Type, values.Data)
	var steps [][]float64
	index := 0
	for _, count := range values.ElementCounts {
		var step []float64
		for range count {
			step = append(step, list.Float(index))
			index++
		}
		steps = append(steps, step)
	}
	return steps, nil
}

func joinValues(values []float64, format func(float64) string, separator string) string {
	var fields []string
	for _, value := range values {
		fields = append(fields, format(value))
	}
	return strings.Join(fields, separator)
}

var int8Formats = map[string]func(float64) string{
	"decimal":       func(x float64) string { return fmt.Sprint(int(x)) },
	"padded":        func(x float64) string { return fmt.Sprintf("%+5d", int(x)) },
	"hex":           func(x float64) string { return fmt.Sprintf("%02x", uint8(int8(x))) },
	"0x":            func(x float64) string { return fmt.Sprintf("0x%02X", uint8(int8(x))) },
	"unpadded hex":  func(x float64) string { return fmt.Sprintf("%x", uint8(int8(x))) },
	"sign-extended": func(x float64) string { return fmt.Sprintf("%02x", uint32(int32(x))) },
}

// stepTemplates each print one step. STEP is its index, TIME a time in milliseconds, and VALUES its values.
var stepTemplates = []string{
	"VALUES\n",
	"VALUES,\r\n",
	"[VALUES]\n",
	"  {VALUES},\n",
	"array([[VALUES]], dtype=int8)\n",
	"out: VALUES\n",
	"out[STEP] = VALUES\n",
	"STEP: VALUES\n",
	"step STEP VALUES\n",
	"step STEP:\nVALUES\n\n",
	"--- sample STEP ---\nVALUES\n",
	"Output tensor (int8): [VALUES] (TIME us)\n",
	"scores=VALUES time=TIME\n",
	"\x1b[0;32mI (TIME) tflm: VALUES\x1b[0m\r\n",
	"I (TIME) main: inference took TIME us\nI (TIME) main: output: VALUES\nI (TIME) main: class 3\n",
	"[00:00:01.TIME,000] <inf> app: VALUES\n",
	"[    1.TIME] VALUES\n",
	"[TIME] [VALUES]\n",
	"12:30:45.TIME -> VALUES\n",
	"2027-01-09T12:30:45.TIMEZ VALUES\n",
	"2027-01-09 12:30:45,TIME INFO uart: VALUES\n",
	"Jan  9 12:30:45 pi app[TIME]: VALUES\n",
	"input: 1 2 3 4 5 6 7 8 9 10 11 12\nresult: VALUES\n",
	"expected: 0 0 0 0 0 0 0 0 0 0 0 0\nactual: VALUES\n",
	"input STEP -> VALUES\n",
	"I (TIME) golden_test: output for input STEP: VALUES\n",
}

var banners = []string{
	"",
	"Booting STM32 v1.2\narena used 22780\n",
	"\xfe\x80\x00ets Jun  8 2016 00:22:57\n\nrst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)\nconfigsip: 0, SPIWP:0xee\n" +
		"load:0x3fff0030,len:7104\nentry 0x40080688\nI (60) boot:  0 nvs              WiFi data        01 02 00009000 00006000\n" +
		"I (90) esp_image: segment 0: paddr=00010020 vaddr=3f400020 size=0a2c4h ( 41668) map\n",
	"*** Booting Zephyr OS build v3.7.0-123-gdeadbeef ***\nMAC: 24:0a:c4:00:01:10\noutput shape: 1 12\nmodel loaded, 53936 bytes\n",
}

func generateSteps(random *rand.Rand, stepCount, elementCount int) [][]float64 {
	steps := make([][]float64, stepCount)
	for i := range steps {
		for range elementCount {
			steps[i] = append(steps[i], float64(random.IntN(256)-128))
		}
		steps[i][0] = float64(-65 - i) // This is 0xbf or less, so no base is ambiguous.
	}
	return steps
}

func printSteps(steps [][]float64, template string, printValues func([]float64) string) string {
	var log strings.Builder
	for i, step := range steps {
		log.WriteString(strings.NewReplacer("STEP", fmt.Sprint(i), "TIME", fmt.Sprint(100+7*i), "VALUES", printValues(step)).Replace(template))
	}
	return log.String()
}

func assertSteps(t *testing.T, log string, options Options, expected [][]float64) {
	t.Helper()
	actual, err := readSteps(log, options)
	if err != nil || !slices.EqualFunc(actual, expected, slices.Equal) {
		t.Errorf("log:\n%q\nactual %v, error %v\nexpected %v", log, actual, err, expected)
	}
}

func TestGeneratedLogs(t *testing.T) {
	const stepCount, elementCount = 8, 12
	random := rand.New(rand.NewPCG(1, 2))
	for _, template := range stepTemplates {
		for _, formatName := range slices.Sorted(maps.Keys(int8Formats)) {
			format := int8Formats[formatName]
			for _, variant := range []struct {
				printedStepCount, printedValueCount, valuesPerLine int
				suffix                                             string
			}{
				{stepCount, elementCount, elementCount, ""},
				{3, elementCount, elementCount, ""},
				{stepCount, elementCount, 5, ""},
				{3, elementCount, 8, ""},
				{stepCount, 5, elementCount, ""},
				{4, 6, elementCount, " ..."},
			} {
				steps := generateSteps(random, variant.printedStepCount, variant.printedValueCount)
				separator := []string{" ", ", ", ",", "\t"}[random.IntN(4)]
				log := banners[random.IntN(len(banners))] + printSteps(steps, template, func(values []float64) string {
					var lines []string
					for line := range slices.Chunk(values, variant.valuesPerLine) {
						lines = append(lines, joinValues(line, format, separator))
					}
					return strings.Join(lines, separator+"\n") + variant.suffix
				})
				assertSteps(t, log+"done\n", newOptions(schema.Int8, elementCount, stepCount), steps)
			}
		}
	}
}

func TestLinesBrokenWithinNumbers(t *testing.T) {
	steps := generateSteps(rand.New(rand.NewPCG(5, 6)), 8, 30)
	log := printSteps(steps, "out: VALUES\n", func(values []float64) string { return joinValues(values, int8Formats["decimal"], ", ") })
	for _, width := range []int{37, 64, 80} {
		var broken strings.Builder
		for line := range strings.Lines(log) {
			for piece := range slices.Chunk([]byte(strings.TrimSpace(line)), width) {
				broken.WriteString(string(piece) + "\n")
			}
		}
		assertSteps(t, broken.String(), newOptions(schema.Int8, 30, 8), steps)
	}
}

// A damaged log may be rejected or misread, but must never yield only values that equal the undamaged ones.
func TestDamageIsNeverSkipped(t *testing.T) {
	const stepCount, elementCount = 4, 12
	random := rand.New(rand.NewPCG(3, 4))
	for range 1000 {
		steps := generateSteps(random, 1+random.IntN(stepCount), elementCount)
		const marker = 1000
		damagedStep, damagedIndex := random.IntN(len(steps)), random.IntN(elementCount)
		original := steps[damagedStep][damagedIndex]
		steps[damagedStep][damagedIndex] = marker
		printValues := func(values []float64) string { return joinValues(values, int8Formats["decimal"], ", ") }
		log := banners[random.IntN(len(banners))] + printSteps(steps, stepTemplates[random.IntN(len(stepTemplates))], printValues)
		log = strings.Replace(log, fmt.Sprint(marker), []string{"200", "1x2", "ovf", "-", "1.5", "nan", "7 7"}[random.IntN(7)], 1)
		steps[damagedStep][damagedIndex] = original
		actual, err := readSteps(log, newOptions(schema.Int8, elementCount, stepCount))
		isPrefix := func(a, b []float64) bool { return len(a) <= len(b) && slices.Equal(a, b[:len(a)]) }
		if err == nil && len(actual) <= len(steps) && slices.EqualFunc(actual, steps[:len(actual)], isPrefix) {
			t.Fatalf("log %q was read as the undamaged values %v", log, actual)
		}
	}
}

func TestLayouts(t *testing.T) {
	twoSteps := [][]float64{{-1, 2, 3}, {4, -5, 6}}
	for _, test := range []struct {
		log      string
		options  Options
		expected [][]float64
	}{
		{"-1\n2\n3\n4\n-5\n6\n", newOptions(schema.Int8, 3, 2), twoSteps},
		{"-1 2 3 4 -5 6", newOptions(schema.Int8, 3, 5), twoSteps},
		{"[[-1, 2, 3], [4, -5, 6]]", newOptions(schema.Int8, 3, 2), twoSteps},
		{"[[-1  2  3]\n [ 4 -5  6]]", newOptions(schema.Int8, 3, 2), twoSteps},
		{"[\n  [\n    -1,\n    2,\n    3\n  ],\n  [\n    4,\n    -5,\n    6\n  ]\n]", newOptions(schema.Int8, 3, 2), twoSteps},
		{"o[0]=-1 o[1]=2 o[2]=3\no[0]=4 o[1]=-5 o[2]=6", newOptions(schema.Int8, 3, 2), twoSteps},
		{"o[0] = -1\no[1] = 2\no[2] = 3\no[0] = 4\no[1] = -5\no[2] = 6", newOptions(schema.Int8, 100, 2), twoSteps},
		{"0,-1,2,3\n1,4,-5,6", newOptions(schema.Int8, 3, 4), twoSteps},
		{"17.25 -1 2 3\n17.50 4 -5 6", newOptions(schema.Int8, 3, 2), twoSteps},
		{",0,1,2\n0,-1,2,3\n1,4,-5,6", newOptions(schema.Int8, 3, 2), twoSteps},
		{"a,b,c\n\"-1\",\"2\",\"3\"\n4,−5,6", newOptions(schema.Int8, 3, 2), twoSteps},
		{"c0,c1,c2\n-1,2,3\n4,-5,6", newOptions(schema.Int8, 3, 4), twoSteps},
		{"pins 4 5\n-1 2 3\n4 -5 6", newOptions(schema.Int8, 3, 2), twoSteps},
		{"115200\n-1 2 3\n4 -5 6", newOptions(schema.Int8, 3, 2), twoSteps},
		{"input:\n9 9 9\noutput:\n-1 2 3\ninput:\n9 9 9\noutput:\n4 -5 6", newOptions(schema.Int8, 3, 2), twoSteps},
		{"array([[-1, 2, 3],\n       [4, -5, 6]], dtype=int8)", newOptions(schema.Int8, 3, 2), twoSteps},
		{"out (first 3 of 12): -1 2 3\nout (first 3 of 12): 4 -5 6", newOptions(schema.Int8, 12, 2), twoSteps},
		{"# 7 8 9\n<-1,2,3>\n<4,-5,6>", newOptions(schema.Int8, 3, 2), twoSteps},
		{"ff0203\n04fb06", newOptions(schema.Int8, 3, 2), twoSteps},
		{"ff:02:03:04:fb:06", newOptions(schema.Int8, 3, 2), twoSteps},
		{"ffff 0002 0003\n0004 fffb 0006", newOptions(schema.Int16, 3, 2), twoSteps},
		{"ff ff 02 00 03 00\n04 00 fb ff 06 00", newOptions(schema.Int16, 3, 2), twoSteps},
		{"-1 2 3\n4 -5", newOptions(schema.Int8, 3, 4), [][]float64{{-1, 2, 3}, {4, -5}}},
		{"0,5;1,25\n-2,0;3", newOptions(schema.Float32, 2, 2), [][]float64{{0.5, 1.25}, {-2, 3}}},
		{"{0.5f, -inf}", newOptions(schema.Float32, 2, 1), [][]float64{{0.5, math.Inf(-1)}}},
		{"00000000 3fc00000\n0xc0000000 0x3f000000", newOptions(schema.Float32, 2, 2), [][]float64{{0, 1.5}, {-2, 0.5}}},
		{"00 00 c0 3f 00 00 00 c0", newOptions(schema.Float32, 2, 1), [][]float64{{1.5, -2}}},
		{"arena 2000\nx_value: 0.1, y_value: 0.5\nx_value: 0.2, y_value: 0.75", newOptions(schema.Float32, 1, 2), [][]float64{{0.5}, {0.75}}},
		{"boot 3\nI (10) t: out: 7\nI (20) t: out: -9", newOptions(schema.Int8, 1, 4), [][]float64{{7}, {-9}}},
		{"0x2000a000 <out>:\t0xff\t0x02\t0x03\n0x2000a003 <out+3>:\t0x04\t0xfb\t0x06", newOptions(schema.Int8, 3, 2), twoSteps},
		{"I (5) t: 0x3ffb4280   ff 02 03   |...|\nI (9) t: 0x3ffb4280   04 fb 06   |...|", newOptions(schema.Int8, 3, 2), twoSteps},
		{"[00:00:00.010,000] <inf> app: out\n     ff 02 03 04 fb 06      |......", newOptions(schema.Int8, 3, 2), twoSteps},
	} {
		assertSteps(t, test.log, test.options, test.expected)
	}
}

// The logs are the output of GNU od, util-linux hexdump and xxd for the same 52 bytes.
func TestOffsetDumps(t *testing.T) {
	expected := [][]float64{slices.Repeat([]float64{-128}, 26), slices.Concat(slices.Repeat([]float64{-128}, 22), []float64{49, 32, 50, 124})}
	repeat := strings.Repeat
	xxdLine := func(offset string) string { return offset + ":" + repeat(" 8080", 8) + "  ................\n" }
	for _, log := range []string{
		"0000000" + repeat(" 80", 16) + "\n*\n0000060 31 20 32 7c\n0000064\n",
		"0000000" + repeat(" 80", 16) + "\n*\n0000048 31 20 32 7c\n0000052\n",
		"000000" + repeat(" 80", 16) + "  >................<\n*\n000030 31 20 32 7c                                      >1 2|<\n000034\n",
		"0000000" + repeat(" -128", 16) + "\n*\n0000060   49   32   50  124\n0000064\n",
		"0000000" + repeat(" 128", 16) + "\n*\n0000060  49  32  50 124\n0000064\n",
		"0000000" + repeat(" 100200", 8) + "\n*\n0000060 020061 076062\n0000064\n",
		"0000000" + repeat(" 8080", 8) + "\n*\n0000030 2031 7c32                              \n0000034\n",
		"00000000 " + repeat(" 80", 8) + " " + repeat(" 80", 8) + "  |................|\n*\n00000030  31 20 32 7c                                       |1 2||\n00000034\n",
		"$ xxd out.bin\n" + xxdLine("00000000") + xxdLine("00000010") + xxdLine("00000020") + "00000030: 3120 327c                                1 2|\n",
	} {
		assertSteps(t, log, newOptions(schema.Int8, 26, 2), expected)
	}
	assertSteps(t, "0000000             1.5              -2\n0000010\n", newOptions(schema.Float32, 2, 1), [][]float64{{1.5, -2}})
}

func TestAmbiguousLogsNameTheirOption(t *testing.T) {
	for _, test := range []struct {
		log, expectedText string
		selectReading     func(*Options)
		expected          [][]float64
	}{
		{"80 12 05 10", "Base", func(o *Options) { o.Base = 16 }, [][]float64{{-128, 18, 5, 16}}},
		{"80 12 15 10", "Base", func(o *Options) { o.Base = 10 }, [][]float64{{80, 12, 15, 10}}},
		{"0000000 177 100 101 102\n0000004", "Base", func(o *Options) { o.Base = 8 }, [][]float64{{127, 64, 65, 66}}},
		{"1 2\n3 4", "ValuesPerStep", func(o *Options) { o.ValuesPerStep = 2 }, [][]float64{{1, 2}, {3, 4}}},
		{"1 2\n3 4", "ValuesPerStep", func(o *Options) { o.ValuesPerStep = 4 }, [][]float64{{1, 2, 3, 4}}},
		{"cpu: 1 2 3 4\nnpu: 5 6 7 8", "Prefix", func(o *Options) { o.Prefix = "npu:" }, [][]float64{{5, 6, 7, 8}}},
		{"expected: 1 2 3 4", "Prefix", func(o *Options) { o.Prefix = "expected" }, [][]float64{{1, 2, 3, 4}}},
		{"0,1,2,3\n5,6,7,8", "Header", func(o *Options) { o.HasHeader = new(true) }, [][]float64{{5, 6, 7, 8}}},
	} {
		options := newOptions(schema.Int8, 4, 3)
		options.IsSpreadsheet = strings.Contains(test.log, ",")
		if _, err := readSteps(test.log, options); err == nil || !strings.Contains(err.Error(), test.expectedText) {
			t.Errorf("log %q: error is %v, expected one that names %s", test.log, err, test.expectedText)
		}
		test.selectReading(&options)
		assertSteps(t, test.log, options, test.expected)
	}
}

func TestInvalidLogsAreRejected(t *testing.T) {
	for log, expectedText := range map[string]string{
		"Booting\n":                         "no rows of numbers",
		"arena used 22780\n":                "no rows of numbers",
		"1,2,,4":                            `value 3, "(empty)"`,
		"1 2 3 4\n1 2 3\n1 2 3 4":           "line 2: 3 values",
		"5 2 3 4 5":                         "5 values do not fit",
		strings.Repeat("1 2 3 4\n", 4):      "more values than the inputs' 3 steps",
		strings.Repeat("1 2 3 4\n", 1000):   "more values than the inputs' 3 steps",
		"n/a,2,3,4\n1,2,3,4":                "may hold the values",
		"out: 1 2 3\n4 5":                   "5 values do not fit",
		"-1 2 3 7c":                         "not a decimal number",
		"807c 8084":                         "byte order",
		"80 80 7c 80\n*\n":                  "dump with -v",
		"0000000 7c 80 80 80\n0000010 80":   "offset 0000010 does not follow",
		"0000000 7c 80 80 80\n*\n7777770\n": "more values",
	} {
		if _, err := readSteps(log, newOptions(schema.Int8, 4, 3)); err == nil || !strings.Contains(err.Error(), expectedText) {
			t.Errorf("log %.60q: error is %v, expected %q", log, err, expectedText)
		}
	}
}

func TestPrecision(t *testing.T) {
	for _, test := range []struct {
		log               string
		printed, expected float64
	}{
		{"0.0000 12.9844", 0, 5e-5},
		{"0.0000 12.9844", 12.9844, 5e-5},
		{"0.5 0.123456", 0.5, 5e-7},
		{"1e-09 123.457", 123.457, 5e-4},
		{"1.00e+02 2.50e-03", 100, 0.5},
		{"1.00e+02 2.50e-03", 2.5e-3, 5e-6},
		{"1 2", 1, 0},
	} {
		values, err := readString(test.log, newOptions(schema.Float32, 2, 1))
		if err != nil {
			t.Fatal(err)
		}
		if actual := values.Precision.GetMaxError(test.printed); math.Abs(actual-test.expected) > 1e-9*test.expected {
			t.Errorf("%v in %q: maximum error %v, expected %v", test.printed, test.log, actual, test.expected)
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	options := newOptions(schema.Int8, 4, 1)
	options.MaxBytes = 1 << 20
	noise := strings.Repeat("I (120) wifi: rssi -60\n", 50000)
	assertSteps(t, noise+"out: 1 2 3 4\n", options, [][]float64{{1, 2, 3, 4}})
	var distinctLabels strings.Builder
	for i := range 20000 {
		fmt.Fprintf(&distinctLabels, "%c%c%c%c 1\n", 'g'+i%20, 'g'+i/20%20, 'g'+i/400%20, 'g'+i/8000)
	}
	for _, log := range []string{distinctLabels.String(), strings.Repeat("1 ", 1<<20)} {
		if _, err := readString(log, options); !errors.Is(err, interp.ErrLimit) {
			t.Errorf("error is %v, expected ErrLimit", err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for i, template := range stepTemplates {
		f.Add(banners[i%len(banners)]+template, uint8(i))
	}
	f.Add("0000000 80 7c\n*\n0000010 01\n0000011\n00000000: 8080 7c  ..|", uint8(3))
	f.Add("1 2 3\n4 5 6 ...\n0,5;1\nff 7c 00 01\nffffff80\no[0]=1 o[1]=2", uint8(8))
	f.Fuzz(func(t *testing.T, log string, selector uint8) {
		elementType := []schema.Type{schema.Int8, schema.Int16, schema.Float32, schema.Uint64}[selector%4]
		options := newOptions(elementType, 1+int(selector/4%4), 1+int(selector/16%4))
		options.Base = []int{0, 8, 10, 16}[selector/64]
		values, err := readString(log, options)
		if err != nil {
			return
		}
		elementCount := 0
		for _, count := range values.ElementCounts {
			elementCount += count
		}
		if len(values.Data) != elementCount*values.Type.Size() || len(values.ElementCounts) > options.StepCount || slices.Max(values.ElementCounts) > options.ElementCount {
			t.Errorf("%d bytes of %v for the element counts %v", len(values.Data), values.Type, values.ElementCounts)
		}
	})
}
