package jobs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/db/dbtest"
)

// markRiverJobsFetched simulates a River worker that fetched every job and then crashed.
func markRiverJobsFetched(t *testing.T, q *Queue) {
	must(q.db.Exec(t.Context(),
		"UPDATE river_job SET state = 'running', attempt = 1, attempted_at = '2020-01-01 00:00:00.000'"))
}

func TestJobMovesAfterDisconnectOrShutdown(t *testing.T) {
	t.Parallel()
	failures := map[string]func(*testing.T, *Queue){
		"disconnect": func(_ *testing.T, q *Queue) {
			q.db.SetHook(func(context.Context, db.Call) error { return errors.New("injected outage") })
		},
		"shutdown": func(t *testing.T, q *Queue) {
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			q.Close(ctx)
		},
	}
	for failureName, injectFailure := range failures {
		for modeName, mode := range map[string]executionMode{"inline": inline, "background": background} {
			t.Run(failureName+"/"+modeName, func(t *testing.T) {
				t.Parallel()
				url, startedIDs := dbtest.URL(t), make(chan string, 1)
				// The hook does not affect River's own SQL, so a second worker could keep fetching the job.
				config := Config{DB: dbtest.OpenURL(t, url), HeartbeatInterval: fastHeartbeat, Workers: 1}
				first := newQueueWithConfig(t, config, newBlockingHandler(startedIDs))
				request := Request{Kind: "work", Args: 7}
				if mode == inline {
					go func() { _, _ = first.Run(t.Context(), request) }()
				} else {
					require.NoError(t, first.river.Start(context.WithoutCancel(t.Context())))
					must(first.Enqueue(t.Context(), request))
				}
				id := <-startedIDs
				injectFailure(t, first)
				second := startQueue(t, newQueue(t, url, fastHeartbeat, echoArgs))
				assert.JSONEq(t, "7", string(waitForJob(t, second, id).Result))

				first.db.SetHook(nil)
				waitUntil(t, func() bool {
					_, isRunning := first.executions.Load(id)
					return !isRunning
				})
				assert.Equal(t, Succeeded, must(second.Get(t.Context(), id)).State,
					"the superseded attempt must not update the record")
			})
		}
	}
}

func TestJobRunsAfterCrashBeforeClaim(t *testing.T) {
	t.Parallel()
	q := newQueue(t, dbtest.URL(t), fastHeartbeat, echoArgs)
	fetchedJob := must(q.Enqueue(t.Context(), Request{Kind: "work"}))
	markRiverJobsFetched(t, q)
	inlineJob := must(q.insertJob(t.Context(), Request{Kind: "work"}, "", inline))

	startQueue(t, q)
	assert.Equal(t, Succeeded, waitForJob(t, q, fetchedJob.ID).State)
	assert.Equal(t, Succeeded, waitForJob(t, q, inlineJob.ID).State)
}

func TestJobRunsAgainIfOutcomeIsNotSaved(t *testing.T) {
	t.Parallel()
	q := newQueue(t, dbtest.URL(t), fastHeartbeat, func(_ context.Context, job *Job) (any, error) {
		return job.Attempt, nil
	})
	var failed atomic.Bool
	q.db.SetHook(func(_ context.Context, call db.Call) error {
		if strings.Contains(call.SQL, "result = $5") && !failed.Swap(true) {
			return errors.New("injected outage")
		}
		return nil
	})
	job := waitForJob(t, q, must(startQueue(t, q).Enqueue(t.Context(), Request{Kind: "work"})).ID)
	assert.Equal(t, Succeeded, job.State)
	assert.Greater(t, job.Attempt, 1)
}

func TestRecoveryReleasesOnlyJobsWithExpiredHeartbeat(t *testing.T) {
	t.Parallel()
	ctx, url, startedIDs := t.Context(), dbtest.URL(t), make(chan string, 2)
	q := newQueue(t, url, slowHeartbeat, newBlockingHandler(startedIDs))
	job := must(q.Enqueue(ctx, Request{Kind: "work"}))
	must(q.claimJob(ctx, job.ID))
	markRiverJobsFetched(t, q)
	must(q.insertJob(ctx, Request{Kind: "work"}, "", inline))

	require.NoError(t, q.recoverJobs(ctx))
	assert.Equal(t, Running, must(q.Get(ctx, job.ID)).State)
	assert.Zero(t, countRiverJobs(t, q, "state = 'available'"))

	must(q.db.Exec(ctx, "UPDATE jobs SET seen_at = 0"))
	require.NoError(t, q.recoverJobs(ctx))
	assert.Equal(t, Queued, must(q.Get(ctx, job.ID)).State)
	assert.Equal(t, 2, countRiverJobs(t, q, "state = 'available'"))

	// A recent fetch counts as a heartbeat. This checks the cutoff against timestamps that River wrote.
	require.NoError(t, q.river.Start(context.WithoutCancel(ctx)))
	<-startedIDs
	<-startedIDs
	must(q.db.Exec(ctx, "UPDATE jobs SET seen_at = 0"))
	require.NoError(t, newQueue(t, url, time.Minute, nil).releaseRiverJobs(ctx))
	assert.Equal(t, 2, countRiverJobs(t, q, "state = 'running' AND attempt <= 2"))
}

func TestExpiredJobIsFinalAfterCancelOrLastAttempt(t *testing.T) {
	t.Parallel()
	q, ctx := newQueue(t, dbtest.URL(t), slowHeartbeat, nil), t.Context()
	for assignment, expected := range map[string]State{"cancel_requested = TRUE": Cancelled, "attempt = 5": Failed} {
		job := must(q.claimJob(ctx, must(q.Enqueue(ctx, Request{Kind: "work"})).ID))
		must(q.db.Exec(ctx, "UPDATE jobs SET seen_at = 0, "+assignment+" WHERE id = $1", job.ID))
		require.NoError(t, q.recoverJobs(ctx))
		require.NoError(t, q.deleteOldJobs(ctx))
		assert.Equal(t, expected, must(q.Get(ctx, job.ID)).State)
	}
}

// Version 1 inserted River jobs without a unique key in a separate transaction, or not at all for inline jobs.
// Records without a River job are also what move-database produces.
func TestVersion1JobsRunAndAreListed(t *testing.T) {
	t.Parallel()
	const storedArgs = `{"DryRun":true,"Where":"id < 5","OlderThan":3600000000000,"RetainLast":2,"Force":false}`
	q, ctx := newQueue(t, dbtest.URL(t), fastHeartbeat, echoArgs), t.Context()
	records := []struct {
		state       State
		attempt     int
		hasRiverJob bool
		expected    State
	}{
		{Running, 1, true, Succeeded},
		{Running, 1, false, Succeeded},
		{Queued, 0, true, Succeeded},
		{Queued, 0, false, Succeeded},
		{Succeeded, 1, false, Succeeded},
		{Failed, 5, false, Failed},
		{Cancelled, 0, false, Cancelled},
	}
	var ids []string
	for i, record := range records {
		id := fmt.Sprintf("01900000-0000-7000-8000-%012d", i)
		ids = append(ids, id)
		must(q.db.Exec(ctx, `INSERT INTO jobs
			(id, kind, state, namespace, table_name, table_uuid, args, result, attempt, created_at, seen_at)
			VALUES ($1, 'work', $2, 'a', 't', 'u', $3, '"stored"', $4, $5, $5)`,
			id, string(record.state), storedArgs, record.attempt, nowMs()))
		if record.hasRiverJob {
			require.NoError(t, q.db.RunNativeTx(ctx, func(ctx context.Context, tx db.NativeTx) error {
				options := &river.InsertOpts{Queue: "long", MaxAttempts: 1}
				return q.river.insertNativeTx(ctx, tx, version1Args{id}, options)
			}))
		}
		if record.hasRiverJob && record.state == Running {
			markRiverJobsFetched(t, q)
		}
	}

	startQueue(t, q)
	for i, record := range records {
		job := waitForJob(t, q, ids[i])
		assert.Equal(t, record.expected, job.State, "%+v", record)
		if record.state.IsFinal() {
			assert.Equal(t, record.attempt, job.Attempt, "%+v", record)
			assert.JSONEq(t, `"stored"`, string(job.Result), "%+v", record)
		} else {
			assert.Greater(t, job.Attempt, record.attempt, "%+v", record)
			assert.JSONEq(t, storedArgs, string(job.Result), "%+v", record)
		}
	}
	assert.Len(t, must(q.List(ctx, Filter{TableUUID: "u"})), len(records))
	// River's rescuer may discard the interrupted version 1 job, whose record has a new River job by then.
	waitUntil(t, func() bool { return countRiverJobs(t, q, "finalized_at IS NULL") == 0 })
}

type version1Args struct {
	JobID string `json:"job"`
}

func (version1Args) Kind() string { return "delivery" }
