package integration_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// maintenanceModel tracks the expected rows of a table, currently and in each of its snapshots.
type maintenanceModel struct {
	*servertest.Table
	random      *rand.Rand
	liveIDs     map[int64]bool
	nextID      int64
	snapshots   map[int64]snapshotRows
	schemaCount int
}

type snapshotRows struct {
	ids   []int64
	lines []string
}

func TestMaintenanceNeverChangesASnapshot(t *testing.T) {
	t.Parallel()
	seeds, steps := 3, 60
	if os.Getenv("RESTCATALOG_SOAK") != "" {
		seeds, steps = 60, 150
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := &maintenanceModel{
				Table: servertest.New(t).CreateTable("t", "id", "format-version", strconv.Itoa(3-seed%3),
					"commit.manifest.min-count-to-merge", "5"),
				random: rand.New(rand.NewPCG(uint64(seed), 7)), liveIDs: map[int64]bool{},
				snapshots: map[int64]snapshotRows{},
			}
			for range steps {
				if m.random.IntN(3) == 0 {
					m.runRandomMaintenance()
				} else {
					m.applyRandomChange()
				}
				m.verifyAndRecord()
			}
			m.Compact("")
			m.verifyAndRecord()
			m.Server = m.Server.Restart()
			m.verifyHistory()
			require.LessOrEqual(t, m.GetHealth().Depth, 1)
			require.Zero(t, m.GetHealth().DeleteFiles)
		})
	}
}

func pickArgument[T any](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

// applyRandomChange makes one change that a user could make.
func (m *maintenanceModel) applyRandomChange() {
	loaded := m.Load()
	switch choice := m.random.IntN(16); {
	case choice < 6:
		var ids []int64
		for range 1 + m.random.IntN(60) {
			m.nextID++
			id := m.nextID * 7919 % 100_003
			ids, m.liveIDs[id] = append(ids, id), true
		}
		if choice == 0 {
			m.AddEngineFile(nil, ids...)
		} else {
			m.Insert(ids...)
		}
	case choice < 10 && len(m.liveIDs) > 0 && loaded.FormatVersion > 1:
		ids := slices.Sorted(maps.Keys(m.liveIDs))
		from := m.random.IntN(len(ids))
		ids = ids[from:min(from+1+m.random.IntN(30), len(ids))]
		pickArgument(m.random, m.DeleteByEquality, m.DeleteByPosition)(ids...)
		for _, id := range ids {
			delete(m.liveIDs, id)
		}
	case choice == 10:
		m.schemaCount++
		fallback := map[bool]string{true: `,"initial-default":7`}[loaded.FormatVersion >= 3]
		m.SetSchema(fmt.Sprintf(`{"id":%d,"name":"c%d","type":"int","required":false%s},
			{"id":1,"name":"id","type":"long","required":false},{"id":2,"name":"v","type":"string","required":false}`,
			2+m.schemaCount, m.schemaCount, fallback))
	case choice == 11:
		m.SetSortOrder(pickArgument(m.random, "id", "id DESC", "v NULLS LAST, id", "lower(v)", "zorder(id, v)"))
	case choice == 12 && loaded.FormatVersion > 1:
		m.PartitionBy(pickArgument[iceberg.Transform](m.random, iceberg.BucketTransform{NumBuckets: 2},
			iceberg.TruncateTransform{Width: 40_000}))
	case choice == 13:
		m.SetProperty(servertest.PropTargetFileSize, pickArgument(m.random, "3000", "1000000"))
		m.SetProperty(servertest.PropMaxGroupBytes, pickArgument(m.random, "8000", "1000000"))
	case choice == 14 && len(loaded.Snapshots) > 0:
		old := pickArgument(m.random, loaded.Snapshots...).ID
		if state, known := m.snapshots[old]; known && m.random.IntN(2) == 0 {
			m.Apply(loaded.MoveBranch(tablemeta.MainBranch, old))
			clear(m.liveIDs)
			for _, id := range state.ids {
				m.liveIDs[id] = true
			}
		} else {
			m.Apply(tablemeta.SetRef(pickArgument(m.random, "a", "b"),
				tablemeta.Ref{Type: tablemeta.Tag, SnapshotID: old}))
		}
	case choice == 15 && m.random.IntN(4) == 0:
		m.Apply(tablemeta.UpgradeFormatVersion(min(loaded.FormatVersion+1, 3)))
	}
}

func (m *maintenanceModel) runRandomMaintenance() {
	switch m.random.IntN(7) {
	case 0:
		before, lineage := m.ReadSortedLines(""), m.ReadLineage()
		m.Compact(pickArgument(m.random, "", "where=id%3C30000"))
		require.Equal(m.T, before, m.ReadSortedLines(""))
		for id, now := range m.ReadLineage() {
			// A row from before version 3 has no id until the next commit.
			require.True(m.T, lineage[id][0] < 0 || lineage[id] == now, "the lineage of ID %d changed from %v to %v",
				id, lineage[id], now)
		}
	case 1, 2:
		m.RunDuringPost("compact", func() {
			for range 3 {
				m.applyRandomChange()
				m.verifyAndRecord()
				if m.random.IntN(2) == 0 {
					m.ConvertDeletes()
				}
			}
			m.expireAndCleanUp()
		}).RequireOK()
	case 3, 4:
		err := m.RunDuringConversion(func() {
			m.applyRandomChange()
			m.verifyAndRecord()
		})
		require.True(m.T, err == nil || fault.Is(err, fault.Conflict), "%v", err)
	default:
		m.expireAndCleanUp()
		m.verifyHistory()
	}
}

func (m *maintenanceModel) expireAndCleanUp() {
	m.Expire(fmt.Sprintf("older-than=0s&retain-last=%d", 1+m.random.IntN(8)))
	m.Cleanup("older-than=0s&force=" + pickArgument(m.random, "true", "false"))
}

// verifyAndRecord checks the table against the model, and records the rows of its current snapshot.
func (m *maintenanceModel) verifyAndRecord() {
	ids := append([]int64{}, slices.Sorted(maps.Keys(m.liveIDs))...)
	require.Equal(m.T, ids, m.ReadIDs(""))
	if head := m.Load().CurrentSnapshot(); head != nil && m.snapshots[head.ID].ids == nil {
		m.snapshots[head.ID] = snapshotRows{ids, m.ReadSortedLines(fmt.Sprint("snapshot-id=", head.ID))}
	}
}

func (m *maintenanceModel) verifyHistory() {
	loaded := m.Load()
	for _, s := range loaded.Snapshots {
		query := fmt.Sprint("snapshot-id=", s.ID)
		if state, known := m.snapshots[s.ID]; known {
			require.Equal(m.T, state.lines, m.ReadSortedLines(query))
		} else if parent := loaded.SnapshotByID(*s.ParentID); parent != nil {
			require.Equal(m.T, tablemeta.OpReplace, s.Operation())
			require.Equal(m.T, m.ReadIDs(fmt.Sprint("snapshot-id=", parent.ID)), m.ReadIDs(query))
		}
	}
}
