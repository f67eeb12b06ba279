package pruning_test

import (
	"context"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/sortorder"
)

var types = iceberg.PrimitiveTypes

// memoryFS holds manifests without syncing them, so that thousands of tables take seconds.
type memoryFS struct {
	storage.FS
	files sync.Map
}

func (m *memoryFS) WriteFile(_ context.Context, path string, data []byte) error {
	m.files.Store(path, slices.Clone(data))
	return nil
}

func (m *memoryFS) ReadFile(_ context.Context, path string) ([]byte, error) {
	if data, ok := m.files.Load(path); ok {
		return data.([]byte), nil
	}
	return nil, fault.New(fault.NotFound, "no file %s", path)
}

func (m *memoryFS) Remove(_ context.Context, path string) error {
	m.files.Delete(path)
	return nil
}

// table has real metadata and manifests, which describe rows that exist only in the test.
type table struct {
	*metadata.Table
	t       require.TestingT
	cache   *manifest.Cache
	planner *pruning.Planner
}

// row maps field ids to values.
type row map[int]iceberg.Literal

func newTable(t require.TestingT, version int, partition string, fields ...iceberg.NestedField) *table {
	definition := tablemeta.Definition{
		Schema: iceberg.NewSchema(0, fields...), Location: "file:///warehouse/t",
		Properties: map[string]string{"format-version": fmt.Sprint(version)},
	}
	if partition != "" {
		spec, err := sortorder.ParseSpec(partition, definition.Schema)
		require.NoError(t, err)
		definition.Spec = &spec
	}
	meta, err := tablemeta.New("9c12d441-03fe-4693-9a96-a0705ddf69c1", definition, time.Now())
	require.NoError(t, err)
	cache := manifest.NewCache(64<<20, nil)
	return &table{
		&metadata.Table{Metadata: meta, FS: &memoryFS{}}, t, cache, pruning.New(pruning.Config{Manifests: cache}),
	}
}

func newColumn(id int, name string, typ iceberg.Type) iceberg.NestedField {
	return iceberg.NestedField{ID: id, Name: name, Type: typ}
}

func (tb *table) apply(updates ...tablemeta.Update) {
	next, err := tablemeta.Apply(tb.Metadata, "", updates, time.Now())
	require.NoError(tb.t, err)
	tb.Metadata = next
}

func (tb *table) evolve(fields ...iceberg.NestedField) {
	tb.apply(tablemeta.AddSchema(iceberg.NewSchema(0, fields...)), tablemeta.SetCurrentSchema(tablemeta.LastAdded))
}

func (tb *table) repartition(text string) {
	var fields []iceberg.PartitionField
	if text != "" {
		spec, err := sortorder.ParseSpec(text, tb.CurrentSchema())
		require.NoError(tb.t, err)
		for _, field := range spec.Fields() {
			field.FieldID = 0
			fields = append(fields, field)
		}
	}
	tb.apply(tablemeta.AddSpec(new(iceberg.NewPartitionSpec(fields...))), tablemeta.SetDefaultSpec(tablemeta.LastAdded))
}

func (tb *table) builder() snapshot.Builder {
	return snapshot.Builder{FS: tb.FS, Manifests: tb.cache, Metadata: tb.Metadata}
}

func (tb *table) commit(files ...manifest.File) int64 {
	build := tb.builder().Append
	if slices.ContainsFunc(files, func(f manifest.File) bool { return f.Content != manifest.Data }) {
		build = tb.builder().RowDelta
	}
	result, err := build(context.Background(), files)
	require.NoError(tb.t, err)
	tb.apply(result.Updates...)
	return result.Snapshot.ID
}

func (tb *table) computePartition(r row) (values [][]byte) {
	for _, field := range tb.DefaultSpec().Fields() {
		source := r[field.SourceID()]
		var value iceberg.Literal
		if result := field.Transform.Apply(iceberg.Optional[iceberg.Literal]{
			Valid: source != nil, Val: source,
		}); result.Valid {
			value = result.Val
		}
		values = append(values, scalar.ToBytes(value))
	}
	return values
}

func isNaN(value iceberg.Literal) bool {
	number, isFloat := asFloat(value)
	return isFloat && math.IsNaN(number)
}

func asFloat(value iceberg.Literal) (float64, bool) {
	if single, ok := value.(iceberg.Float32Literal); ok {
		return float64(single), true
	}
	double, ok := value.(iceberg.Float64Literal)
	return float64(double), ok
}

// buildFile describes rows of one partition, with exact statistics.
func (tb *table) buildFile(name string, rows ...row) manifest.File {
	f := manifest.File{
		Path: tb.Location + "/data/" + name, Format: manifest.Parquet, SpecID: tb.DefaultSpecID,
		Partition: tb.computePartition(rows[0]), RecordCount: int64(len(rows)), FileSizeBytes: 100,
	}
	for _, term := range filter.Terms(tb.CurrentSchema()) {
		stats := manifest.ColumnStats{FieldID: term.FieldID, ValueCount: f.RecordCount}
		var values []iceberg.Literal
		for _, r := range rows {
			switch value := r[term.FieldID]; {
			case value == nil:
				stats.NullCount++
			case isNaN(value):
				stats.NaNCount++
			default:
				values = append(values, value)
			}
		}
		if len(values) > 0 {
			stats.Lower, stats.Upper = scalar.ToBytes(slices.MinFunc(values, scalar.Compare)), scalar.ToBytes(
				slices.MaxFunc(values, scalar.Compare))
		}
		f.Columns = append(f.Columns, stats)
	}
	slices.SortFunc(f.Columns, func(a, b manifest.ColumnStats) int { return a.FieldID - b.FieldID })
	return f
}

// buildFileWithValues describes a file by the values of its first column, given as text.
func (tb *table) buildFileWithValues(name string, values ...string) manifest.File {
	rows := make([]row, len(values))
	for i, text := range values {
		rows[i] = (row{})
		if text != "null" {
			value, err := scalar.Parse(tb.CurrentSchema().Field(0).Type, text)
			require.NoError(tb.t, err)
			rows[i][1] = value
		}
	}
	return tb.buildFile(name, rows...)
}

func withoutStats(f manifest.File) manifest.File {
	f.Columns = nil
	return f
}

// parseFilter binds text, or JSON if it starts with a brace.
func (tb *table) parseFilter(text string) *filter.Expr {
	e, err := filter.Parse(text, tb.CurrentSchema())
	if strings.HasPrefix(text, "{") {
		e, err = filter.FromJSON([]byte(text), tb.CurrentSchema(), true)
	}
	require.NoError(tb.t, err, text)
	return e
}

func (tb *table) plan(request pruning.Request) ([]pruning.Task, pruning.Counts) {
	plan, err := tb.planner.Plan(context.Background(), tb.Table, request)
	require.NoError(tb.t, err)
	tasks, err := plan.Collect(context.Background(), 1<<30)
	require.NoError(tb.t, err)
	return tasks, plan.Counts()
}

// formatPlan returns the sorted tasks as text: each file's name, followed by "-" and the name of each of its delete
// files.
func (tb *table) formatPlan(request pruning.Request) string {
	tasks, _ := tb.plan(request)
	var descriptions []string
	for _, task := range tasks {
		names := []string{}
		for _, file := range task.Deletes {
			names = append(names, "-"+path.Base(file.Path))
		}
		slices.Sort(names)
		descriptions = append(descriptions, path.Base(task.File.Path)+strings.Join(names, ""))
	}
	slices.Sort(descriptions)
	return strings.Join(descriptions, " ")
}

func (tb *table) formatKeptFiles(where string) string {
	return tb.formatPlan(pruning.Request{Filter: tb.parseFilter(where)})
}
