package handlers_test

import (
	"encoding/base64"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestServerWithoutAuthAcceptsAnyTokenAndCreatesNoAccounts(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	require.Equal(t, "anonymous", s.WithToken("None").GetCaller().Name)
	s.Do("POST", "/api/v1/accounts", `{"name": "etl"}`).RequireError(409, "restcatalog bootstrap")
}

func TestServerWithoutAuthRejectsCrossOriginRequests(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	own := strings.TrimPrefix(s.URL, "http://")
	for _, path := range []string{"/api/v1/whoami", "/metrics"} {
		for _, host := range []string{"localhost:1", "LOCALHOST", "[::1]:8181", own} {
			s.Do("GET", path, nil, "Host", host, "Origin", "http://"+host).RequireOK()
		}
		for _, host := range []string{"site.example", "localhost.example:8181", "127.0.0.1.example"} {
			s.Do("GET", path, nil, "Host", host).RequireError(403, host)
		}
		for _, origin := range []string{"https://site.example", "null", "http://localhost:3000"} {
			s.Do("GET", path, nil, "Origin", origin).RequireError(403, origin)
		}
	}
	s.Options.HTTP.AllowAnonymous = true
	s = s.Restart()
	s.Do("GET", "/api/v1/whoami", nil, "Host", "catalog.example").RequireOK()
	s.Do("GET", "/api/v1/whoami", nil, "Host", "catalog.example", "Origin", "https://site.example").RequireStatus(403)
}

func TestTokenEndpointSupportsEachClientsRequestFormat(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t).EnableAuth()
	account := admin.CreateAccount("etl@prod")
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte(account.Name+":"+account.Secret))
	newExchangeForm := func(token string) url.Values {
		return url.Values{"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "subject_token": {token}}
	}
	for requestFormat, response := range map[string]*servertest.Response{
		"form": admin.RequestToken(servertest.NewCredentialsForm(account)),
		"basic": admin.RequestToken(url.Values{
			"grant_type": {"client_credentials"}, "scope": {"PRINCIPAL_ROLE:ALL"},
		}, "Authorization", basic),
		"refresh":              admin.RequestToken(newExchangeForm(admin.Authenticate(account).Token)),
		"refresh after expiry": admin.RequestToken(newExchangeForm("rct_expired"), "Authorization", basic),
	} {
		var token accounts.Token
		response.RequireOK().Decode(&token)
		require.Equal(t, "bearer", token.TokenType, requestFormat)
		require.Equal(t, "account:etl@prod", admin.WithToken(token.AccessToken).GetCaller().Name, requestFormat)
	}
	for _, form := range []url.Values{
		servertest.NewCredentialsForm(accounts.Account{Name: account.Name, Secret: "wrong"}),
		servertest.NewCredentialsForm(accounts.Account{Name: account.Name}),
		servertest.NewCredentialsForm(accounts.Account{Name: "no\x00body", Secret: account.Secret}),
		newExchangeForm("rct_expired"),
	} {
		require.Contains(t, admin.RequestToken(form).RequireStatus(401).String(), `"error":"invalid_client"`)
	}
	require.Contains(t, admin.RequestToken(url.Values{"grant_type": {"password"}}).RequireStatus(400).String(),
		"unsupported_grant_type")
}
