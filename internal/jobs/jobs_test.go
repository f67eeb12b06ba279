package jobs

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/db/dbtest"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

const (
	// slowHeartbeat is an interval at which no heartbeat expires during a test.
	slowHeartbeat = time.Hour
	fastHeartbeat = 50 * time.Millisecond
)

// newQueue returns a queue with handler registered for the kind "work". Each queue simulates one server.
func newQueue(t *testing.T, url string, heartbeatInterval time.Duration, handler Handler) *Queue {
	config := Config{DB: dbtest.OpenURL(t, url), HeartbeatInterval: heartbeatInterval, Workers: 2}
	return newQueueWithConfig(t, config, handler)
}

func newQueueWithConfig(t *testing.T, config Config, handler Handler) *Queue {
	q, err := New(t.Context(), config)
	require.NoError(t, err)
	q.Register("work", Long, handler)
	t.Cleanup(func() { q.Close(t.Context()) })
	return q
}

func startQueue(t *testing.T, q *Queue) *Queue {
	require.NoError(t, q.Start(t.Context()))
	return q
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func echoArgs(_ context.Context, job *Job) (any, error) { return job.Args, nil }

// newBlockingHandler returns a handler that sends its job's ID to startedIDs and blocks until it is cancelled.
func newBlockingHandler(startedIDs chan<- string) Handler {
	return func(ctx context.Context, job *Job) (any, error) {
		ReportProgress(ctx, Progress{Done: 1, Total: 2})
		startedIDs <- job.ID
		<-ctx.Done()
		return nil, ctx.Err()
	}
}

func waitUntil(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 10*time.Millisecond)
}

// waitForJob returns job id once it has a final state.
func waitForJob(t *testing.T, q *Queue, id string) *Job {
	t.Helper()
	waitUntil(t, func() bool { return must(q.Get(t.Context(), id)).State.IsFinal() })
	return must(q.Get(t.Context(), id))
}

func countRiverJobs(t *testing.T, q *Queue, condition string) int {
	return must(db.Column[int](t.Context(), q.db, "SELECT count(*) FROM river_job WHERE "+condition))[0]
}

func TestRunStoresResultErrorAndPanic(t *testing.T) {
	t.Parallel()
	q := newQueue(t, dbtest.URL(t), slowHeartbeat, func(_ context.Context, job *Job) (any, error) {
		switch string(job.Args) {
		case "1":
			return nil, fault.New(fault.Unavailable, "message with NUL\x00")
		case "2":
			panic("injected")
		}
		return "done", nil
	})
	job, err := q.Run(t.Context(), Request{Kind: "work"})
	require.NoError(t, err)
	assert.Equal(t, job, must(q.Get(t.Context(), job.ID)))
	assert.JSONEq(t, `"done"`, string(job.Result))

	job, err = q.Run(t.Context(), Request{Kind: "work", Args: 1})
	assert.True(t, fault.Is(err, fault.Unavailable))
	assert.True(t, fault.Is(must(q.Get(t.Context(), job.ID)).Err(), fault.Unavailable))

	job, err = q.Run(t.Context(), Request{Kind: "work", Args: 2})
	assert.ErrorContains(t, err, "goroutine")
	assert.Equal(t, "work job: panic: injected", must(q.Get(t.Context(), job.ID)).Error)
}

func TestRunContinuesAfterCallerCancels(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	runReturned := make(chan struct{})
	q := newQueue(t, dbtest.URL(t), slowHeartbeat, func(ctx context.Context, _ *Job) (any, error) {
		cancel()
		<-runReturned
		return nil, ctx.Err()
	})
	job, err := q.Run(ctx, Request{Kind: "work"})
	assert.ErrorIs(t, err, context.Canceled)
	close(runReturned)
	assert.Equal(t, Succeeded, waitForJob(t, q, job.ID).State)
}

func TestEnqueueDeduplicatesQueuedJobsByKey(t *testing.T) {
	t.Parallel()
	url, ctx := dbtest.URL(t), t.Context()
	client := newQueue(t, url, slowHeartbeat, nil)
	first := must(client.Enqueue(ctx, Request{Kind: "work", DedupKey: "k", Args: 1}))
	assert.Equal(t, first.ID, must(client.Enqueue(ctx, Request{Kind: "work", DedupKey: "k", Args: 2})).ID)
	cancelled := must(client.Enqueue(ctx, Request{Kind: "work", DedupKey: "other"}))
	assert.Equal(t, Cancelled, must(client.Cancel(ctx, cancelled.ID)).State)

	startQueue(t, newQueue(t, url, slowHeartbeat, echoArgs))
	assert.JSONEq(t, "1", string(waitForJob(t, client, first.ID).Result))
	assert.NotEqual(t, first.ID, must(client.Enqueue(ctx, Request{Kind: "work", DedupKey: "k"})).ID)
	waitUntil(t, func() bool { return countRiverJobs(t, client, "state = 'completed'") == 3 })
	assert.Zero(t, must(client.Get(ctx, cancelled.ID)).Attempt)
}

func TestEnqueueDoesNotDeduplicateAgainstRunningJob(t *testing.T) {
	t.Parallel()
	startedIDs := make(chan string, 2)
	q := startQueue(t, newQueue(t, dbtest.URL(t), slowHeartbeat, newBlockingHandler(startedIDs)))
	request := Request{Kind: "work", DedupKey: "k"}
	must(q.Enqueue(t.Context(), request))
	runningID := <-startedIDs
	assert.NotEqual(t, runningID, must(q.Enqueue(t.Context(), request)).ID)
}

func TestEnqueueStoresNoRecordIfRiverInsertFails(t *testing.T) {
	t.Parallel()
	q := newQueue(t, dbtest.URL(t), slowHeartbeat, nil)
	q.Register("invalid", "invalid queue name", nil)
	_, err := q.Enqueue(t.Context(), Request{Kind: "invalid"})
	require.ErrorContains(t, err, "queue name")
	assert.Empty(t, must(q.List(t.Context(), Filter{})))
}

func TestExclusiveJobsDoNotOverlap(t *testing.T) {
	t.Parallel()
	var runningCount atomic.Int32
	url := dbtest.URL(t)
	handler := func(context.Context, *Job) (any, error) {
		defer runningCount.Add(-1)
		assert.EqualValues(t, 1, runningCount.Add(1))
		time.Sleep(10 * time.Millisecond) // widens the window for an overlap
		return nil, nil
	}
	queues := []*Queue{newQueue(t, url, slowHeartbeat, handler), newQueue(t, url, slowHeartbeat, handler)}
	startQueue(t, queues[0])
	request := Request{Kind: "work", ExclusiveKey: "table"}
	queued := []*Job{must(queues[1].Enqueue(t.Context(), request)), must(queues[1].Enqueue(t.Context(), request))}
	errs := make(chan error)
	for i := range 6 {
		go func() {
			_, err := queues[i%2].Run(t.Context(), request)
			errs <- err
		}()
	}
	for range 6 {
		assert.NoError(t, <-errs)
	}
	for _, job := range queued {
		finished := waitForJob(t, queues[0], job.ID)
		assert.Equal(t, Succeeded, finished.State)
		assert.Equal(t, 1, finished.Attempt, "waiting for the lock must not count as an attempt")
	}
}

func TestProgressAndCancelFromAnotherServer(t *testing.T) {
	t.Parallel()
	url, startedIDs := dbtest.URL(t), make(chan string, 1)
	local := newQueue(t, url, 10*time.Millisecond, newBlockingHandler(startedIDs))
	remote := newQueue(t, url, slowHeartbeat, nil)
	runErr := make(chan error, 1)
	go func() {
		_, err := local.Run(t.Context(), Request{Kind: "work"})
		runErr <- err
	}()
	id := <-startedIDs
	waitUntil(t, func() bool { return must(remote.Get(t.Context(), id)).Progress.Total == 2 })
	must(remote.Cancel(t.Context(), id))
	assert.ErrorIs(t, <-runErr, ErrCancelled)
	assert.Equal(t, Cancelled, must(remote.Get(t.Context(), id)).State)
}

func TestSetOutcomeRequeuesOnlyTransientBackgroundErrors(t *testing.T) {
	for _, test := range []struct {
		kind     fault.Kind
		attempt  int
		mode     executionMode
		expected State
	}{
		{fault.Unavailable, 1, background, Queued},
		{fault.CommitConflict, maxAttempts - 1, background, Queued},
		{fault.Unavailable, maxAttempts, background, Failed},
		{fault.Unavailable, 1, inline, Failed},
		{fault.Corrupt, 1, background, Failed},
	} {
		job := Job{Attempt: test.attempt}
		job.setOutcome(fault.New(test.kind, "injected"), test.mode)
		assert.Equal(t, test.expected, job.State, "%+v", test)
	}
}

func TestRiverRetriesTransientErrorUntilMaxAttempts(t *testing.T) {
	t.Parallel()
	q := newQueue(t, dbtest.URL(t), 10*time.Millisecond, func(context.Context, *Job) (any, error) {
		return nil, fault.New(fault.Unavailable, "injected\x00")
	})
	// Start would also run the recovery loop, which could requeue the job without River's retry.
	require.NoError(t, q.river.Start(context.WithoutCancel(t.Context())))
	job := waitForJob(t, q, must(q.Enqueue(t.Context(), Request{Kind: "work"})).ID)
	assert.Equal(t, Failed, job.State)
	assert.Equal(t, maxAttempts, job.Attempt)
	assert.Equal(t, "injected", job.Error)
	waitUntil(t, func() bool { return countRiverJobs(t, q, "state = 'completed' AND attempt = 5") == 1 })
}

func TestPartsRunInlineOrOnOtherServers(t *testing.T) {
	t.Parallel()
	url, remotePartDone := dbtest.URL(t), make(chan struct{}, 3)
	q := newQueue(t, url, slowHeartbeat, func(_ context.Context, job *Job) (any, error) {
		switch string(job.Args) {
		case `"blocks"`:
			<-remotePartDone
		case `"fails"`:
			return nil, fault.New(fault.Corrupt, "injected")
		}
		return job.Args, nil
	})
	q.Register("parent", Long, func(ctx context.Context, job *Job) (any, error) {
		parts, err := q.RunParts(ctx, []Request{{Kind: "work", Args: job.Args}, {Kind: "work", Args: 2}})
		if err != nil {
			return nil, err
		}
		return []any{parts[0].Result, parts[1].Result}, nil
	})
	assert.JSONEq(t, "[1, 2]", string(must(q.Run(t.Context(), Request{Kind: "parent", Args: 1})).Result))

	failed, err := q.Run(t.Context(), Request{Kind: "parent", Args: "fails"})
	assert.True(t, fault.Is(err, fault.Corrupt))
	assert.Len(t, must(q.List(t.Context(), Filter{ParentID: failed.ID, State: Cancelled})), 1)

	startQueue(t, newQueue(t, url, slowHeartbeat, func(context.Context, *Job) (any, error) {
		remotePartDone <- struct{}{}
		return "remote", nil
	}))
	parent := must(q.Run(t.Context(), Request{Kind: "parent", Args: "blocks"}))
	assert.JSONEq(t, `["blocks", "remote"]`, string(parent.Result))
}

func TestListFiltersAndHistoryRetention(t *testing.T) {
	t.Parallel()
	q, ctx := newQueue(t, dbtest.URL(t), slowHeartbeat, echoArgs), t.Context()
	for _, namespace := range []ident.Namespace{{"a"}, {"a", "b"}, {"a b"}, {"ab"}} {
		must(q.Run(ctx, Request{Kind: "work", Table: ident.Table{Namespace: namespace, Name: "t"}}))
	}
	listTables := func(filter Filter) (names []string) {
		for _, job := range must(q.List(ctx, filter)) {
			names = append(names, job.Table.String())
		}
		return names
	}
	assert.Equal(t, []string{"a.b.t", "a.t"}, listTables(Filter{Namespace: ident.Namespace{"a"}}))
	assert.Equal(t, []string{"a.t"}, listTables(Filter{Namespace: ident.Namespace{"a"}, TableName: "t"}))
	isUnderA := func(job *Job) bool { return job.Table.Namespace[0] == "a" }
	assert.Equal(t, []string{"a.b.t"}, listTables(Filter{Limit: 1, Predicate: isUnderA}))

	must(q.Enqueue(ctx, Request{Kind: "work", Table: ident.Table{Name: "queued"}}))
	must(q.db.Exec(ctx, "UPDATE jobs SET seen_at = 0 WHERE namespace <> 'ab'"))
	require.NoError(t, q.deleteOldJobs(ctx))
	assert.Equal(t, []string{".queued", "ab.t"}, listTables(Filter{}))
}
