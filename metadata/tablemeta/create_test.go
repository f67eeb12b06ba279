package tablemeta_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func TestStagedCreateAcceptsSetCurrentSchemaAtAnyIndex(t *testing.T) {
	steps := []string{
		`{"action":"assign-uuid","uuid":"` + tableUUID + `"},{"action":"upgrade-format-version","format-version":2},
		{"action":"add-schema","schema":{"type":"struct","fields":[` + columns + `]}}`,
		`{"action":"add-spec","spec":{"fields":[{"source-id":2,"name":"ts_day","transform":"day"}]}},{"action":"set-default-spec","spec-id":-1}`,
		`{"action":"add-sort-order","sort-order":{"fields":[{"source-id":3,"transform":"identity","direction":"asc","null-order":"nulls-first"}]}},
		{"action":"set-default-sort-order","sort-order-id":-1},{"action":"set-location","location":"file:///w/t"}`,
	}
	for index := 1; index <= len(steps); index++ {
		ordered := append(append(steps[:index:index], `{"action":"set-current-schema","schema-id":-1}`),
			steps[index:]...)
		var updates []tablemeta.Update
		require.NoError(t, json.Unmarshal([]byte("["+strings.Join(ordered, ",")+"]"), &updates))
		created, err := tablemeta.Build(updates, now)
		require.NoError(t, err)
		require.Equal(t, 1, created.DefaultSpec().NumFields())
		require.Equal(t, 1, created.DefaultSortOrderID)
	}
}

func TestSchemaOverColumnLimitIsRejected(t *testing.T) {
	var fields []string
	for id := range 50_001 {
		fields = append(fields, fmt.Sprintf(`{"id":%d,"name":"c%[1]d","required":false,"type":"int"}`, id+1))
	}
	_, err := tryApply(newTable(t, 2), `{"action":"add-schema","schema":{"type":"struct","fields":[`+strings.Join(
		fields, ",")+`]}}`)
	require.ErrorContains(t, err, "limit of 50000 fields")
}
