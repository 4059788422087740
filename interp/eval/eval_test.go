package eval_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/eval"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

const labels = "ant\nbee\nn01440764 tench, Tinca tinca\nsea lion\ncrane\ncrane\n"

// The true classes of these scores are 0, 2, 3 and 3. They rank first, first, second and sixth.
var (
	sampleScores = [][]float32{{9, 9, 0, 0, 0, 0}, {0, 0, 9, 0, 0, 0}, {9, 0, 0, 8, 0, 0}, {5, 4, 3, 0, 2, 1}}
	sampleFiles  = []string{"ant/a.npy", "n01440764/a.npy", "sea_lion/b 1.npy", "sea_lion/c.npy"}
	accuracy     = eval.Accuracy{Top1: 0.5, Top5: 0.75}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func compileUnaryModel(code schema.OpCode, shape ...int) *interp.Model {
	var builder testfiles.GraphBuilder
	tensor := schema.Tensor{Shape: shape}
	builder.AddOperator(code, nil, tensor, builder.AddTensor(tensor))
	return must(interp.CompileModel(builder.Model()))
}

// writeDataSet writes each of scores to the path at the same index of files, and returns their root directory.
func writeDataSet(t *testing.T, files []string, scores [][]float32) string {
	root := t.TempDir()
	for i, file := range files {
		path := filepath.Join(root, file)
		must(0, os.MkdirAll(filepath.Dir(path), 0o700))
		must(0, os.WriteFile(path, testfiles.EncodeNPY(t, schema.Shape{len(scores[i])}, scores[i]), 0o600))
	}
	return root
}

func evaluateModel(t *testing.T, model *interp.Model, input string, options eval.Options) (*eval.Report, error) {
	set := must(inputs.Open(model, []string{input}, inputs.Options{SplitBatches: true}))
	defer set.Close()
	return eval.Run(t.Context(), model, set, options)
}

// evaluateSamples evaluates sampleScores against truth, which is the content of a text file.
func evaluateSamples(t *testing.T, truth string) (*eval.Report, error) {
	options := eval.Options{LabelFile: testfiles.WriteFile(t, "labels.txt", []byte(labels)), TruthFile: testfiles.WriteFile(t, "truth.txt", []byte(truth))}
	return evaluateModel(t, compileUnaryModel(schema.OpRelu, 1, 6), writeDataSet(t, sampleFiles, sampleScores), options)
}

func TestDirectoriesNameClasses(t *testing.T) {
	options := eval.Options{LabelFile: testfiles.WriteFile(t, "labels.txt", []byte(labels)), Reference: compileUnaryModel(schema.OpNeg, 1, 6)}
	report := must(evaluateModel(t, compileUnaryModel(schema.OpRelu, 1, 6), writeDataSet(t, sampleFiles, sampleScores), options))
	// With negated scores, the true classes rank fifth, sixth, fifth and first.
	if report.ItemCount != 4 || report.Accuracy != accuracy || *report.Reference != (eval.Accuracy{Top1: 0.25, Top5: 0.75}) {
		t.Errorf("report is %+v with the reference %+v", report, report.Reference)
	}
	if class := report.Classes[2]; len(report.Classes) != 3 || class.Label != "sea lion" || class.ItemCount != 2 || class.Accuracy != (eval.Accuracy{Top5: 0.5}) {
		t.Errorf("classes are %+v", report.Classes)
	}
	missed := report.CheckThresholds(eval.Thresholds{MinTop1: new(0.5), MinTop5: new(0.8), MaxTop1Drop: new(0.0)})
	if expected := []string{"actual top-5 accuracy 75%, expected at least 80%"}; !slices.Equal(missed, expected) {
		t.Errorf("missed thresholds are %q, expected %q", missed, expected)
	}
}

func TestTruthTextAsUsersSaveIt(t *testing.T) {
	for name, truth := range map[string]string{
		"numbers":           "0\n2\n3\n3",
		"numpy.savetxt":     "0.000e+00\n2.000e+00\n3.000e+00\n3.000e+00\n",
		"labels":            "\ufeffAnt\r\n\"tench, Tinca tinca\"\r\n\r\nsea lion \r\nSea_Lion\r\n",
		"a header":          "label\nant\ntench\n3\n3\n",
		"row numbers":       ",label\n0,0\n1,2\n2,3\n3,3\n",
		"files with spaces": "c.npy 3\nb 1.npy 3\nant/a.npy 0\nn01440764/a.npy tench\nother.npy 1\n",
		"a spreadsheet":     "Test set;;\nfile;class;\nant\\a.npy;ant;\n;;\nn01440764\\a.npy;2;\nb 1;sea lion;\nc;sea lion;\n",
		"pandas with files": ",file,class\n0,./ant/a.npy,0\n1,n01440764/a.npy,\"tench, Tinca tinca\"\n2,b 1.npy,3\n3,c.npy,3\n",
		"named columns":     "Label,Note,File_Name\n0,\"x, y\",ant/a\ntench,,n01440764/a\n3,1,b 1\n3,2,c",
		"no extensions":     "ant/a\t0\nn01440764/a\t2\nb 1\t3\nc\t3",
	} {
		if report, err := evaluateSamples(t, truth); err != nil || report.Accuracy != accuracy {
			t.Errorf("%s: report is %+v with the error %v, expected %+v", name, report, err, accuracy)
		}
	}
}

func TestBadTruthIsNamed(t *testing.T) {
	for truth, expected := range map[string]string{
		"":                                 "has 0 classes, but the inputs have 4",
		"0\n0\n2\n3\n3":                    "if its first line is a header",
		"aunt\n2\n3\n3":                    `line 1: "aunt" is neither`,
		"0\n2\n3\n6":                       "line 4: class 6 is not an integer from 0 to 5",
		"0\n2\n3\n0.5":                     "class 0.5",
		"0\n2\n3\nnan":                     "class NaN",
		"0\n2\n3\ncrane":                   "both class 4 and class 5",
		"a.npy 0\n2\n3\n3":                 "different numbers of columns",
		"a.npy 0\nc.npy 3":                 "no line names the input file",
		"a.npy 0\na.npy 2\nb 1 3\nc.npy 3": "several lines name",
	} {
		if _, err := evaluateSamples(t, truth); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: error is %v, expected %q", truth, err, expected)
		}
	}
}

func TestTruthArraysAndFixedBatches(t *testing.T) {
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{2, 2, 6}, slices.Concat(sampleScores...))
	oneHot := make([]float32, 24)
	for item, class := range []int{0, 2, 3, 3} {
		oneHot[6*item+class] = 1
	}
	for _, truthFile := range []string{
		testfiles.WriteNPY(t, "y.npy", schema.Shape{4, 1}, []uint8{0, 2, 3, 3}), testfiles.WriteNPY(t, "y.npy", schema.Shape{4, 6}, oneHot),
	} {
		if report := must(evaluateModel(t, compileUnaryModel(schema.OpRelu, 2, 6), input, eval.Options{TruthFile: truthFile})); report.Accuracy != accuracy {
			t.Errorf("accuracy is %+v, expected %+v", report.Accuracy, accuracy)
		}
	}
}

func TestBinaryClassifierWithoutLabelsSortsDirectories(t *testing.T) {
	root := writeDataSet(t, []string{"cats/1.npy", "dogs/1.npy", "dogs/2.npy", "dogs/3.npy"}, [][]float32{{-1}, {1}, {-1}, {float32(math.NaN())}})
	report := must(evaluateModel(t, compileUnaryModel(schema.OpLogistic, 1, 1), root, eval.Options{}))
	if report.Top1 != 0.5 || report.Classes[1].Label != "dogs" || report.Classes[0].Top1 != 1 {
		t.Errorf("report is %+v", report)
	}
}

func TestBackgroundClassOffsetIsSuggested(t *testing.T) {
	model := compileUnaryModel(schema.OpRelu, 1, 3)
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{6, 3}, slices.Repeat([]float32{0, 1, 0, 0, 0, 1}, 3))
	options := eval.Options{TruthFile: testfiles.WriteFile(t, "truth.txt", []byte("0\n1\n0\n1\n0\n1\n"))}
	if report := must(evaluateModel(t, model, input, options)); len(report.Notes) != 1 || !strings.Contains(report.Notes[0], "TruthOffset = 1, top-1 accuracy would be 100.0%") {
		t.Errorf("notes are %q", report.Notes)
	}
	options.TruthOffset = 1
	if report := must(evaluateModel(t, model, input, options)); report.Top1 != 1 || len(report.Notes) > 0 {
		t.Errorf("report is %+v, expected a top-1 accuracy of 1", report)
	}
}
