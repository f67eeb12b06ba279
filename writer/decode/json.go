package decode

import (
	"bytes"
	"context"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/writer/decode/json"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// jsonDecoder decodes an array of objects, or a sequence of objects with or without line breaks.
type jsonDecoder struct {
	upload  *Upload
	start   int64
	isArray bool
}

func openJSON(u *Upload) (*jsonDecoder, error) {
	for start := int64(0); start < u.Size(); {
		head, err := u.body.ReadRange(start, 512)
		if err != nil {
			return nil, err
		}
		rest := bytes.TrimLeft(head, json.Space)
		start += int64(len(head) - len(rest))
		if len(rest) > 0 {
			return &jsonDecoder{upload: u, start: start, isArray: rest[0] == '['}, nil
		}
	}
	return &jsonDecoder{upload: u, start: u.Size()}, nil
}

func (d *jsonDecoder) splitChunks() iter.Seq2[chunk, error] {
	return d.upload.splitChunks(d.start, func(data []byte) int { return json.FindChunkEnd(data, d.isArray) })
}

func (d *jsonDecoder) openStreams(ctx context.Context, into *target, limits Limits) ([]batch.Stream, error) {
	builders := &builderPool{newBuilder: into.newBuilder}
	decodeChunk := func(c chunk, emit func(arrow.RecordBatch) bool) error {
		rows := json.NewRows(c.data, d.isArray, c.isLast)
		err := builders.buildBatches(limits, emit, func(builder *batchBuilder) (bool, error) {
			more, err := rows.Next()
			if more {
				err = builder.appendJSON(&rows.Scanner)
			}
			return more, err
		})
		if err != nil {
			return d.upload.body.AddLineNumber(c.offset+rows.Offset(), err)
		}
		return nil
	}
	return []batch.Stream{processChunks(ctx, d.upload, d.splitChunks(), limits, decodeChunk)}, nil
}

func (d *jsonDecoder) profileColumns(ctx context.Context, root *columnProfile, limits Limits) error {
	template := root.cloneEmpty()
	profileChunk := func(c chunk, emit func(*columnProfile) bool) error {
		profile, rows := template.cloneEmpty(), json.NewRows(c.data, d.isArray, c.isLast)
		if err := d.profileRows(rows, profile); err != nil {
			return d.upload.body.AddLineNumber(c.offset+rows.Offset(), err)
		}
		emit(profile)
		return nil
	}
	for profile, err := range processChunks(ctx, d.upload, d.splitChunks(), limits, profileChunk) {
		if err != nil {
			return err
		}
		if err := root.mergeProfile(profile); err != nil {
			return err
		}
	}
	root.resolveFormats(textvalue.Format{}, false)
	return nil
}

func (d *jsonDecoder) profileRows(rows *json.Rows, root *columnProfile) error {
	format := d.upload.options.newValueFormat()
	for {
		more, err := rows.Next()
		if err != nil || !more {
			return err
		}
		if rows.PeekKind() != json.Object {
			return rows.NewKindError("a JSON object")
		}
		if err := root.addObject(&rows.Scanner, &format); err != nil {
			return err
		}
	}
}

// addJSON adds the scanner's next value.
func (p *columnProfile) addJSON(scanner *json.Scanner, format *textvalue.Format) error {
	kind := scanner.PeekKind()
	_, isStruct := p.existing.(*iceberg.StructType)
	_, isList := p.existing.(*iceberg.ListType)
	_, isMap := p.existing.(*iceberg.MapType)
	switch undecided := p.fixedType() == nil; {
	case p.isText():
	case kind == json.String:
		text, err := scanner.ReadString()
		p.AddString(text, format)
		return err
	case kind == json.Number:
		text, err := scanner.ReadRaw()
		if err == nil && !p.AddPlainNumber(text) {
			p.Kinds |= textvalue.KindText
		}
		return err
	case kind == json.Bool:
		p.Kinds |= textvalue.KindBool
	case kind == json.Object && (undecided || isStruct):
		p.Kinds |= textvalue.KindObject
		return p.addObject(scanner, format)
	case kind == json.Array && (undecided || isList), kind == json.Object && isMap:
		p.Kinds |= textvalue.KindArray
		items, err := p.ensureElement()
		if err != nil {
			return err
		}
		if isMap {
			return scanner.ReadObject(func(_ []byte) error { return items.addJSON(scanner, format) })
		}
		return scanner.ReadArray(func() error { return items.addJSON(scanner, format) })
	}
	return scanner.Skip()
}

func (p *columnProfile) addObject(scanner *json.Scanner, format *textvalue.Format) error {
	position := 0
	return scanner.ReadObject(func(key []byte) (err error) {
		var member *columnProfile
		if position < len(p.children) && p.children[position].name == string(key) {
			member = p.children[position]
		} else if member, err = p.ensureChild(string(key)); err != nil {
			return err
		}
		position++
		return member.addJSON(scanner, format)
	})
}
