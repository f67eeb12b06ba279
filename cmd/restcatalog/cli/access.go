package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/ident"
)

const accountsPath = "/api/v1/accounts"

type accountsCommand struct {
	List   listAccounts  `cmd:"" default:"withargs" help:"List the accounts."`
	Create createAccount `cmd:"" help:"Create an account, and show its secret."`
	Groups setGroups     `cmd:"" help:"Replace an account's groups."`
	Rotate rotateAccount `cmd:"" help:"Give an account a new secret."`
	Revoke revokeAccount `cmd:"" help:"Stop an account's secret and tokens from working."`
}

type accountArguments struct {
	client
	Name string `arg:"" help:"The account's name."`
}

func (a *accountArguments) path(call string) string {
	return accountsPath + "/" + ident.Escape(a.Name) + call
}

func (a *accountArguments) showSecret(account accounts.Account) error {
	_, err := fmt.Fprintf(a.env.Stdout, "The secret is shown only this once:\n\n  RESTCATALOG_CREDENTIAL=%s:%s\n", account.Name, account.Secret)
	return err
}

type listAccounts struct{ client }

func (l *listAccounts) Run(ctx context.Context) error {
	return callAndPrint(ctx, &l.client, "GET", accountsPath, nil, func(response struct{ Accounts []accounts.Account }) error {
		return printRows(&l.client, response.Accounts, func(a accounts.Account) []any {
			return []any{a.Name, a.Revoked, strings.Join(a.Groups, ", ")}
		}, "NAME", "REVOKED", "GROUPS")
	})
}

type createAccount struct {
	accountArguments
	Group []string `sep:"none" help:"A group that it belongs to."`
}

func (c *createAccount) Run(ctx context.Context) error {
	return callAndPrint(ctx, &c.client, "POST", accountsPath, map[string]any{"name": c.Name, "groups": c.Group}, c.showSecret)
}

type setGroups struct {
	accountArguments
	Groups []string `arg:"" optional:"" name:"group"`
}

func (s *setGroups) Run(ctx context.Context) error {
	return s.callAndConfirm(ctx, "PUT", s.path("/groups"), map[string]any{"groups": s.Groups}, "%s is in the groups %q", s.Name, s.Groups)
}

type rotateAccount struct{ accountArguments }

func (r *rotateAccount) Run(ctx context.Context) error {
	return callAndPrint(ctx, &r.client, "POST", r.path("/rotate"), nil, r.showSecret)
}

type revokeAccount struct{ accountArguments }

func (r *revokeAccount) Run(ctx context.Context) error {
	return r.callAndConfirm(ctx, "POST", r.path("/revoke"), nil, "%s is revoked", r.Name)
}

// grantArguments identifies a grant. The catalog needs its own flag, so that an omitted flag never grants everything.
type grantArguments struct {
	client
	Subject   string        `arg:"" help:"account:NAME, user:NAME or group:NAME"`
	Catalog   bool          `xor:"resource" required:"" help:"On the whole catalog."`
	Namespace namespaceName `xor:"resource" required:"" help:"On a namespace and all below it."`
	Table     tableName     `xor:"resource" required:"" help:"On one table or view." placeholder:"NAMESPACE.TABLE"`
}

func (g *grantArguments) resource() auth.Resource {
	if g.Table.Name != "" {
		return auth.Table(ident.Table(g.Table))
	}
	return auth.Namespace(ident.Namespace(g.Namespace))
}

type grantCommand struct {
	Privilege auth.Privilege `arg:"" help:"read, write or admin"`
	grantArguments
}

func (g *grantCommand) Run(ctx context.Context) error {
	grant := auth.Grant{Subject: g.Subject, Privilege: g.Privilege, Resource: g.resource()}
	return g.callAndConfirm(ctx, "POST", "/api/v1/grants", grant, "%s has %s on %s", g.Subject, g.Privilege, grant.Resource)
}

type revokeCommand struct{ grantArguments }

func (r *revokeCommand) Run(ctx context.Context) error {
	grant := auth.Grant{Subject: r.Subject, Resource: r.resource()}
	return r.callAndConfirm(ctx, "POST", "/api/v1/grants/revoke", grant, "%s no longer has a grant on %s", r.Subject, grant.Resource)
}

type grantsCommand struct{ client }

func (g *grantsCommand) Run(ctx context.Context) error {
	return callAndPrint(ctx, &g.client, "GET", "/api/v1/grants", nil, func(response struct{ Grants []auth.Grant }) error {
		return printRows(&g.client, response.Grants, func(grant auth.Grant) []any {
			return []any{grant.Subject, grant.Privilege, grant.Resource}
		}, "SUBJECT", "PRIVILEGE", "ON")
	})
}
