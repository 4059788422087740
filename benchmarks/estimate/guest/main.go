// Command guest runs models under QEMU for benchmarks.estimate, and marks one invocation of each for the plugin.
//
// Each argument is a directory that holds model.tflite and one input_*.npy file for each input.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/inputs"
)

// Closing these file descriptors starts and stops the counting in block_counts.c.
const startDescriptor, stopDescriptor = 0x7fff_fff0, 0x7fff_fff1

func main() {
	log.SetFlags(0)
	for _, directory := range os.Args[1:] {
		if err := measureModel(directory); err != nil {
			log.Fatalf("%s: %v", filepath.Base(directory), err)
		}
	}
}

func measureModel(directory string) error {
	model, err := interp.Open(filepath.Join(directory, "model.tflite"), interp.WithThreads(1))
	if err != nil {
		return err
	}
	interpreter, err := model.NewInterpreter()
	if err != nil {
		return err
	}
	defer interpreter.Close()
	if err := loadInputs(model, interpreter, directory); err != nil {
		return err
	}
	ctx := context.Background()
	warmupErr := interpreter.Invoke(ctx)
	_ = syscall.Close(startDescriptor)
	err = interpreter.Invoke(ctx)
	_ = syscall.Close(stopDescriptor)
	return errors.Join(warmupErr, err)
}

func loadInputs(model *interp.Model, interpreter *interp.Interpreter, directory string) error {
	paths, err := filepath.Glob(filepath.Join(directory, "input_*.npy"))
	if err != nil {
		return err
	}
	inputSet, err := inputs.Open(model, paths, inputs.Options{})
	if err != nil {
		return err
	}
	defer inputSet.Close()
	sample, err := inputSet.Next()
	if err != nil {
		return err
	}
	return sample.Fill(interpreter)
}
