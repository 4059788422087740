package golden

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"strings"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/interp/internal/compat"
	"github.com/tflrun/tflrun/schema"
)

// manifestVersion is the newest version that this release reads. Increment it only if an older release would replay a
// case incorrectly; adding a field does not require that. A case without feedback or an initializing signature has version 1.
const manifestVersion = 2

// Manifest is the content of manifest.json: how a case was created, and how to replay it.
type Manifest struct {
	Version     int    `json:"version"`
	ModelSHA256 string `json:"model_sha256"`
	// Signature is the key of the entry point, or empty for the main graph.
	Signature string `json:"signature,omitempty"`
	// Steps is the number of steps. It is 0 only in a case that has neither inputs nor a manifest.
	Steps int `json:"steps"`
	// ResetState makes every step start from the model's initial state.
	ResetState bool `json:"reset_state"`
	// Feedback lists the outputs that are bound to inputs. The array of such an input has one step: its initial value.
	Feedback []interp.Feedback `json:"feedback,omitempty"`
	// InitSignature, unless nil, is the key of the signature that runs in the initial state, on Case.InitInputs.
	InitSignature *string `json:"init_signature,omitempty"`
	// Seed is nil unless the inputs are random. The last EdgeSteps steps of random inputs hold edge values.
	Seed      *uint64 `json:"seed,omitempty"`
	EdgeSteps int     `json:"edge_steps,omitempty"`
	// Profiles has an entry for each numerics profile that tflrun recorded, and none for results from other tools.
	Profiles map[string]Provenance `json:"profiles"`
}

// Provenance identifies the build and the instruction set that computed the results of a profile.
type Provenance struct {
	TflrunVersion string `json:"tflrun_version"`
	// ISA can affect the low-order bits of floats.
	ISA string `json:"isa"`
	// Deviations lists the operators for which the profile's runtime can compute other results than those recorded.
	Deviations []Deviation `json:"deviations,omitempty"`
}

// Deviation is the same type as inspect.Finding.
type Deviation = compat.Finding

func hashModel(model []byte) string {
	digest := sha256.Sum256(model)
	return hex.EncodeToString(digest[:])
}

// readManifest sets c.Manifest and c.manifestJSON. It does nothing if the case has no manifest.
func (c *Case) readManifest() error {
	content, err := readFile(c.files, c.dir, manifestFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	content = bytes.TrimPrefix(content, []byte("\uFEFF"))
	// The version is decoded first, because a newer version may change the type of any other field.
	var header struct{ Version int }
	switch err := json.Unmarshal(content, &header); {
	case err != nil:
		return wrapFileError(manifestFile, err)
	case header.Version > manifestVersion:
		return schema.Unsupportedf("%s has version %d, and this tflrun reads up to version %d; use a newer release",
			manifestFile, header.Version, manifestVersion)
	case header.Version < 1:
		return fmt.Errorf("%s has no version", manifestFile)
	}
	if err := json.Unmarshal(content, &c.Manifest); err != nil {
		return wrapFileError(manifestFile, err)
	}
	c.Manifest.ModelSHA256 = strings.ToLower(c.Manifest.ModelSHA256)
	c.manifestJSON = content
	return wrapFileError(manifestFile, checkStepCount(c.Manifest.Steps))
}

func checkStepCount(stepCount int) error {
	if stepCount < 1 || stepCount > maxStepCount {
		return fmt.Errorf("a case must have 1 to %d steps, not %d", maxStepCount, stepCount)
	}
	return nil
}

// encodeManifest returns existingJSON with an entry for profile added. If existingJSON is nil, it encodes c.Manifest.
func (c *Case) encodeManifest(profile string, provenance Provenance, existingJSON []byte) ([]byte, error) {
	var document any
	if existingJSON == nil {
		manifest := c.Manifest
		manifest.Version = 1
		if manifest.hasFeedbackOrInitializer() {
			manifest.Version = 2
		}
		manifest.ModelSHA256 = hashModel(c.Model)
		manifest.Profiles = map[string]Provenance{profile: provenance}
		document = manifest
	} else {
		// Decoding into maps preserves the fields that other releases added.
		var fields map[string]json.RawMessage
		var existing struct{ Profiles map[string]any }
		err := errors.Join(json.Unmarshal(existingJSON, &fields), json.Unmarshal(existingJSON, &existing))
		if err != nil {
			return nil, err
		}
		if existing.Profiles == nil {
			existing.Profiles = map[string]any{}
		}
		existing.Profiles[profile] = provenance
		if fields["profiles"], err = json.Marshal(existing.Profiles); err != nil {
			return nil, err
		}
		document = fields
	}
	content, err := json.MarshalIndent(document, "", "  ")
	return append(content, '\n'), err
}

// getModuleVersion returns the version of the tflrun module that this program was built with.
func getModuleVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == "github.com/tflrun/tflrun" && module.Version != "" {
				return module.Version
			}
		}
	}
	return "(devel)"
}
