package pal

import (
	"slices"
	"testing"

	"github.com/tflrun/tflrun/schema"
)

func TestUnpackAndPack(t *testing.T) {
	packed := []byte{0x8f, 0x72, 0x01}
	for kind, values := range map[schema.Type][]int8{
		schema.Int8:  {-113, 114, 1},
		schema.Int4:  {-1, -8, 2, 7, 1},
		schema.Uint4: {15, 8, 2, 7, 1},
		schema.Int2:  {-1, -1, 0, -2, -2, 0, -1, 1, 1},
	} {
		for first := range values {
			actual := make([]int8, len(values)-first)
			if Unpack(actual, packed, kind, first); !slices.Equal(actual, values[first:]) {
				t.Errorf("%v from %d on unpacks to %v, expected %v", kind, first, actual, values[first:])
			}
		}
		actual := []byte{0xff, 0xff, 0xff}
		if Pack(actual, values, kind); !slices.Equal(actual, packed) {
			t.Errorf("%v packs to %x, expected %x", kind, actual, packed)
		}
	}
}
