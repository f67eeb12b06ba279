package scan

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/transform"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/sortorder"
)

// DeclaredOrder is a file's declared sort order with, unless they are nil, its declared first and last sort keys.
type DeclaredOrder struct {
	Order       *sortorder.Order
	First, Last []byte
}

// metadataCheck verifies one property that metadata declares for a file's rows.
type metadataCheck interface {
	observe(rows arrow.RecordBatch) error
	// violation describes how the observed rows violate the property, or returns "".
	violation() string
}

// VerifyDataFile reads a data file, including deleted rows, and returns the violations of its recorded
// row count, its partition, the statistics of the scan's columns, and the given sort orders.
func (s *Scan) VerifyDataFile(ctx context.Context, file *manifest.File, orders []DeclaredOrder) (violations []string, err error) {
	var checks []metadataCheck
	for _, order := range orders {
		checks = append(checks, &sortOrderCheck{DeclaredOrder: order})
	}
	for _, term := range filter.Terms(s.request.Schema) {
		if _, nested := term.Type.(iceberg.NestedType); nested {
			continue
		}
		stats := file.Column(term.FieldID)
		isTopLevel := slices.Contains(s.fieldIDs, term.FieldID)
		checks = append(checks, &countCheck{term: term, recorded: stats, exact: isTopLevel})
		checks = append(checks, buildBoundChecks(term, stats)...)
		checks = append(checks, s.buildPartitionChecks(term, file)...)
	}
	var rowCount int64
	for b, err := range s.ReadTask(ctx, pruning.Task{File: *file}) {
		if err != nil {
			return nil, err
		}
		rowCount += b.NumRows()
		for _, c := range checks {
			if err := c.observe(b); err != nil {
				return nil, err
			}
		}
	}
	if rowCount != file.RecordCount {
		violations = append(violations, fmt.Sprintf("it has %d rows, and its manifest says %d", rowCount, file.RecordCount))
	}
	for _, c := range checks {
		if violation := c.violation(); violation != "" {
			violations = append(violations, violation)
		}
	}
	return violations, nil
}

// VerifyDeleteFile reads a delete file or deletion vector as a scan would.
func (s *Scan) VerifyDeleteFile(ctx context.Context, file *manifest.File) error {
	task := pruning.Task{
		File:    manifest.File{Path: file.ReferencedDataFile, Format: manifest.Parquet},
		Deletes: []*manifest.File{file},
	}
	if _, err := checkTask(ctx, task); err != nil {
		return err
	}
	if file.Content != manifest.EqualityDeletes {
		_, err := s.ReadPositionDeletes(ctx, task)
		return err
	}
	s.equality.mutex.Lock()
	index, err := s.getEqualityIndex(file)
	s.equality.mutex.Unlock()
	if err != nil {
		return err
	}
	// The keys are decoded, but not kept.
	keys := s.readDeleteFile(ctx, file, index.schema, index.fieldIDs)
	return pipeline.ForEach(keys, func(arrow.RecordBatch) bool { return true })
}

// predicateCheck verifies that every row satisfies a predicate.
type predicateCheck struct {
	predicate      *filter.Expr
	description    string
	firstViolation string
}

func (c *predicateCheck) observe(rows arrow.RecordBatch) error {
	if c.firstViolation != "" {
		return nil
	}
	passes, err := compileFilter(c.predicate)(rows)
	if row := slices.Index(passes, false); row >= 0 {
		term := c.predicate.Term
		value := batch.Literal(batch.Column(rows, term.FieldID), term.Type, row)
		formatted := scalar.Quote(scalar.Format(term.Type, value))
		c.firstViolation = fmt.Sprintf("column %q holds %s, %s", term.Name, formatted, c.description)
	}
	return err
}

func (c *predicateCheck) violation() string { return c.firstViolation }

func newMalformedCheck(term filter.Term, property string, err error) metadataCheck {
	violation := fmt.Sprintf("the %s of column %q is malformed: %v", property, term.Name, err)
	return &predicateCheck{firstViolation: violation}
}

func buildBoundChecks(term filter.Term, stats manifest.ColumnStats) (checks []metadataCheck) {
	add := func(op filter.Op, encoded []byte, name, side string) {
		bound, err := scalar.FromBytes(term.Type, encoded)
		if err != nil {
			checks = append(checks, newMalformedCheck(term, name, err))
			return
		}
		// Compare returns a constant expression for a missing or NaN bound.
		if predicate := filter.Compare(op, term, bound); predicate.Op == op {
			predicate.Null, predicate.NaN = true, true
			description := fmt.Sprintf("%s its %s %s", side, name, scalar.Quote(scalar.Format(term.Type, bound)))
			checks = append(checks, &predicateCheck{predicate: predicate, description: description})
		}
	}
	add(filter.GtEq, stats.Lower, "lower bound", "below")
	add(filter.LtEq, stats.Upper, "upper bound", "above")
	return checks
}

func (s *Scan) buildPartitionChecks(source filter.Term, file *manifest.File) (checks []metadataCheck) {
	spec := s.request.Metadata.SpecByID(file.SpecID)
	if spec == nil {
		return nil
	}
	for i, partitionField := range spec.Fields() {
		_, isVoid := partitionField.Transform.(iceberg.VoidTransform)
		if isVoid || partitionField.SourceID() != source.FieldID || i >= len(file.Partition) {
			continue
		}
		if transform.Check(partitionField.Transform, source.Type) != nil {
			continue
		}
		term := source
		term.Transform = partitionField.Transform
		value, err := scalar.FromBytes(partitionField.Transform.ResultType(term.Type), file.Partition[i])
		predicate := filter.IsNull(term)
		if err != nil {
			checks = append(checks, newMalformedCheck(term, "partition value", err))
			continue
		}
		if value != nil {
			predicate = filter.Compare(filter.In, term, value)
		}
		description := fmt.Sprintf("which lies outside the file's partition %q", partitionField.Name)
		checks = append(checks, &predicateCheck{predicate: predicate, description: description})
	}
	return checks
}

// countCheck verifies a column's value, null and NaN counts.
type countCheck struct {
	term     filter.Term
	recorded manifest.ColumnStats
	// exact is false inside structs, where writers disagree on whether a null struct counts.
	exact                           bool
	valueCount, nullCount, nanCount int64
}

func (c *countCheck) observe(rows arrow.RecordBatch) error {
	values := batch.Column(rows, c.term.FieldID)
	c.valueCount += int64(values.Len())
	c.nullCount += int64(values.NullN())
	floats, _ := column.Float64s(values)
	for row, value := range floats {
		if math.IsNaN(value) && values.IsValid(row) {
			c.nanCount++
		}
	}
	return nil
}

func (c *countCheck) violation() string {
	for _, count := range []struct {
		name             string
		actual, recorded int64
		exact            bool
	}{
		{"values", c.valueCount, c.recorded.ValueCount, c.exact},
		{"nulls", c.nullCount, c.recorded.NullCount, c.exact},
		{"NaNs", c.nanCount, c.recorded.NaNCount, true},
	} {
		mustEqual := count.exact && count.recorded != manifest.Unknown
		if count.recorded > count.actual || (mustEqual && count.recorded != count.actual) {
			return fmt.Sprintf("column %q has %d %s, and its manifest says %d",
				c.term.Name, count.actual, count.name, count.recorded)
		}
	}
	return ""
}

// sortOrderCheck verifies a DeclaredOrder.
type sortOrderCheck struct {
	DeclaredOrder
	firstKey, lastKey []byte
	unsorted          bool
}

func (c *sortOrderCheck) observe(rows arrow.RecordBatch) error {
	keys, err := c.Order.Keys(rows)
	if err != nil {
		return err
	}
	if c.firstKey == nil {
		c.firstKey = bytes.Clone(keys.Value(0))
	}
	c.unsorted = c.unsorted || !batch.IsAscending(c.lastKey, keys, keys.Len())
	c.lastKey = keys.Value(keys.Len() - 1)
	return nil
}

func (c *sortOrderCheck) violation() string {
	switch {
	case c.unsorted:
		return fmt.Sprintf("its rows do not follow its sort order (%s)", c.Order)
	case c.First != nil && (!bytes.Equal(c.First, c.firstKey) || !bytes.Equal(c.Last, c.lastKey)):
		return "the first and last key in its footer are not those of its rows"
	}
	return ""
}
