package pal

import (
	"testing"

	"github.com/tflrun/tflrun/schema"
)

func TestBroadcastLoops(t *testing.T) {
	for _, test := range []struct {
		a, b     schema.Shape
		expected broadcastLoops
	}{
		{schema.Shape{2, 3}, schema.Shape{1, 2, 3}, broadcastLoops{elementwiseCount: 6, repeatCount: 1}},
		{schema.Shape{4, 2, 3}, schema.Shape{3}, broadcastLoops{elementwiseCount: 3, repeatCount: 8, broadcasts: true}},
		{schema.Shape{}, schema.Shape{4, 5}, broadcastLoops{elementwiseCount: 1, repeatCount: 20, broadcasts: true}},
		{schema.Shape{4, 1}, schema.Shape{1, 5}, broadcastLoops{elementwiseCount: 1, repeatCount: 5, broadcasts: true}},
		{schema.Shape{2, 3, 4}, schema.Shape{1, 3, 1}, broadcastLoops{elementwiseCount: 1, repeatCount: 4, broadcasts: true, isGeneric: true}},
	} {
		if actual := computeBroadcastLoops(test.a, test.b); actual != test.expected {
			t.Errorf("shapes %v and %v: actual %+v, expected %+v", test.a, test.b, actual, test.expected)
		}
	}
}
