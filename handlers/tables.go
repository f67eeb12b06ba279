package handlers

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func (s *Server) tableRoutes() []route {
	return []route{
		{
			method: "GET", pattern: standardNamespace + "/tables", operation: "list_tables",
			access: requireVisibleNamespace, serve: s.listRelations(metadata.KindTable),
		},
		{
			method: "POST", pattern: standardNamespace + "/tables", operation: "create_table",
			access: authorizeInHandler, serve: s.createTable, idempotent: true, replay: s.replayCreate,
		},
		{
			method: "POST", pattern: standardNamespace + "/register", operation: "register_table",
			access: requireOnNamespace(auth.Admin), serve: s.registerTable, idempotent: true, replay: s.replayCreate,
		},
		{
			method: "GET", pattern: standardTable, operation: "load_table",
			access: requireOnTable(auth.Read), serve: s.loadTable,
		},
		{
			method: "HEAD", pattern: standardTable, operation: "table_exists",
			access: requireOnTable(auth.Read), serve: s.relationExists(metadata.KindTable),
		},
		{
			method: "POST", pattern: standardTable, operation: "commit_table",
			access: requireOnTable(auth.Write), serve: s.commitTable, idempotent: true, replay: s.replayCommit,
		},
		{
			method: "DELETE", pattern: standardTable, operation: "drop_table",
			access: requireOnTable(auth.Admin), serve: s.dropTable, idempotent: true,
		},
		{
			method: "POST", pattern: standardTable + "/unregister", operation: "unregister_table",
			access: requireOnTable(auth.Admin), serve: s.unregisterTable, idempotent: true,
		},
		{
			method: "POST", pattern: standardTable + "/metrics", operation: "report_metrics",
			access: requireOnTable(auth.Read), serve: s.reportMetrics,
		},
		{
			method: "POST", pattern: "/v1/tables/rename", operation: "rename_table",
			access: authorizeInHandler, serve: s.renameRelation(metadata.KindTable), idempotent: true,
		},
		{
			method: "POST", pattern: "/v1/transactions/commit", operation: "commit_transaction",
			access: authorizeInHandler, serve: s.commitTransaction, idempotent: true,
		},
		{
			method: "PATCH", pattern: apiTable + "/properties", operation: "patch_properties",
			access: requireOnTable(auth.Write), serve: s.patchProperties, idempotent: true,
		},
	}
}

type createTableRequest struct {
	Name       string            `json:"name"`
	Location   string            `json:"location"`
	Schema     json.RawMessage   `json:"schema"`
	Spec       json.RawMessage   `json:"partition-spec"`
	Order      json.RawMessage   `json:"write-order"`
	Staged     bool              `json:"stage-create"`
	Properties map[string]string `json:"properties"`
}

func (s *Server) createTable(w http.ResponseWriter, r *http.Request) error {
	var request createTableRequest
	if err := readJSON(r, &request); err != nil {
		return err
	}
	return s.createOrStageTable(w, r, request)
}

func (s *Server) createOrStageTable(w http.ResponseWriter, r *http.Request, request createTableRequest) (err error) {
	id := ident.Table{Namespace: parseNamespace(r), Name: request.Name}
	if err := authorizeTable(r, auth.Write, id); err != nil {
		return err
	}
	definition := tablemeta.Definition{
		SchemaJSON: request.Schema, SpecJSON: request.Spec, OrderJSON: request.Order, Properties: request.Properties,
		Location: request.Location,
	}
	var table *metadata.Table
	if !request.Staged {
		table, err = runIdempotent(r, http.StatusOK,
			func(ctx context.Context, extra ...db.Statement) (*metadata.Table, error) {
				return s.services.Tables.CreateTable(ctx, id, definition, extra...)
			})
	} else if err = s.services.Tables.CheckNameAvailable(r.Context(), metadata.KindTable, id); err == nil {
		table, err = s.services.Tables.StageTable(r.Context(), id, definition)
		// For other clients, staging leaves nothing behind.
		if err == nil && needsMetadataDirectory(r) {
			err = storage.MakeDir(r.Context(), table.FS, storage.Join(table.Location, "metadata"))
		}
	}
	if err != nil {
		return err
	}
	return s.writeNewTable(w, r, table)
}

// replayCreate responds to a retried create or register with the table's current version. Staging stores nothing, so it
// is repeated.
func (s *Server) replayCreate(w http.ResponseWriter, r *http.Request) error {
	var request createTableRequest
	if err := readJSON(r, &request); err != nil {
		return err
	}
	if request.Staged {
		return s.createOrStageTable(w, r, request)
	}
	id := ident.Table{Namespace: parseNamespace(r), Name: request.Name}
	if err := authorizeTable(r, auth.Read, id); err != nil {
		return err
	}
	table, err := s.services.Tables.LoadTable(r.Context(), id)
	if err != nil {
		return err
	}
	return s.writeNewTable(w, r, table)
}

type registerRequest struct {
	Name             string `json:"name"`
	MetadataLocation string `json:"metadata-location"`
	Overwrite        bool   `json:"overwrite"`
}

func (s *Server) registerTable(w http.ResponseWriter, r *http.Request) error {
	var request registerRequest
	if err := readJSON(r, &request); err != nil {
		return err
	}
	id := ident.Table{Namespace: parseNamespace(r), Name: request.Name}
	table, err := runIdempotent(r, http.StatusOK,
		func(ctx context.Context, extra ...db.Statement) (*metadata.Table, error) {
			return s.services.Tables.RegisterTable(ctx, id, request.MetadataLocation, request.Overwrite, extra...)
		})
	if err != nil {
		return err
	}
	return s.writeNewTable(w, r, table)
}

func (s *Server) unregisterTable(w http.ResponseWriter, r *http.Request) error {
	table, err := s.services.Tables.UnregisterTable(r.Context(), parseTable(r))
	if err != nil {
		return err
	}
	return writeEncodedJSON(w, http.StatusOK, buildMetadataResponse(table.MetadataLocation, table.JSON(), nil)...)
}

func (s *Server) commitTable(w http.ResponseWriter, r *http.Request) error {
	var change metadata.Change
	if err := readJSON(r, &change); err != nil {
		return err
	}
	id := parseTable(r)
	if change.Ident.Name != "" && change.Ident.Key() != id.Key() {
		return fault.New(fault.Invalid, "the body names the table %s, but the URL names %s", change.Ident, id)
	}
	change.Ident, change.AssumesUnbrokenHistory = id, assumesUnbrokenHistory(r)
	table, err := runIdempotent(r, http.StatusOK,
		func(ctx context.Context, extra ...db.Statement) (*metadata.Table, error) {
			table, err := s.services.Tables.Commit(ctx, change, extra...)
			s.services.Maintenance.HandleCommitConflict(ctx, err)
			return table, err
		})
	if err != nil {
		return err
	}
	return writeCommitted(w, r, s.services.Maintenance.EndStatement(r.Context(), change, table))
}

func (s *Server) replayCommit(w http.ResponseWriter, r *http.Request) error {
	table, err := s.services.Tables.LoadTable(r.Context(), parseTable(r))
	if err != nil {
		// A 4xx would make the client delete the files of a commit that was applied.
		return fault.New(fault.CommitUnknown, "the commit was applied, but the table cannot be loaded now: %w", err)
	}
	return writeCommitted(w, r, table)
}

func (s *Server) commitTransaction(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Changes []metadata.Change `json:"table-changes"`
	}
	if err := readJSON(r, &request); err != nil {
		return err
	}
	for _, change := range request.Changes {
		if err := authorizeTable(r, auth.Write, change.Ident); err != nil {
			return err
		}
	}
	return runIdempotentNoContent(w, r, func(ctx context.Context, extra ...db.Statement) error {
		err := s.services.Tables.CommitAll(ctx, request.Changes, extra...)
		s.services.Maintenance.HandleCommitConflict(ctx, err)
		return err
	})
}

func (s *Server) dropTable(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	purge := q.Bool("purgeRequested", false)
	if q.Err() != nil {
		return q.Err()
	}
	return runIdempotentNoContent(w, r, func(ctx context.Context, extra ...db.Statement) error {
		return s.services.Maintenance.DropTable(ctx, parseTable(r), purge, extra...)
	})
}

func (s *Server) reportMetrics(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	var report struct {
		Type string `json:"report-type"`
	}
	if err := classifyJSONError(json.Unmarshal(body, &report)); err != nil {
		return err
	}
	if report.Type == "" {
		return fault.New(fault.Invalid, "a metrics report needs a report-type")
	}
	table, err := s.services.Tables.LoadTable(r.Context(), parseTable(r))
	if err == nil {
		err = s.services.Maintenance.ReportScan(r.Context(), table, body)
	}
	return writeNoContent(w, err)
}

func (s *Server) patchProperties(w http.ResponseWriter, r *http.Request) error {
	var values map[string]any
	if err := readStrictJSON(r, &values); err != nil {
		return err
	}
	patch := make(map[string]*string, len(values))
	for key, value := range values {
		switch value := value.(type) {
		case nil:
			patch[key] = nil
		case string:
			patch[key] = &value
		case json.Number:
			patch[key] = new(value.String())
		case bool:
			patch[key] = new(strconv.FormatBool(value))
		default:
			return fault.New(fault.Invalid,
				"the property %q must be a string, a number, a boolean, or null to remove it", key)
		}
	}
	table, err := s.services.Tables.PatchProperties(r.Context(), parseTable(r), patch)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, map[string]any{"properties": table.Properties})
}
