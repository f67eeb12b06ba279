package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/restcatalog/restcatalog/cmd/restcatalog/apiclient"
	"github.com/restcatalog/restcatalog/cmd/restcatalog/importer"
	"github.com/restcatalog/restcatalog/internal/ident"
)

type importCommand struct {
	client

	From           string `required:"" placeholder:"URL" help:"The catalog to import from."`
	FromWarehouse  string `placeholder:"NAME" help:"The warehouse to request from it."`
	FromToken      string `env:"RESTCATALOG_FROM_TOKEN" placeholder:"TOKEN" help:"A bearer token for it."`
	FromCredential string `env:"RESTCATALOG_FROM_CREDENTIAL" placeholder:"ID:SECRET" help:"OAuth2 client credentials for it."`
	FromTokenURL   string `name:"from-token-url" placeholder:"URL" help:"The OAuth2 token endpoint, if it is not that catalog's."`
	FromScope      string `default:"catalog" help:"The OAuth2 scope to request."`

	Namespace namespaceName `placeholder:"A.B" help:"Import only this namespace and what lies below it."`
	DryRun    bool          `help:"Report what would be done, and change nothing."`
	Update    bool          `help:"Take the source's newer commits, for tables that have none here."`
	Adopt     bool          `help:"Turn maintenance on for the tables. Stop writing through the source first."`
}

func (c *importCommand) Run(ctx context.Context) error {
	counts, unresolvedCount := map[string]int{}, 0
	var printErr error
	err := importer.Run(ctx, importer.Options{
		From: apiclient.Endpoint{
			URL: c.From, Token: c.FromToken, Credential: c.FromCredential, TokenURL: c.FromTokenURL, Scope: c.FromScope,
		},
		FromWarehouse: c.FromWarehouse,
		To:            apiclient.Endpoint{URL: c.Server, Token: c.env.Token, Credential: c.env.Credential},
		Namespace:     ident.Namespace(c.Namespace), DryRun: c.DryRun, Update: c.Update, Adopt: c.Adopt,
	}, func(item importer.Item) {
		counts[string(item.Outcome)]++
		if item.Outcome.NeedsAttention() {
			unresolvedCount++
		}
		if printErr == nil {
			printErr = c.print(item)
		}
	})
	if err := errors.Join(err, printErr); err != nil {
		return errors.New(escapeControl(err.Error())) // it may contain text from the source catalog
	}
	summary := []string{}
	for _, outcome := range slices.Sorted(maps.Keys(counts)) {
		summary = append(summary, fmt.Sprint(counts[outcome], " ", outcome))
	}
	if len(summary) == 0 {
		summary = append(summary, "the source is empty")
	}
	if c.DryRun {
		summary = append(summary, "in a dry run that changed nothing")
	}
	_, _ = fmt.Fprintln(c.env.Stderr, strings.Join(summary, ", ")) // the exit status reports the result too
	if unresolvedCount > 0 {
		return fmt.Errorf("%d of them need attention; running this again is safe", unresolvedCount)
	}
	return nil
}

func (c *importCommand) print(item importer.Item) error {
	if c.JSON {
		return json.NewEncoder(c.env.Stdout).Encode(item)
	}
	if item.Adopted {
		item.Detail = "adopted"
	}
	name := formatNamespace(item.Namespace)
	if item.Name != "" {
		name = tableName{Namespace: item.Namespace, Name: item.Name}.String()
	}
	return c.printLine("%-9s  %-9s  %s", item.Outcome, item.Kind, strings.TrimSpace(name+"  "+item.Detail))
}
