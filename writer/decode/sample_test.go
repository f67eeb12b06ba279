package decode

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/pipeline"
)

// If a later value is accepted by the schema inferred from a sample, a full profile must give the same table.
func TestSampledSchemaMatchesFullProfile(t *testing.T) {
	shared := []string{"1", "-0", "2.5", "1.234", "1e3", "NaN", "9007199254740993", "9223372036854775808", "true"}
	texts := []string{"", "NA", "x", "1", "007", "+15551234567", "00.5", "1,5", "1 200", "yes", "2024-01-02",
		"2024-01-02T03:04", "2024-01-02T03:04Z",
		"2024-01-02T03:04:05.000000006", "13/01/2024", "20240102", "10:00", "[1]"}
	values := map[Format][]string{
		CSV:  append(shared[:len(shared):len(shared)], texts...),
		JSON: append(shared, "null", "[]", "[1]", `["x"]`, "[[1]]", "{}", `{"a":1}`, `{"b":1}`, `{"a":"x"}`),
	}
	for _, text := range texts {
		values[JSON] = append(values[JSON], `"`+text+`"`)
	}
	acceptedCount := 0
	for _, c := range []struct {
		format      Format
		header, row string
	}{{CSV, "k|v\n", "x|%s\n"}, {CSV, "k;v\n", "x;%s\n"}, {JSON, "", `{"v":%s}`}} {
		for _, first := range values[c.format] {
			early := c.header + fmt.Sprintf(c.row, first)
			sampled, err := Spool{MaxBytes: 1 << 10}.Receive(strings.NewReader(early), Options{Format: c.format})
			require.NoError(t, err)
			sampledSchema, err := sampled.InferSchema(t.Context(), nil, 0, testLimits)
			require.NoError(t, err)
			for _, later := range values[c.format] {
				body := early + fmt.Sprintf(c.row, later)
				upload, err := Spool{MaxBytes: 1 << 10}.Receive(strings.NewReader(body), Options{Format: c.format})
				require.NoError(t, err)
				upload.profile, upload.sampling = sampled.profile, true
				streams, err := upload.Streams(t.Context(), sampledSchema, testLimits)
				require.NoError(t, err)
				sampledRows, err := batch.Collect(pipeline.Concat(streams...))
				if err != nil {
					continue
				}
				acceptedCount++
				schema, profiledRows, err := decodeBody(t, "format="+string(c.format), body, nil)
				if assert.NoError(t, err, body) {
					assert.Equal(t, describe(schema, profiledRows), describe(sampledSchema, sampledRows), body)
				}
			}
		}
	}
	assert.Greater(t, acceptedCount, 200)
}

func TestSimilarKeyAfterSampleGetsSeparateColumn(t *testing.T) {
	row := `{"a_b":"` + strings.Repeat("x", 1000) + "\"}\n"
	schema, _, err := decodeBody(t, "format=ndjson", strings.Repeat(row, 3*chunkBytes/len(row))+`{"a-b":"y"}`, nil)
	require.NoError(t, err)
	assert.Equal(t, "<a_b:string a-b:string>", describe(schema, nil))
}
