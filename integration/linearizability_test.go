package integration_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/server/servertest"
)

// clientCall is one call on a table: it adds a row or a property, or reads all of them.
type clientCall struct {
	// onProperties selects the set of properties instead of the set of rows.
	onProperties bool
	// addedBit is the set member that a write adds. It is zero for a read.
	addedBit uint64
}

var growOnlySetsModel = porcupine.Model{
	Init: func() any { return [2]uint64{} },
	Step: func(state, input, output any) (bool, any) {
		sets, step := state.([2]uint64), input.(clientCall)
		set := &sets[0]
		if step.onProperties {
			set = &sets[1]
		}
		*set |= step.addedBit
		return step.addedBit != 0 || output == *set, sets
	},
}

// makeRandomCall reports modelled as false for a call that has no effect in the model.
func makeRandomCall(
	s *servertest.Server, table string, random *rand.Rand, member int,
) (step clientCall, seen uint64, modelled bool) {
	call := func(method, path string, body, into any) {
		response := s.Do(method, path, body)
		if assert.Equal(s.T, http.StatusOK, response.Status, "%s %s: %s", method, path, response) && into != nil {
			assert.NoError(s.T, json.Unmarshal(response.Body, into))
		}
	}
	api, row := "/api/v1/"+table, map[string]int{"id": member}
	readRows := func(query string) (ids uint64) {
		var rows []struct{ ID int }
		call("GET", api+"/rows?format=json"+query, nil, &rows)
		for _, row := range rows {
			ids |= 1 << row.ID
		}
		return ids
	}
	switch random.IntN(8) {
	case 0, 1:
		// Only a single-row insert is inlined.
		call("POST", api+"/rows", slices.Repeat([]any{row}, 1+random.IntN(2)), nil)
		return clientCall{addedBit: 1 << member}, 0, true
	case 2:
		call("PATCH", api+"/properties", map[string]string{strconv.Itoa(member): "set"}, nil)
		return clientCall{onProperties: true, addedBit: 1 << member}, 0, true
	case 3, 4:
		return clientCall{}, readRows(""), true
	case 5:
		// Read as an engine does: load the table, and then read its current snapshot.
		var loaded struct {
			Metadata struct {
				Snapshot int64 `json:"current-snapshot-id"`
			}
		}
		call("GET", "/v1/"+table, nil, &loaded)
		if loaded.Metadata.Snapshot > 0 {
			seen = readRows(fmt.Sprint("&snapshot-id=", loaded.Metadata.Snapshot))
		}
		return clientCall{}, seen, true
	case 6:
		var loaded struct {
			Metadata struct{ Properties map[string]string }
		}
		call("GET", "/v1/"+table, nil, &loaded)
		for name := range loaded.Metadata.Properties {
			if member, err := strconv.Atoi(name); err == nil {
				seen |= 1 << member
			}
		}
		return clientCall{onProperties: true}, seen, true
	}
	call("POST", api+"/compact", nil, nil)
	return clientCall{}, 0, false
}

func TestHistoriesOfConcurrentClientsAreLinearizable(t *testing.T) {
	t.Parallel()
	const clients, steps = 4, 16
	servers := []*servertest.Server{servertest.New(t)}
	// SQLite supports only one server.
	if first := servers[0]; first.DB.IsPostgres() {
		servers = append(servers, servertest.Start(t, first.Options))
	}
	histories := uint64(3)
	if os.Getenv("RESTCATALOG_SOAK") == "1" {
		histories = 200
	}
	for seed := range histories {
		table := fmt.Sprint("namespaces/a/tables/t", seed)
		servers[0].Do("POST", "/api/v1/"+table+"/rows?format=csv&create=true&sort=id&types=id:long", "id\n").RequireOK()
		servers[0].Do("PATCH", "/api/v1/"+table+"/properties", `{"restcatalog.inline.max-rows": "1"}`).RequireOK()

		var clock atomic.Int64
		var byClient [clients][]porcupine.Operation
		var running sync.WaitGroup
		for client := range clients {
			running.Go(func() {
				random := rand.New(rand.NewPCG(seed, uint64(client)))
				for i := range steps {
					called := clock.Add(1)
					s := servertest.PickRandom(random, servers)
					step, seen, modelled := makeRandomCall(s, table, random, client*steps+i)
					if modelled {
						byClient[client] = append(byClient[client], porcupine.Operation{
							Input: step, Call: called, Output: seen, Return: clock.Add(1),
						})
					}
				}
			})
		}
		running.Wait()
		history := slices.Concat(byClient[:]...)
		require.True(t, porcupine.CheckOperations(growOnlySetsModel, history), "seed %d: %+v", seed, history)
	}
}

func TestLoadNeverShowsLaterInsertWithoutEarlierOne(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", "restcatalog.inline.max-rows", "1")
	table.Insert(1)
	var loaded struct {
		Metadata struct {
			Snapshot int64 `json:"current-snapshot-id"`
		}
	}
	load := func() *servertest.Response { return table.Server.Do("GET", table.RESTPath, nil) }
	var inserting sync.WaitGroup
	table.RunDuringRequest(load, func() {
		table.Insert(2)
		inserting.Go(func() { table.Insert(3, 4) }) // Its commit waits for the load's flush, and then flushes row 2.
	}).RequireOK().Decode(&loaded)
	inserting.Wait()
	require.Contains(t, [][]int64{{1}, {1, 2}, {1, 2, 3, 4}},
		table.ReadIDs(fmt.Sprint("snapshot-id=", loaded.Metadata.Snapshot)))
	head := table.Load().CurrentSnapshot()
	require.Equal(t, []int64{1, 2, 3, 4}, table.ReadIDs(fmt.Sprint("snapshot-id=", head.ID)))
}
