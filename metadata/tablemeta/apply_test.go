package tablemeta_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const (
	tableUUID = "0c1f7d52-93a4-4b0e-8d0b-5e0f6f1c2a77"
	nowMS     = 1_800_000_000_000
)

var now = time.UnixMilli(nowMS)

// columns are those of every test table: partitioned by day(ts), sorted by name.
const columns = `{"id":1,"name":"id","required":true,"type":"int"},{"id":2,"name":"ts","required":false,"type":"timestamp"},
	{"id":3,"name":"name","required":false,"type":"string"},{"id":4,"name":"price","required":false,"type":"decimal(9,2)"},
	{"id":5,"name":"born","required":false,"type":"date"}`

func newTable(t require.TestingT, version int) *tablemeta.Metadata {
	m, err := tablemeta.New(tableUUID, tablemeta.Definition{
		Location: "file:///w/t", Properties: map[string]string{"format-version": fmt.Sprint(version)},
		SchemaJSON: []byte(`{"type":"struct","fields":[` + columns + `]}`),
		SpecJSON:   []byte(`{"fields":[{"source-id":2,"name":"ts_day","transform":"day"}]}`),
		OrderJSON: []byte(
			`{"fields":[{"source-id":3,"transform":"identity","direction":"asc","null-order":"nulls-first"}]}`),
	}, now)
	require.NoError(t, err)
	return m
}

func tryApply(base *tablemeta.Metadata, updates ...string) (*tablemeta.Metadata, error) {
	var decoded []tablemeta.Update
	if err := json.Unmarshal([]byte("["+strings.Join(updates, ",")+"]"), &decoded); err != nil {
		return nil, fault.New(fault.Invalid, "%w", err)
	}
	return tablemeta.Apply(base, fmt.Sprintf("file:///w/t/metadata/%d.json", len(base.Snapshots)), decoded, now)
}

// mustApply returns the next version as a client would parse it, and checks that base is unchanged.
func mustApply(t require.TestingT, base *tablemeta.Metadata, updates ...string) *tablemeta.Metadata {
	before := string(base.RefsJSON())
	next, err := tryApply(base, updates...)
	require.NoError(t, err)
	require.Equal(t, before, string(base.RefsJSON()))
	parsed, err := tablemeta.Parse(next.JSON())
	require.NoError(t, err)
	require.JSONEq(t, string(next.RefsJSON()), string(parsed.RefsJSON()))
	return parsed
}

func addSnapshot(id, parent int64, extra string) string {
	if parent != 0 {
		extra += fmt.Sprintf(`,"parent-snapshot-id":%d`, parent)
	}
	return fmt.Sprintf(`{"action":"add-snapshot","snapshot":{"snapshot-id":%d,"sequence-number":%[1]d,"timestamp-ms":%d,
		"manifest-list":"l%[1]d","summary":{"operation":"append"},"first-row-id":%[1]d0,"added-rows":5%[3]s}}`,
		id, nowMS, extra)
}

func setRef(name, kind string, id int64) string {
	return fmt.Sprintf(`{"action":"set-snapshot-ref","ref-name":%q,"type":%q,"snapshot-id":%d}`, name, kind, id)
}

func appendTo(id int64) string { return addSnapshot(id, id-1, "") + "," + setRef("main", "branch", id) }

// evolveSchema makes current the schema in which old is replaced by new.
func evolveSchema(old, new string) string {
	return `{"action":"add-schema","schema":{"type":"struct","fields":[` + strings.Replace(columns, old, new, 1) + `]}},
		{"action":"set-current-schema","schema-id":-1}`
}

func addColumn(column string) string { return evolveSchema(`"date"}`, `"date"},`+column) }

func addSpec(fields string) string {
	return `{"action":"add-spec","spec":{"spec-id":7,"fields":[` + fields +
		`]}},{"action":"set-default-spec","spec-id":-1}`
}

func addOrder(source int, transform string) string {
	return fmt.Sprintf(`{"action":"add-sort-order","sort-order":{"order-id":9,"fields":[{"source-id":%d,"transform":%q,
		"direction":"desc","null-order":"nulls-last"}]}},{"action":"set-default-sort-order","sort-order-id":-1}`,
		source, transform)
}

func setProperty(key, value string) string {
	return fmt.Sprintf(`{"action":"set-properties","updates":{%q:%q}}`, key, value)
}

const (
	dropTS   = `{"id":2,"name":"ts","required":false,"type":"timestamp"},`
	dropName = `{"id":3,"name":"name","required":false,"type":"string"},`
	replace  = `{"action":"remove-snapshot-ref","ref-name":"main"}`
)

var invalidUpdates = map[string]string{
	evolveSchema(`"int"`, `"string"`):                   "cannot change type from int to string",
	evolveSchema(`decimal(9,2)`, `decimal(8,2)`):        "cannot change type",
	evolveSchema(`decimal(9,2)`, `decimal(12,3)`):       "cannot change type",
	evolveSchema(`"date"`, `"timestamp"`):               "cannot change type",
	evolveSchema(`"id":5`, `"id":1`):                    "field id 1 is used twice",
	evolveSchema(`"born"`, `"name"`):                    `two columns are named "name"`,
	evolveSchema(`"born"`, `"ts_day"`):                  "has the name of a column",
	evolveSchema(`"date"`, `"datetime"`):                "not an Iceberg type",
	evolveSchema(`"id":5`, `"ID":5`):                    `"id" must be`,
	evolveSchema(`"id":5`, `"id":2147483540`):           "outside 0 to",
	evolveSchema(dropTS, ""):                            "source column 2 is not in the current schema",
	evolveSchema(dropName, ""):                          "sort order would no longer apply",
	evolveSchema(`"date"`, `"date","write-default":""`): "write-default",
	evolveSchema(`{"id":5,"name":"born","required":false,"type":"date"}`,
		`{"id":6,"name":"s","required":false,"type":{"type":"struct","fields":[{"id":5,"name":"born","required":false,"type":"date"}]}}`): "cannot move",
	addColumn(`{"id":6,"name":"v","required":false,"type":"variant"}`):                 "not supported until v3",
	addColumn(`{"id":6,"name":"v","required":false,"type":"int","initial-default":1}`): "format version 3",
	`{"action":"add-schema","schema":{"type":"struct","identifier-field-ids":[2],"fields":[` + columns +
		`]}}`: "must be required",
	addSpec(`{"source-id":3,"name":"p","transform":"soundex"}`):                   "unknown transform",
	addSpec(`{"source-id":3,"name":"p","transform":"day"}`):                       "does not apply",
	addSpec(`{"source-id":9,"name":"p","transform":"identity"}`):                  "not in the current schema",
	addSpec(`{"source-id":1,"name":"p","transform":"bucket[0]"}`):                 "invalid transform",
	addSpec(`{"source-id":1,"name":"p","transform":"bucket[4]","field-id":1000}`): "already means day",
	addOrder(1, "soundex"):                                          "soundex",
	addOrder(9, "identity"):                                         "9",
	`{"action":"set-current-schema","schema-id":-1}`:                "added none",
	`{"action":"set-default-spec","spec-id":4}`:                     "no spec-id 4",
	`{"action":"set-default-sort-order"}`:                           `"sort-order-id" is required`,
	`{"action":"remove-schemas","schema-ids":[0]}`:                  "current or default id",
	`{"action":"remove-partition-specs","spec-ids":[0]}`:            "current or default id",
	`{"action":"assign-uuid","uuid":"1` + tableUUID[1:] + `"}`:      "UUID cannot change",
	`{"action":"upgrade-format-version","format-version":1}`:        "downgrade",
	`{"action":"upgrade-format-version","format-version":4}`:        "not supported",
	`{"action":"set-location","location":""}`:                       `"location" is required`,
	`{"action":"truncate"}`:                                         "unknown table update",
	`{"action":"set-statistics","statistics":{"snapshot-id":1}}`:    "file-size-in-bytes",
	`{"action":"add-encryption-key","encryption-key":{"key-id":1}}`: "format version 3",
	addSnapshot(1, 0, ""):                                           "already exists",
	addSnapshot(2, 2, ""):                                           "its own parent",
	addSnapshot(2, 1, `,"schema-id":8`):                             "references schema 8",
	addSnapshot(2, 1, `,"timestamp-ms":1800003600000`):              "check the client's clock",
	addSnapshot(2, 1, `,"summary":{"operation":"fold"}`):            "unknown snapshot operation",
	addSnapshot(2, 1, `,"summary":{"added-records":3}`):             "summary",
	addSnapshot(2, 1, `,"manifest-list":""`):                        `"manifest-list" is required`,
	setRef("main", "tag", 1):                                        "main must be a branch",
	setRef("b", "branch", 77):                                       "unknown snapshot 77",
	setProperty("restcatalog.inline.max-rows", "many"):              "whole number",
	setProperty("restcatalog.inline.max-row", "1"):                  "unknown property",
	setProperty("restcatalog.maintenance", "sometimes"):             "auto, manual, off",
	setProperty("restcatalog.inline.max-staleness", "5"):            "duration",
	setProperty("write.target-file-size-bytes", "0"):                "whole number",
	setProperty("write.parquet.compression-codec", "rar"):           "zstd",
	setProperty("write.parquet.page-size-bytes", "1MB"):             "an integer",
	setProperty("write.metadata.metrics.column.id", "all"):          "truncate(N)",
}

func TestApplyRejectsInvalidUpdates(t *testing.T) {
	base := mustApply(t, newTable(t, 2), appendTo(1))
	for updates, cause := range invalidUpdates {
		_, err := tryApply(base, updates)
		assert.True(t, fault.Is(err, fault.Invalid), "%s: %v", updates, err)
		assert.ErrorContains(t, err, cause, updates)
	}
}

func TestAcceptsLegalEvolution(t *testing.T) {
	base := mustApply(t, newTable(t, 3), appendTo(1))
	for _, updates := range []string{
		evolveSchema(`"int"`, `"long"`),
		evolveSchema(`decimal(9,2)`, `decimal(20, 2)`),
		evolveSchema(`"date"`, `"timestamp_ns"`),
		evolveSchema(`"name":"name"`, `"name":"label"`),
		evolveSchema(dropName, "") + "," + addOrder(1, "identity"),
		evolveSchema(dropTS, "") + "," + addSpec(`{"source-id":1,"name":"p","transform":"bucket[4]"}`),
		replace + "," + evolveSchema(`"int"`, `"string"`),
	} {
		assert.Equal(t, 1, mustApply(t, base, updates).CurrentSchemaID, updates)
	}
	_, err := tryApply(mustApply(t, base, addSpec(`{"source-id":5,"name":"born","transform":"identity"}`)),
		evolveSchema(`"date"`, `"timestamp"`))
	require.ErrorContains(t, err, "cannot change type", "identity partitions would change their meaning")
}

func TestCreateAssignsFreshIDs(t *testing.T) {
	m, err := tablemeta.New(tableUUID, tablemeta.Definition{
		Location: "file:///w/t/", Properties: map[string]string{"uuid": "x", "kept": "y"},
		SchemaJSON: []byte(`{"type":"struct","schema-id":4,"identifier-field-ids":[0],"fields":[
			{"id":30,"name":"m","required":false,"type":{"type":"map","key-id":8,"key":"string","value-id":7,"value":"int","value-required":true}},
			{"id":0,"name":"k","required":true,"type":"long"}]}`),
		SpecJSON: []byte(
			`{"spec-id":3,"fields":[{"source-id":0,"field-id":1044,"name":"b","transform":"bucket[2]"}]}`),
		OrderJSON: []byte(
			`{"order-id":6,"fields":[{"source-id":0,"transform":"identity","direction":"asc","null-order":"nulls-last"}]}`),
	}, now)
	require.NoError(t, err)
	value, _ := m.CurrentSchema().FindFieldByName("m.value")
	partition := m.DefaultSpec().Field(0)
	assert.Equal(t, []int{4, 4, 2, 2, 1000, 2}, []int{
		value.ID, m.LastColumnID, m.CurrentSchema().IdentifierFieldIDs[0], partition.SourceID(), partition.FieldID,
		m.DefaultSortOrder().Fields[0].SourceID,
	})
	assert.Equal(t, []int{2, 0, 0, 1}, []int{m.FormatVersion, m.CurrentSchemaID, m.DefaultSpecID, m.DefaultSortOrderID})
	assert.Equal(t, map[string]string{"kept": "y", tablemeta.PropMaxSnapshots: "1000"}, map[string]string(m.Properties))
	assert.Equal(t, "file:///w/t", m.Location)
}

func TestNoOpUpdatesReturnBaseVersion(t *testing.T) {
	base := mustApply(t, newTable(t, 2), appendTo(1), addOrder(1, "identity"))
	next, err := tryApply(base, evolveSchema("", ""), addSpec(`{"source-id":2,"name":"ts_day","transform":"day"}`),
		addOrder(1, "identity"),
		setRef("main", "branch", 1), `{"action":"remove-snapshot-ref","ref-name":"none"}`,
		`{"action":"remove-snapshots","snapshot-ids":[9]}`,
		`{"action":"remove-properties","removals":["none"]}`,
		`{"action":"assign-uuid","uuid":"`+strings.ToUpper(tableUUID)+`"}`)
	require.NoError(t, err)
	require.Same(t, base, next)
}

func TestUnknownKeysAndLargeNumbersArePreserved(t *testing.T) {
	const big = "9007199254740993"
	m := mustApply(t, newTable(t, 3),
		addColumn(`{"id":6,"name":"n","required":false,"type":"long","initial-default":`+big+`,"x-field":`+big+`}`),
		addSpec(`{"source-id":1,"name":"p","transform":"bucket[4]","x-partition":`+big+`}`),
		addSnapshot(1, 0, `,"key-id":"k","x-snapshot":{"n":`+big+`}`), setRef("main", "branch", 1))
	foreign := strings.NewReplacer(`"last-updated-ms"`, `"x-top":[`+big+`],"last-updated-ms"`, `"type":"branch"`,
		`"type":"branch","x-ref":`+big).Replace(string(m.JSON()))
	m, err := tablemeta.Parse([]byte(foreign))
	require.NoError(t, err)

	m = mustApply(t, m, addSnapshot(2, 1, ""), setProperty("a", "b"))

	for _, kept := range []string{
		`"initial-default":`, `"x-field":`, `"x-partition":`, `"key-id":"k","x-snapshot":{"n":`,
		`"x-top":[`, `"x-ref":`,
	} {
		assert.Contains(t, string(m.JSON()), kept+big)
	}
	field, _ := m.CurrentSchema().FindFieldByID(6)
	assert.Equal(t, json.Number(big), field.InitialDefault)
}

func listLoggedIDs(m *tablemeta.Metadata) (ids []int64) {
	for _, entry := range m.SnapshotLog {
		ids = append(ids, entry.SnapshotID)
	}
	return ids
}

func TestSnapshotAndMetadataLogs(t *testing.T) {
	m := mustApply(t, newTable(t, 2), appendTo(1), setProperty(tablemeta.PropPreviousVersionsMax, "2"))
	m = mustApply(t, m, appendTo(2), appendTo(3))
	m = mustApply(t, m, addSnapshot(4, 3, `,"timestamp-ms":5`), setRef("main", "branch", 4), setRef("old", "tag", 3),
		`{"action":"set-partition-statistics","partition-statistics":{"snapshot-id":3,"statistics-path":"p","file-size-in-bytes":1}}`,
		`{"action":"set-statistics","statistics":{"snapshot-id":3,"statistics-path":"s","file-size-in-bytes":1,"file-footer-size-in-bytes":1,"blob-metadata":[]}}`)
	assert.Equal(t, []int64{1, 3, 4}, listLoggedIDs(m), "2 was the head only inside one request")
	assert.Equal(t, m.SnapshotLog[1].TimestampMS+1, m.SnapshotLog[2].TimestampMS,
		"log timestamps increase even if a client's clock is behind")
	assert.Len(t, m.MetadataLog, 2)

	detached := mustApply(t, m,
		`{"action":"remove-statistics","snapshot-id":3},{"action":"remove-partition-statistics","snapshot-id":3}`)
	expired := mustApply(t, m, `{"action":"remove-snapshots","snapshot-ids":[3]}`)
	assert.Equal(t, []int{1, 1, 0, 0, 0, 0}, []int{
		len(m.Statistics), len(m.PartitionStatistics), len(detached.Statistics), len(detached.PartitionStatistics),
		len(expired.Statistics), len(expired.PartitionStatistics),
	})
	assert.Equal(t, []int64{4}, listLoggedIDs(expired))
	assert.NotContains(t, expired.Refs, "old")

	refs, err := tablemeta.Parse(m.RefsJSON())
	require.NoError(t, err)
	assert.Len(t, refs.Snapshots, 2)
}

func TestStaleNumbersAreConflicts(t *testing.T) {
	m := mustApply(t, newTable(t, 3), appendTo(1), appendTo(2))
	assert.EqualValues(t, 25, m.NextRowID, "the gap before first-row-id counts")
	for _, stale := range []string{`,"sequence-number":2`, `,"first-row-id":24`} {
		_, err := tryApply(m, addSnapshot(3, 2, stale))
		assert.True(t, fault.Is(err, fault.CommitConflict), "%s: %v", stale, err)
	}
	assert.EqualValues(t, 2, mustApply(t, m, addSnapshot(3, 0, `,"sequence-number":1`)).LastSequenceNumber,
		"a parentless snapshot is exempt")
}

func TestRemovesUnusedPartsAndKeys(t *testing.T) {
	m := mustApply(t, newTable(t, 3), addSnapshot(1, 0, `,"schema-id":0`), evolveSchema(`"int"`, `"long"`), addSpec(""),
		`{"action":"add-encryption-key","encryption-key":{"key-id":"k","encrypted-key-metadata":"AAE="}}`)
	assert.Contains(t, string(m.JSON()), "AAE=")
	const removal = `{"action":"remove-schemas","schema-ids":[0]},{"action":"remove-partition-specs","spec-ids":[0]},{"action":"remove-encryption-key","key-id":"k"}`
	_, err := tryApply(m, removal)
	require.ErrorContains(t, err, "which snapshot 1 uses")

	m = mustApply(t, m, removal, `{"action":"remove-snapshots","snapshot-ids":[1]}`)
	assert.Equal(t, []int{1, 1, 1000}, []int{len(m.Schemas()), len(m.Specs()), m.LastPartitionID})
	assert.NotContains(t, string(m.JSON()), "AAE=")
}

const oldestV1 = `{"format-version":1,"table-uuid":"` + tableUUID +
	`","location":"file:///w/t","last-updated-ms":1,"last-column-id":5,
	"schema":{"type":"struct","fields":[` + columns +
	`]},"partition-spec":[{"source-id":2,"name":"ts_day","transform":"day"}],
	"current-snapshot-id":8,"snapshots":[{"snapshot-id":8,"timestamp-ms":1,"manifests":["m"]}]}`

func TestUpgradeLegacyV1Metadata(t *testing.T) {
	m, err := tablemeta.Parse([]byte(oldestV1))
	require.NoError(t, err)
	m = mustApply(t, m, setProperty("a", "b"))
	assert.Contains(t, string(m.JSON()), `"partition-spec":[{"source-id":2,"field-id":1000`)

	m = mustApply(t, m, `{"action":"upgrade-format-version","format-version":3}`)
	assert.Contains(t, string(m.JSON()), `"next-row-id":0`)
	assert.NotContains(t, string(m.JSON()), `"schema":`)
	assert.Equal(t, []string{"m"}, m.CurrentSnapshot().Manifests)
}

func TestRequirements(t *testing.T) {
	m := mustApply(t, newTable(t, 2), appendTo(1))
	for _, c := range []struct{ template, satisfied, violated string }{
		{`"assert-table-uuid","uuid":"%s"`, tableUUID, "1" + tableUUID[1:]},
		{`"assert-ref-snapshot-id","ref":"main","snapshot-id":%s`, "1", "2"},
		{`"assert-ref-snapshot-id","ref":"main","snapshot-id":%s`, "1", "null"},
		{`"assert-ref-snapshot-id","ref":"other","snapshot-id":%s`, "null", "1"},
		{`"assert-last-assigned-field-id","last-assigned-field-id":%s`, "5", "4"},
		{`"assert-current-schema-id","current-schema-id":%s`, "0", "1"},
		{`"assert-last-assigned-partition-id","last-assigned-partition-id":%s`, "1000", "999"},
		{`"assert-default-spec-id","default-spec-id":%s`, "0", "1"},
		{`"assert-default-sort-order-id","default-sort-order-id":%s`, "1", "0"},
	} {
		check := func(value string) error {
			var r tablemeta.Requirement
			require.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{"type":`+c.template+`}`, value), &r))
			require.NoError(t, r.Validate())
			return r.Check(m)
		}
		assert.NoError(t, check(c.satisfied), c.template)
		assert.True(t, fault.Is(check(c.violated), fault.CommitConflict), c.template)
	}
	for _, incomplete := range []string{
		"assert-default-spec-id", "assert-table-uuid", "assert-ref-snapshot-id", "assert-nothing",
	} {
		assert.True(t, fault.Is((&tablemeta.Requirement{Type: incomplete}).Validate(), fault.Invalid), incomplete)
	}
}

func TestRandomUpdatesProduceValidMetadata(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newTable(t, rapid.IntRange(2, 3).Draw(t, "version"))
		id := rapid.Int64Range(1, 5)
		update := rapid.Custom(func(t *rapid.T) string {
			return rapid.SampledFrom([]string{
				appendTo(id.Draw(t, "id")), addSnapshot(id.Draw(t, "id"), 0, ""),
				setRef("main", "branch", id.Draw(t, "id")),
				setRef("t", "tag", id.Draw(t, "id")), fmt.Sprintf(`{"action":"remove-snapshots","snapshot-ids":[%d]}`,
					id.Draw(t, "id")),
				replace, evolveSchema(dropName, ""), evolveSchema(`"int"`, `"long"`), addOrder(1, "identity"),
				addSpec(""),
			}).Draw(t, "update")
		})
		for _, request := range rapid.SliceOfN(rapid.SliceOfN(update, 1, 3), 1, 8).Draw(t, "requests") {
			if _, err := tryApply(m, request...); err != nil {
				require.Contains(t, []fault.Kind{fault.Invalid, fault.CommitConflict}, fault.KindOf(err))
				continue
			}
			m = mustApply(t, m, request...)
			for _, entry := range m.SnapshotLog {
				require.NotNil(t, m.SnapshotByID(entry.SnapshotID))
			}
			_, err := m.Order()
			require.NoError(t, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(oldestV1))
	f.Add(mustApply(f, newTable(f, 3), appendTo(1)).JSON())
	f.Add([]byte(`{"format-version":2,"schemas":[null],"partition-specs":[7]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := tablemeta.Parse(data)
		if err != nil {
			require.True(t, fault.Is(err, fault.Corrupt), err)
		} else if _, err := tryApply(m, setProperty("a", "b")); err == nil {
			mustApply(t, m, setProperty("a", "b"))
		}
	})
}

func TestInvalidUTF8NeverProducesUnparsableMetadata(t *testing.T) {
	base := mustApply(t, newTable(t, 3), appendTo(1))
	unknown := strings.Replace(appendTo(2), `"manifest-list"`, `"unknown":{"key":"text"},"manifest-list"`, 1)
	rejectedCount := 0
	for _, updates := range []string{unknown, setProperty("a", "b"), evolveSchema(`"born"`, `"birth"`)} {
		for index := range updates {
			for _, invalidByte := range []string{"\xe9", `\ud800`} {
				corrupted := updates[:index] + invalidByte + updates[index:]
				if _, err := tryApply(base, corrupted); err == nil {
					mustApply(t, base, corrupted)
				} else if strings.Contains(err.Error(), "not UTF-8") {
					rejectedCount++
				}
			}
		}
	}
	require.NotZero(t, rejectedCount)
}

func FuzzApply(f *testing.F) {
	for updates := range invalidUpdates {
		f.Add(updates)
	}
	f.Add(appendTo(2))
	f.Add(`{"action":"add-spec","spec":null},{"action":"add-schema","schema":null}`)
	base := mustApply(f, newTable(f, 3), appendTo(1))
	f.Fuzz(func(t *testing.T, updates string) {
		if _, err := tryApply(base, updates); err == nil {
			mustApply(t, base, updates)
		} else {
			require.NotEqual(t, fault.Internal, fault.KindOf(err), err)
		}
	})
}
