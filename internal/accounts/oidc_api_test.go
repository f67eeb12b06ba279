package accounts_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestOIDCTokensAuthenticateWithTheirGroups(t *testing.T) {
	t.Parallel()
	newKey := func() *ecdsa.PrivateKey {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		require.NoError(t, err)
		return key
	}
	key := newKey()
	provider := &oidctest.Server{
		PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "k", Algorithm: oidc.ES256}},
		Algorithms: []string{oidc.ES256},
	}
	issuer := httptest.NewServer(provider)
	defer issuer.Close()
	provider.SetIssuer(issuer.URL)
	sign := func(key *ecdsa.PrivateKey, changed map[string]any) string {
		claims := map[string]any{
			"iss": issuer.URL, "aud": "catalog", "sub": "admin", "exp": time.Now().Add(time.Hour).Unix(),
			"realm": map[string]any{"roles": []string{"analysts"}},
		}
		maps.Copy(claims, changed)
		encoded, err := json.Marshal(claims)
		require.NoError(t, err)
		return oidctest.SignIDToken(key, "k", oidc.ES256, string(encoded))
	}

	s := servertest.New(t, func(o *server.Options) {
		o.Accounts.OIDCIssuer = issuer.URL
		o.Accounts.OIDCAudience = "catalog"
		o.Accounts.OIDCGroupsClaim = "realm.roles"
	})
	s.Do("GET", "/api/v1/whoami", nil).RequireError(401, "bearer token")
	grant := servertest.NewGrant(auth.Read, "", "sales")
	grant.Subject = "group:analysts"
	s.EnableAuth().Do("POST", "/api/v1/grants", grant).RequireStatus(204)

	// The user has the same name as the administrator's account, but none of its grants.
	require.Equal(t, auth.Caller{
		Name: "user:admin", Groups: []string{"analysts"}, Grants: []auth.Grant{grant},
	}, s.WithToken(sign(key, nil)).GetCaller())

	for cause, token := range map[string]string{
		"signature": sign(newKey(), nil),
		"audience":  sign(key, map[string]any{"aud": "another-service"}),
		"expired":   sign(key, map[string]any{"exp": time.Now().Add(-time.Hour).Unix()}),
		"provider":  sign(key, map[string]any{"iss": "https://other.example"}),
		`"sub"`:     sign(key, map[string]any{"sub": ""}),
		"malformed": "None",
	} {
		s.WithToken(token).Do("GET", "/api/v1/whoami", nil).RequireError(401, cause)
	}

	issuer.Close()
	s.WithToken(sign(key, map[string]any{"sub": "another"})).Do("GET", "/api/v1/whoami", nil).RequireOK()
	s.WithToken(sign(newKey(), nil)).Do("GET", "/api/v1/whoami", nil).RequireError(503, "identity provider")
}
