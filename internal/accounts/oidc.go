package accounts

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/fault"
)

const providerTimeout = 10 * time.Second

// provider verifies the signed tokens of an OpenID Connect provider.
type provider struct {
	verifier               *oidc.IDTokenVerifier
	userClaim, groupsClaim string
}

func discoverProvider(ctx context.Context, options Options) (*provider, error) {
	if options.OIDCAudience == "" {
		return nil, errors.New("--oidc-issuer needs --oidc-audience, or a token made for any other service would pass")
	}
	found, err := oidc.NewProvider(oidc.ClientContext(ctx, &http.Client{Timeout: providerTimeout}), options.OIDCIssuer)
	if err != nil {
		return nil, fmt.Errorf("--oidc-issuer: %w", err)
	}
	verifier := found.Verifier(&oidc.Config{ClientID: options.OIDCAudience})
	return &provider{verifier, options.OIDCUserClaim, options.OIDCGroupsClaim}, nil
}

func (p *provider) identifyCaller(ctx context.Context, token string) (*auth.Caller, error) {
	var claims map[string]any
	verified, err := p.verifier.Verify(ctx, token)
	if err == nil {
		err = verified.Claims(&claims)
	}
	// The library reports this cause only as text. A 401 would make clients discard a valid token.
	if err != nil && strings.HasPrefix(err.Error(), "failed to verify signature: fetching keys") {
		return nil, fault.New(fault.Unavailable, "the identity provider's keys cannot be fetched; try again shortly")
	} else if err != nil {
		return nil, fault.New(fault.Unauthenticated, "the token is refused: %w", err)
	}
	user, _ := getClaim(claims, p.userClaim).(string)
	caller := &auth.Caller{Name: userSubject + user}
	if validateSubject(caller.Name) != nil {
		return nil, fault.New(fault.Unauthenticated, "the token has no usable %q claim", p.userClaim)
	}
	claim := getClaim(claims, p.groupsClaim)
	groups, isList := claim.([]any)
	if !isList {
		groups = []any{claim}
	}
	for _, group := range groups {
		if name, _ := group.(string); validateSubject(groupSubject+name) == nil {
			caller.Groups = append(caller.Groups, name)
		}
	}
	return caller, nil
}

// getClaim looks up the whole name before treating dots as nesting, since some providers use URLs as claim names.
func getClaim(claims map[string]any, name string) any {
	first, rest, isNested := strings.Cut(name, ".")
	if value, found := claims[name]; found || !isNested {
		return value
	}
	inner, _ := claims[first].(map[string]any)
	return getClaim(inner, rest)
}
