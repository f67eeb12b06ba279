package audit

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/db/dbtest"
	"github.com/restcatalog/restcatalog/internal/ident"
)

func TestResumingReadersSeeEachEventOnceInOrder(t *testing.T) {
	const writers, each = 4, 25
	database, ctx := dbtest.Open(t), t.Context()
	var running sync.WaitGroup
	for writer := range writers {
		running.Go(func() {
			for i := range each {
				// A pause before the commit lets later events overtake this one.
				assert.NoError(t, database.Tx(ctx, func(tx db.Querier) error {
					defer time.Sleep(time.Duration(writer) * time.Millisecond)
					return db.Run(ctx, tx, Statement(ctx, Event{Action: "insert-rows", Detail: strconv.Itoa(writer*each + i)}))
				}))
			}
		})
	}
	var seen [2][]string
	for reader := range seen {
		running.Go(func() {
			deadline := time.Now().Add(time.Minute)
			for after := int64(0); len(seen[reader]) < writers*each && time.Now().Before(deadline); {
				page, err := Read(ctx, database, after, 7)
				assert.NoError(t, err)
				for _, event := range page.Events {
					seen[reader] = append(seen[reader], event.Detail)
				}
				after = page.Next
			}
		})
	}
	running.Wait()
	var all []string
	for i := range writers * each {
		all = append(all, strconv.Itoa(i))
	}
	require.ElementsMatch(t, all, seen[0])
	require.Equal(t, seen[0], seen[1])
}

func TestTheFeedShowsOnlyWhatTheCallerMayRead(t *testing.T) {
	database, ctx := dbtest.Open(t), t.Context()
	sales := ident.Namespace{"sales"}
	require.NoError(t, database.Atomic(ctx,
		Statement(ctx, Event{Action: "create-table", Namespace: sales, Name: "open"}),
		Statement(ctx, Event{Action: "create-table", Namespace: sales, Name: "closed"}),
		Statement(ctx, Event{Action: "grant"}),
	))
	reader := &auth.Caller{Grants: []auth.Grant{{Privilege: auth.Read, Namespace: sales, Table: "open"}}}
	page, err := Read(auth.WithCaller(ctx, reader), database, 0, 10)
	require.NoError(t, err)
	require.Len(t, page.Events, 1)
	require.Equal(t, "open", page.Events[0].Name)
	require.EqualValues(t, 3, page.Next)
}

func TestPositionsIncreaseAfterPrune(t *testing.T) {
	database, ctx := dbtest.Open(t), t.Context()
	for position := range int64(2) {
		require.NoError(t, database.Atomic(ctx, Statement(ctx, Event{Action: "grant"})))
		require.NoError(t, Prune(ctx, database, time.Now().Add(-time.Hour)))
		page, err := Read(ctx, database, 0, 10)
		require.NoError(t, err)
		require.Len(t, page.Events, 1)
		require.Equal(t, position+1, page.Next)
		require.NoError(t, Prune(ctx, database, time.Now().Add(time.Hour)))
	}
}
