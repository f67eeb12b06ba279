package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/go-faster/jx"
)

type queryCommand struct {
	client
	tableArgument

	Where      string  `help:"A filter, such as \"ts >= '2026-01-01' AND id IN (1, 2)\"." placeholder:"FILTER"`
	Select     string  `help:"The columns to show, joined by commas." placeholder:"COLUMNS"`
	Limit      *string `help:"The maximum number of rows to show." placeholder:"N"`
	Ordered    bool    `help:"Return rows in the table's sort order."`
	SnapshotID string  `help:"Read this snapshot." placeholder:"ID"`
	Ref        string  `help:"Read this branch or tag."`
	AsOf       string  `help:"Read the table as it was at this time." placeholder:"TIME"`
	Format     string  `help:"table, csv, ndjson, json, parquet or arrow." default:"table"`
}

// alignmentBatchRows is the number of rows that are buffered to compute column widths.
const alignmentBatchRows = 1000

func (q *queryCommand) Run(ctx context.Context) error {
	format, emit := q.Format, func(rows io.Reader) error {
		_, err := io.Copy(q.env.Stdout, rows)
		return err
	}
	if q.JSON {
		format = "json"
	} else if format == "table" {
		format, emit = "ndjson", q.printAligned
	}
	rows, err := q.api.Open(ctx, "GET", parameters{
		"where": q.Where, "select": q.Select, "limit": q.Limit, "ordered": q.Ordered,
		"snapshot-id": q.SnapshotID, "ref": q.Ref, "as-of": q.AsOf, "format": format,
	}.appendTo(q.Table.path("/rows")), nil, nil)
	if err != nil {
		return q.explainError(ctx, err)
	}
	defer rows.Close()
	if err := emit(rows); err != nil {
		return fmt.Errorf("the rows are incomplete (%w); the server's log has the cause", err)
	}
	return nil
}

func (q *queryCommand) printAligned(ndjson io.Reader) error {
	lines, g := json.NewDecoder(ndjson), q.newGrid()
	for count := 0; ; count++ {
		var line json.RawMessage
		if err := lines.Decode(&line); err == io.EOF && count == 0 {
			return q.printLine("no rows")
		} else if err == io.EOF {
			return g.flush()
		} else if err != nil {
			return err
		}
		var names, cells []any
		err := jx.DecodeBytes(line).Obj(func(d *jx.Decoder, name string) error {
			raw, err := d.Raw()
			names, cells = append(names, name), append(cells, formatCell(raw))
			return err
		})
		if err == nil && count%alignmentBatchRows == 0 {
			err = g.flush()
			g.addRow(names...)
		}
		if err != nil {
			return err
		}
		g.addRow(cells...)
	}
}
