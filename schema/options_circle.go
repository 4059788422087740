package schema

// InstanceNormOptions configures Circle's INSTANCE_NORM.
type InstanceNormOptions struct {
	Epsilon    float32    `slot:"0"`
	Activation Activation `slot:"1"`
}

// GRUOptions configures Circle's GRU.
type GRUOptions struct {
	Activation      Activation `slot:"0"`
	ReturnSequences bool       `slot:"1"`
	TimeMajor       bool       `slot:"2"`
}

// RMSNormOptions configures Circle's RMS_NORM.
type RMSNormOptions struct {
	Epsilon float32 `slot:"0"`
}

// RoPEOptions configures Circle's ROPE. Mode is 0 for GPT-NeoX and 1 for GPT-J.
type RoPEOptions struct {
	Mode int `slot:"0"`
}

// circleOptionsTypes is indexed by the negated OpCode.
var circleOptionsTypes = [...]optionsType{
	-OpInstanceNorm: newOptionsType[InstanceNormOptions](254),
	-OpGRU:          newOptionsType[GRUOptions](251),
	-OpRMSNorm:      newOptionsType[RMSNormOptions](250),
	-OpRoPE:         newOptionsType[RoPEOptions](249),
}
