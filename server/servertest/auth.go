package servertest

import (
	"net/url"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/internal/auth"
)

// EnableAuth enables authentication, and returns a client that is authenticated as the administrator.
func (s *Server) EnableAuth() *Server {
	admin, err := s.Accounts.Bootstrap(s.T.Context(), "admin")
	require.NoError(s.T, err)
	return s.Authenticate(admin)
}

// WithToken returns a copy that sends token as its bearer token.
func (s *Server) WithToken(token string) *Server {
	clone := *s
	clone.Token = token
	return &clone
}

// Authenticate returns a client that is authenticated as account.
func (s *Server) Authenticate(account accounts.Account) *Server {
	var token accounts.Token
	s.RequestToken(NewCredentialsForm(account)).RequireOK().Decode(&token)
	return s.WithToken(token.AccessToken)
}

// CreateClient creates an account with the given grants, and returns a client that is authenticated as it.
func (s *Server) CreateClient(name string, grants ...auth.Grant) *Server {
	account := s.CreateAccount(name)
	for _, grant := range grants {
		grant.Subject = "account:" + name
		s.Do("POST", "/api/v1/grants", grant).RequireStatus(204)
	}
	return s.Authenticate(account)
}

// CreateAccount creates an account that is a member of groups.
func (s *Server) CreateAccount(name string, groups ...string) (account accounts.Account) {
	s.Do("POST", "/api/v1/accounts", map[string]any{"name": name, "groups": groups}).RequireOK().Decode(&account)
	return account
}

// RequestToken posts form to the OAuth token endpoint, with no bearer token.
func (s *Server) RequestToken(form url.Values, headers ...string) *Response {
	return s.WithToken("").Do("POST", "/v1/oauth/tokens", form.Encode(),
		append(headers, "Content-Type", "application/x-www-form-urlencoded")...)
}

// NewCredentialsForm returns the form of an OAuth client credentials request for account.
func NewCredentialsForm(account accounts.Account) url.Values {
	return url.Values{
		"grant_type": {"client_credentials"}, "client_id": {account.Name}, "client_secret": {account.Secret},
	}
}

// NewGrant returns a grant with no subject. If table is empty, it covers the whole namespace.
func NewGrant(privilege auth.Privilege, table string, namespace ...string) auth.Grant {
	return auth.Grant{Privilege: privilege, Namespace: namespace, Table: table}
}

// GetCaller returns the identity and the grants of the client.
func (s *Server) GetCaller() (caller auth.Caller) {
	s.Do("GET", "/api/v1/whoami", nil).RequireOK().Decode(&caller)
	return caller
}
