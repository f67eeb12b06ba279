package accounts

import (
	"context"
	"crypto/rand"
	"regexp"
	"strings"
	"time"

	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

const secretPrefix = "rcs_"

// Clients split a credential at its colon, and put the name in forms and headers unescaped.
var accountName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$`)

// Account is a service account. Its name is its OAuth2 client id.
type Account struct {
	Name    string   `json:"name"`
	Groups  []string `json:"groups"`
	Revoked bool     `json:"revoked"`
	// Secret is set only in the response that creates it.
	Secret string `json:"secret,omitempty"`
}

func (a Account) validate() error {
	if !accountName.MatchString(a.Name) {
		return fault.New(fault.Invalid, "the account name %q must be 1 to 128 letters, digits, dots, dashes, underscores or @", a.Name)
	}
	for _, group := range a.Groups {
		if err := validateSubject(groupSubject + group); err != nil {
			return err
		}
	}
	return nil
}

func joinGroups(groups []string) string { return strings.Join(groups, ident.Separator) }

func splitGroups(joined string) []string {
	return strings.FieldsFunc(joined, func(r rune) bool { return string(r) == ident.Separator })
}

func newSecret() string { return secretPrefix + rand.Text() }

func newNotFoundError(name string) error {
	return fault.New(fault.NotFound, "there is no account %q", name)
}

func buildAuditStatement(ctx context.Context, action, detail string) db.Statement {
	return audit.Statement(ctx, audit.Event{Action: action, Detail: detail})
}

func insertAccount(account Account, onConflict string) db.Statement {
	return db.Statement{
		SQL: `INSERT INTO accounts (name, secret_hash, group_names, created_ms) VALUES ($1, $2, $3, $4)
			ON CONFLICT (name) ` + onConflict,
		Args: []any{account.Name, hashSecret(account.Secret), joinGroups(account.Groups), time.Now().UnixMilli()},
	}
}

// Bootstrap makes an account an administrator of the catalog and gives it a new
// secret, creating the account if necessary. It turns authentication on. It requires
// only database access, so it also recovers from a lost secret.
func (d *Directory) Bootstrap(ctx context.Context, name string) (Account, error) {
	account := Account{Name: name, Groups: []string{}, Secret: newSecret()}
	if err := account.validate(); err != nil {
		return Account{}, err
	}
	err := d.applyChange(ctx,
		insertAccount(account, `DO UPDATE SET secret_hash = excluded.secret_hash`),
		upsertGrant(auth.Grant{Subject: accountSubject + name, Privilege: auth.Admin}),
		buildAuditStatement(ctx, "bootstrap-account", name))
	if err == nil {
		d.enabled.Store(true)
	}
	return account, err
}

// Create adds an account with no grants, and returns it with its secret.
func (d *Directory) Create(ctx context.Context, name string, groups []string) (Account, error) {
	if !d.Enabled() {
		return Account{}, fault.New(fault.Conflict, "authentication is off; run `restcatalog bootstrap` to create the first administrator")
	}
	account := Account{Name: name, Groups: append([]string{}, groups...), Secret: newSecret()}
	if err := account.validate(); err != nil {
		return Account{}, err
	}
	errExists := fault.New(fault.AlreadyExists, "the account %q exists; rotate it to get a new secret", name)
	return account, d.applyChange(ctx, insertAccount(account, `DO NOTHING`).OrFail(errExists), buildAuditStatement(ctx, "create-account", name))
}

// Rotate gives an account a new secret, even if it was revoked. The old secret and its tokens stop working.
func (d *Directory) Rotate(ctx context.Context, name string) (Account, error) {
	secret := newSecret()
	if err := d.setSecretHash(ctx, "rotate-account", name, hashSecret(secret)); err != nil {
		return Account{}, err
	}
	account, _, err := d.getAccount(ctx, name)
	account.Secret = secret
	return account, err
}

// Revoke stops an account's secret and tokens from working. Its grants stay, for a later Rotate.
func (d *Directory) Revoke(ctx context.Context, name string) error {
	return d.setSecretHash(ctx, "revoke-account", name, nil)
}

func (d *Directory) setSecretHash(ctx context.Context, action, name string, hash any) error {
	return d.applyChange(ctx,
		db.SQL(`UPDATE accounts SET secret_hash = $1 WHERE name = $2`, hash, name).OrFail(newNotFoundError(name)),
		buildAuditStatement(ctx, action, name))
}

// SetGroups replaces the groups that an account belongs to.
func (d *Directory) SetGroups(ctx context.Context, name string, groups []string) error {
	if err := (Account{Name: name, Groups: groups}).validate(); err != nil {
		return err
	}
	return d.applyChange(ctx,
		db.SQL(`UPDATE accounts SET group_names = $1 WHERE name = $2`, joinGroups(groups), name).OrFail(newNotFoundError(name)),
		buildAuditStatement(ctx, "set-account-groups", name+": "+strings.Join(groups, ", ")))
}

// List returns every account, by name.
func (d *Directory) List(ctx context.Context) ([]Account, error) {
	all := []Account{}
	err := db.Each(ctx, d.db, func(row db.Row) error {
		account, _, err := scanAccount(row.Scan)
		all = append(all, account)
		return err
	}, selectAccount+` ORDER BY name`)
	return all, err
}

const selectAccount = `SELECT name, group_names, accounts.secret_hash FROM accounts`

func (d *Directory) getAccount(ctx context.Context, name string) (Account, []byte, error) {
	account, secretHash, err := scanAccount(d.db.QueryRow(ctx, selectAccount+` WHERE name = $1`, name).Scan)
	return account, secretHash, replaceNoRows(err, newNotFoundError(name))
}

func scanAccount(scan func(...any) error) (account Account, secretHash []byte, err error) {
	var groups string
	err = scan(&account.Name, &groups, &secretHash)
	account.Groups, account.Revoked = splitGroups(groups), len(secretHash) == 0
	return account, secretHash, err
}
