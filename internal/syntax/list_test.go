package syntax_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/syntax"
)

func TestSplitList(t *testing.T) {
	for list, expected := range map[string][]string{
		"":                           {""},
		" a , b c,\nd.e":             {"a", "b c", "d.e"},
		"a,,b,":                      {"a", "", "b", ""},
		`"a,b" , " c ","d""e"`:       {"a,b", " c ", `d"e`},
		`5" disk,"a" b,"c`:           {`5" disk`, `"a" b`, `"c`},
		"a:decimal(9, 2),b:int,c(,d": {"a:decimal(9, 2)", "b:int", "c(", "d"},
	} {
		assert.Equal(t, expected, syntax.SplitList(list), list)
	}
	assert.Equal(t, []string{}, syntax.SplitNames(" , "))
}

func FuzzJoinNamesRoundTrip(f *testing.F) {
	f.Add("a", "b.c")
	f.Add("a,b", ` "c" `)
	f.Add("f(1", "2)")
	f.Fuzz(func(t *testing.T, first, second string) {
		names := []string{"a" + first, second + "b"}
		require.Equal(t, names, syntax.SplitNames(syntax.JoinNames(names)))
	})
}
