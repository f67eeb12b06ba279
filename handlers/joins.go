package handlers

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/joinplan"
	"github.com/restcatalog/restcatalog/reader/rowformat"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

const (
	joinPlanPattern = "/api/v1/join-plans/{id}"
	// maxJoinBodyBytes fits two filters of the largest size, in base64.
	maxJoinBodyBytes = 3 * runtimefilter.MaxBytes
)

// Package joinplan checks the grants on a plan's tables.
func (s *Server) joinRoutes() []route {
	return []route{
		{
			method: "POST", pattern: "/api/v1/join-plans", operation: "create_join_plan",
			access: authorizeInHandler, serve: s.createJoinPlan, heavy: true, maxBodyBytes: maxJoinBodyBytes,
		},
		{
			method: "GET", pattern: joinPlanPattern, operation: "get_join_plan",
			access: authorizeInHandler, serve: s.withJoinPlan(getJoinPlan),
		},
		{
			method: "DELETE", pattern: joinPlanPattern, operation: "delete_join_plan",
			access: authorizeInHandler, serve: s.withJoinPlan(deleteJoinPlan),
		},
		{
			method: "GET", pattern: joinPlanPattern + "/filter", operation: "get_join_filter",
			access: authorizeInHandler, serve: s.withJoinPlan(getJoinFilter), heavy: true,
		},
		{
			method: "GET", pattern: joinPlanPattern + "/rows", operation: "read_join_rows",
			access: authorizeInHandler, serve: s.withJoinPlan(s.readJoinRows), heavy: true,
		},
		{
			method: "POST", pattern: apiTable + "/index", operation: "build_indexes",
			access: requireOnTable(auth.Write), serve: s.buildIndexes,
		},
	}
}

func (s *Server) createJoinPlan(w http.ResponseWriter, r *http.Request) error {
	var request joinplan.Request
	if err := readStrictJSON(r, &request); err != nil {
		return err
	}
	plan, err := s.services.Joins.Create(r.Context(), request)
	return writeResult(w, plan, err)
}

func (s *Server) withJoinPlan(serve func(http.ResponseWriter, *http.Request, *joinplan.OpenPlan) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		plan, err := s.services.Joins.Open(r.Context(), getPathParam(r, "id"))
		if err != nil {
			return err
		}
		return serve(w, r, plan)
	}
}

func getJoinPlan(w http.ResponseWriter, _ *http.Request, plan *joinplan.OpenPlan) error {
	return writeJSON(w, http.StatusOK, plan.Plan)
}

func deleteJoinPlan(w http.ResponseWriter, r *http.Request, plan *joinplan.OpenPlan) error {
	return writeNoContent(w, plan.Delete(r.Context()))
}

// loadJoinFilter validates the query and returns the plan's filter. It sets a header if the filter passes every row.
func loadJoinFilter(
	w http.ResponseWriter, r *http.Request, plan *joinplan.OpenPlan, parameters ...string,
) (*runtimefilter.Filter, error) {
	if err := parseQuery(r, parameters...).Err(); err != nil {
		return nil, err
	}
	keys, err := plan.Filter(r.Context())
	if err == nil && keys.Err() != nil {
		w.Header().Set("Restcatalog-Filter-Passes-All", url.PathEscape(keys.Err().Error()))
	}
	return keys, err
}

var filterSchema = iceberg.NewSchema(0,
	iceberg.NestedField{ID: 1, Name: "filter", Type: iceberg.PrimitiveTypes.Binary, Required: true})

func getJoinFilter(w http.ResponseWriter, r *http.Request, plan *joinplan.OpenPlan) error {
	keys, err := loadJoinFilter(w, r, plan, "format")
	if err != nil {
		return err
	}
	w.Header().Add("Vary", "Accept")
	switch format := r.URL.Query().Get("format"); {
	case format == rowformat.Arrow.Name ||
		(format == "" && strings.Contains(r.Header.Get("Accept"), rowformat.Arrow.MediaType)):
		schema, err := batch.Schema(filterSchema)
		if err != nil {
			return err
		}
		blob, err := batch.Constant(iceberg.PrimitiveTypes.Binary, iceberg.BinaryLiteral(keys.Encode()), 1)
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", rowformat.Arrow.MediaType)
		return rowformat.Write(r.Context(), w, rowformat.Arrow, filterSchema,
			batch.NewStream(batch.New(schema, []arrow.Array{blob}, 1)))
	case format == "" || format == "raw":
		w.Header().Set("Content-Type", "application/octet-stream")
		_, err = w.Write(keys.Encode())
		return err
	default:
		return fault.New(fault.Invalid, "a filter has no format %q; use format=raw or arrow", format)
	}
}

func (s *Server) readJoinRows(w http.ResponseWriter, r *http.Request, plan *joinplan.OpenPlan) error {
	keys, err := loadJoinFilter(w, r, plan, "select", "format", "verbatim")
	if err != nil {
		return err
	}
	format, err := parseFormat(r)
	if err != nil {
		return err
	}
	schema, rows, err := plan.SelectRows(r.Context(), keys, r.URL.Query().Get("select"), format.MemoryBytes())
	if err != nil {
		return err
	}
	return s.writeRows(w, r, format, schema, rows)
}

func (s *Server) buildIndexes(w http.ResponseWriter, r *http.Request) error {
	result, err := s.services.Maintenance.BuildIndexes(r.Context(), parseTable(r))
	return writeResult(w, result, err)
}
