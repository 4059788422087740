package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/tflrun/tflrun/internal/testfiles/shared"
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

var corruptionCount = flag.Int("corruptions", 1000, "the number of corrupted files that TestDamagedModels tries")

// findStructureOffsets returns the offsets of a model file's 32-bit words, except those of large constants, which are not validated.
func findStructureOffsets(t *testing.T, file []byte) (offsets []int) {
	model, err := schema.Parse(file)
	if err != nil {
		t.Fatal(err)
	}
	isWeight := make([]bool, len(file))
	for _, g := range model.Subgraphs {
		for _, tensor := range g.Tensors {
			if len(tensor.Data) > 64 {
				start := int(uintptr(unsafe.Pointer(&tensor.Data[0])) - uintptr(unsafe.Pointer(&file[0])))
				copy(isWeight[start:], slices.Repeat([]bool{true}, len(tensor.Data)))
			}
		}
	}
	for offset := 0; offset+4 <= len(file); offset += 4 {
		if !isWeight[offset] {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

func corruptFile(file []byte, offsets []int, random *rand.Rand) []byte {
	file = slices.Clone(file)
	for range 1 + random.IntN(3) {
		word := file[offsets[random.IntN(len(offsets))]:]
		switch random.IntN(16) {
		case 0:
			return file[:random.IntN(len(file))]
		case 1:
			clear(word[:min(len(word), 512)])
		case 2, 3:
			copy(word[:4], file[offsets[random.IntN(len(offsets))]:])
		case 4, 5, 6, 7, 8:
			extremes := []uint32{0, 1, 2, 1 << 16, math.MaxInt32, 1 << 31, math.MaxUint32, 0x7f800000}
			binary.LittleEndian.PutUint32(word, extremes[random.IntN(len(extremes))])
		default:
			word[random.IntN(4)] ^= 1 << random.IntN(8)
		}
	}
	return file
}

// A corrupted model gives a result or a message. Nothing recovers from a panic, so one would end the test.
func TestDamagedModels(t *testing.T) {
	names := []string{"tiny_kws_int8", "tiny_resnet_float", "mnist_lstm_int8", "wakeword_stream_int8", "dilated_dynamic_float"}
	profiles, path := interp.NumericsProfiles(), filepath.Join(t.TempDir(), "model.tflite")
	for modelIndex, name := range names {
		file, err := os.ReadFile(shared.Path(t, "corpus", name, "model.tflite"))
		if err != nil {
			t.Fatal(err)
		}
		offsets, runCountByStatus := findStructureOffsets(t, file), map[int]int{}
		for seed := modelIndex; seed < *corruptionCount; seed += len(names) {
			if err := os.WriteFile(path, corruptFile(file, offsets, rand.New(rand.NewPCG(uint64(seed), 0))), 0o600); err != nil {
				t.Fatal(err)
			}
			for _, command := range []string{"run", "inspect"} {
				args := []string{command, path, "--max-memory", "64M", "--numerics", profiles[seed%len(profiles)]}
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				var stdout, stderr bytes.Buffer
				status := execute(ctx, args, &stdout, &stderr)
				if ctx.Err() != nil || status == statusMismatch || status != statusOK && stderr.Len() == 0 ||
					strings.Contains(stderr.String(), "unknown flag") {
					t.Errorf("%s of %s, seed %d: status %d, %v\n%s", command, name, seed, status, ctx.Err(), &stderr)
				}
				cancel()
				if command == "run" {
					runCountByStatus[status]++
				}
			}
		}
		if t.Logf("%s: runs by exit status: %v", name, runCountByStatus); runCountByStatus[statusOK] == 0 || runCountByStatus[statusBadInput] == 0 {
			t.Errorf("%s: expected both accepted and rejected files", name)
		}
	}
}
