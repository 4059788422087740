package inspect

import (
	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/compat"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// The kinds of deviation.
const (
	// RuntimeBug is an operator that the runtime misreads or computes incorrectly, and tflrun correctly.
	RuntimeBug = compat.RuntimeBug
	// InputDependent is like RuntimeBug, but only for some input values.
	InputDependent = compat.InputDependent
	// Inexact is an operator for which tflrun and the runtime approximate the same result differently.
	Inexact = compat.Inexact
)

// Micro describes what TFLite Micro needs to run a model.
type Micro struct {
	// Rejected reports that TFLite Micro rejects or misreads the model. Report.Errors lists the causes.
	Rejected bool          `json:"rejected"`
	Resolver MicroResolver `json:"resolver"`
	// Arena is nil if the model does not run, in TFLite Micro or in tflrun.
	Arena *MicroArena `json:"arena,omitempty"`
}

// MicroResolver lists the Methods of a MicroMutableOpResolver to call, the CustomOperators that need AddCustom, and
// the Size of the resolver.
type MicroResolver = compat.Resolver

// MicroArena holds the TensorBytes, PersistentBytes and TotalBytes of TFLite Micro's arena, and the AllocationBytes
// with which AllocateTensors succeeds.
type MicroArena = compat.Arena

// addMicro sets r.Micro, and replaces the arena size with TFLite Micro's. model is nil if tflrun cannot compile parsed.
func (r *Report) addMicro(parsed *schema.Model, model *interp.Model, profile *pal.Profile) {
	r.Micro = &Micro{Resolver: compat.BuildMicroResolver(parsed)}
	var arena MicroArena
	var err error
	if model == nil {
		err = compat.CheckMicroOperators(parsed, profile)
	} else {
		arena, err = compat.CheckMicro(model, profile)
	}
	r.ArenaBytes = arena.TotalBytes
	if err != nil {
		r.Micro.Rejected = true
		r.Stateful = false
		r.addErrors(err)
	} else if model != nil {
		r.Micro.Arena = &arena
	}
}
