package duration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]time.Duration{"0s": 0, "0": 0, "7d": 168 * time.Hour, "1d12h": 36 * time.Hour, "1.5h": 90 * time.Minute} {
		length, err := Parse(text)
		require.NoError(t, err)
		require.Equal(t, want, length)
	}
	for _, text := range []string{"", "d", "7", "-1d", "-1s", "1d-1h", "1.5d", "106752d", "1w"} {
		_, err := Parse(text)
		require.Error(t, err, text)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"7d", "0s", "106751d23h47m", "106751d24h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		length, _ := Parse(text)
		require.GreaterOrEqual(t, length, time.Duration(0))
	})
}
