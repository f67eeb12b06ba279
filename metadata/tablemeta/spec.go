package tablemeta

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
	"github.com/restcatalog/restcatalog/metadata/internal/schemajson"
)

// unassignedFieldID is the id of a partition field that has not been assigned one.
const unassignedFieldID = 0

// MaxPartitionFields is the most fields of a spec whose manifests this server reads.
const MaxPartitionFields = 1024

func listSpecFields(spec *iceberg.PartitionSpec) []iceberg.PartitionField {
	var fields []iceberg.PartitionField
	for _, field := range spec.Fields() {
		fields = append(fields, field)
	}
	return fields
}

func isVoid(field iceberg.PartitionField) bool {
	return field.Transform.Equals(iceberg.VoidTransform{})
}

func hasSameValues(a, b iceberg.PartitionField) bool {
	return slices.Equal(a.SourceIDs, b.SourceIDs) && a.Transform.Equals(b.Transform)
}

func readPartitionFields(r *jsontree.Reader, tree jsontree.Object) []iceberg.PartitionField {
	var fields []iceberg.PartitionField
	for _, item := range r.Objects(tree, "fields") {
		field := iceberg.PartitionField{Name: r.String(item, "name")}
		if item["source-id"] == nil && item["source-ids"] != nil {
			field.SourceIDs = r.Ints(item, "source-ids")
		} else {
			field.SourceIDs = []int{r.Int(item, "source-id")}
		}
		if item["field-id"] != nil {
			field.FieldID = r.Int(item, "field-id")
		}
		var err error
		field.Transform, err = iceberg.ParseTransform(r.String(item, "transform"))
		if err != nil {
			r.Fail("partition field %q: %w", field.Name, err)
		}
		fields = append(fields, field)
	}
	return fields
}

func parseSpec(raw []byte) (part[*iceberg.PartitionSpec], error) {
	tree, err := jsontree.Decode[jsontree.Object](raw)
	r := &jsontree.Reader{Err: err}
	id, fields := r.Int(tree, "spec-id"), readPartitionFields(r, tree)
	if r.Err != nil {
		return part[*iceberg.PartitionSpec]{}, r.Err
	}
	if slices.ContainsFunc(fields, func(f iceberg.PartitionField) bool { return f.FieldID == unassignedFieldID }) {
		// Old version 1 writers numbered the fields by position.
		for i := range fields {
			fields[i].FieldID = iceberg.PartitionDataIDStart + i
		}
		return buildSpecPart(id, fields, tree), nil
	}
	spec := iceberg.NewPartitionSpecID(id, fields...)
	return part[*iceberg.PartitionSpec]{id, &spec, raw}, nil
}

// buildSpecPart writes a spec's ids and transforms into the tree that its fields were read from.
func buildSpecPart(id int, fields []iceberg.PartitionField, tree jsontree.Object) part[*iceberg.PartitionSpec] {
	tree["spec-id"] = id
	for i, item := range new(jsontree.Reader).Objects(tree, "fields") {
		item["field-id"], item["transform"] = fields[i].FieldID, fields[i].Transform.String()
		if len(fields[i].SourceIDs) == 1 {
			item["source-id"] = fields[i].SourceID()
			delete(item, "source-ids")
		}
	}
	spec := iceberg.NewPartitionSpecID(id, fields...)
	return part[*iceberg.PartitionSpec]{id, &spec, jsontree.Encode(tree)}
}

func (b *builder) addSpec(u *Update) error {
	if u.Spec == nil {
		return newMissingFieldError("spec")
	}
	schema := b.getBindingSchema()
	if schema == nil {
		return errNoSchema
	}
	tree, err := jsontree.Decode[jsontree.Object](u.Spec)
	r := &jsontree.Reader{Err: err}
	fields := readPartitionFields(r, tree)
	if r.Err != nil {
		return r.Err
	}
	for _, existing := range b.specs {
		if slices.EqualFunc(fields, listSpecFields(existing.value), func(a, b iceberg.PartitionField) bool {
			return a.Name == b.Name && hasSameValues(a, b)
		}) {
			b.lastSpecID = &existing.id
			return nil
		}
	}
	if err := checkSpec(fields, schemajson.ByID(schema)); err != nil {
		return err
	}
	if err := b.numberPartitionFields(fields); err != nil {
		return err
	}
	id := nextID(b.specs, 0)
	b.specs, b.lastSpecID = appendToCopy(b.specs, buildSpecPart(id, fields, tree)), &id
	b.changed, b.layoutChanged = true, true
	return nil
}

// numberPartitionFields gives ids to the fields that lack them, and checks that each id keeps its meaning.
func (b *builder) numberPartitionFields(fields []iceberg.PartitionField) error {
	var earlier []iceberg.PartitionField
	for _, spec := range b.specs {
		earlier = append(earlier, listSpecFields(spec.value)...)
	}
	for _, field := range fields {
		b.LastPartitionID = max(b.LastPartitionID, field.FieldID)
	}
	for i := range fields {
		field := &fields[i]
		if field.FieldID == unassignedFieldID {
			switch same := slices.IndexFunc(earlier, func(f iceberg.PartitionField) bool {
				return hasSameValues(f, *field)
			}); {
			case b.FormatVersion == 1:
				field.FieldID = iceberg.PartitionDataIDStart + i
			case same >= 0:
				field.FieldID = earlier[same].FieldID
			default:
				field.FieldID = b.LastPartitionID + 1
			}
			b.LastPartitionID = max(b.LastPartitionID, field.FieldID)
		}
		if b.FormatVersion == 1 && field.FieldID != iceberg.PartitionDataIDStart+i {
			return errors.New("in format version 1, partition field ids must count up from 1000")
		}
		if field.FieldID < 0 || slices.ContainsFunc(fields[:i], func(f iceberg.PartitionField) bool {
			return f.FieldID == field.FieldID
		}) {
			return fmt.Errorf("partition field id %d is negative or used twice", field.FieldID)
		}
		for _, old := range earlier {
			if old.FieldID == field.FieldID && !hasSameValues(old, *field) && !isVoid(old) && !isVoid(*field) {
				return fmt.Errorf("partition field id %d already means %s of column %d",
					old.FieldID, old.Transform, old.SourceID())
			}
		}
	}
	return nil
}

// checkSpec rejects fields that cannot partition rows with these columns.
func checkSpec(fields []iceberg.PartitionField, columns map[int]schemajson.Column) error {
	if len(fields) > MaxPartitionFields {
		return fmt.Errorf("the partition spec has %d fields, and the limit is %d", len(fields), MaxPartitionFields)
	}
	for i, field := range fields {
		source, found := columns[field.SourceID()]
		_, unknown := field.Transform.(iceberg.UnknownTransform)
		_, isNested := source.Type.(iceberg.NestedType)
		var reason string
		switch earlier := fields[:i]; {
		case field.Name == "":
			reason = "a name cannot be empty"
		case slices.ContainsFunc(earlier, func(f iceberg.PartitionField) bool { return f.Name == field.Name }):
			reason = "the name is used twice"
		case unknown || len(field.SourceIDs) != 1:
			reason = fmt.Sprintf("unknown transform %q", field.Transform)
		case isVoid(field) && isNested:
			reason = fmt.Sprintf("its source %q is a %s, which a manifest cannot store",
				source.Path, source.Type.Type())
		case isVoid(field):
		case slices.ContainsFunc(earlier, func(f iceberg.PartitionField) bool { return hasSameValues(f, field) }):
			reason = "it repeats another field"
		case !found:
			reason = fmt.Sprintf("its source column %d is not in the current schema", field.SourceID())
		case source.Repeated:
			reason = fmt.Sprintf("its source %q is inside a list or map", source.Path)
		case !field.Transform.CanTransform(source.Type):
			reason = fmt.Sprintf("%s does not apply to %q of type %s", field.Transform, source.Path, source.Type)
		}
		if reason != "" {
			return fmt.Errorf("partition field %q: %s", field.Name, reason)
		}
	}
	return nil
}

// checkPartitionNames also checks old specs, since Java clients bind all of them to the current schema.
func (b *builder) checkPartitionNames() error {
	for _, spec := range b.specs {
		for _, field := range spec.value.Fields() {
			if column, exists := b.CurrentSchema().FindFieldByName(field.Name); exists &&
				column.ID != field.SourceID() && !isVoid(field) {
				return fmt.Errorf("partition field %q of spec %d has the name of a column that is not its source",
					field.Name, spec.id)
			}
		}
	}
	return nil
}

func (b *builder) setDefaultSpec(u *Update) error {
	return setCurrentID(b, &b.DefaultSpecID, u.SpecID, b.lastSpecID, b.specs, "spec-id")
}

func (b *builder) removeSpecs(u *Update) error {
	return removeParts(b, &b.specs, u.SpecIDs, b.DefaultSpecID, "spec-ids")
}
