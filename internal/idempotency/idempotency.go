// Package idempotency stores the outcome of requests that carry a key, in
// the database, so that a repeat on any server changes nothing.
//
// A key belongs to its caller and to one request: method, URL and body. Work
// that must never run twice adds Statements to the transaction of its change.
// Of two racing repeats, one then fails on the key and replays the other.
package idempotency

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"sync"
	"time"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// Lifetime is how long a key is kept, at least.
const Lifetime = 24 * time.Hour

// Outcome is the stored response to a request.
type Outcome struct {
	Status int
	Body   []byte
}

// Claim is one request's use of a key. It is also the request's body, which it hashes as it is read.
type Claim struct {
	key []byte

	mu     sync.Mutex
	body   io.Reader
	digest hash.Hash
	staged bool
}

type claimKey struct{}

// Begin returns a claim on the caller's key, and a context that carries it to Statements.
func Begin(ctx context.Context, key, methodAndURL string, body io.Reader) (context.Context, *Claim) {
	owned := sha256.Sum256([]byte(auth.FromContext(ctx).Name + "\x00" + key))
	claim := &Claim{key: owned[:], digest: sha256.New()}
	claim.digest.Write([]byte(methodAndURL + "\x00"))
	claim.body = io.TeeReader(body, claim.digest)
	return context.WithValue(ctx, claimKey{}, claim), claim
}

func (c *Claim) Read(into []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.body.Read(into)
}

// fingerprint reads what is left of the body, and returns the hash of the whole request.
func (c *Claim) fingerprint() ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := io.Copy(io.Discard, c.body)
	return c.digest.Sum(nil), err
}

// LoadOutcome returns the outcome stored under the key, or nil. It refuses a key that another request used.
func (c *Claim) LoadOutcome(ctx context.Context, database *db.DB) (*Outcome, error) {
	var outcome Outcome
	var stored []byte
	err := database.QueryRow(ctx, `SELECT request_hash, status, body FROM idempotency_keys WHERE key_hash = $1`, c.key).
		Scan(&stored, &outcome.Status, &outcome.Body)
	if errors.Is(err, db.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	fingerprint, err := c.fingerprint()
	if err == nil && !bytes.Equal(fingerprint, stored) {
		err = fault.New(fault.Unprocessable, "this Idempotency-Key was used for a request with another URL or body; use a new key")
	}
	return &outcome, err
}

// Statement returns the statement that stores the outcome. It fails with a unique violation if the key has one.
func (c *Claim) Statement(outcome Outcome) (db.Statement, error) {
	fingerprint, err := c.fingerprint()
	return db.Statement{
		SQL:  `INSERT INTO idempotency_keys (key_hash, request_hash, status, body, expires_ms) VALUES ($1, $2, $3, $4, $5)`,
		Args: []any{c.key, fingerprint, outcome.Status, outcome.Body, time.Now().Add(Lifetime).UnixMilli()},
	}, err
}

// Staged reports whether Statements was called, so that the change's own transaction stores the outcome.
func (c *Claim) Staged() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.staged
}

// Statements returns what a change adds to its transaction to record its
// success: nothing if the request has no key. The body may be nil where the
// route rebuilds its response. Call it once the request's body has been consumed,
// and only for the request's own change, never for one on the way to it.
func Statements(ctx context.Context, status int, body []byte) ([]db.Statement, error) {
	claim, ok := ctx.Value(claimKey{}).(*Claim)
	if !ok {
		return nil, nil
	}
	claim.mu.Lock()
	claim.staged = true
	claim.mu.Unlock()
	statement, err := claim.Statement(Outcome{status, body})
	return []db.Statement{statement}, err
}

// Prune deletes the keys that have expired by now.
func Prune(ctx context.Context, database *db.DB, now time.Time) error {
	_, err := database.Exec(ctx, `DELETE FROM idempotency_keys WHERE expires_ms < $1`, now.UnixMilli())
	return err
}
