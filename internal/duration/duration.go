// Package duration parses the durations in flags, parameters and properties.
package duration

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Syntax describes the syntax in error messages.
const Syntax = "a duration such as 7d, 12h or 0s"

// Parse parses a non-negative duration in Go's syntax, with an optional
// prefix of whole days: 7d, 1d12h, 90m, 0s.
func Parse(text string) (time.Duration, error) {
	const day = 24 * time.Hour
	daysText, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		daysText, rest = "0", daysText
	} else if rest == "" {
		rest = "0s"
	}
	days, daysErr := strconv.ParseUint(daysText, 10, 64)
	length, err := time.ParseDuration(rest)
	if daysErr != nil || err != nil || length < 0 || days > uint64((math.MaxInt64-length)/day) {
		return 0, fmt.Errorf("%q is not %s", text, Syntax)
	}
	return time.Duration(days)*day + length, nil
}
