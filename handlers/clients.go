package handlers

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/restcatalog/restcatalog/pruning/restplan"
)

// This file holds all detection of clients. A gateway may drop or replace any header,
// so whatever is done for unknownClient must not make any client lose rows.

type clientKind int

const (
	unknownClient clientKind = iota
	icebergJavaClient
	pyIcebergClient
	duckDBClient
)

// clientSignatures are in order of precedence.
var clientSignatures = []struct {
	header, prefix string
	kind           clientKind
}{
	{"X-Client-Version", "Apache Iceberg", icebergJavaClient},
	{"X-Client-Version", "PyIceberg", pyIcebergClient},
	{"User-Agent", "Apache-HttpClient/", icebergJavaClient},
	{"User-Agent", "PyIceberg/", pyIcebergClient},
	{"User-Agent", "duckdb", duckDBClient},
}

func detectClient(r *http.Request) clientKind {
	for _, signature := range clientSignatures {
		if strings.HasPrefix(r.Header.Get(signature.header), signature.prefix) {
			return signature.kind
		}
	}
	return unknownClient
}

// residualsHeader lets a caller choose whether tasks carry the filter.
const residualsHeader = "X-Restcatalog-Residuals"

// detectPlanClient returns the form in which the caller needs its scan tasks.
//
// Spark skips row groups by a residual filter even while it rewrites whole files, which drops
// rows. So only PyIceberg, whose count() needs residuals, gets them without asking.
func detectPlanClient(r *http.Request) restplan.Client {
	kind := detectClient(r)
	client := restplan.Client{
		Java: kind == icebergJavaClient, Python: kind == pyIcebergClient, Residuals: kind == pyIcebergClient,
	}
	if requested := r.Header.Get(residualsHeader); requested != "" {
		client.Residuals = strings.EqualFold(requested, "true")
	}
	return client
}

// needsMetadataDirectory reports whether the caller writes a staged table's first manifest without creating its
// directory.
func needsMetadataDirectory(r *http.Request) bool { return detectClient(r) == duckDBClient }

// readsRemovedHistoryAsEmpty reports whether the caller, given a time before the
// snapshot log begins, returns no rows instead of an error. DuckDB does so before version 2.
func readsRemovedHistoryAsEmpty(r *http.Request) bool {
	return strings.HasPrefix(r.UserAgent(), "duckdb/v1.")
}

var javaBefore110 = regexp.MustCompile(`^Apache Iceberg (0\.\d+|1\.\d)\.`)

// assumesUnbrokenHistory reports whether the caller, when it expires a snapshot behind a gap, treats it as a
// rolled-back one and deletes the data files that it added. Iceberg's Java library does so before version 1.10.
func assumesUnbrokenHistory(r *http.Request) bool {
	return javaBefore110.MatchString(r.Header.Get("X-Client-Version"))
}
