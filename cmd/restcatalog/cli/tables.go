package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/ident"
)

type tablesCommand struct {
	client
	Namespace namespaceName `arg:"" optional:"" help:"Only this namespace and those below it."`
}

type health struct {
	Table                     ident.Table
	Rows, Files, Bytes, Depth int64
	Snapshots                 int64
	SortOrder                 string `json:"sort-order"`
	Error                     string
}

func (t *tablesCommand) Run(ctx context.Context) error {
	all := []json.RawMessage{}
	query := parameters{"namespace": ident.Namespace(t.Namespace).Key(), "limit": 1000}
	for query["page-token"] != "" {
		var page struct {
			Tables []json.RawMessage
			Next   string `json:"next-page-token"`
		}
		if err := t.getJSON(ctx, query.appendTo("/api/v1/tables"), &page); err != nil {
			return err
		}
		all, query["page-token"] = append(all, page.Tables...), page.Next
	}
	joined, err := json.Marshal(map[string]any{"tables": all})
	if err != nil {
		return err
	}
	return printResponse(&t.client, joined, func(response struct{ Tables []health }) error {
		return printRows(&t.client, response.Tables, func(h health) []any {
			return []any{tableName(h.Table), humanize.Comma(h.Rows), h.Files, formatBytes(h.Bytes), h.Depth, h.Snapshots, cmp.Or(h.Error, h.SortOrder, "unsorted")}
		}, "TABLE", "ROWS", "FILES", "SIZE", "DEPTH", "SNAPSHOTS", "SORT ORDER")
	})
}

type describeCommand struct {
	client
	tableArgument
}

func (d *describeCommand) Run(ctx context.Context) error {
	return callAndPrint(ctx, &d.client, "GET", d.Table.path(""), nil, func(health json.RawMessage) error {
		layout, err := d.getLayout(ctx, d.Table)
		if err != nil {
			return err
		}
		if err := cmp.Or(d.printFields(health), d.printLine("")); err != nil {
			return err
		}
		return printRows(&d.client, layout.Columns, func(c column) []any { return []any{c.Name, c.Type, c.Required} }, "COLUMN", "TYPE", "REQUIRED")
	})
}

type column struct {
	Name, Type string
	Required   bool
}

type layout struct {
	Columns    []column
	KeyColumns []string `json:"key-columns"`
}

func (c *client) getLayout(ctx context.Context, table tableName) (l layout, err error) {
	err = c.getJSON(ctx, table.path("/layout"), &l)
	return l, err
}

type sortCommand struct {
	client
	tableArgument
	Order string `arg:"" optional:"" help:"Such as 'user_id, day(ts) DESC'. Leave it out to list the table's orders."`
	Reset bool   `help:"Make the table unsorted."`
}

func (s *sortCommand) Run(ctx context.Context) error {
	switch {
	case s.Reset && s.Order != "":
		return fmt.Errorf("give an order or --reset, not both")
	case s.Reset:
		return s.callAndConfirm(ctx, "DELETE", s.Table.path("/sort-order"), nil, "%s is unsorted", s.Table)
	case s.Order != "":
		return s.callAndConfirm(ctx, "PUT", s.Table.path("/sort-order"), map[string]string{"order": s.Order},
			"new files of %s are sorted by %s; `restcatalog compact` rewrites the old ones", s.Table, s.Order)
	}
	type order struct {
		ID    int `json:"order-id"`
		Order string
	}
	return callAndPrint(ctx, &s.client, "GET", s.Table.path("/sort-orders"), nil, func(response struct {
		Default int `json:"default-order-id"`
		Orders  []order
	}) error {
		return printRows(&s.client, response.Orders, func(o order) []any {
			return []any{o.ID, o.ID == response.Default, cmp.Or(o.Order, "unsorted")}
		}, "ID", "CURRENT", "ORDER")
	})
}

type setCommand struct {
	client
	tableArgument
	Properties []string `arg:"" optional:"" name:"property" help:"NAME=VALUE"`
	Unset      []string `sep:"none" help:"A property to remove." placeholder:"NAME"`
}

func (s *setCommand) Run(ctx context.Context) error {
	patch := map[string]any{}
	for _, name := range s.Unset {
		patch[name] = nil
	}
	for _, property := range s.Properties {
		name, value, hasValue := strings.Cut(property, "=")
		if !hasValue {
			return fmt.Errorf("write %[1]s=VALUE to set it, or --unset %[1]s to remove it", escapeControl(name))
		}
		patch[name] = value
	}
	if len(patch) == 0 {
		return errors.New("give NAME=VALUE to set a property, or --unset NAME to remove one")
	}
	return s.callAndConfirm(ctx, "PATCH", s.Table.path("/properties"), patch, "changed %s", strings.Join(slices.Sorted(maps.Keys(patch)), ", "))
}

type checkCommand struct {
	client
	tableArgument
}

func (c *checkCommand) Run(ctx context.Context) error {
	var result struct{ OK bool }
	response, err := c.call(ctx, "GET", c.Table.path("/check"), nil)
	if err != nil {
		return err
	}
	if err := cmp.Or(printResponse(&c.client, response, c.printFields), json.Unmarshal(response, &result)); err != nil || result.OK {
		return err
	}
	return fmt.Errorf("%s does not match its metadata; pause its maintenance, and restore the files named above from a backup", escapeControl(c.Table.String()))
}
