package main

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
)

// readTree returns the content of every regular file under directory, by slash-separated relative path.
func readTree(t *testing.T, directory string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	files := os.DirFS(directory)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(files, name)
		tree[name] = string(content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func listTree(t *testing.T, directory string) string {
	t.Helper()
	return strings.Join(slices.Sorted(maps.Keys(readTree(t, directory))), " ")
}

// enterTestDirectory changes to a new directory, and returns a function that writes a file there.
func enterTestDirectory(t *testing.T) (writeFile func(name string, content []byte)) {
	t.Helper()
	directory := t.TempDir()
	t.Chdir(directory)
	return func(name string, content []byte) { testfiles.WriteFile(t, filepath.Join(directory, name), content) }
}

// marshalIdentity returns the file of a model that copies inputCount inputs of shape [1,2].
func marshalIdentity(t *testing.T, inputCount int) []byte {
	t.Helper()
	inputs := []schema.Tensor{{Name: "x", Shape: schema.Shape{1, 2}}, {Name: "y", Shape: schema.Shape{1, 2}}}
	file, err := testfiles.NewIdentityModel(inputs[:inputCount]...).Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestNoOutputReplacesAnInput(t *testing.T) {
	writeFile := enterTestDirectory(t)
	array := testfiles.EncodeNPY(t, schema.Shape{1, 2}, []float32{1, 2})
	for _, name := range []string{"arrays/a.npy", "arrays/b.npy", "out/output_0.npy", "dump/tensor_7.npy"} {
		writeFile(name, array)
	}
	for _, name := range []string{"tables/a.csv", "tables/b.csv", "device/output_0.csv"} {
		writeFile(name, []byte("1,2\n"))
	}
	for _, name := range []string{"model.tflite", "model.bin", "model_dir/output_3.npy"} {
		writeFile(name, marshalIdentity(t, 1))
	}
	writeFile("labels/tensor_0.npy", []byte("cat\ndog\n"))
	runTflrun(t, "golden", "model.tflite", "arrays", "-o", "cases/case").expect(t, statusOK)
	for link, target := range map[string]string{"out_link": "out", "table_link.csv": "tables/b.csv", "array_link.npy": "out/output_0.npy"} {
		if err := os.Symlink(target, link); err != nil {
			t.Skip(err)
		}
	}
	if err := os.Link("tables/a.csv", "hard_link.csv"); err != nil {
		t.Skip(err)
	}
	before := readTree(t, ".")
	const quantize, compare = "quantize model.tflite --recipe static_wi8_ai8 ", "compare model.tflite --against model.bin "
	for _, line := range []string{
		"run model.tflite out/output_0.npy -o out",
		"run model.tflite x=./out/output_0.npy -o out_link",
		"run model.tflite array_link.npy -o missing/../out",
		"run model.tflite out -o out",
		"run model.tflite dump -o dump",
		"run model.tflite dump/tensor_7.npy -o new --dump dump",
		"run model.tflite --labels labels/tensor_0.npy -o labels",
		"run model_dir/output_3.npy -o model_dir",
		quantize + "--calibrate arrays -o arrays/b.npy",
		quantize + "--calibrate arrays -o missing/../model.tflite",
		compare + "tables --csv tables/b.csv",
		compare + "tables --csv table_link.csv",
		compare + "tables --html hard_link.csv",
		compare + "tables --csv model.bin",
		"verify cases/case --junit cases/case/manifest.json",
		"verify cases --junit cases/case/reference/layers.tsv",
		"verify cases/case --outputs cases/case/reference --junit cases/case/manifest.json",
		"verify model.tflite tables/a.csv --outputs device --junit device/output_0.csv",
		"verify model.tflite tables/a.csv --outputs device --junit hard_link.csv",
		"verify model.bin tables/a.csv --outputs device --junit model.bin",
		"golden model.tflite cases/case/input_0.npy arrays/a.npy -o cases/case --force",
		"golden model.tflite cases/case/reference/output_0.npy -o cases/case --force",
	} {
		result := runTflrun(t, strings.Fields(line)...)
		if result.status != statusBadInput || !strings.Contains(result.stderr, "would replace input") {
			t.Errorf("%s: status %d, %s", line, result.status, result.stderr)
		}
		if !maps.Equal(readTree(t, "."), before) {
			t.Fatalf("%s changed the files", line)
		}
	}
	// A report beside the inputs is not an input, even if it already exists. A case's own model is rewritten unchanged.
	for range 2 {
		runTflrun(t, "verify", "cases", "--junit", "cases/case/report.xml").expect(t, statusOK)
		runTflrun(t, strings.Fields(compare+"tables --html tables/report.html")...).expect(t, statusOK)
	}
	runTflrun(t, "golden", "cases/case/model.tflite", "--seed", "1", "-o", "cases/case", "--force").expect(t, statusOK)
}

func TestOutputDirectoryHoldsOneRun(t *testing.T) {
	for name, output := range map[string]string{"directory": "../out", "working directory": ".", "symbolic link": "../link"} {
		t.Run(name, func(t *testing.T) {
			writeFile := enterTestDirectory(t)
			writeFile("one.tflite", marshalIdentity(t, 1))
			writeFile("two.tflite", marshalIdentity(t, 2))
			writeFile("out/output_notes.npy", nil)
			writeFile("out/saved/output_1.npy", nil)
			if err := os.Symlink("out", "link"); err != nil {
				t.Skip(err)
			}
			t.Chdir("out")
			const userFiles = "output_notes.npy saved/output_1.npy"
			for _, test := range []struct {
				args     []string
				expected string
			}{
				{[]string{"../two.tflite", "-o", output, "--dump", "../out/"}, "output_0.npy output_1.npy " + userFiles + " tensor_1.npy tensor_3.npy"},
				{[]string{"../one.tflite", "-o", output}, "output_0.npy " + userFiles},
				{[]string{"../one.tflite", "--dump", output}, userFiles + " tensor_1.npy"},
			} {
				runTflrun(t, test.args...).expect(t, statusOK)
				if actual := listTree(t, "."); actual != test.expected {
					t.Errorf("%v left %s, expected %s", test.args, actual, test.expected)
				}
			}
		})
	}
}

func TestGoldenReplacesCaseInWorkingDirectory(t *testing.T) {
	writeFile := enterTestDirectory(t)
	writeFile("one.tflite", marshalIdentity(t, 1))
	writeFile("two.tflite", marshalIdentity(t, 2))
	runTflrun(t, "golden", "two.tflite", "-o", "case", "--layers", "--format", "csv", "--numerics", "tflm").expect(t, statusOK)
	writeFile("case/tflm/notes.txt", nil)
	t.Chdir("case")
	runTflrun(t, "golden", "../one.tflite", "-o", ".", "--force").expect(t, statusOK)
	const expected = "input_0.npy manifest.json model.tflite reference/layers.tsv reference/output_0.npy tflm/notes.txt"
	if actual := listTree(t, "."); actual != expected {
		t.Errorf("the case holds %s, expected %s", actual, expected)
	}
}
