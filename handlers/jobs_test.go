package handlers_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestJobListingIsPaginatedFilteredAndAuthorized(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	s.Jobs.Register("test", jobs.Short, func(context.Context, *jobs.Job) (any, error) { return nil, nil })
	var ids []string
	for _, table := range []ident.Table{
		{Namespace: ident.Namespace{"a"}, Name: "t"}, {Namespace: ident.Namespace{"a"}, Name: "u"},
		{Namespace: ident.Namespace{"a"}}, {},
	} {
		job, err := s.Jobs.Enqueue(t.Context(), jobs.Request{Kind: "test", Table: table})
		require.NoError(t, err)
		ids = append([]string{job.ID}, ids...)
	}
	list := func(s *servertest.Server, query string) (found []string) {
		for token, hasMore := "", true; hasMore; hasMore = token != "" {
			var page struct {
				Jobs []jobs.Job
				Next string `json:"next-page-token"`
			}
			s.Do("GET", "/api/v1/jobs?limit=1&page-token="+token+query, nil).RequireOK().Decode(&page)
			for _, job := range page.Jobs {
				found = append(found, job.ID)
			}
			token = page.Next
		}
		return found
	}
	assert.Equal(t, ids, list(s, ""))
	assert.Equal(t, ids[1:], list(s, "&namespace=a"))
	assert.Equal(t, ids[2:3], list(s, "&namespace=a&table=u"))
	for _, query := range []string{"limit=0", "state=done", "table=t", "kinds=x"} {
		s.Do("GET", "/api/v1/jobs?"+query, nil).RequireError(400)
	}
	s.Do("GET", "/api/v1/jobs/nonsense", nil).RequireError(404)

	s.Do("POST", "/api/v1/namespaces/a/tables/t/rows?create=true", "id\n1\n", "Content-Type", "text/csv").RequireOK()
	admin := s.EnableAuth()
	reader := admin.CreateClient("reader", servertest.NewGrant(auth.Read, "t", "a"))
	assert.Equal(t, ids[3:], list(reader, ""))
	reader.Do("GET", "/api/v1/jobs/"+ids[3], nil).RequireOK()
	reader.Do("POST", "/api/v1/jobs/"+ids[3]+"/cancel", nil).RequireError(403)
	for _, hidden := range ids[:3] {
		reader.Do("GET", "/api/v1/jobs/"+hidden, nil).RequireError(404)
		reader.Do("DELETE", "/api/v1/jobs/"+hidden, nil).RequireError(404)
	}
	admin.Do("POST", "/api/v1/jobs/"+ids[3]+"/cancel", nil).RequireOK()
	admin.Do("DELETE", "/api/v1/jobs/"+ids[3], nil).RequireOK()
	assert.Equal(t, ids[3:], list(admin, "&state=cancelled"))
}

func TestJobsAndEventsStayWithTableWhenNameIsReused(t *testing.T) {
	t.Parallel()
	for _, removal := range []string{"by a rename", "by a drop"} {
		admin := servertest.New(t).EnableAuth()
		admin.Do("POST", "/v1/namespaces", `{"namespace": ["secret"]}`).RequireOK()
		admin.CreateTableWithColumns("t", "k int").InsertKeys(1)
		var job struct {
			ID   string
			UUID string `json:"table-uuid"`
		}
		admin.Do("POST", "/api/v1/namespaces/db/tables/t/compact?wait=false", nil).RequireStatus(202).Decode(&job)
		assertVisible := func(caller *servertest.Server, expected bool) {
			t.Helper()
			for _, path := range []string{"/api/v1/events", "/api/v1/jobs", "/api/v1/jobs/" + job.ID} {
				check := assert.NotContains
				if expected {
					check = assert.Contains
				}
				check(t, caller.Do("GET", path, nil).String(), job.UUID, "%s: %s", removal, path)
			}
		}
		owner := admin.CreateClient("owner", servertest.NewGrant(auth.Write, "t", "db"))
		namespaceUser := admin.CreateClient("namespace-user", servertest.NewGrant(auth.Write, "", "db"))
		cancel := "/api/v1/jobs/" + job.ID + "/cancel"

		if removal == "by a rename" {
			admin.Do("POST", "/v1/tables/rename",
				`{"source": {"namespace": ["db"], "name": "t"}, "destination": `+secretTable+`}`).RequireStatus(204)
			assertVisible(owner, true)
			namespaceUser.Do("POST", cancel, nil).RequireError(403)
			owner.Do("POST", cancel, nil).RequireOK()
		} else {
			admin.Do("DELETE", "/v1/namespaces/db/tables/t", nil).RequireStatus(204)
			assertVisible(owner, false)
			namespaceUser.Do("POST", cancel, nil).RequireOK()
		}
		assertVisible(namespaceUser, true)

		successor := admin.CreateClient("successor", servertest.NewGrant(auth.Admin, "t", "db"))
		admin.CreateTableWithColumns("t", "k int")
		assertVisible(successor, false)
		successor.Do("POST", cancel, nil).RequireError(404)
		assert.Contains(t, successor.Do("GET", "/api/v1/events", nil).RequireOK().String(), "create-table")
	}
}
