package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tflrun/tflrun/internal/testfiles"
	"github.com/tflrun/tflrun/schema"
)

func TestCommandsSelectModelOfBundle(t *testing.T) {
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	paths := map[string]string{}
	for _, name := range []string{"detector", "landmarks"} {
		paths[name] = testfiles.WriteModel(t, testfiles.NewIdentityModel(schema.Tensor{Name: name + "_input", Shape: schema.Shape{3}}))
		content, readErr := os.ReadFile(paths[name])
		member, createErr := archive.Create(name + ".tflite")
		if err := errors.Join(readErr, createErr); err != nil {
			t.Fatal(err)
		}
		if _, err := member.Write(content); err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	task, directory := testfiles.WriteFile(t, "hand.task", buffer.Bytes()), filepath.Join(t.TempDir(), "case")
	input := testfiles.WriteNPY(t, "x.npy", schema.Shape{3}, []float32{1, 2, 3})
	runTflrun(t, "inspect", task).expect(t, statusOK, "detector.tflite", "landmarks.tflite")
	runTflrun(t, "inspect", task, "--bundle-model", "landmarks").expect(t, statusOK, "landmarks_input")
	runTflrun(t, task).expect(t, statusBadInput, "--bundle-model must name one of", "detector.tflite")
	runTflrun(t, task, "--bundle-model", "detector.tflite", "detector_input="+input).expect(t, statusOK)
	runTflrun(t, paths["detector"], "--bundle-model", "detector").expect(t, statusBadInput, "not a bundle")
	runTflrun(t, "compare", paths["detector"], input, "--against", task, "--bundle-model", "detector").expect(t, statusOK)
	runTflrun(t, "golden", task, input, "--bundle-model", "detector", "-o", directory).expect(t, statusOK)
	runTflrun(t, "verify", directory).expect(t, statusOK, "1 passed")
}
