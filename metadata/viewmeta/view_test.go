package viewmeta_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/viewmeta"
)

func buildVersion(sql string, dialects ...string) string {
	var representations []string
	for _, dialect := range dialects {
		representations = append(representations, fmt.Sprintf(`{"type":"sql","sql":%q,"dialect":%q}`, sql, dialect))
	}
	return `{"version-id":44,"schema-id":0,"timestamp-ms":7,"summary":{},"default-namespace":["a"],"x-kept":9007199254740993,
		"representations":[` + strings.Join(representations, ",") + `]}`
}

func replaceWith(version string) string {
	return `{"action":"add-view-version","view-version":` + version +
		`},{"action":"set-current-view-version","view-version-id":-1}`
}

func newView(t testing.TB) *viewmeta.Metadata {
	m, err := viewmeta.New("u", viewmeta.Definition{
		Location: "file:///w/v", Version: []byte(buildVersion("select 1", "spark")), Properties: map[string]string{
			"version.history.num-entries": "2",
		},
		Schema: []byte(`{"type":"struct","schema-id":5,"fields":[{"id":1,"name":"x","required":false,"type":"int"}]}`),
	}, time.UnixMilli(100))
	require.NoError(t, err)
	return m
}

func apply(base *viewmeta.Metadata, updates string) (*viewmeta.Metadata, error) {
	var decoded []viewmeta.Update
	if err := json.Unmarshal([]byte("["+updates+"]"), &decoded); err != nil {
		return nil, fault.New(fault.Invalid, "%w", err)
	}
	return viewmeta.Apply(base, nil, decoded, time.UnixMilli(100))
}

func TestVersionsAreReusedLoggedAndCapped(t *testing.T) {
	m := newView(t)
	same, err := apply(m, replaceWith(buildVersion("select 1", "spark")))
	require.NoError(t, err)
	require.Same(t, m, same)
	for _, sql := range []string{"select 2", "select 3", "select 2"} {
		m, err = apply(m, replaceWith(buildVersion(sql, "spark")))
		require.NoError(t, err)
	}
	assert.NotContains(t, string(m.JSON), "select 1")
	assert.Contains(t, string(m.JSON), `"current-version-id":2`)
	assert.Contains(t, string(m.JSON), `"x-kept":9007199254740993`)
	assert.Contains(t, string(m.JSON),
		`"version-log":[{"timestamp-ms":7,"version-id":2},{"timestamp-ms":7,"version-id":3},{"timestamp-ms":100,"version-id":2}]`)
}

var invalidUpdates = map[string]string{
	replaceWith(buildVersion("q", "spark", "SPARK")): "multiple queries",
	replaceWith(buildVersion("q",
		"trino")): "loss of view dialects",
	replaceWith(buildVersion(
		"q")): "at least one representation",
	replaceWith(strings.Replace(buildVersion("q", "spark"), `"schema-id":0`, `"schema-id":3`, 1)): "no schema 3",
	replaceWith(`{"schema-id":0}`):                                              "timestamp-ms",
	replaceWith(`null`):                                                         "must be an object",
	`{"action":"set-current-view-version","view-version-id":-1}`:                "no version -1",
	`{"action":"assign-uuid","uuid":"other"}`:                                   "cannot change",
	`{"action":"upgrade-format-version","format-version":2}`:                    "only format version 1",
	`{"action":"set-properties","updates":{"version.history.num-entries":"0"}}`: "must be positive",
	`{"action":"add-snapshot"}`:                                                 "unknown view update",
}

func TestApplyRejectsInvalidUpdates(t *testing.T) {
	for updates, cause := range invalidUpdates {
		_, err := apply(newView(t), updates)
		assert.True(t, fault.Is(err, fault.Invalid), "%s: %v", updates, err)
		assert.ErrorContains(t, err, cause)
	}
	_, err := viewmeta.Apply(newView(t), []viewmeta.Requirement{{Type: "assert-view-uuid", UUID: "other"}}, nil,
		time.Now())
	assert.True(t, fault.Is(err, fault.CommitConflict))
}

func FuzzParseAndApply(f *testing.F) {
	for updates := range invalidUpdates {
		f.Add(newView(f).JSON, updates)
	}
	f.Add(newView(f).JSON, replaceWith(buildVersion("q", "spark")))
	f.Add([]byte("null"), "")
	f.Fuzz(func(t *testing.T, data []byte, updates string) {
		m, err := viewmeta.Parse(data)
		if err == nil {
			m, err = apply(m, updates)
		}
		if err != nil {
			require.NotEqual(t, fault.Internal, fault.KindOf(err), err)
			return
		}
		_, err = viewmeta.Parse(m.JSON)
		require.NoError(t, err)
	})
}
