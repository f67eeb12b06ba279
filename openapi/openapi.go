// Package openapi holds the description of the API that the server serves at
// /openapi.json, and against which tests validate every route and response.
//
// Our own routes are described in full. The standard ones are only listed,
// since Apache Iceberg's specification defines them. The source is base.yaml
// and one file per area under paths, each with its paths and components.
package openapi

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"sync"

	"go.yaml.in/yaml/v3"
)

//go:embed base.yaml paths/*.yaml
var sources embed.FS

// Document returns the whole description as JSON.
var Document = sync.OnceValues(func() ([]byte, error) {
	areas, err := fs.Glob(sources, "paths/*.yaml")
	if err != nil {
		return nil, err
	}
	whole := map[string]any{}
	for _, name := range append(areas, "base.yaml") {
		text, err := sources.ReadFile(name)
		if err != nil {
			return nil, err
		}
		var part map[string]any
		if err := yaml.Unmarshal(text, &part); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if err := mergeTrees(whole, part, 2); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	for path, item := range whole["paths"].(map[string]any) {
		addPathParameters(item.(map[string]any), path)
		addErrorResponses(item.(map[string]any))
	}
	return json.Marshal(whole)
})

// mergeTrees merges source into target, down to the given depth: a path's methods, or a component type's names.
func mergeTrees(target, source map[string]any, depth int) error {
	for key, value := range source {
		old, exists := target[key]
		oldTree, _ := old.(map[string]any)
		newTree, _ := value.(map[string]any)
		switch {
		case !exists:
			target[key] = value
		case depth > 0 && oldTree != nil && newTree != nil:
			if err := mergeTrees(oldTree, newTree, depth-1); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		default:
			return fmt.Errorf("%s is defined twice", key)
		}
	}
	return nil
}

var pathParameter = regexp.MustCompile(`\{(.+?)\}`)

// addPathParameters declares each parameter in a path template as a required string.
func addPathParameters(item map[string]any, path string) {
	parameters := []any{}
	for _, match := range pathParameter.FindAllStringSubmatch(path, -1) {
		parameters = append(parameters, map[string]any{
			"name": match[1], "in": "path", "required": true, "schema": map[string]any{"type": "string"},
		})
	}
	item["parameters"] = parameters
}

// addErrorResponses declares Iceberg's error body as the 4XX and 5XX response of every operation.
func addErrorResponses(item map[string]any) {
	for _, member := range item {
		operation, _ := member.(map[string]any)
		if responses, ok := operation["responses"].(map[string]any); ok {
			for _, class := range []string{"4XX", "5XX"} {
				responses[class] = map[string]any{"$ref": "#/components/responses/Error"}
			}
		}
	}
}
