package schema

// IfOptions configures IF.
type IfOptions struct {
	ThenSubgraph int `slot:"0"`
	ElseSubgraph int `slot:"1"`
}

// WhileOptions configures WHILE.
type WhileOptions struct {
	CondSubgraph int `slot:"0"`
	BodySubgraph int `slot:"1"`
}

// CallOnceOptions configures CALL_ONCE.
type CallOnceOptions struct {
	InitSubgraph int `slot:"0"`
}

// StableHLOCompositeOptions configures STABLEHLO_COMPOSITE.
type StableHLOCompositeOptions struct {
	Name                  string `slot:"0"`
	DecompositionSubgraph int    `slot:"1"`
	Attributes            []byte `slot:"2"`
	AttributesFormat      uint8  `slot:"3"`
	Version               int    `slot:"4"`
}

// StableHLOCaseOptions configures STABLEHLO_CASE.
type StableHLOCaseOptions struct {
	BranchSubgraphs []int `slot:"0"`
}

// VarHandleOptions configures VAR_HANDLE.
type VarHandleOptions struct {
	Container  string `slot:"0"`
	SharedName string `slot:"1"`
}

// HashtableOptions configures HASHTABLE.
type HashtableOptions struct {
	TableID   int  `slot:"0"`
	KeyType   Type `slot:"1"`
	ValueType Type `slot:"2"`
}
