package reader_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/reader"
	"github.com/restcatalog/restcatalog/reader/rowformat"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestReadReservesMemoryForDeletesAndFormat(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.Insert(1, 2, 3)
	var reserved atomic.Int64
	measureReserved := func(query ...string) int64 {
		table.Server.Storage.SetHook(func(_ context.Context, op storage.Op, _ string) error {
			if op == storage.OpRead {
				reserved.Store(table.Server.Memory.Reserved())
			}
			return nil
		})
		defer table.Server.Storage.SetHook(nil)
		require.Eventually(t, func() bool {
			return table.Server.Memory.Reserved() == 0
		}, 20*time.Second, time.Millisecond)
		table.Read(query...).RequireOK()
		return reserved.Load()
	}
	plain, ordered := measureReserved(), measureReserved("ordered", "true")
	extraBytes := rowformat.Parquet.MemoryBytes() - rowformat.NDJSON.MemoryBytes()
	require.Equal(t, plain+extraBytes, measureReserved("format", "parquet"))
	require.Equal(t, ordered+extraBytes, measureReserved("format", "parquet", "ordered", "true"))
	table.DeleteByEquality(2)
	require.Greater(t, measureReserved(), plain)
	require.Greater(t, measureReserved("ordered", "true"), ordered)
}

func TestQueuedLargeReadReturnsEachRowOnce(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	table := s.CreateWideRowsTable("large", 3000)
	expected := table.Read().RequireOK().String()
	downloads := s.Memory.Charge(memory.Download, s.Memory.WorkBytes())
	response := make(chan *servertest.Response)
	go func() { response <- table.Read() }()
	servertest.WaitUntil(t, func() bool { return s.Memory.LongestWait(memory.Download) > 0 })
	require.Zero(t, s.Memory.ReservedBy(memory.Short))
	downloads.Release()
	require.True(t, expected == (<-response).RequireOK().String())
}

func TestReadReservesMemoryBeforeDecodingInlinedRows(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	table := s.CreateWideRowsTable("t", 500, tablemeta.PropInlineMaxRows, "1000")
	budget := s.Memory
	others := budget.Charge(memory.InlinedRows, budget.WorkBytes()/4)
	response := make(chan *servertest.Response)
	go func() { response <- table.Read("where", "id = 7", "select", "id") }()
	servertest.WaitUntil(t, func() bool { return budget.LongestWait(memory.InlinedRows) > 0 })
	s.RequireResponsive()
	others.Release()
	require.JSONEq(t, `{"id": 7}`, (<-response).RequireOK().String())

	table.Read("where", "missing = 1").RequireError(400)
	ctx, cancel := context.WithCancel(t.Context())
	_, _, err := s.Reader.Read(ctx, table.ID, reader.ReadRequest{})
	require.NoError(t, err)
	require.Greater(t, budget.ReservedBy(memory.InlinedRows), table.Load().Inlined.Bytes)
	cancel()
	servertest.WaitUntil(t, func() bool { return budget.Reserved() == 0 })
}
