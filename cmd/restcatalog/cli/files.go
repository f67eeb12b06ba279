package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

type filesCommand struct {
	client
	tableArgument
	Where  string `help:"Only the files that this filter would read." placeholder:"FILTER"`
	Column string `help:"Show this column's range. The default is the sort key's first column."`
}

type dataFile struct {
	Path        string
	Rows, Bytes int64
	Partition   json.RawMessage
	Bounds      map[string]struct{ Lower, Upper json.RawMessage }
}

func (f *filesCommand) Run(ctx context.Context) error {
	if f.Column == "" && !f.JSON {
		layout, err := f.getLayout(ctx, f.Table)
		if err != nil {
			return err
		}
		f.Column = cmp.Or(layout.KeyColumns...)
	}
	query := parameters{"where": f.Where, "columns": quoteName(f.Column, ", ")}
	return callAndPrint(ctx, &f.client, "GET", query.appendTo(f.Table.path("/files")), nil, func(response struct{ Files []dataFile }) error {
		headings := []any{"FILE", "ROWS", "SIZE", "PARTITION"}
		if f.Column != "" {
			headings = slices.Insert(headings, 3, any("LOWEST "+f.Column), any("HIGHEST "+f.Column))
		}
		return printRows(&f.client, response.Files, func(file dataFile) []any {
			cells := []any{path.Base(file.Path), humanize.Comma(file.Rows), formatBytes(file.Bytes)}
			if f.Column != "" {
				// Bounds has at most one entry, keyed by the column's name in the schema, whose case may differ.
				var lower, upper string
				for _, bounds := range file.Bounds {
					lower, upper = formatCell(bounds.Lower), formatCell(bounds.Upper)
				}
				cells = append(cells, lower, upper)
			}
			return append(cells, strings.Trim(string(file.Partition), "{}"))
		}, headings...)
	})
}

type explainCommand struct {
	client
	tableArgument
	Filter string `arg:"" optional:"" help:"Such as \"user_id = 7\"."`
	Where  string `help:"The same, as a flag." placeholder:"FILTER"`
}

type pruningCounts struct {
	Total, Kept int64
	SkippedBy   map[string]int64 `json:"skipped-by"`
}

type explanation struct {
	Manifests, Files, Rows, Bytes pruningCounts
	RowGroups                     *struct {
		pruningCounts
		Bytes pruningCounts
	} `json:"row-groups"`
}

func (e *explainCommand) Run(ctx context.Context) error {
	if e.Filter != "" && e.Where != "" {
		return errors.New("give a filter or --where, not both; join two conditions with AND")
	}
	query := parameters{"where": cmp.Or(e.Filter, e.Where)}
	return callAndPrint(ctx, &e.client, "GET", query.appendTo(e.Table.path("/explain")), nil, func(response explanation) error {
		g := e.newGrid("LEVEL", "READ", "OF", "SKIPPED BY")
		level := func(name string, counts pruningCounts, format func(int64) string) {
			var rules []string
			for _, rule := range slices.Sorted(maps.Keys(counts.SkippedBy)) {
				rules = append(rules, fmt.Sprintf("%s: %s", rule, format(counts.SkippedBy[rule])))
			}
			g.addRow(name, format(counts.Kept), format(counts.Total), strings.Join(rules, ", "))
		}
		level("manifests", response.Manifests, humanize.Comma)
		level("files", response.Files, humanize.Comma)
		level("rows in files", response.Rows, humanize.Comma)
		level("bytes in files", response.Bytes, formatBytes)
		if groups := response.RowGroups; groups != nil {
			level("row groups", groups.pruningCounts, humanize.Comma)
			level("bytes in row groups", groups.Bytes, formatBytes)
		}
		return g.flush()
	})
}
