package writer_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSingleColumnNullRowsRoundTripThroughCSV(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true&format=json", `{"a": null} {"a": "x"} {"a": ""} {"a": null}`)
	expected := fixture.readRows()
	download := fixture.Do("GET", "/api/v1"+fixturePath+"/rows?format=csv", nil).RequireOK().String()
	fixture.insert("", download)
	assert.ElementsMatch(t, append(expected, expected...), fixture.readRows())
}

func TestCRLFAtAChunkBoundaryIsNotANullRow(t *testing.T) {
	t.Parallel()
	const rowCount = 5000
	// Rows have 1,024 bytes and the first has one more, so each multiple of 1,024 falls between CR and LF.
	body := "a\r\nx" + strings.Repeat(strings.Repeat("x", 1022)+"\r\n", rowCount)
	assert.EqualValues(t, rowCount, newInsertFixture(t).insert("create=true", body).Rows)
}

func TestTypeInferenceUsesDecimalWhenDoubleLosesPrecision(t *testing.T) {
	t.Parallel()
	for value, expectedType := range map[string]string{
		"712345000000001723.45":      "decimal(38, 2)",
		"-900719925474099.27":        "decimal(38, 2)",
		"1234567890123456789012.5":   "decimal(38, 1)",
		"0.1234567890123456789":      "decimal(38, 19)",
		"0.30000000000000004":        "double",
		"0.10000000000000000555":     "double",
		"1700000000000.125":          "double",
		"0.100000000000000000000000": "double",
	} {
		fixture := newInsertFixture(t)
		fixture.insert("create=true", "x\n1.5\n"+value+"\n")
		assert.Equal(t, expectedType, fixture.loadTable().CurrentSchema().Field(0).Type.String(), value)
		if expectedType != "double" {
			assert.Contains(t, fixture.readRows()[1], value)
		}
	}
}
