package ops

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"strconv"

	"github.com/tflrun/tflrun/schema"
)

// Hashtable names a table that maps strings to int64 or int64 to strings. All subgraphs share it.
var Hashtable = &Operator{Code: schema.OpHashtable, Outputs: 1, Prepare: prepareHashtable}

// HashtableImport fills a table, unless that has been done since the interpreter's last reset. The first of equal keys wins.
var HashtableImport = &Operator{
	Code: schema.OpHashtableImport, Inputs: 3, Types: Int64 | String, TypedInput: 1, Prepare: prepareHashtableImport,
}

// HashtableFind returns the value of each key, or a default value.
var HashtableFind = &Operator{
	Code: schema.OpHashtableFind, Inputs: 3, Outputs: 1, Types: Int64 | String, TypedInput: 1, Prepare: prepareHashtableFind,
}

// HashtableSize counts the keys of a table.
var HashtableSize = &Operator{Code: schema.OpHashtableSize, Inputs: 1, Outputs: 1, Prepare: prepareHashtableSize}

// HashtableLookup searches a sorted vector of keys, and returns the matching rows of a tensor and whether each key was found.
var HashtableLookup = &Operator{
	Code: schema.OpHashtableLookup, Inputs: 3, Outputs: 2, Types: Copyable | String, TypedInput: 2,
	Prepare: prepareHashtableLookup,
}

// A table is a resource variable. Its data is the result of packStrings for the key and the value of each entry, in the order
// of the keys' bytes, and its shape is the entry count. Its type is one of these, which no tensor can have.
const (
	stringKeyTableType schema.Type = 255 - iota
	int64KeyTableType
)

// selectTableType returns the type of a table with the given keys and values.
func selectTableType(keyType, valueType schema.Type) (schema.Type, error) {
	switch {
	case keyType == schema.String && valueType == schema.Int64:
		return stringKeyTableType, nil
	case keyType == schema.Int64 && valueType == schema.String:
		return int64KeyTableType, nil
	}
	return 0, schema.Unsupportedf("a table from %v to %v is not supported, only from string to int64 and the reverse", keyType, valueType)
}

// findTable returns the table that input 0 names, or nil if it has not been imported.
func findTable(f *Frame) *Array {
	table := f.Runtime.Variable(In[int32](f, 0)[0])
	if table == nil || table.Type != stringKeyTableType && table.Type != int64KeyTableType {
		return nil
	}
	return table
}

func prepareHashtable(n *Node) (Eval, error) {
	options := Options[schema.HashtableOptions](n)
	_, err := selectTableType(options.KeyType, options.ValueType)
	if err := cmp.Or(err, n.Outputs[0].WantType(handleTypes)); err != nil {
		return nil, err
	}
	handle := n.Compiler.Handle(n.Op.Name(), strconv.Itoa(options.TableID))
	return prepareConstant(n, schema.Shape{1}, schema.BytesOf([]int32{handle}))
}

func prepareHashtableImport(n *Node) (Eval, error) {
	keys, values := n.Inputs[1], n.Inputs[2]
	tableType, err := selectTableType(keys.Type, values.Type)
	order, tableShape := n.reserveIntScratch(keys.Elements()), n.reserveIntScratch(1)
	return func(f *Frame) error {
		if findTable(f) != nil {
			return nil
		}
		compareKeys := func(a, b int) int {
			return bytes.Compare(readElement(f, 1, keys.Type, a), readElement(f, 1, keys.Type, b))
		}
		entries := order.get(f)
		fillOffsets(entries, 0, 1)
		slices.SortFunc(entries, func(a, b int) int { return cmp.Or(compareKeys(a, b), a-b) })
		entries = slices.CompactFunc(entries, func(a, b int) bool { return compareKeys(a, b) == 0 })
		packed, err := packStrings(f, 2*len(entries), func(i int) []byte {
			input := 1 + i%2
			return readElement(f, input, n.Inputs[input].Type, entries[i/2])
		})
		if err != nil {
			return err
		}
		tableShape.get(f)[0] = len(entries)
		return f.Runtime.Assign(In[int32](f, 0)[0], Array{Type: tableType, Shape: tableShape.get(f), Data: packed})
	}, cmp.Or(err, checkHandleInput(n), checkSameShape(keys, values))
}

func prepareHashtableFind(n *Node) (Eval, error) {
	keys, defaultValue, out := n.Inputs[1], n.Inputs[2], n.Outputs[0]
	tableType, err := selectTableType(keys.Type, out.Type)
	if err := cmp.Or(err, checkHandleInput(n), checkSameType(out, defaultValue), n.SetShape(0, slices.Clone(keys.Shape))); err != nil {
		return nil, err
	}
	if defaultValue.Elements() == 0 {
		return nil, schema.Invalidf("the default value %q is empty", defaultValue.Name)
	}
	return func(f *Frame) error {
		table := findTable(f)
		switch {
		case table == nil:
			return schema.Invalidf("the table for tensor %q is read before it is imported", out.Name)
		case table.Type != tableType:
			return schema.Invalidf("tensor %q is %v, which is not the type of the table's keys", keys.Name, keys.Type)
		}
		// Both int64 values and string handles are copied as uint64.
		results := Out[uint64](f, 0)
		for i := range results {
			key := readElement(f, 1, keys.Type, i)
			entry, isFound := sort.Find(table.Shape[0], func(entry int) int { return bytes.Compare(key, getPackedString(table.Data, 2*entry)) })
			if !isFound {
				results[i] = In[uint64](f, 2)[0]
			} else if err := writeElement(f, out.Type, i, getPackedString(table.Data, 2*entry+1)); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// writeElement sets element index of output 0, of type t, to a result of readElement.
func writeElement(f *Frame, t schema.Type, index int, value []byte) (err error) {
	destination := f.Out[0][index*t.Size():]
	if t == schema.String {
		Out[StringHandle](f, 0)[index], destination, err = f.Runtime.NewString(int64(len(value)))
	}
	copy(destination, value)
	return err
}

func prepareHashtableSize(n *Node) (Eval, error) {
	return func(f *Frame) error {
		entryCount := 0
		if table := findTable(f); table != nil {
			entryCount = table.Shape[0]
		}
		Out[int64](f, 0)[0] = int64(entryCount)
		return nil
	}, cmp.Or(checkHandleInput(n), n.Outputs[0].WantType(Int64), n.SetShape(0, schema.Shape{1}))
}

func prepareHashtableLookup(n *Node) (Eval, error) {
	queries, keys, values := n.Inputs[0], n.Inputs[1], n.Inputs[2]
	if err := cmp.Or(
		queries.CheckRank(1), queries.WantType(Int32), keys.CheckRank(1), keys.WantType(Int32),
		checkSameType(values, n.Outputs[0]), n.Outputs[1].WantType(Uint8),
	); err != nil {
		return nil, err
	}
	if values.Rank() == 0 || values.Shape[0] != keys.Elements() {
		return nil, schema.Invalidf("tensor %q of shape %v does not have a row for each of %d keys", values.Name, values.Shape, keys.Elements())
	}
	rowBytes := values.Type.Bytes(values.Shape[1:].Elements())
	return Parallel(queries.Elements(), 50+float64(rowBytes)/copyBytesPerCycle, func(f *Frame, _, begin, end int) {
		for i := begin; i < end; i++ {
			row, isFound := slices.BinarySearch(In[int32](f, 1), In[int32](f, 0)[i])
			Out[bool](f, 1)[i] = isFound
			if destination := f.Out[0][i*rowBytes:][:rowBytes]; isFound {
				copy(destination, f.In[2][row*rowBytes:])
			} else {
				clear(destination)
			}
		}
	}), cmp.Or(n.SetShape(0, slices.Concat(queries.Shape, values.Shape[1:])), n.SetShape(1, slices.Clone(queries.Shape)))
}
