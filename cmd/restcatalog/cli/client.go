package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"

	"github.com/restcatalog/restcatalog/cmd/restcatalog/apiclient"
)

// client holds the flags that every command has, and sends its requests.
type client struct {
	Server string `help:"The server's address." default:"http://127.0.0.1:8181" placeholder:"URL"`
	JSON   bool   `help:"Print JSON, for scripts."`

	env *Environment
	api *apiclient.Client
}

// AfterApply is the kong hook that passes each command its environment.
func (c *client) AfterApply(ctx context.Context, env *Environment) error {
	if !strings.Contains(c.Server, "://") {
		c.Server = "http://" + c.Server
	}
	api, err := apiclient.New(ctx, apiclient.Endpoint{URL: c.Server, Token: env.Token, Credential: env.Credential})
	if err != nil {
		return fmt.Errorf("--server %w; authenticate with RESTCATALOG_CREDENTIAL or RESTCATALOG_TOKEN", err)
	}
	c.Server, c.env, c.api = api.URL, env, api
	return nil
}

// parameters are a request's query parameters. Zero values are omitted, so that the server's defaults apply.
type parameters map[string]any

func (p parameters) appendTo(path string) string {
	query := url.Values{}
	for name, value := range p {
		if text, isSet := value.(*string); isSet {
			if text != nil {
				query.Set(name, *text)
			}
		} else if value != "" && value != false && value != 0 {
			query.Set(name, fmt.Sprint(value))
		}
	}
	return strings.TrimSuffix(path+"?"+query.Encode(), "?")
}

// call sends body as JSON, unless it is nil, and returns the response body.
func (c *client) call(ctx context.Context, method, path string, body any) (json.RawMessage, error) {
	response, err := c.api.SendJSON(ctx, method, path, body)
	return response, c.explainError(ctx, err)
}

// callAndPrint sends a request and prints its response with printResponse.
func callAndPrint[T any](ctx context.Context, c *client, method, path string, body any, printText func(T) error) error {
	response, err := c.call(ctx, method, path, body)
	if err != nil {
		return err
	}
	return printResponse(c, response, printText)
}

// printResponse prints a response unchanged under --json, and otherwise decodes it for printText.
func printResponse[T any](c *client, response json.RawMessage, printText func(T) error) error {
	if len(response) == 0 {
		response = json.RawMessage("{}")
	}
	if c.JSON {
		_, err := fmt.Fprintf(c.env.Stdout, "%s\n", bytes.TrimSpace(response))
		return err
	}
	var decoded T
	if err := json.Unmarshal(response, &decoded); err != nil {
		return fmt.Errorf("the response of %s is not that of a restcatalog server: %w", c.Server, err)
	}
	return printText(decoded)
}

// callAndConfirm sends a request and, on success, prints the formatted message.
func (c *client) callAndConfirm(ctx context.Context, method, path string, body any, format string, args ...any) error {
	return callAndPrint(ctx, c, method, path, body, func(any) error { return c.printLine(format, args...) })
}

// getJSON sends a GET request and decodes its response into result.
func (c *client) getJSON(ctx context.Context, path string, result any) error {
	response, err := c.call(ctx, "GET", path, nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(response, result)
}
