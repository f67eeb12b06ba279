// Package delegation gives clients access to a table's files on an object store, with vended credentials or signed
// requests.
//
// Access is limited to one table's location, and to the caller's privileges on that table.
package delegation

import (
	"context"
	"maps"
	"time"

	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
)

// Service is safe for concurrent use.
type Service struct {
	DB       *db.DB
	Storage  *storage.Warehouse
	Tables   *metadata.Catalog
	Accounts *accounts.Directory
}

// stagedLifetime is how long a staged create may refresh credentials and have requests signed.
const stagedLifetime = 24 * time.Hour

// StorageAccess is the part of a response that gives a client access to a table's files.
type StorageAccess struct {
	Config      map[string]string   `json:"config,omitempty"`
	Credentials []StorageCredential `json:"storage-credentials,omitempty"`
}

// StorageCredential holds the FileIO properties for the paths under a prefix.
type StorageCredential struct {
	Prefix string            `json:"prefix"`
	Config map[string]string `json:"config"`
}

// AccessRequest requests access to one table's files for the context's caller.
type AccessRequest struct {
	Table    ident.Table
	Location string
	// Staged indicates that the table has not been created yet.
	Staged    bool
	Requested storage.Delegation
}

// StorageAccess returns the access that the caller's privileges allow. On error, the result still contains the store's
// endpoint configuration.
func (s *Service) StorageAccess(ctx context.Context, request AccessRequest) (StorageAccess, error) {
	if _, ok := s.Storage.Delegator(request.Location); !ok {
		return StorageAccess{}, nil
	}
	location := request.Location
	if _, _, isJoin := request.Table.JoinSource(); isJoin {
		locations, err := s.listLocations(ctx, request.Table)
		if err != nil {
			return StorageAccess{}, err
		}
		location = locations[0]
	}
	access, err := s.buildAccess(ctx, request.Table, location, request.Requested)
	if request.Staged && err == nil {
		now := time.Now()
		err = s.DB.Atomic(ctx,
			db.SQL("DELETE FROM staged_locations WHERE expires_ms < $1", now.UnixMilli()),
			db.SQL("INSERT INTO staged_locations (namespace, name, caller, location, expires_ms) VALUES ($1, $2, $3, "+
				"$4, $5)",
				request.Table.Namespace.Key(), request.Table.Name, auth.FromContext(ctx).Name, location,
				now.Add(stagedLifetime).UnixMilli()))
	}
	return access, err
}

// DisableForeignSigner returns access with PyIceberg's remote signing turned off, if authentication is on and a table
// property sets the signer's URL. PyIceberg merges table properties into its own settings and sends its bearer token to
// the signer, so anyone with the write privilege could otherwise collect the tokens of the table's readers.
func (s *Service) DisableForeignSigner(access StorageAccess, table *metadata.Table) StorageAccess {
	hasSignerURL := table.Properties["s3.signer.uri"] != "" || table.Properties["uri"] != ""
	if !hasSignerURL || !s.Accounts.Enabled() {
		return access
	}
	config := map[string]string{}
	maps.Copy(config, access.Config)
	config["s3.signer"] = ""
	access.Config = config
	return access
}

// buildScope returns the caller's permissions at a table's location. A join plan's table is read-only.
func (s *Service) buildScope(ctx context.Context, id ident.Table, location string) (storage.Scope, error) {
	_, _, isJoin := id.JoinSource()
	normalized, err := storage.Normalize(location)
	if err != nil {
		return storage.Scope{}, err
	}
	scope := storage.Scope{
		Location:  normalized,
		Write:     !isJoin && auth.FromContext(ctx).Can(auth.Write, auth.Table(id)),
		Anonymous: !s.Accounts.Enabled(),
	}
	return scope, auth.Require(ctx, auth.Read, auth.Table(id))
}

func (s *Service) buildAccess(
	ctx context.Context, id ident.Table, location string, requested storage.Delegation,
) (StorageAccess, error) {
	delegator, ok := s.Storage.Delegator(location)
	if !ok {
		return StorageAccess{}, nil
	}
	scope, err := s.buildScope(ctx, id, location)
	if err != nil {
		return StorageAccess{}, err
	}
	access, err := delegator.Access(ctx, scope, requested)
	response, route := StorageAccess{Config: access.Config}, "v1/"+id.Path()
	if access.Credentials != nil {
		// Some clients read credentials from config, and others from storage-credentials.
		maps.Copy(response.Config, access.Credentials)
		response.Credentials = []StorageCredential{{Prefix: location, Config: maps.Clone(response.Config)}}
		response.Config["client.refresh-credentials-endpoint"] = route + "/credentials"
	}
	if access.Signing {
		maps.Copy(response.Config, map[string]string{
			"s3.remote-signing-enabled": "true",
			"signer.endpoint":           route + "/sign",
			// PyIceberg's property names, and its only FileIO that supports remote signing.
			"s3.signer":          "S3V4RestSigner",
			"s3.signer.endpoint": route + "/sign",
			"py-io-impl":         "pyiceberg.io.fsspec.FsspecFileIO",
		})
	}
	return response, err
}

// listLocations returns a table's location. For a table that does not exist, it returns the locations at which the
// caller has staged it, newest first.
func (s *Service) listLocations(ctx context.Context, id ident.Table) ([]string, error) {
	source, _, _ := id.JoinSource()
	table, loadErr := s.Tables.LoadTable(ctx, source)
	if loadErr == nil {
		return []string{table.Location}, nil
	} else if !fault.Is(loadErr, fault.NoSuchTable) {
		return nil, loadErr
	}
	staged, err := db.Column[string](ctx, s.DB, `SELECT location FROM staged_locations
		WHERE namespace = $1 AND name = $2 AND caller = $3 AND expires_ms > $4 ORDER BY expires_ms DESC LIMIT 16`,
		id.Namespace.Key(), id.Name, auth.FromContext(ctx).Name, time.Now().UnixMilli())
	if err != nil {
		return nil, err
	}
	var available []string
	for _, location := range staged {
		overlaps, err := s.Tables.Overlaps(ctx, location, "")
		if err != nil {
			return nil, err
		} else if !overlaps {
			available = append(available, location)
		}
	}
	if len(available) == 0 {
		return nil, loadErr
	}
	return available, nil
}

// RefreshCredentials returns new credentials for a table, or none if its store does not vend credentials.
func (s *Service) RefreshCredentials(ctx context.Context, id ident.Table) ([]StorageCredential, error) {
	locations, err := s.listLocations(ctx, id)
	if err != nil {
		return nil, err
	}
	access, err := s.buildAccess(ctx, id, locations[0], storage.Delegation{Credentials: true})
	return append([]StorageCredential{}, access.Credentials...), err
}

// SignRequest signs an S3 request that is within the table's location and the caller's privileges.
func (s *Service) SignRequest(
	ctx context.Context, id ident.Table, request storage.SignRequest,
) (storage.Signature, error) {
	locations, err := s.listLocations(ctx, id)
	if err != nil {
		return storage.Signature{}, err
	}
	delegator, ok := s.Storage.Delegator(locations[0])
	if !ok {
		return storage.Signature{}, fault.New(fault.Invalid,
			"table %s is not in an object store that the server signs for", id)
	}
	scopes := make([]storage.Scope, len(locations))
	for i, location := range locations {
		scopes[i], err = s.buildScope(ctx, id, location)
		if err != nil {
			return storage.Signature{}, err
		}
	}
	return delegator.Sign(ctx, scopes, request)
}
