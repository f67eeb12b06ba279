package handlers

import (
	"net/http"
	"net/url"

	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	clientCredentialsGrant = "client_credentials"
	tokenExchangeGrant     = "urn:ietf:params:oauth:grant-type:token-exchange"
	maxTokenRequestBytes   = 64 << 10
)

// issueToken is the OAuth2 token endpoint. Its errors have OAuth's format, not Iceberg's.
func (s *Server) issueToken(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Cache-Control", "no-store")
	writeOAuthError := func(status int, code, description string) error {
		return writeJSON(w, status, map[string]string{"error": code, "error_description": description})
	}
	if err := r.ParseForm(); err != nil {
		return writeOAuthError(http.StatusBadRequest, "invalid_request", "the body must be a URL-encoded form")
	}
	// Java and PyIceberg put the credential in the form and DuckDB in the header; so does Java once its token has
	// expired.
	name, secret := r.PostForm.Get("client_id"), r.PostForm.Get("client_secret")
	if basicName, basicSecret, ok := r.BasicAuth(); ok {
		name, _ = url.QueryUnescape(basicName) // a malformed name matches no account
		secret = basicSecret
	}
	var token accounts.Token
	var err error
	switch grant := r.PostForm.Get("grant_type"); {
	case grant == tokenExchangeGrant && secret == "":
		token, err = s.services.Accounts.Refresh(r.Context(), r.PostForm.Get("subject_token"))
	case grant == tokenExchangeGrant || grant == clientCredentialsGrant:
		token, err = s.services.Accounts.IssueToken(r.Context(), name, secret)
	default:
		return writeOAuthError(http.StatusBadRequest, "unsupported_grant_type",
			"grant_type must be "+clientCredentialsGrant+" or "+tokenExchangeGrant)
	}
	if fault.Is(err, fault.Unauthenticated) {
		return writeOAuthError(http.StatusUnauthorized, "invalid_client", err.Error())
	}
	return writeResult(w, token, err)
}
