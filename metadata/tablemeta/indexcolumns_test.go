package tablemeta_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func TestIndexColumnRenamedToNameWithComma(t *testing.T) {
	indexed, err := tryApply(newTable(t, 2), setProperty(tablemeta.PropIndexColumns, "id, name"))
	require.NoError(t, err)
	fields := strings.Replace(columns, `"name":"name"`, `"name":"last, first"`, 1)
	renamed, err := tryApply(indexed,
		`{"action":"add-schema","schema":{"type":"struct","fields":[`+fields+`]}}`,
		`{"action":"set-current-schema","schema-id":-1}`)
	require.NoError(t, err)
	assert.Equal(t, `id,"last, first"`, renamed.Properties[tablemeta.PropIndexColumns])

	terms, err := tablemeta.IndexColumns(renamed.CurrentSchema(), renamed.Properties)
	require.NoError(t, err)
	require.Len(t, terms, 2)
	assert.Equal(t, 3, terms[1].FieldID)
}
