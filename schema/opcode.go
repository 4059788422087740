package schema

import (
	"reflect"
	"strconv"
)

// OpCode identifies a builtin operator.
type OpCode int32

func (c OpCode) isKnown() bool { return c >= 0 && int(c) < len(opNames) }

// String returns the operator's name in the file format, such as CONV_2D.
func (c OpCode) String() string {
	if c.isKnown() {
		return opNames[c]
	}
	if name, ok := circleOpNames[c]; ok {
		return name
	}
	return "BUILTIN_" + strconv.Itoa(int(c))
}

// Name returns the name of the builtin, or the CustomName of a custom operator.
func (o *Operator) Name() string {
	if o.Code == OpCustom && o.CustomName != "" {
		return o.CustomName
	}
	return o.Code.String()
}

// Activation returns the operator's fused activation, which is ActivationNone if its options have none.
func (o *Operator) Activation() Activation {
	if activation := o.findActivationField(); activation != nil {
		return *activation
	}
	return ActivationNone
}

// findActivationField returns the fused activation in the operator's options, or nil.
func (o *Operator) findActivationField() *Activation {
	options := reflect.Indirect(reflect.ValueOf(o.Options))
	if options.Kind() != reflect.Struct || !options.CanAddr() {
		return nil
	}
	field := options.FieldByName("Activation")
	if !field.IsValid() {
		return nil
	}
	activation, _ := reflect.TypeAssert[*Activation](field.Addr())
	return activation
}
