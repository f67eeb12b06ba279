package syntax_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/syntax"
)

var symbols = []string{"<=", "<", "."}

func TestTokenKindsAndText(t *testing.T) {
	parser := syntax.NewParser("größe<=-1.5e3 'it''s' \"a \"\"b\"\"\" `c`", symbols)
	for _, expected := range []syntax.Token{
		{Kind: syntax.Word, Text: "größe"},
		{Kind: syntax.Symbol, Text: "<="},
		{Kind: syntax.Number, Text: "-1.5e3"},
		{Kind: syntax.String, Text: "it's"},
		{Kind: syntax.QuotedName, Text: `a "b"`},
		{Kind: syntax.QuotedName, Text: "c"},
		{Kind: syntax.End},
		{Kind: syntax.End},
	} {
		actual := parser.Next()
		assert.Equal(t, expected.Kind, actual.Kind)
		assert.Equal(t, expected.Text, actual.Text)
	}
	assert.NoError(t, parser.Err())
}

func TestFirstErrorHasCharacterPosition(t *testing.T) {
	for text, position := range map[string]int{"é ; a": 3, "é 'a": 3, "é.": 3, "é.and": 3, `é."and" x`: 9} {
		parser := syntax.NewParser(text, symbols)
		parser.ParseName("AND")
		parser.Expect("<")
		parser.Expect("<=")
		err, ok := errors.AsType[*syntax.Error](parser.Err())
		require.True(t, ok, text)
		assert.Equal(t, position, err.Position, text)
		assert.Equal(t, syntax.End, parser.Peek().Kind, text)
	}
}
