package writer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/sortorder"
	"github.com/restcatalog/restcatalog/writer/decode"
)

// destination is the table that rows are written to.
type destination struct {
	table *metadata.Table
	// isStaged is true if the table is created by the commit of the rows.
	isStaged bool
	// planned is the table with any new columns.
	planned *tablemeta.Metadata
	// scaled, if set, is the table's z-order with the scaling sampled from these rows.
	scaledOrder *sortorder.Order
	// spec, if set, partitions the rows in place of the table's default spec.
	spec *iceberg.PartitionSpec
}

func (d *destination) getSpec() *iceberg.PartitionSpec {
	return cmp.Or(d.spec, d.planned.DefaultSpec())
}

func (d *destination) hasSchemaChange() bool { return d.planned != d.table.Metadata }

func buildSchemaUpdates(schema *iceberg.Schema) []tablemeta.Update {
	return []tablemeta.Update{tablemeta.AddSchema(schema), tablemeta.SetCurrentSchema(tablemeta.LastAdded)}
}

// isCompatibleWith reports whether files written for the destination can be committed to the current version.
func (d *destination) isCompatibleWith(current *metadata.Table) bool {
	planned := d.table.Metadata
	if current.Metadata == planned {
		return true
	}
	return current.CurrentSchemaID == planned.CurrentSchemaID &&
		current.LastColumnID == planned.LastColumnID &&
		current.Location == planned.Location &&
		current.CurrentSchema().Equals(planned.CurrentSchema()) &&
		current.DefaultSpec().Equals(*planned.DefaultSpec())
}

func (in *insert) resolveDestination(ctx context.Context) (*destination, error) {
	table, err := in.config.Catalog.LoadTable(ctx, in.Table)
	if kind := fault.KindOf(err); kind == fault.NoSuchTable || kind == fault.NoSuchNamespace {
		if in.Create {
			return in.stageTable(ctx)
		}
		return nil, fmt.Errorf("%w; add create=true to make it from these rows", err)
	}
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(snapshot.CheckWritable(table.Metadata), table.CheckMetadataSizeForInsert()); err != nil {
		return nil, err
	}
	target := &destination{table: table, planned: table.Metadata}
	if in.Evolve {
		schema, err := in.inferSchema(ctx, table.CurrentSchema(), table.LastColumnID)
		if err != nil {
			return nil, err
		}
		if schema.HighestFieldID() > table.LastColumnID {
			target.planned, err = tablemeta.Apply(table.Metadata, "", buildSchemaUpdates(schema), time.Now())
			if err != nil {
				return nil, err
			}
		}
	}
	return target, in.checkLayout(target.planned)
}

func (in *insert) inferSchema(
	ctx context.Context, existing *iceberg.Schema, lastID int,
) (schema *iceberg.Schema, err error) {
	err = in.withDecodeMemory(ctx, func(limits decode.Limits) error {
		schema, err = in.Upload.InferSchema(ctx, existing, lastID, limits)
		return err
	})
	return schema, err
}

// stageTable describes a new table for the upload.
func (in *insert) stageTable(ctx context.Context) (*destination, error) {
	schema, err := in.inferSchema(ctx, nil, 0)
	if err != nil {
		return nil, err
	}
	definition := tablemeta.Definition{Schema: schema, Properties: map[string]string{}}
	if in.Sort != nil {
		order, err := sortorder.Parse(*in.Sort, schema)
		if err != nil {
			return nil, err
		}
		definition.Order = order.Standard().Fields
		maps.Copy(definition.Properties, order.Properties())
	}
	if in.Partition != nil {
		spec, err := sortorder.ParseSpec(*in.Partition, schema)
		if err != nil {
			return nil, err
		}
		definition.Spec = &spec
	}
	if in.FormatVersion != 0 {
		definition.Properties[tablemeta.PropFormatVersion] = strconv.Itoa(in.FormatVersion)
	} else if hasNanoseconds(new(schema.AsStruct())) {
		definition.Properties[tablemeta.PropFormatVersion] = "3"
	}
	table, err := in.config.Catalog.StageTable(ctx, in.Table, definition)
	if err != nil {
		return nil, err
	}
	return &destination{table: table, isStaged: true, planned: table.Metadata}, nil
}

func hasNanoseconds(typ iceberg.Type) bool {
	if nested, ok := typ.(iceberg.NestedType); ok {
		for _, field := range nested.Fields() {
			if hasNanoseconds(field.Type) {
				return true
			}
		}
		return false
	}
	return typ == iceberg.PrimitiveTypes.TimestampNs || typ == iceberg.PrimitiveTypes.TimestampTzNs
}

// checkLayout rejects a request whose format version, sort order or partition spec differs from the table's.
func (in *insert) checkLayout(table *tablemeta.Metadata) error {
	if in.FormatVersion != 0 && in.FormatVersion != table.FormatVersion {
		return fault.New(fault.Conflict, "%s has format version %d, not %d; leave out format-version=",
			in.Table, table.FormatVersion, in.FormatVersion)
	}
	if in.Sort != nil {
		requested, err := sortorder.Parse(*in.Sort, table.CurrentSchema())
		if err != nil {
			return err
		}
		order, err := table.Order()
		if err != nil {
			return err
		}
		if !requested.SameOrder(order) {
			return fault.New(fault.Conflict,
				"the sort order of %s is %q, not %q; leave out sort=, or change the order with PUT …/sort-order",
				in.Table, order, requested)
		}
	}
	if in.Partition != nil {
		requested, err := sortorder.ParseSpec(*in.Partition, table.CurrentSchema())
		if err != nil {
			return err
		}
		if !sortorder.SameSpec(requested, *table.DefaultSpec()) {
			return fault.New(fault.Conflict, "%s is not partitioned by %q, but by %q; leave out partition=",
				in.Table, *in.Partition, sortorder.SpecText(*table.DefaultSpec(), table.CurrentSchema()))
		}
	}
	return nil
}
