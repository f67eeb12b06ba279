// Package accounts authenticates callers: it stores service accounts, their
// tokens and all grants, and verifies tokens from an OIDC provider.
//
// Authentication is on from the moment the first account exists, or whenever a
// provider is configured. Accounts are revoked and never removed, so it cannot
// turn itself off again. Secrets and tokens are 128 random bits or more, so a
// plain SHA-256 hash of each is all that is stored. A change takes effect at
// once on the server that made it, and within a second on all others.
package accounts

import (
	"context"
	"crypto/sha256"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	// cacheTTL is how long a server caches accounts and grants.
	cacheTTL        = time.Second
	callerCacheSize = 4096
)

// Options are the authentication settings, tagged as the flags of the serve command.
type Options struct {
	TokenLifetime   time.Duration `help:"How long a service account's token lasts." default:"1h"`
	OIDCIssuer      string        `name:"oidc-issuer" help:"Accept tokens from this OpenID Connect provider." placeholder:"URL"`
	OIDCAudience    string        `name:"oidc-audience" help:"The audience that the provider's tokens must contain."`
	OIDCUserClaim   string        `name:"oidc-user-claim" help:"The claim that identifies the user." default:"sub"`
	OIDCGroupsClaim string        `name:"oidc-groups-claim" help:"The claim that lists the user's groups; dots select nested claims." default:"groups"`
}

// Directory is the accounts and grants of one catalog. It is safe for concurrent use.
type Directory struct {
	db       *db.DB
	options  Options
	provider *provider

	enabled atomic.Bool
	// nextAccountCheck is when to check again whether an account exists, in Unix nanoseconds.
	nextAccountCheck atomic.Int64
	// generation counts this server's own changes, each of which invalidates the cache.
	generation atomic.Int64
	callers    *lru.Cache[string, cachedCaller]
}

type cachedCaller struct {
	caller     *auth.Caller
	expiresAt  time.Time
	generation int64
}

// Open returns the directory in a database, and contacts the OIDC provider if there is one.
func Open(ctx context.Context, database *db.DB, options Options) (*Directory, error) {
	callers, err := lru.New[string, cachedCaller](callerCacheSize)
	if err != nil {
		return nil, err
	}
	d := &Directory{db: database, options: options, callers: callers}
	if options.OIDCIssuer != "" {
		if d.provider, err = discoverProvider(ctx, options); err != nil {
			return nil, err
		}
		d.enabled.Store(true)
	}
	return d, d.refreshEnabled(ctx)
}

// Enabled reports whether callers must authenticate, as last read from the database.
func (d *Directory) Enabled() bool { return d.enabled.Load() }

func (d *Directory) refreshEnabled(ctx context.Context) error {
	now := time.Now()
	if d.Enabled() || now.UnixNano() < d.nextAccountCheck.Load() {
		return nil
	}
	var exists bool
	if err := d.db.QueryRow(ctx, `SELECT EXISTS (SELECT 1 FROM accounts)`).Scan(&exists); err != nil {
		return err
	}
	if exists {
		d.enabled.Store(true)
	}
	d.nextAccountCheck.Store(now.Add(cacheTTL).UnixNano())
	return nil
}

// Authenticate returns the caller that an Authorization header identifies.
// While authentication is off, that is auth.Anonymous regardless of the header.
func (d *Directory) Authenticate(ctx context.Context, authorization string) (*auth.Caller, error) {
	if err := d.refreshEnabled(ctx); err != nil {
		return nil, err
	}
	if !d.Enabled() {
		return auth.Anonymous, nil
	}
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, fault.New(fault.Unauthenticated, "this server needs a bearer token; get one from POST /v1/oauth/tokens")
	}
	now, generation := time.Now(), d.generation.Load()
	if cached, ok := d.callers.Get(token); ok && cached.generation == generation && now.Before(cached.expiresAt) {
		return cached.caller, nil
	}
	caller, err := d.identifyCaller(ctx, token)
	if err != nil {
		return nil, err
	}
	if caller.Grants, err = d.loadGrants(ctx, caller); err != nil {
		return nil, err
	}
	d.callers.Add(token, cachedCaller{caller, now.Add(cacheTTL), generation})
	return caller, nil
}

func (d *Directory) identifyCaller(ctx context.Context, token string) (*auth.Caller, error) {
	if d.provider != nil && !strings.HasPrefix(token, tokenPrefix) {
		return d.provider.identifyCaller(ctx, token)
	}
	account, _, err := d.getTokenOwner(ctx, token)
	return &auth.Caller{Name: accountSubject + account.Name, Groups: account.Groups}, err
}

// InvalidateCallers makes this server read each caller's grants again. Call it after anything that changes them.
func (d *Directory) InvalidateCallers() { d.generation.Add(1) }

func (d *Directory) applyChange(ctx context.Context, statements ...db.Statement) error {
	defer d.InvalidateCallers()
	return d.db.Atomic(ctx, statements...)
}

func hashSecret(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

// replaceNoRows returns replacement if err is db.ErrNoRows, and otherwise err.
func replaceNoRows(err, replacement error) error {
	if errors.Is(err, db.ErrNoRows) {
		return replacement
	}
	return err
}
