package json

import (
	"encoding/json"
	"regexp"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzJSONScanner(f *testing.F) {
	for _, seed := range []string{
		`{"a":[1,-0.5e+3,"x\n",null,true],"b":{}}`, `01`, `1.`, `1e`, `-`, `[1,]`, `{"a":1,}`, `"\x"`, "\"\t\"", `nul`,
		`[1 2]`, "1\x00", `"12345678\"`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := Scanner{data: []byte(text)}
		valid := s.Skip() == nil && s.AtEnd()
		isKnownDifference := regexp.MustCompile(`NaN|Infinity|\\u[dD]`).MatchString(text) || len(text) > maxDepth ||
			!utf8.ValidString(text)
		if !isKnownDifference {
			require.Equal(t, json.Valid([]byte(text)), valid)
		}
	})
}
