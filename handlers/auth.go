package handlers

import (
	"net/http"

	"github.com/restcatalog/restcatalog/internal/auth"
)

func (s *Server) authRoutes() []route {
	const account = "/api/v1/accounts/{account}"
	admin := requireOnCatalog(auth.Admin)
	return []route{
		{
			method: "POST", pattern: "/v1/oauth/tokens", operation: "issue_token",
			access: allowPublic, serve: s.issueToken, maxBodyBytes: maxTokenRequestBytes,
		},
		{method: "GET", pattern: "/api/v1/whoami", operation: "whoami", access: authorizeInHandler, serve: whoAmI},
		{method: "GET", pattern: "/api/v1/accounts", operation: "list_accounts", access: admin, serve: s.listAccounts},
		{
			method: "POST", pattern: "/api/v1/accounts", operation: "create_account",
			access: admin, serve: s.createAccount,
		},
		{
			method: "PUT", pattern: account + "/groups", operation: "set_account_groups",
			access: admin, serve: s.setAccountGroups,
		},
		{
			method: "POST", pattern: account + "/rotate", operation: "rotate_account",
			access: admin, serve: s.rotateAccount,
		},
		{
			method: "POST", pattern: account + "/revoke", operation: "revoke_account",
			access: admin, serve: s.revokeAccount,
		},
		{
			method: "GET", pattern: "/api/v1/grants", operation: "list_grants",
			access: authorizeInHandler, serve: s.listGrants,
		},
		{
			method: "POST", pattern: "/api/v1/grants", operation: "grant",
			access: authorizeInHandler, serve: s.createGrant,
		},
		{
			method: "POST", pattern: "/api/v1/grants/revoke", operation: "revoke_grant",
			access: authorizeInHandler, serve: s.revokeGrant,
		},
		{
			method: "GET", pattern: "/api/v1/events", operation: "list_events",
			access: authorizeInHandler, serve: s.listEvents,
		},
	}
}

func whoAmI(w http.ResponseWriter, r *http.Request) error {
	return writeJSON(w, http.StatusOK, auth.FromContext(r.Context()))
}

func (s *Server) listAccounts(w http.ResponseWriter, r *http.Request) error {
	all, err := s.services.Accounts.List(r.Context())
	return writeResult(w, map[string]any{"accounts": all}, err)
}

func (s *Server) createAccount(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Name   string   `json:"name"`
		Groups []string `json:"groups"`
	}
	if err := readStrictJSON(r, &request); err != nil {
		return err
	}
	w.Header().Set("Cache-Control", "no-store")
	created, err := s.services.Accounts.Create(r.Context(), request.Name, request.Groups)
	return writeResult(w, created, err)
}

func (s *Server) setAccountGroups(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Groups []string `json:"groups"`
	}
	if err := readStrictJSON(r, &request); err != nil {
		return err
	}
	return writeNoContent(w, s.services.Accounts.SetGroups(r.Context(), getPathParam(r, "account"), request.Groups))
}

func (s *Server) rotateAccount(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Cache-Control", "no-store")
	rotated, err := s.services.Accounts.Rotate(r.Context(), getPathParam(r, "account"))
	return writeResult(w, rotated, err)
}

func (s *Server) revokeAccount(w http.ResponseWriter, r *http.Request) error {
	return writeNoContent(w, s.services.Accounts.Revoke(r.Context(), getPathParam(r, "account")))
}

func (s *Server) listGrants(w http.ResponseWriter, r *http.Request) error {
	grants, err := s.services.Accounts.Grants(r.Context())
	return writeResult(w, map[string]any{"grants": grants}, err)
}

func (s *Server) createGrant(w http.ResponseWriter, r *http.Request) error {
	var grant auth.Grant
	if err := readStrictJSON(r, &grant); err != nil {
		return err
	}
	return writeNoContent(w, s.services.Accounts.Grant(r.Context(), grant))
}

func (s *Server) revokeGrant(w http.ResponseWriter, r *http.Request) error {
	var grant auth.Grant
	if err := readStrictJSON(r, &grant); err != nil {
		return err
	}
	return writeNoContent(w, s.services.Accounts.RevokeGrant(r.Context(), grant))
}

func (s *Server) listEvents(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "after", "limit")
	after, limit := q.Int("after", 0), q.Int("limit", 1000)
	if err := q.Err(); err != nil {
		return err
	}
	page, err := s.services.Audit.ListEvents(r.Context(), after, limit)
	return writeResult(w, page, err)
}
