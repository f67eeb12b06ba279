// Package audit keeps the log of changes and reads it as a resumable feed.
//
// An event is written in the transaction of the change that it describes, so
// neither exists without the other. Transactions finish in another order than
// they start, so an event gets its position in the feed only when a reader
// first sees it: a reader that resumes after a position never misses one.
package audit

import (
	"context"
	"time"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// Event describes one change.
type Event struct {
	// Action is a kebab-case verb and noun, such as "commit-table".
	Action    string          `json:"action"`
	Namespace ident.Namespace `json:"namespace,omitempty"`
	// Name is the table or view, if the change is to one.
	Name       string `json:"name,omitempty"`
	UUID       string `json:"uuid,omitempty"`
	SnapshotID int64  `json:"snapshot-id,omitempty"`
	// Detail is a short text with no secret and no row values.
	Detail string `json:"detail,omitempty"`
}

// Statement returns the statement that records the event with the context's caller as its actor.
func Statement(ctx context.Context, event Event) db.Statement {
	return db.SQL(`INSERT INTO events (at_ms, actor, action, namespace, name, uuid, snapshot_id, detail) SELECT $1, $2, $3, $4, $5, $6, $7, $8`,
		time.Now().UnixMilli(), auth.FromContext(ctx).Name, event.Action, event.Namespace.Key(), event.Name, event.UUID, event.SnapshotID, event.Detail)
}

// StatementUnlessExists returns a Statement that records nothing if the query finds a row. The query's one argument is $9.
func StatementUnlessExists(ctx context.Context, event Event, query string, arg any) db.Statement {
	s := Statement(ctx, event)
	return db.SQL(s.SQL+` WHERE NOT EXISTS (`+query+`)`, append(s.Args, arg)...)
}
