package tablemeta_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func TestNameMappingFollowsSchemaChanges(t *testing.T) {
	const (
		mapping     = `[{"field-id":1,"names":["id"]},{"field-id":5,"names":["born","x"]}]`
		addedColumn = `{"id":6,"name":"s","required":false,"type":{"type":"list","element-id":7,"element-required":false,"element":"int"}}`
	)
	base := mustApply(t, newTable(t, 2), setProperty(tablemeta.PropNameMapping, mapping))
	for name, test := range map[string]struct{ updates, expected string }{
		"a rename keeps the former name": {
			evolveSchema(`"name":"id"`, `"name":"key"`),
			`[{"field-id":1,"names":["id","key"]},{"field-id":5,"names":["born","x"]}]`,
		},
		"a nested column is added whole": {
			addColumn(addedColumn),
			`[{"field-id":1,"names":["id"]},{"field-id":5,"names":["born","x"]},
			  {"field-id":6,"names":["s"],"fields":[{"field-id":7,"names":["element"]}]}]`,
		},
		"a new column takes its name from another": {
			addColumn(`{"id":6,"name":"x","required":false,"type":"int"}`),
			`[{"field-id":1,"names":["id"]},{"field-id":5,"names":["born"]},{"field-id":6,"names":["x"]}]`,
		},
		"a promotion changes nothing": {evolveSchema(`"type":"int"`, `"type":"long"`), mapping},
		"a mapping set before is kept": {
			setProperty(tablemeta.PropNameMapping, "[]") + "," + addColumn(addedColumn), "[]",
		},
		"a mapping set after is applied": {
			addColumn(addedColumn) + "," + setProperty(tablemeta.PropNameMapping, "[]"), "[]",
		},
	} {
		assert.JSONEq(t, test.expected, mustApply(t, base, test.updates).Properties[tablemeta.PropNameMapping], name)
	}
	assert.NotContains(t, mustApply(t, newTable(t, 2), addColumn(addedColumn)).Properties, tablemeta.PropNameMapping)
}
