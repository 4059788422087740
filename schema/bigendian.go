//go:build mips || mips64 || ppc64 || s390x || sparc64

package schema

// Tensor data is used in the file's little-endian byte order, so big-endian builds fail with this message.
const _ int = "tflrun needs a little-endian CPU"
