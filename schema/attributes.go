package schema

import (
	"errors"
	"fmt"
	"math"

	"github.com/tflrun/tflrun/schema/internal/flex"
)

// Attributes are the named options of a custom or composite operator. A value is nil, or a bool, int64, uint64 (only
// beyond int64), float64, string, []byte, []any or map[string]any.
type Attributes map[string]any

// ParseAttributes decodes a FlexBuffers map, such as Operator.CustomOptions. Empty data gives an empty map.
func ParseAttributes(data []byte) (Attributes, error) {
	if len(data) == 0 {
		return Attributes{}, nil
	}
	root, err := flex.Decode(data)
	attributes, ok := root.(map[string]any)
	if err == nil && !ok {
		err = errors.New("the root value is not a map")
	}
	if err != nil {
		return nil, Invalidf("the FlexBuffers options are damaged: %v", err)
	}
	return attributes, nil
}

// Float returns the named number, or defaultValue if the attribute is missing. A bool converts to 0 or 1.
func (a Attributes) Float(name string, defaultValue float64) (float64, error) {
	switch value := a[name].(type) {
	case nil:
		return defaultValue, nil
	case float64:
		return value, nil
	case int64:
		return float64(value), nil
	case uint64:
		return float64(value), nil
	case bool:
		if value {
			return 1, nil
		}
		return 0, nil
	}
	return 0, a.newTypeError(name, "a number")
}

// Int is like Float for an integer that fits in 32 bits.
func (a Attributes) Int(name string, defaultValue int) (int, error) {
	value, err := a.Float(name, float64(defaultValue))
	if err != nil || value != math.Trunc(value) || value < math.MinInt32 || value > math.MaxInt32 {
		return 0, a.newTypeError(name, "a 32-bit integer")
	}
	return int(value), nil
}

// Bool reports whether the named bool or number is nonzero. It returns defaultValue if the attribute is missing.
func (a Attributes) Bool(name string, defaultValue bool) (bool, error) {
	if a[name] == nil {
		return defaultValue, nil
	}
	value, err := a.Float(name, 0)
	return value != 0, err
}

func (a Attributes) newTypeError(name, expected string) error {
	return Invalidf("option %s is %.40q, not %s", name, fmt.Sprint(a[name]), expected)
}
