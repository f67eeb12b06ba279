package accounts

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
)

const tokenPrefix = "rct_"

// Token is an OAuth2 access token, in the form of the token endpoint's response.
type Token struct {
	AccessToken     string `json:"access_token"`
	TokenType       string `json:"token_type"`
	IssuedTokenType string `json:"issued_token_type"`
	ExpiresIn       int64  `json:"expires_in"`
}

// IssueToken returns a token for an account's name and secret.
func (d *Directory) IssueToken(ctx context.Context, name, secret string) (Token, error) {
	errInvalidClient := fault.New(fault.Unauthenticated, "the client id or secret is wrong, or the account is revoked")
	if !accountName.MatchString(name) {
		return Token{}, errInvalidClient
	}
	_, secretHash, err := d.getAccount(ctx, name)
	if err != nil && !fault.Is(err, fault.NotFound) {
		return Token{}, err
	}
	if subtle.ConstantTimeCompare(secretHash, hashSecret(secret)) != 1 {
		return Token{}, errInvalidClient
	}
	return d.issueToken(ctx, name, secretHash)
}

// Refresh returns a new token for one that is still valid.
func (d *Directory) Refresh(ctx context.Context, token string) (Token, error) {
	account, secretHash, err := d.getTokenOwner(ctx, token)
	if err != nil {
		return Token{}, err
	}
	return d.issueToken(ctx, account.Name, secretHash)
}

// issueToken binds the token to secretHash, so that a rotation invalidates it, even a concurrent one.
func (d *Directory) issueToken(ctx context.Context, name string, secretHash []byte) (Token, error) {
	token := Token{
		AccessToken:     tokenPrefix + rand.Text(),
		TokenType:       "bearer",
		IssuedTokenType: "urn:ietf:params:oauth:token-type:access_token",
		ExpiresIn:       int64(d.options.TokenLifetime / time.Second),
	}
	_, err := d.db.Exec(ctx, `INSERT INTO tokens (token_hash, account, secret_hash, expires_ms) VALUES ($1, $2, $3, $4)`,
		hashSecret(token.AccessToken), name, secretHash, time.Now().Add(d.options.TokenLifetime).UnixMilli())
	return token, err
}

func (d *Directory) getTokenOwner(ctx context.Context, token string) (Account, []byte, error) {
	account, secretHash, err := scanAccount(d.db.QueryRow(ctx, selectAccount+`
		JOIN tokens ON tokens.account = accounts.name AND tokens.secret_hash = accounts.secret_hash
		WHERE token_hash = $1 AND expires_ms > $2`, hashSecret(token), time.Now().UnixMilli()).Scan)
	return account, secretHash, replaceNoRows(err, fault.New(fault.Unauthenticated, "the token is unknown, expired or revoked"))
}

// PruneTokens deletes the tokens that have expired by now.
func (d *Directory) PruneTokens(ctx context.Context, now time.Time) error {
	_, err := d.db.Exec(ctx, `DELETE FROM tokens WHERE expires_ms < $1`, now.UnixMilli())
	return err
}
