package decode

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/csv"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// csvDecoder decodes the rows of a CSV body.
type csvDecoder struct {
	upload *Upload
	layout *csv.Layout
	format textvalue.Format
}

func openCSV(u *Upload, existing *iceberg.Schema) (*csvDecoder, error) {
	// Detect the layout once: a schema inferred from one header row must not cause another row to be selected.
	if u.layout == nil {
		layout, err := csv.DetectLayout(u.body, u.options.CSV, existing, MaxRowBytes)
		if err != nil {
			return nil, err
		}
		u.layout, u.body = layout, newStoredBody(u.body, layout.DataEnd)
	}
	format := u.options.newValueFormat()
	format.Strict = false
	format.DecimalSeparator = u.options.Decimal
	format.PointMayGroup = u.layout.Delimiter == ';'
	return &csvDecoder{upload: u, layout: u.layout, format: format}, nil
}

func (d *csvDecoder) splitChunks() iter.Seq2[chunk, error] {
	return d.upload.splitChunks(d.layout.DataStart, d.layout.FindChunkEnd)
}

func (d *csvDecoder) profileColumns(ctx context.Context, root *columnProfile, limits Limits) error {
	columns, scratch := make([]*columnProfile, len(d.layout.Header)), root.cloneEmpty()
	for i, name := range d.layout.Header {
		column, err := scratch.ensureChild(cmp.Or(name, csv.PositionalName(i)))
		if err != nil {
			return d.upload.body.AddLineNumber(d.layout.HeaderOffset, err)
		}
		columns[i] = column
	}
	profileChunk := func(c chunk, emit func([]textvalue.TypeStats) bool) error {
		reader := d.layout.NewReader(c.data)
		stats, err := d.profileRows(reader, columns)
		if err != nil {
			return d.upload.body.AddLineNumber(c.offset+reader.RowOffset(), err)
		}
		emit(stats)
		return nil
	}
	total, hasRows := make([]textvalue.TypeStats, len(columns)), false
	for stats, err := range processChunks(ctx, d.upload, d.splitChunks(), limits, profileChunk) {
		if err != nil {
			return err
		}
		for i := range stats {
			total[i].Merge(stats[i])
			hasRows = true
		}
	}
	if !hasRows && root.existing == nil && len(root.shared.types) < len(columns) {
		return fault.New(fault.Invalid, "the CSV has a header but no rows to infer types from; "+
			"add rows, or give every type with types=")
	}
	for i, column := range columns {
		if d.layout.Header[i] != "" || total[i].Kinds != 0 {
			child, _ := root.ensureChild(column.name) // cannot fail: scratch accepted the same name
			child.Merge(total[i])
		}
	}
	root.resolveFormats(d.format, d.layout.Delimiter == ',')
	return nil
}

// profileRows returns the type statistics of each column, or nil if reader has no rows.
func (d *csvDecoder) profileRows(reader *csv.Reader, columns []*columnProfile) (stats []textvalue.TypeStats, _ error) {
	format := d.format
	// A column is removed from undecided once no further value can change its type.
	var undecided []int
	for i, column := range columns {
		if !column.isText() {
			undecided = append(undecided, i)
		}
	}
	for {
		more, err := reader.Next()
		if err != nil || !more {
			return stats, err
		}
		if stats == nil {
			stats = make([]textvalue.TypeStats, len(columns))
		}
		if reader.IsRepeatedHeader() {
			continue
		}
		for position, i := range slices.Backward(undecided) {
			if reader.IsNull(i) {
				continue
			}
			stats[i].AddCell(reader.Cell(i), &format)
			if stats[i].Kinds&textvalue.KindText != 0 && columns[i].fixedType() == nil {
				undecided = slices.Delete(undecided, position, position+1)
			}
		}
	}
}

// csvBinding maps CSV cells to table columns.
type csvBinding struct {
	sources    []int // cell index for each table column; -1 uses the default
	boundCount int
	unnamed    []int // indexes of cells with no column, which must be empty
	// hasNonString is true if a bound column is not a string, so a row equal to the header cannot be data.
	hasNonString bool
}

func (d *csvDecoder) bindColumns(builder *batchBuilder) (*csvBinding, error) {
	names, binding := slices.Clone(d.layout.Header), &csvBinding{}
	for i, name := range names {
		if name == "" && findField(builder.fields, csv.PositionalName(i)) >= 0 {
			names[i] = csv.PositionalName(i)
		} else if name == "" {
			binding.unnamed = append(binding.unnamed, i)
		}
	}
	var err error
	binding.sources, err = builder.bindNames(names)
	if err != nil {
		return nil, d.upload.body.AddLineNumber(d.layout.HeaderOffset, err)
	}
	for i, source := range binding.sources {
		if source >= 0 {
			binding.boundCount++
			binding.hasNonString = binding.hasNonString || !builder.columns[i].isString
		}
	}
	return binding, nil
}

// applyNumberFormat enables localized number formats for the bound columns. Defaults and JSON inside a cell remain
// strict, so 1.500 there always means 1.5.
func (d *csvDecoder) applyNumberFormat(builder *batchBuilder, binding *csvBinding) *batchBuilder {
	for i, source := range binding.sources {
		if source < 0 {
			continue
		}
		format := &builder.columns[i].format
		format.Strict = false
		format.DecimalSeparator = cmp.Or(d.format.DecimalSeparator, format.DecimalSeparator)
		format.PointMayGroup = d.format.PointMayGroup
	}
	return builder
}

func (d *csvDecoder) openStreams(ctx context.Context, into *target, limits Limits) ([]batch.Stream, error) {
	first := into.newBuilder()
	binding, err := d.bindColumns(first)
	if err != nil {
		return nil, err
	}
	builders := &builderPool{newBuilder: func() *batchBuilder {
		return d.applyNumberFormat(into.newBuilder(), binding)
	}}
	builders.put(d.applyNumberFormat(first, binding))
	decodeChunk := func(c chunk, emit func(arrow.RecordBatch) bool) error {
		reader := d.layout.NewReader(c.data)
		appendRow := func(builder *batchBuilder) (bool, error) { return binding.appendRow(reader, builder) }
		if err := builders.buildBatches(limits, emit, appendRow); err != nil {
			return d.upload.body.AddLineNumber(c.offset+reader.RowOffset(), err)
		}
		return nil
	}
	return []batch.Stream{processChunks(ctx, d.upload, d.splitChunks(), limits, decodeChunk)}, nil
}

// appendRow appends the next row of reader to builder, and reports whether there was one.
func (b *csvBinding) appendRow(reader *csv.Reader, builder *batchBuilder) (bool, error) {
	more, err := reader.Next()
	if err != nil || !more {
		return false, err
	}
	if b.hasNonString && reader.IsRepeatedHeader() {
		return true, nil
	}
	for i, source := range b.sources {
		switch {
		case source < 0:
		case reader.IsNull(source):
			err = builder.columns[i].appendNull()
		default:
			err = builder.columns[i].appendText(reader.Cell(source))
		}
		if err != nil {
			return false, err
		}
	}
	for _, source := range b.unnamed {
		text := bytes.TrimSpace(reader.Cell(source))
		if !textvalue.IsNullMarker(text) && !reader.IsNull(source) {
			return false, fmt.Errorf("%s is in cell %d, which has no name in the header",
				scalar.Quote(string(text)), source+1)
		}
	}
	return true, builder.endRow(b.boundCount)
}
