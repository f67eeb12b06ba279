package rowformat

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

func encodeToString(t *testing.T, format Format, schema *iceberg.Schema, rows ...arrow.RecordBatch) string {
	var out strings.Builder
	require.NoError(t, Write(t.Context(), &out, format, schema, batch.NewStream(rows...)))
	return out.String()
}

func buildStringBatch(t *testing.T, name string, values ...string) (*iceberg.Schema, arrow.RecordBatch) {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: name, Type: iceberg.PrimitiveTypes.String})
	var literals []iceberg.Literal
	for _, value := range values {
		literals = append(literals, iceberg.StringLiteral(value))
	}
	column, err := batch.FromLiterals(iceberg.PrimitiveTypes.String, literals)
	require.NoError(t, err)
	canonical, err := batch.Schema(schema)
	require.NoError(t, err)
	return schema, batch.New(canonical, []arrow.Array{column}, len(values))
}

func TestTextFormatsEncodeAllTypes(t *testing.T) {
	schema := batchtest.AllTypes()
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		parts := []arrow.RecordBatch{batchtest.Random(random, schema, 60), batchtest.Random(random, schema, 40)}
		all := batch.Concat(parts)
		var objects []map[string]json.RawMessage
		whole := encodeToString(t, JSON, schema, parts...)
		require.NoError(t, json.Unmarshal([]byte(whole), &objects))
		require.Len(t, objects, 100)
		require.Equal(t, strings.ReplaceAll(whole[1:len(whole)-2], ",\n", "\n")+"\n",
			encodeToString(t, NDJSON, schema, parts...))
		records, err := csv.NewReader(strings.NewReader(encodeToString(t, CSV, schema, parts...))).ReadAll()
		require.NoError(t, err)
		for i, field := range schema.Fields() {
			require.Equal(t, field.Name, records[0][i])
			for row, object := range objects {
				cell := records[row+1][i]
				if _, nested := field.Type.(iceberg.NestedType); all.Column(i).IsNull(row) {
					require.Equal(t, "null", string(object[field.Name])+cell)
				} else if nested {
					require.Equal(t, string(object[field.Name]), cell)
				} else {
					expected := batch.Literal(all.Column(i), field.Type, row)
					require.JSONEq(t, string(scalar.ToJSON(field.Type, expected)), string(object[field.Name]))
					require.Equal(t, scalar.Format(field.Type, expected), cell)
				}
			}
		}
	}
}

func TestArrowRoundTrip(t *testing.T) {
	schema, random := batchtest.AllTypes(), rand.New(rand.NewPCG(1, 1))
	parts := []arrow.RecordBatch{batchtest.Random(random, schema, 60), batchtest.Random(random, schema, 40)}
	plain, err := schema.Select(true, "id", "string", "binary", "decimal38", "struct", "lists", "map")
	require.NoError(t, err)
	for i := range parts {
		parts[i], err = batch.Conform(parts[i], plain)
		require.NoError(t, err)
	}
	reader, err := ipc.NewReader(strings.NewReader(encodeToString(t, Arrow, plain, parts...)))
	require.NoError(t, err)
	var actual []string
	for reader.Next() {
		actual = append(actual, batchtest.Rows(reader.RecordBatch())...)
	}
	require.NoError(t, reader.Err())
	require.Equal(t, batchtest.Rows(parts...), actual)
}

func TestSpecialCharactersAreEscaped(t *testing.T) {
	schema, rows := buildStringBatch(t, `a"b`, "", `"`, "x,y\r\n", " pad", "\x00\\", "é\xff")
	require.Equal(t, "\"a\"\"b\"\n\"\"\n\"\"\"\"\n\"x,y\r\n\"\n\" pad\"\n\x00\\\né\xff\n",
		encodeToString(t, CSV, schema, rows))
	var objects []map[string]string
	text := encodeToString(t, JSON, schema, rows)
	require.NoError(t, json.Unmarshal([]byte(text), &objects))
	require.Equal(t, "\x00\\", objects[4][`a"b`])
	require.Contains(t, text, "é\uFFFD")
}

func TestCSVEscapesFormulas(t *testing.T) {
	formulas := []string{"=1+1", "=A1", "+1+1", "-2+3", "@SUM(A1)", "-cmd|x!A0", "\t=1", " =1", "\r=1"}
	nonFormulas := []string{"-5", "+4915112345", "@name", "-", "=", "a=b", "'quoted", "-1.5"}
	schema, rows := buildStringBatch(t, "=name", append(formulas, nonFormulas...)...)
	readFirstColumn := func(format Format) (found []string) {
		records, err := csv.NewReader(strings.NewReader(encodeToString(t, format, schema, rows))).ReadAll()
		require.NoError(t, err)
		for _, record := range records {
			found = append(found, record[0])
		}
		return found
	}
	expected := []string{"'=name"}
	for _, formula := range formulas {
		expected = append(expected, "'"+formula)
	}
	require.Equal(t, append(expected, nonFormulas...), readFirstColumn(CSV))
	verbatim := CSV
	verbatim.Verbatim = true
	require.Equal(t, append(append([]string{"=name"}, formulas...), nonFormulas...), readFirstColumn(verbatim))
}

func TestInputErrorLeavesEmptyOrMalformedOutput(t *testing.T) {
	inputErr := errors.New("secret cause")
	failing := pipeline.Produce(func(func(arrow.RecordBatch) bool) error { return inputErr })
	schema, smallBatch := buildStringBatch(t, "x", "a")
	_, largeBatch := buildStringBatch(t, "x", slices.Repeat([]string{"abcdefghijklmnopqrstuvwxyz"}, 3*taskRows)...)
	for _, format := range formats {
		rows := pipeline.Concat(batch.NewStream(smallBatch), failing)
		var out bytes.Buffer
		require.ErrorIs(t, Write(t.Context(), &out, format, schema, rows), inputErr)
		require.Empty(t, out.String(), format.Name)
	}
	for format, parse := range map[Format]func(*bytes.Buffer) error{
		CSV:  func(out *bytes.Buffer) error { _, err := csv.NewReader(out).ReadAll(); return err },
		JSON: func(out *bytes.Buffer) error { return json.Unmarshal(out.Bytes(), new(any)) },
		NDJSON: func(out *bytes.Buffer) error {
			return json.Unmarshal(out.Bytes()[bytes.LastIndexByte(out.Bytes(), '{'):], new(any))
		},
		Arrow: func(out *bytes.Buffer) error {
			reader, err := ipc.NewReader(out)
			require.NoError(t, err)
			for reader.Next() {
			}
			return reader.Err()
		},
	} {
		rows := pipeline.Concat(batch.NewStream(largeBatch), failing)
		var out bytes.Buffer
		require.ErrorIs(t, Write(t.Context(), &out, format, schema, rows), inputErr)
		require.NotContains(t, out.String(), "secret")
		require.Error(t, parse(&out), format.Name)
	}
}

func TestNegotiate(t *testing.T) {
	for accept, expected := range map[string]Format{
		"":                                  NDJSON,
		"*/*":                               NDJSON,
		"text/html, */*;q=0.8":              NDJSON,
		"application/json, text/plain, */*": JSON,
		"text/*":                            CSV,
		"application/json;q=0.5, text/csv; charset=utf-8": CSV,
		"application/x-ndjson;q=0, */*":                   JSON,
		"application/vnd.apache.parquet":                  Parquet,
	} {
		actual, err := Negotiate("", accept)
		require.NoError(t, err, accept)
		require.Equal(t, expected, actual, accept)
	}
	actual, err := Negotiate("Arrow", "text/csv")
	require.NoError(t, err)
	require.Equal(t, Arrow, actual)
}
