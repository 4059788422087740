package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/internal/counterrng"
	"github.com/tflrun/tflrun/schema"
)

// StablehloRngBitGenerator turns a state, which is a key followed by a counter, into the next state and random integers of
// the shape that the file declares.
var StablehloRngBitGenerator = &Operator{
	Code: schema.OpStablehloRngBitGenerator, Inputs: 1, Outputs: 2, Types: Uint64,
	Notes:   "Philox and Threefry; 32-bit and 64-bit outputs",
	Prepare: prepareRngBitGenerator,
}

func prepareRngBitGenerator(n *Node) (Eval, error) {
	state, algorithm := n.Inputs[0], Options[schema.StableHLORngBitGeneratorOptions](n).Algorithm
	if err := cmp.Or(state.CheckRank(1), checkSameType(state, n.Outputs[0]), n.Outputs[1].WantType(Int32|Int64|Uint32|Uint64)); err != nil {
		return nil, err
	}
	stateLength := state.Elements()
	if stateLength != 2 && (stateLength != 3 || algorithm == schema.RngThreefry) {
		return nil, schema.Invalidf("the state %q has %d values, expected 2 for THREEFRY, and otherwise 2 or 3", state.Name, stateLength)
	}
	return func(f *Frame) error {
		state := In[uint64](f, 0)
		// In a state of two values, the key is also the high half of Philox's counter.
		key, counter, counterHigh := state[0], state[1], state[2%stateLength]
		for out := Out[uint32](f, 1); len(out) > 0; counter++ {
			if algorithm == schema.RngThreefry {
				block := counterrng.Threefry(key, counter)
				out = out[copy(out, block[:]):]
			} else {
				block := counterrng.Philox(key, counter, counterHigh)
				out = out[copy(out, block[:]):]
			}
		}
		copy(f.Out[0], f.In[0])
		Out[uint64](f, 0)[1] = counter
		return nil
	}, n.SetShape(0, slices.Clone(state.Shape))
}
