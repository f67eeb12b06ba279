package accounts

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// The kinds of subject. The prefix prevents a provider's user from impersonating an account of the same name.
const (
	accountSubject = "account:"
	userSubject    = "user:"
	groupSubject   = "group:"
)

const maxSubjectBytes = 512

func validateSubject(subject string) error {
	kind, name, _ := strings.Cut(subject, ":")
	if !slices.Contains([]string{accountSubject, userSubject, groupSubject}, kind+":") || len(subject) > maxSubjectBytes {
		return fault.New(fault.Invalid, "the subject %.80q must be account:NAME, user:NAME or group:NAME, in at most %d bytes", subject, maxSubjectBytes)
	}
	return ident.ValidateName(kind+" name", name)
}

// checkGrant also requires the caller to be an administrator of the grant's resource.
func checkGrant(ctx context.Context, grant auth.Grant) error {
	err := validateSubject(grant.Subject)
	switch {
	case err != nil:
	case grant.Table != "":
		err = ident.Table{Namespace: grant.Namespace, Name: grant.Table}.Validate()
	case len(grant.Namespace) > 0:
		err = grant.Namespace.Validate()
	}
	if err != nil {
		return err
	}
	return auth.Require(ctx, auth.Admin, grant.Resource)
}

func upsertGrant(grant auth.Grant) db.Statement {
	return db.Statement{
		SQL: `INSERT INTO grants (subject, namespace, name, privilege) VALUES ($1, $2, $3, $4)
			ON CONFLICT (subject, namespace, name) DO UPDATE SET privilege = excluded.privilege`,
		Args: []any{grant.Subject, grant.Namespace.Key(), grant.Table, int64(grant.Privilege)},
	}
}

// Grant sets a subject's privilege on a resource, which need not exist yet.
func (d *Directory) Grant(ctx context.Context, grant auth.Grant) error {
	if err := checkGrant(ctx, grant); err != nil {
		return err
	}
	if grant.Privilege == 0 {
		return fault.New(fault.Invalid, "the grant needs a privilege: read, write or admin")
	}
	if name, isAccount := strings.CutPrefix(grant.Subject, accountSubject); isAccount {
		if _, _, err := d.getAccount(ctx, name); err != nil {
			return err
		}
	}
	detail := fmt.Sprintf("%s on %s to %s", grant.Privilege, grant.Resource, grant.Subject)
	return d.applyChange(ctx, upsertGrant(grant), buildAuditStatement(ctx, "grant", detail))
}

// RevokeGrant removes a subject's grant on a resource, whatever its privilege.
func (d *Directory) RevokeGrant(ctx context.Context, grant auth.Grant) error {
	if err := checkGrant(ctx, grant); err != nil {
		return err
	}
	errNotFound := fault.New(fault.NotFound, "%s has no grant on %s itself", grant.Subject, grant.Resource)
	return d.applyChange(ctx,
		db.SQL(`DELETE FROM grants WHERE subject = $1 AND namespace = $2 AND name = $3`,
			grant.Subject, grant.Namespace.Key(), grant.Table).OrFail(errNotFound),
		buildAuditStatement(ctx, "revoke-grant", fmt.Sprintf("%s from %s", grant.Resource, grant.Subject)))
}

// Grants returns the grants on what the context's caller administers.
func (d *Directory) Grants(ctx context.Context) ([]auth.Grant, error) {
	all, err := d.selectGrants(ctx, `ORDER BY namespace, name, subject`)
	caller := auth.FromContext(ctx)
	return slices.DeleteFunc(all, func(g auth.Grant) bool { return !caller.Can(auth.Admin, g.Resource) }), err
}

func (d *Directory) loadGrants(ctx context.Context, caller *auth.Caller) ([]auth.Grant, error) {
	subjects := []string{caller.Name}
	for _, group := range caller.Groups {
		subjects = append(subjects, groupSubject+group)
	}
	list, args := db.List(nil, subjects)
	return d.selectGrants(ctx, `WHERE subject IN (`+list+`)`, args...)
}

func (d *Directory) selectGrants(ctx context.Context, clause string, args ...any) ([]auth.Grant, error) {
	grants := []auth.Grant{}
	err := db.Each(ctx, d.db, func(row db.Row) error {
		var grant auth.Grant
		var namespace string
		var privilege int64
		err := row.Scan(&grant.Subject, &namespace, &grant.Table, &privilege)
		grant.Namespace, grant.Privilege = ident.ParseNamespace(namespace), auth.Privilege(privilege)
		grants = append(grants, grant)
		return err
	}, `SELECT subject, namespace, name, privilege FROM grants `+clause, args...)
	return grants, err
}
