package audit

import (
	"context"
	"slices"
	"time"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// MaxPage is the maximum number of events that one read scans.
const MaxPage = 10000

// Entry is an event with its position in the feed.
type Entry struct {
	Position int64     `json:"position"`
	Time     time.Time `json:"time"`
	Actor    string    `json:"actor"`
	Event
}

// Page is a contiguous range of the feed.
type Page struct {
	Events []Entry `json:"events"`
	// Next is the position to resume after. It also moves past events that the caller may not see.
	Next int64 `json:"next"`
	// More is set when the next read may have more at once.
	More bool `json:"more"`
}

// Read scans up to limit events after a position, and returns those that the context's caller may see.
func Read(ctx context.Context, database *db.DB, after, limit int64) (Page, error) {
	page := Page{Events: []Entry{}, Next: after}
	if err := assignPositions(ctx, database); err != nil {
		return page, err
	}
	err := db.Each(ctx, database, func(row db.Row) error {
		var e Entry
		var atMS int64
		var namespace string
		err := row.Scan(&e.Position, &atMS, &e.Actor, &e.Action, &namespace, &e.Name, &e.UUID, &e.SnapshotID, &e.Detail)
		e.Time, e.Namespace = time.UnixMilli(atMS).UTC(), ident.ParseNamespace(namespace)
		page.Events, page.Next = append(page.Events, e), e.Position
		return err
	}, `SELECT position, at_ms, actor, action, namespace, name, uuid, snapshot_id, detail
		FROM events WHERE position > $1 ORDER BY position LIMIT $2`, after, limit)
	if err != nil {
		return Page{}, err
	}
	// Read after the events, so that it knows of every table that they create.
	history, err := auth.LoadHistory(ctx, database)
	if err != nil {
		return Page{}, err
	}
	page.More = int64(len(page.Events)) == limit
	administers := auth.FromContext(ctx).Can(auth.Admin, auth.Catalog())
	page.Events = slices.DeleteFunc(page.Events, func(e Entry) bool {
		if len(e.Namespace) == 0 { // a change to accounts, grants or the whole catalog
			return !administers
		}
		return !history.CanRead(ident.Table{Namespace: e.Namespace, Name: e.Name}, e.UUID)
	})
	return page, nil
}

func assignPositions(ctx context.Context, database *db.DB) error {
	return database.Tx(ctx, func(tx db.Querier) error {
		// The update locks the row, so that readers number events one at a time.
		var last int64
		if err := tx.QueryRow(ctx, `INSERT INTO event_feed (id, last_position) VALUES (1, 0)
			ON CONFLICT (id) DO UPDATE SET last_position = event_feed.last_position RETURNING last_position`).Scan(&last); err != nil {
			return err
		}
		numbered, err := tx.Exec(ctx, `UPDATE events SET position = $1 + unnumbered.row_index
			FROM (SELECT id, ROW_NUMBER() OVER (ORDER BY id) AS row_index
				FROM (SELECT id FROM events WHERE position = 0 ORDER BY id LIMIT $2) AS oldest) AS unnumbered
			WHERE events.id = unnumbered.id`, last, MaxPage)
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `UPDATE event_feed SET last_position = $1`, last+numbered)
		return err
	})
}

// Prune removes the events from before a time, a page per transaction.
func Prune(ctx context.Context, database *db.DB, before time.Time) error {
	for {
		removed, err := database.Exec(ctx, `DELETE FROM events
			WHERE at_ms < $1 AND id IN (SELECT id FROM events ORDER BY id LIMIT $2)`, before.UnixMilli(), MaxPage)
		if err != nil || removed == 0 {
			return err
		}
	}
}
