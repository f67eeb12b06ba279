package restplan

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/pruning"
)

const (
	planLifetime = 6 * time.Hour
	clockSkew    = time.Hour
	nonceLength  = 16
)

// planToken is the content of a plan id.
type planToken struct {
	Nonce      string   `json:"n"`
	TableUUID  string   `json:"t"`
	ExpiresMS  int64    `json:"e"`
	SnapshotID *int64   `json:"s,omitempty"` // nil if the table had none
	SchemaID   int      `json:"c"`           // the current schema when the plan was created
	Request    *Request `json:"r,omitempty"` // nil if it is stored in the database
}

func newPlanToken(table *metadata.Table, request Request, now time.Time) (*planToken, error) {
	snapshot, err := request.resolveSnapshot(table)
	if err != nil {
		return nil, err
	}
	token := &planToken{
		Nonce: rand.Text()[:nonceLength], TableUUID: table.UUID, ExpiresMS: now.Add(planLifetime).UnixMilli(),
		SchemaID: table.CurrentSchemaID, Request: &request,
	}
	if snapshot != nil {
		token.SnapshotID = &snapshot.ID
	}
	return token, request.reduceSelect(table)
}

// getStorageKey includes the table's UUID, so that a forged id cannot access another table's plan.
func (t *planToken) getStorageKey() string { return t.TableUUID + "/" + t.Nonce }

// encodePlanID returns the token's plan id. It stores the request in the database if the id would be too long for a URL
// path.
func (s *Service) encodePlanID(ctx context.Context, token *planToken) (string, error) {
	data, err := json.Marshal(token)
	if err != nil || base64.RawURLEncoding.EncodedLen(len(data)) <= ident.MaxNameBytes {
		return base64.RawURLEncoding.EncodeToString(data), err
	}
	data, err = json.Marshal(token.Request)
	if err != nil {
		return "", err
	}
	_, err = s.DB.Exec(ctx, `INSERT INTO scan_plans (id, request, cancelled, expires_at) VALUES ($1, $2, FALSE, $3)`,
		token.getStorageKey(), data, token.ExpiresMS)
	if err != nil {
		return "", err
	}
	short := *token
	short.Request = nil
	data, err = json.Marshal(short)
	return base64.RawURLEncoding.EncodeToString(data), err
}

func parsePlanID(table *metadata.Table, id string, notFoundKind fault.Kind) (*planToken, error) {
	var token planToken
	data, err := base64.RawURLEncoding.DecodeString(id)
	isValid := err == nil && json.Unmarshal(data, &token) == nil && token.TableUUID == table.UUID
	if !isValid || len(token.Nonce) != nonceLength || ident.ValidateName("plan", token.Nonce) != nil {
		return nil, fault.New(notFoundKind, "%s has no such plan", table.Ident)
	}
	if remaining := time.Until(time.UnixMilli(token.ExpiresMS)); remaining < 0 || remaining > planLifetime+clockSkew {
		return nil, fault.New(notFoundKind, "the plan has expired; plan the scan again")
	}
	return &token, nil
}

// decodePlanID returns the complete token of a plan id, including a request that is stored in the database.
func (s *Service) decodePlanID(
	ctx context.Context, table *metadata.Table, id string, notFoundKind fault.Kind,
) (token *planToken, cancelled bool, err error) {
	token, err = parsePlanID(table, id, notFoundKind)
	if err != nil {
		return nil, false, err
	}
	var request []byte
	err = s.DB.QueryRow(ctx, `SELECT request, cancelled FROM scan_plans WHERE id = $1`,
		token.getStorageKey()).Scan(&request, &cancelled)
	switch {
	case err != nil && !errors.Is(err, db.ErrNoRows):
		return nil, false, err
	case cancelled:
		return token, true, nil
	case token.Request == nil && json.Unmarshal(request, &token.Request) != nil:
		return nil, false, fault.New(notFoundKind, "%s has no such plan", table.Ident)
	case (token.SnapshotID != nil && table.SnapshotByID(*token.SnapshotID) == nil) ||
		table.SchemaByID(token.SchemaID) == nil:
		return nil, false, fault.New(notFoundKind,
			"the plan's snapshot or schema has been removed; plan the scan again")
	}
	return token, false, nil
}

func formatPlanTask(id string, from pruning.Cursor) string {
	return fmt.Sprintf("%s.%d.%d", id, from.Manifest, from.Entry)
}

func parsePlanTask(planTask string) (id string, from pruning.Cursor, ok bool) {
	id, cursor, _ := strings.Cut(planTask, ".")
	_, err := fmt.Sscanf(cursor, "%d.%d", &from.Manifest, &from.Entry)
	return id, from, err == nil && formatPlanTask(id, from) == planTask
}
