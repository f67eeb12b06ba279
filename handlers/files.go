package handlers

import (
	"net/http"

	"github.com/apache/iceberg-go"
	"github.com/go-faster/jx"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/syntax"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/reader"
)

const listingChunkBytes = 128 << 10

func (s *Server) listFiles(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "columns", "where", "snapshot-id", "ref", "as-of", "row-groups")
	request := reader.FilesRequest{Selection: parseSelection(q), RowGroups: q.Bool("row-groups", false)}
	if q.Has("columns") {
		request.Columns = syntax.SplitNames(q.Get("columns"))
	}
	if err := q.Err(); err != nil {
		return err
	}
	listing, err := s.services.Reader.ListFiles(r.Context(), parseTable(r), request)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	e := &listingEncoder{listing: listing, partitionTypes: map[int][]iceberg.Type{}}
	e.ObjStart()
	e.FieldStart("snapshot-id")
	writeOptionalInt(&e.Encoder, listing.SnapshotID)
	e.FieldStart("files")
	e.ArrStart()
	for file, err := range listing.Files {
		if err != nil {
			return err
		}
		e.writeFile(&file)
		if len(e.Bytes()) >= listingChunkBytes {
			if _, err := w.Write(e.Bytes()); err != nil {
				return err
			}
			e.SetBytes(e.Bytes()[:0])
		}
	}
	e.ArrEnd()
	e.ObjEnd()
	_, err = w.Write(append(e.Bytes(), '\n'))
	return err
}

type listingEncoder struct {
	jx.Encoder
	listing        *reader.Listing
	partitionTypes map[int][]iceberg.Type
	scratch        []byte
}

func writeOptionalInt[T int | int64](e *jx.Encoder, value *T) {
	if value == nil {
		e.Null()
	} else {
		e.Int64(int64(*value))
	}
}

func (e *listingEncoder) writeInt(name string, value int64) {
	e.FieldStart(name)
	e.Int64(value)
}

func (e *listingEncoder) writeValue(name string, t iceberg.Type, value iceberg.Literal) {
	e.FieldStart(name)
	e.scratch = scalar.AppendJSON(e.scratch[:0], t, value)
	e.Raw(e.scratch)
}

func (e *listingEncoder) writeString(name, text string) {
	e.writeValue(name, iceberg.PrimitiveTypes.String, iceberg.StringLiteral(text))
}

func (e *listingEncoder) writeFile(f *reader.ListedFile) {
	e.ObjStart()
	e.writeString("path", f.Path)
	e.writeInt("rows", f.RecordCount)
	e.writeInt("bytes", f.FileSizeBytes)
	e.writeInt("spec-id", int64(f.SpecID))
	e.writePartition(&f.File)
	e.FieldStart("sort-order-id")
	writeOptionalInt(&e.Encoder, f.SortOrderID)
	e.writeBounds(func(i int) (lower, upper iceberg.Literal) {
		term := &e.listing.Columns[i]
		stats := f.Column(term.FieldID)
		return decodeStoredValue(term.Type, stats.Lower), decodeStoredValue(term.Type, stats.Upper)
	})
	if f.Problem != nil {
		e.writeString("problem", f.Problem.Error())
	}
	if f.RowGroups != nil {
		e.FieldStart("row-groups")
		e.ArrStart()
		for _, group := range f.RowGroups {
			e.ObjStart()
			e.writeInt("rows", group.RowCount)
			e.writeInt("bytes", group.CompressedBytes)
			e.writeBounds(func(i int) (lower, upper iceberg.Literal) {
				return group.Columns[i].Lower, group.Columns[i].Upper
			})
			e.ObjEnd()
		}
		e.ArrEnd()
	}
	e.ObjEnd()
}

// decodeStoredValue returns nil for bytes that are invalid for the type, which planning also treats as unknown.
func decodeStoredValue(t iceberg.Type, stored []byte) iceberg.Literal {
	value, err := scalar.FromBytes(t, stored)
	if err != nil {
		return nil
	}
	return value
}

func (e *listingEncoder) writePartition(f *manifest.File) {
	table := e.listing.Table
	types, known := e.partitionTypes[f.SpecID]
	if !known {
		types = manifest.StoredPartitionTypes(table.Metadata, f.SpecID)
		e.partitionTypes[f.SpecID] = types
	}
	e.FieldStart("partition")
	e.ObjStart()
	for i, t := range types {
		e.writeValue(table.SpecByID(f.SpecID).Field(i).Name, t, decodeStoredValue(t, f.Partition[i]))
	}
	e.ObjEnd()
}

func (e *listingEncoder) writeBounds(getBounds func(column int) (lower, upper iceberg.Literal)) {
	e.FieldStart("bounds")
	e.ObjStart()
	for i, term := range e.listing.Columns {
		if lower, upper := getBounds(i); lower != nil || upper != nil {
			e.FieldStart(term.Name)
			e.ObjStart()
			e.writeValue("lower", term.Type, lower)
			e.writeValue("upper", term.Type, upper)
			e.ObjEnd()
		}
	}
	e.ObjEnd()
}
