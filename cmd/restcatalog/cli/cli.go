// Package cli is the command line: a thin client of the HTTP API, as kong commands.
//
// Each command prints aligned text or, with --json, the API's
// response. Results go to standard output, and progress to standard error when
// that is a terminal. An error says what to do next.
package cli

import (
	"encoding/csv"
	"fmt"
	"io"
	"strings"

	"github.com/restcatalog/restcatalog/internal/ident"
)

// Commands are the client's subcommands.
type Commands struct {
	Load       loadCommand       `cmd:"" group:"Tables" help:"Append files, or standard input, to a table."`
	Query      queryCommand      `cmd:"" group:"Tables" help:"Read a table's rows."`
	Tables     tablesCommand     `cmd:"" group:"Tables" help:"List tables, worst health first."`
	Describe   describeCommand   `cmd:"" group:"Tables" help:"Show a table's health and columns."`
	Sort       sortCommand       `cmd:"" group:"Tables" help:"Set a table's sort order, or list its orders."`
	Set        setCommand        `cmd:"" group:"Tables" help:"Set or remove table properties."`
	Files      filesCommand      `cmd:"" group:"Tables" help:"List a table's files and their key ranges."`
	Explain    explainCommand    `cmd:"" group:"Tables" help:"Show what a filter reads and skips."`
	Compact    compactCommand    `cmd:"" group:"Maintenance" help:"Merge a table's files until none overlap."`
	Checkpoint checkpointCommand `cmd:"" group:"Maintenance" help:"Flush, compact, expire and clean up one table or all."`
	Check      checkCommand      `cmd:"" group:"Maintenance" help:"Audit a table's files against its metadata."`
	Jobs       jobsCommand       `cmd:"" group:"Maintenance" help:"List, show or cancel jobs."`
	Accounts   accountsCommand   `cmd:"" group:"Access" help:"Manage service accounts."`
	Grant      grantCommand      `cmd:"" group:"Access" help:"Give a privilege on the catalog, a namespace or a table."`
	Revoke     revokeCommand     `cmd:"" group:"Access" help:"Remove a grant."`
	Grants     grantsCommand     `cmd:"" group:"Access" help:"List grants."`
	Import     importCommand     `cmd:"" group:"Moving in" help:"Register another REST catalog's namespaces, tables and views, in place."`
}

// Environment holds a command's standard streams and credentials. Bind a pointer to it in kong.
type Environment struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Interactive turns progress bars on.
	Interactive bool
	// Token is a bearer token. Without one, Credential, as id:secret, is exchanged for a token.
	Token, Credential string
}

// namespaceName is a namespace as typed: levels joined by dots, in double quotes if they contain a dot.
type namespaceName ident.Namespace

func (n *namespaceName) UnmarshalText(text []byte) (err error) {
	reader := csv.NewReader(strings.NewReader(string(text)))
	reader.Comma = '.'
	if *n, err = reader.Read(); err != nil {
		return fmt.Errorf(`cannot read the name %q: put a part that holds a dot or a quote in double quotes, as in 'sales."v1.2"'`, text)
	}
	return nil
}

// tableName is NAMESPACE.TABLE as typed.
type tableName ident.Table

func (t *tableName) UnmarshalText(text []byte) error {
	var parts namespaceName
	if err := parts.UnmarshalText(text); err != nil {
		return err
	}
	if len(parts) < 2 {
		return fmt.Errorf("name the table with its namespace, as in sales.%s", text)
	}
	*t = tableName{Namespace: ident.Namespace(parts).Parent(), Name: parts[len(parts)-1]}
	return ident.Table(*t).Validate()
}

func (t tableName) String() string {
	return formatNamespace(t.Namespace) + "." + quoteName(t.Name, ".")
}

// formatNamespace returns a namespace in command-line syntax.
func formatNamespace(levels []string) string {
	parts := make([]string, len(levels))
	for i, level := range levels {
		parts[i] = quoteName(level, ".")
	}
	return strings.Join(parts, ".")
}

// quoteName quotes a name that contains a quote or one of the separators.
func quoteName(name, separators string) string {
	if !strings.ContainsAny(name, separators+`"`) {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// path returns the URL path of a route of the table, such as "/rows".
func (t tableName) path(call string) string { return "/api/v1/" + ident.Table(t).Path() + call }

// tableArgument is the first argument of most commands.
type tableArgument struct {
	Table tableName `arg:"" help:"NAMESPACE.TABLE"`
}
