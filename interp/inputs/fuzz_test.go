package inputs_test

import (
	"image/png"
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/interp/inputs"
	"github.com/tflrun/tflrun/schema"
)

func FuzzAnyFile(f *testing.F) {
	extensions := []string{".npy", ".npz", ".bin", ".csv", ".png"}
	f.Add(uint8(0), testfiles.EncodeNPY(f, shape{1, 2, 2, 1}, []int16{1, 2, 3, 4}))
	f.Add(uint8(1), []byte("PK\x05\x06"))
	f.Add(uint8(2), []byte{1, 2, 3, 4})
	f.Add(uint8(3), []byte(",a,b\n0,\"1,5\",2\n1;3;4e0\n"))
	f.Add(uint8(4), encodeImage(newCornerImage(0), png.Encode))
	model, directory := compileIdentity(newInput(schema.Int8, testfiles.NewQuantization(1, -128), -1, 2, 2, 1)), f.TempDir()
	f.Fuzz(func(t *testing.T, kind uint8, content []byte) {
		path := testfiles.WriteFile(t, filepath.Join(directory, "x"+extensions[int(kind)%len(extensions)]), content)
		if describeSet(model, inputs.Options{MaxBytes: 1 << 20}, path) == "" {
			t.Error("neither values nor an error")
		}
	})
}
