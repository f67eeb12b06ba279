package textvalue_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

func TestParseNumberUsesDecimalSeparator(t *testing.T) {
	parse := func(format textvalue.Format, cell string) (float64, error) {
		parseFloat := func(text []byte) (float64, error) { return scalar.ParseFloat(text, 64) }
		return textvalue.ParseNumber(&format, []byte(cell), parseFloat)
	}
	for _, c := range []struct {
		separator byte
		cell      string
		expected  float64
	}{
		{'.', "1,234", 1234},
		{',', "1,234", 1.234},
		{',', "(1.234,5)", -1234.5},
		{0, "1 234", 1234},
	} {
		actual, err := parse(textvalue.Format{DecimalSeparator: c.separator}, c.cell)
		require.NoError(t, err, c.cell)
		assert.Equal(t, c.expected, actual, c.cell)
	}
	_, err := parse(textvalue.Format{}, "1,234")
	assert.ErrorIs(t, err, textvalue.ErrDecimalSeparator)
	_, err = parse(textvalue.Format{Strict: true}, "1,234")
	assert.ErrorIs(t, err, scalar.ErrSyntax)
}

func TestParseTimestampUsesDateOrder(t *testing.T) {
	for order, isoText := range map[textvalue.DateOrder]string{
		textvalue.DayFirst:   "2024-02-01T15:04",
		textvalue.MonthFirst: "2024-01-02T15:04",
	} {
		expected, err := scalar.ParseTimestamp(isoText)
		require.NoError(t, err)
		actual, err := (&textvalue.Format{DateOrder: order}).ParseTimestamp([]byte("01/02/2024 3:04 PM"))
		require.NoError(t, err)
		assert.Equal(t, expected, actual)
	}
	_, err := new(textvalue.Format).ParseTimestamp([]byte("01/02/2024"))
	assert.ErrorIs(t, err, textvalue.ErrDateOrder)
}

func TestInferType(t *testing.T) {
	for cells, expected := range map[string]string{
		"1|-2|NA":                     "long",
		"1|2.5":                       "double",
		"1|18446744073709551616":      "decimal(38, 0)",
		"1|007":                       "string",
		"true|FALSE":                  "boolean",
		"2024-01-02|13/01/2024":       "date",
		"2024-01-02|2024-01-02T03:04": "timestamp",
	} {
		var stats textvalue.TypeStats
		for cell := range strings.SplitSeq(cells, "|") {
			stats.AddCell([]byte(cell), &textvalue.Format{})
		}
		assert.Equal(t, expected, stats.InferType(stats.InferDecimalSeparator()).String(), cells)
	}
}
