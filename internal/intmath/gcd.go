package intmath

// GCD returns the greatest common divisor of values, which must not be negative.
func GCD(values ...int) (divisor int) {
	for _, value := range values {
		for value != 0 {
			divisor, value = value, divisor%value
		}
	}
	return divisor
}
