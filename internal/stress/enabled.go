//go:build stress

package stress

// Enabled is set by the build tag "stress".
const Enabled = true
