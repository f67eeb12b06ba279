package accounts_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestRotationAndRevocationInvalidateSecretsAndTokens(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t).EnableAuth()
	first := admin.CreateAccount("etl")
	session := admin.Authenticate(first)
	session.GetCaller()

	var second accounts.Account
	admin.Do("POST", "/api/v1/accounts/etl/rotate", nil).RequireOK().Decode(&second)
	session.Do("GET", "/api/v1/whoami", nil).RequireError(401)
	admin.RequestToken(servertest.NewCredentialsForm(first)).RequireStatus(401)

	session = admin.Authenticate(second)
	session.GetCaller()
	admin.Do("POST", "/api/v1/accounts/etl/revoke", nil).RequireStatus(204)
	session.Do("GET", "/api/v1/whoami", nil).RequireError(401)
	admin.RequestToken(servertest.NewCredentialsForm(second)).RequireStatus(401)
	require.Contains(t, admin.Do("GET", "/api/v1/accounts", nil).RequireOK().String(),
		`{"name":"etl","groups":[],"revoked":true}`)

	admin.Do("POST", "/api/v1/accounts/nobody/revoke", nil).RequireError(404, "nobody")
	admin.Do("POST", "/api/v1/accounts", `{"name": "etl"}`).RequireError(409, "rotate")
	admin.Do("POST", "/api/v1/accounts", `{"name": "a:b"}`).RequireError(400, "a:b")
}

func TestSecretsAndTokensAreStoredOnlyAsHashes(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t).EnableAuth()
	secret := admin.CreateAccount("etl").Secret
	stored, err := db.Column[[]byte](t.Context(), admin.DB,
		`SELECT secret_hash FROM accounts UNION ALL SELECT token_hash FROM tokens`)
	require.NoError(t, err)
	require.Len(t, stored, 3)
	for _, value := range append(stored, admin.Do("GET", "/api/v1/events", nil).RequireOK().Body) {
		require.NotContains(t, string(value), secret)
		require.NotContains(t, string(value), admin.Token)
	}
}

func TestExpiredTokenIsRejectedAndPruned(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t, func(o *server.Options) { o.Accounts.TokenLifetime = -time.Second }).EnableAuth()
	admin.Do("GET", "/api/v1/whoami", nil).RequireError(401, "expired")
	require.NoError(t, admin.Accounts.PruneTokens(t.Context(), time.Now()))
	remaining, err := db.Column[string](t.Context(), admin.DB, `SELECT account FROM tokens`)
	require.NoError(t, err)
	require.Empty(t, remaining)
}

func TestGrantsAreInheritedThroughGroupsAndNamespaces(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t).EnableAuth()
	member := admin.Authenticate(admin.CreateAccount("ana", "analysts"))
	grant := servertest.NewGrant(auth.Write, "", "sales")
	grant.Subject = "group:analysts"
	admin.Do("POST", "/api/v1/grants", grant).RequireStatus(204)

	caller := member.GetCaller()
	inside := auth.Table(ident.Table{Namespace: ident.Namespace{"sales", "eu"}, Name: "t"})
	require.True(t, caller.Can(auth.Read, inside) && caller.Can(auth.Write, inside))
	require.False(t, caller.Can(auth.Admin, inside))
	require.False(t, caller.Can(auth.Read, auth.Namespace(ident.Namespace{"sales2"})))
	require.False(t, caller.Can(auth.Read, auth.Catalog()))

	admin.Do("PUT", "/api/v1/accounts/ana/groups", `{"groups": []}`).RequireStatus(204)
	require.Empty(t, member.GetCaller().Grants)
	admin.Do("POST", "/api/v1/grants/revoke", grant).RequireStatus(204)
	admin.Do("POST", "/api/v1/grants/revoke", grant).RequireError(404, "no grant")
}

func TestAdministratorGrantsOnlyWithinItsScope(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t).EnableAuth()
	owner := admin.CreateClient("owner", servertest.NewGrant(auth.Admin, "", "sales"))
	owner.Do("POST", "/api/v1/grants",
		`{"subject": "group:g", "privilege": "read", "namespace": ["sales"], "table": "t"}`).RequireStatus(204)
	owner.Do("POST", "/api/v1/grants", `{"subject": "group:g", "privilege": "read", "namespace": ["hr"]}`).
		RequireError(403, "admin")
	owner.Do("POST", "/api/v1/grants", `{"subject": "account:owner", "privilege": "admin"}`).RequireError(403)
	require.NotContains(t, owner.Do("GET", "/api/v1/grants", nil).RequireOK().String(), "account:admin")

	for body, cause := range map[string]string{
		`{"subject": "g", "privilege": "read"}`:                            "group:NAME",
		`{"subject": "group:g", "privilege": "all"}`:                       "read, write or admin",
		`{"subject": "group:g"}`:                                           "needs a privilege",
		`{"subject": "group:g", "privilege": "read", "table": "t"}`:        "namespace",
		`{"subject": "group:g", "privilege": "read", "namespaces": ["a"]}`: "namespaces",
	} {
		admin.Do("POST", "/api/v1/grants", body).RequireError(400, cause)
	}
}

func TestServerDetectsAccountChangesByAnotherProcess(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	otherProcess, err := accounts.Open(t.Context(), s.DB, accounts.Options{})
	require.NoError(t, err)
	account, err := otherProcess.Bootstrap(t.Context(), "admin")
	require.NoError(t, err)
	isUnauthorized := func(as *servertest.Server) func() bool {
		return func() bool { return as.Do("GET", "/api/v1/whoami", nil).Status == 401 }
	}
	servertest.WaitUntil(t, isUnauthorized(s))

	session := s.Authenticate(account)
	session.GetCaller()
	require.NoError(t, otherProcess.Revoke(t.Context(), "admin"))
	servertest.WaitUntil(t, isUnauthorized(session))
}
