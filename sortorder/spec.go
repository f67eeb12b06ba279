package sortorder

import (
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// ParseSpec reads a new table's partition spec, such as "day(ts), bucket(16, id)".
// The text is that of an order with no directions and no expressions.
func ParseSpec(text string, schema *iceberg.Schema) (iceberg.PartitionSpec, error) {
	spec, err := parseSpec(text, schema)
	if err != nil {
		return spec, fault.New(fault.Invalid, "partition spec: %w", err)
	}
	return spec, nil
}

func parseSpec(text string, schema *iceberg.Schema) (spec iceberg.PartitionSpec, err error) {
	keys, err := parseKeys(text)
	if err != nil {
		return spec, err
	}
	if slices.ContainsFunc(keys, func(key keyNode) bool { return key.direction != "" || key.nullOrder != "" }) {
		return spec, fault.New(fault.Invalid, "a partition has no direction or null order")
	}
	order, err := buildOrder(keys, schema)
	if err != nil {
		return spec, err
	}
	fields := order.Fields()
	options := []iceberg.PartitionOption{iceberg.WithSpecID(0)}
	for i, field := range fields {
		if field.Expression != nil {
			return spec, fault.New(fault.Invalid,
				"%s can sort but not partition; "+
					"Iceberg partitions by a column, bucket, truncate, year, month, day or hour", field.Text(schema))
		}
		for _, earlier := range fields[:i] {
			bothTemporal := rankTimeUnit(earlier.Transform) > 0 && rankTimeUnit(field.Transform) > 0
			if earlier.Equal(field) || (earlier.SourceID == field.SourceID && bothTemporal) {
				return spec, fault.New(fault.Invalid, "%s is redundant with %s", field.Text(schema),
					earlier.Text(schema))
			}
		}
		name, err := generatePartitionName(field, schema)
		if err != nil {
			return spec, err
		}
		fieldID := new(iceberg.PartitionDataIDStart + i)
		option := iceberg.AddPartitionFieldBySourceID(field.SourceID, name, field.Transform, schema, fieldID)
		options = append(options, option)
	}
	return iceberg.NewPartitionSpecOpts(options...)
}

// generatePartitionName uses Iceberg's default name, with underscores appended while it collides with another column.
func generatePartitionName(field Field, schema *iceberg.Schema) (string, error) {
	name, err := iceberg.GeneratePartitionFieldName(schema,
		iceberg.PartitionField{SourceIDs: field.SourceIDs(), Transform: field.Transform})
	for err == nil {
		if other, taken := schema.FindFieldByName(name); !taken || other.ID == field.SourceID {
			break
		}
		name += "_"
	}
	return name, err
}

// SameSpec reports whether two specs are equivalent, ignoring names and ids.
func SameSpec(a, b iceberg.PartitionSpec) bool { return specToOrder(a).SameOrder(specToOrder(b)) }

// SpecText returns the text that ParseSpec reads.
func SpecText(spec iceberg.PartitionSpec, schema *iceberg.Schema) string {
	return specToOrder(spec).BindUnchecked(schema).String()
}

// specToOrder omits void fields, which represent dropped fields in version 1 tables.
func specToOrder(spec iceberg.PartitionSpec) (keys Unbound) {
	for _, field := range spec.Fields() {
		if field.Transform != (iceberg.VoidTransform{}) {
			keys.Fields = append(keys.Fields,
				Field{
					SourceID:  field.SourceID(),
					Transform: field.Transform,
					Direction: Ascending,
					NullOrder: NullsFirst,
				})
		}
	}
	return keys
}
