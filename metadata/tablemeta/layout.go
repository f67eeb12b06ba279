package tablemeta

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
	"github.com/restcatalog/restcatalog/metadata/internal/schemajson"
	"github.com/restcatalog/restcatalog/sortorder"
)

var errNoSchema = errors.New("the table has no current schema")

// getBindingSchema returns the schema that a new spec or order refers to. DuckDB
// creates a table by adding both before it makes its schema the current one.
func (b *builder) getBindingSchema() *iceberg.Schema {
	if b.CurrentSchema() == nil && b.lastSchemaID != nil {
		return b.SchemaByID(*b.lastSchemaID)
	}
	return b.CurrentSchema()
}

func nextID[T any](parts []part[T], first int) int {
	for _, p := range parts {
		first = max(first, p.id+1)
	}
	return first
}

// setCurrentID sets the id of the current schema, default spec or default sort order.
func setCurrentID[T any](b *builder, current, requested, lastAdded *int, parts []part[T], key string) error {
	if requested == nil {
		return newMissingFieldError(key)
	}
	if *requested == LastAdded {
		requested = lastAdded
		if requested == nil {
			return fmt.Errorf("%s -1 means the last one added, but this request added none", key)
		}
	}
	if findPartIndex(parts, *requested) < 0 {
		return fmt.Errorf("the table has no %s %d", key, *requested)
	}
	if *current != *requested {
		*current, b.changed, b.layoutChanged = *requested, true, true
	}
	return nil
}

func removeParts[T any](b *builder, parts *[]part[T], ids []int, current int, key string) error {
	if ids == nil {
		return newMissingFieldError(key)
	}
	if slices.Contains(ids, current) {
		return fmt.Errorf("cannot remove %d, which is the table's current or default id", current)
	}
	*parts = removeFromCopy(b, *parts, func(p part[T]) bool { return slices.Contains(ids, p.id) })
	b.layoutChanged = true
	return nil
}

func (b *builder) addSchema(u *Update) error {
	if u.Schema == nil {
		return newMissingFieldError("schema")
	}
	tree, err := jsontree.Decode[jsontree.Object](u.Schema)
	if err != nil {
		return err
	}
	schema, err := schemajson.ParseAndValidate(tree, b.FormatVersion)
	if err != nil {
		return err
	}
	maxFieldID := schema.HighestFieldID()
	if u.LastColumnID != nil {
		maxFieldID = max(maxFieldID, min(*u.LastColumnID, schemajson.MaxFieldID))
	}
	if maxFieldID > b.LastColumnID {
		b.LastColumnID, b.changed = maxFieldID, true
	}
	for _, existing := range b.schemas {
		if schemajson.Equal(existing.value, schema) {
			b.lastSchemaID = &existing.id
			return nil
		}
	}
	schema.ID = nextID(b.schemas, 0)
	if b.base != nil { // reusing an id that this request removed would hide the schema change
		schema.ID = nextID(b.base.schemas, schema.ID)
	}
	tree["schema-id"] = schema.ID
	b.schemas = appendToCopy(b.schemas, part[*iceberg.Schema]{schema.ID, schema, jsontree.Encode(tree)})
	b.lastSchemaID, b.changed = &schema.ID, true
	return nil
}

func (b *builder) setCurrentSchema(u *Update) error {
	previous := b.CurrentSchema()
	if err := setCurrentID(b, &b.CurrentSchemaID, u.SchemaID, b.lastSchemaID, b.schemas, "schema-id"); err != nil {
		return err
	}
	b.updateNameMapping(previous)
	return nil
}

func (b *builder) removeSchemas(u *Update) error {
	return removeParts(b, &b.schemas, u.SchemaIDs, b.CurrentSchemaID, "schema-ids")
}

// SortOrderIDFor returns the id that AddSortOrder would give these fields.
func (m *state) SortOrderIDFor(fields []sortorder.Field) int {
	if len(fields) == 0 {
		return sortorder.UnsortedID
	}
	for _, existing := range m.orders {
		if existing.value.SameOrder(sortorder.Unbound{Fields: fields}) {
			return existing.id
		}
	}
	return nextID(m.orders, sortorder.InitialID)
}

func (b *builder) addSortOrder(u *Update) error {
	if u.SortOrder == nil {
		return newMissingFieldError("sort-order")
	}
	schema := b.getBindingSchema()
	if schema == nil {
		return errNoSchema
	}
	tree, err := jsontree.Decode[jsontree.Object](u.SortOrder)
	r := jsontree.Reader{Err: err}
	items := r.Objects(tree, "fields")
	for _, item := range items {
		r.Int(item, "source-id")
		for _, key := range []string{"transform", "direction", "null-order"} {
			r.String(item, key)
		}
	}
	if r.Err != nil {
		return r.Err
	}
	order, err := parseOrder(jsontree.Encode(tree))
	if err != nil {
		return err
	}
	if order.value.HasExpressions() {
		return errors.New("a standard sort order cannot hold expressions")
	}
	id := b.SortOrderIDFor(order.value.Fields)
	b.lastOrderID = &id
	if findPartIndex(b.orders, id) >= 0 {
		return nil
	}
	if err := order.value.CheckCompatibility(schema); err != nil {
		return err
	}
	tree["order-id"] = id
	for i, item := range items {
		item["transform"] = order.value.Fields[i].Transform.String()
	}
	order.id, order.value.ID, order.raw = id, id, jsontree.Encode(tree)
	b.orders, b.changed = appendToCopy(b.orders, order), true
	return nil
}

func (b *builder) setDefaultSortOrder(u *Update) error {
	if u.SortOrderID != nil && *u.SortOrderID == sortorder.UnsortedID &&
		findPartIndex(b.orders, sortorder.UnsortedID) < 0 {
		b.orders, b.changed = appendToCopy(b.orders, unsortedOrder), true
	}
	// Selecting a default order also clears the expressions that extended the previous one.
	b.removeProperty(sortorder.CurrentProperty)
	return setCurrentID(b, &b.DefaultSortOrderID, u.SortOrderID, b.lastOrderID, b.orders, "sort-order-id")
}

// checkOrder lets a registered table keep a sort order that this server cannot evaluate, but rejects a commit that
// introduces one.
func (b *builder) checkOrder(next *Metadata) error {
	_, err := next.Order()
	if err == nil {
		return nil
	}
	if b.base != nil && b.DefaultSortOrderID == b.base.DefaultSortOrderID {
		if _, before := b.base.Order(); before != nil {
			return nil
		}
	}
	return fmt.Errorf("the table's sort order would no longer apply: %w", err)
}

func (b *builder) checkLayout() error {
	columns := schemajson.ByID(b.CurrentSchema())
	// As in checkOrder, a spec that was already unsupported does not block other changes.
	wasUsable := b.base == nil || b.DefaultSpecID != b.base.DefaultSpecID ||
		checkSpec(listSpecFields(b.base.DefaultSpec()), schemajson.ByID(b.base.CurrentSchema())) == nil
	if err := checkSpec(listSpecFields(b.DefaultSpec()), columns); err != nil && wasUsable {
		return err
	}
	if err := b.checkPartitionNames(); err != nil || b.base == nil {
		return err
	}
	for _, snapshot := range b.Snapshots {
		if id := snapshot.SchemaID; id != nil && b.SchemaByID(*id) == nil && b.base.SchemaByID(*id) != nil {
			return fmt.Errorf("cannot remove schema %d, which snapshot %d uses", *id, snapshot.ID)
		}
	}
	if b.CurrentSchemaID == b.base.CurrentSchemaID || b.replaced || len(b.base.Refs) == 0 {
		return nil
	}
	return b.checkEvolution()
}

// checkEvolution rejects a current schema under which the table's existing files could not be read.
func (b *builder) checkEvolution() error {
	before := schemajson.ByID(b.base.CurrentSchema())
	for column := range schemajson.Columns(b.CurrentSchema()) {
		old, existed := before[column.ID]
		if existed && old.ParentID != column.ParentID {
			return fmt.Errorf("column %q (id %d) cannot move into or out of a nested type", column.Path, column.ID)
		}
		if !existed {
			old.NestedField, existed = b.base.FieldByID(column.ID)
		}
		if existed && !b.isValidPromotion(old.Type, column) {
			return fmt.Errorf("column %q cannot change type from %s to %s",
				column.Path, old.Type.Type(), column.Type.Type())
		}
	}
	return nil
}

func (b *builder) isValidPromotion(from iceberg.Type, to schemajson.Column) bool {
	types := iceberg.PrimitiveTypes
	switch from := from.(type) {
	case iceberg.NestedType:
		return from.Type() == to.Type.Type()
	case iceberg.UnknownType:
		return true
	case iceberg.Int32Type:
		return to.Type.Equals(from) || to.Type.Equals(types.Int64)
	case iceberg.Float32Type:
		return to.Type.Equals(from) || to.Type.Equals(types.Float64)
	case iceberg.DecimalType:
		wider, ok := to.Type.(iceberg.DecimalType)
		return ok && wider.Scale() == from.Scale() && wider.Precision() >= from.Precision()
	case iceberg.DateType:
		toTimestamp := to.Type.Equals(types.Timestamp) || to.Type.Equals(types.TimestampNs)
		return to.Type.Equals(from) || (toTimestamp && b.FormatVersion >= 3 && !b.partitionsByValue(to.ID))
	}
	return to.Type.Equals(from)
}

// partitionsByValue reports whether a date column's partition values would differ if it were a timestamp.
func (b *builder) partitionsByValue(id int) bool {
	for _, spec := range b.specs {
		for _, field := range spec.value.Fields() {
			switch field.Transform.(type) {
			case iceberg.IdentityTransform, iceberg.BucketTransform:
				if field.SourceID() == id {
					return true
				}
			}
		}
	}
	return false
}
