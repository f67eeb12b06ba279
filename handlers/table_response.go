package handlers

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/delegation"
)

// minGzipBytes is the size from which compressing a table's metadata saves more time than it takes.
const minGzipBytes = 32 << 10

// buildMetadataResponse returns the parts of a response that embeds already encoded metadata. rest holds further JSON
// members, each preceded by a comma.
func buildMetadataResponse(location string, encoded, rest []byte) [][]byte {
	head := []byte(`{"metadata":`)
	if location != "" {
		quoted, _ := json.Marshal(location) // a string
		head = append(append([]byte(`{"metadata-location":`), quoted...), `,"metadata":`...)
	}
	return [][]byte{head, encoded, append(rest, '}')}
}

// computeETag identifies one representation of a table version. Every commit changes the metadata location.
func computeETag(table *metadata.Table, snapshots string) string {
	sum := sha256.Sum256([]byte(snapshots + table.UUID + table.MetadataLocation))
	return `W/"` + base64.RawURLEncoding.EncodeToString(sum[:15]) + `"`
}

// setETag keeps the header's usual spelling, since Java looks it up by case.
func setETag(w http.ResponseWriter, etag string) { w.Header()["ETag"] = []string{etag} }

func matchesETag(r *http.Request, etag string) bool {
	for candidate := range strings.SplitSeq(r.Header.Get("If-None-Match"), ",") {
		candidate = strings.TrimSpace(candidate)
		if candidate == "*" || strings.TrimPrefix(candidate, "W/") == etag[len("W/"):] {
			return true
		}
	}
	return false
}

func acceptsGzip(r *http.Request) bool {
	for choice := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		if coding, weight, _ := strings.Cut(choice, ";"); strings.EqualFold(strings.TrimSpace(coding), "gzip") {
			quality, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(weight), "q="), 64)
			return err != nil || quality > 0
		}
	}
	return false
}

func writeGzipped(w http.ResponseWriter, compressed []byte) error {
	w.Header().Set("Content-Encoding", "gzip")
	return writeEncodedJSON(w, http.StatusOK, compressed)
}

func (s *Server) loadTable(w http.ResponseWriter, r *http.Request) error {
	snapshots := "all"
	if r.URL.RawQuery != "" {
		q := parseQuery(r)
		snapshots = strings.ToLower(cmp.Or(q.Get("snapshots"), snapshots))
		if snapshots != "all" && snapshots != "refs" {
			return fault.New(fault.Invalid, "the query parameter snapshots must be all or refs, not %q", snapshots)
		}
	}
	table, err := s.services.Tables.LoadFlushed(r.Context(), parseTable(r))
	if err != nil {
		return err
	}
	access, err := s.getStorageAccess(r, table.Ident, table.Location, false)
	if err != nil {
		return err
	}
	access = s.services.Delegation.DisableForeignSigner(access, table)
	if snapshots == "all" && readsRemovedHistoryAsEmpty(r) {
		snapshots = "guarded"
	}
	etag := computeETag(table, snapshots)
	setETag(w, etag)
	// A 304 would leave the client with credentials that are about to expire.
	if len(access.Credentials) == 0 && matchesETag(r, etag) {
		w.WriteHeader(http.StatusNotModified)
		return nil
	}
	encoded := table.JSON()
	switch snapshots {
	case "refs":
		encoded = table.GetCachedEncoding(snapshots, table.RefsJSON)
	case "guarded":
		encoded = table.GetCachedEncoding(snapshots, table.GuardedJSON)
	}
	parts := buildMetadataResponse(table.MetadataLocation, encoded, encodeAccessMembers(access))
	if len(encoded) < minGzipBytes {
		return writeEncodedJSON(w, http.StatusOK, parts...)
	}
	w.Header().Set("Vary", "Accept-Encoding")
	switch compress := func() []byte { return metadata.Gzip(parts...) }; {
	case !acceptsGzip(r):
		return writeEncodedJSON(w, http.StatusOK, parts...)
	case len(access.Config)+len(access.Credentials) > 0:
		return writeGzipped(w, compress())
	default:
		return writeGzipped(w, table.GetCachedEncoding("gzip-"+snapshots, compress))
	}
}

func encodeAccessMembers(access delegation.StorageAccess) []byte {
	if len(access.Config)+len(access.Credentials) == 0 {
		return []byte(`,"config":{}`)
	}
	object, _ := json.Marshal(access) // plain strings
	object[0] = ','
	return object[:len(object)-1]
}

// writeNewTable responds to a create or register request, which succeeds even if credentials cannot be vended.
func (s *Server) writeNewTable(w http.ResponseWriter, r *http.Request, table *metadata.Table) error {
	staged := table.MetadataLocation == ""
	access, _ := s.getStorageAccess(r, table.Ident, table.Location, staged)
	access = s.services.Delegation.DisableForeignSigner(access, table)
	if !staged {
		setETag(w, computeETag(table, "all"))
	}
	return writeEncodedJSON(w, http.StatusOK,
		buildMetadataResponse(table.MetadataLocation, table.JSON(), encodeAccessMembers(access))...)
}

// writeCommitted compresses only for a remote client: this response is sent once, and loopback is faster than gzip.
func writeCommitted(w http.ResponseWriter, r *http.Request, table *metadata.Table) error {
	setETag(w, computeETag(table, "all"))
	parts := buildMetadataResponse(table.MetadataLocation, table.JSON(), nil)
	if len(table.JSON()) >= minGzipBytes && acceptsGzip(r) {
		if peer, err := netip.ParseAddrPort(r.RemoteAddr); err == nil && !peer.Addr().IsLoopback() {
			return writeGzipped(w, metadata.Gzip(parts...))
		}
	}
	return writeEncodedJSON(w, http.StatusOK, parts...)
}
