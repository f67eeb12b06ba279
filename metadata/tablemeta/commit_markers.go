package tablemeta

import (
	"maps"
	"slices"
	"strings"
)

// A streaming writer records its progress in the summaries of its snapshots: a commit marker. After a restart it
// traverses its branch from the head to its last marker, and recommits everything after that. The traversal ends at the
// first missing snapshot, so a removal must keep each writer's last marker reachable from the head.

const (
	sparkQueryKey      = "spark.sql.streaming.queryId"
	sparkEpochKey      = "spark.sql.streaming.epochId"
	flinkJobKey        = "flink.job-id"
	flinkOperatorKey   = "flink.operator-id"
	flinkCheckpointKey = "flink.max-committed-checkpoint-id"
	kafkaOffsetsPrefix = "kafka.connect.offsets."
)

// CopiedMarkersKey is the summary key that is "true" in a snapshot that holds markers of removed ancestors.
const CopiedMarkersKey = "restcatalog.copied-markers"

// maxMarkedWriters bounds the markers that are kept for one branch, since every new Flink job is a new writer.
const maxMarkedWriters = 100

// CommitMarkers returns the snapshot's commit markers: for each streaming writer's identity, its summary entries.
func (s *Snapshot) CommitMarkers() map[string]map[string]string {
	var markers map[string]map[string]string
	add := func(writer string, keys ...string) {
		if markers == nil {
			markers = map[string]map[string]string{}
		}
		markers[writer] = map[string]string{}
		for _, key := range keys {
			if value, isSet := s.Summary[key]; isSet {
				markers[writer][key] = value
			}
		}
	}
	for key, value := range s.Summary {
		switch {
		case key == sparkQueryKey:
			add("spark "+value, sparkQueryKey, sparkEpochKey)
		case key == flinkJobKey:
			add("flink "+value+" "+s.Summary[flinkOperatorKey], flinkJobKey, flinkOperatorKey, flinkCheckpointKey)
		case strings.HasPrefix(key, kafkaOffsetsPrefix):
			add(key, key)
		}
	}
	return markers
}

// splitAtGap returns how many snapshots of a chain, which starts at a branch's head, precede the first removed one.
func splitAtGap(chain []*Snapshot, removed map[int64]bool) int {
	if index := slices.IndexFunc(chain, func(s *Snapshot) bool { return removed[s.ID] }); index >= 0 {
		return index
	}
	return len(chain)
}

// findUnreachableMarkers returns, oldest first, the last markers of the writers that have none in chain[:reachable].
func findUnreachableMarkers(chain []*Snapshot, reachable int) []map[string]string {
	var unreachable []map[string]string
	seen := map[string]bool{}
	for index, snapshot := range chain {
		markers := snapshot.CommitMarkers()
		for _, writer := range slices.Sorted(maps.Keys(markers)) {
			if seen[writer] || len(seen) == maxMarkedWriters {
				continue
			}
			seen[writer] = true
			if index >= reachable {
				unreachable = append(unreachable, markers[writer])
			}
		}
	}
	slices.Reverse(unreachable)
	return unreachable
}

// assignMarkers assigns each unreachable marker to a summary in chain[:reachable]. A summary can contain only one
// marker per engine. It returns the new summaries by snapshot id, and the number of markers that could not be assigned.
func assignMarkers(chain []*Snapshot, reachable int) (summaries map[int64]map[string]string, unassigned int) {
	summaries = map[int64]map[string]string{}
	assign := func(marker map[string]string) bool {
		for _, snapshot := range slices.Backward(chain[:reachable]) {
			summary, isCopy := summaries[snapshot.ID]
			if !isCopy {
				summary = snapshot.Summary
			}
			if summary == nil || sharesKey(summary, marker) {
				continue
			}
			summary = maps.Clone(summary)
			maps.Copy(summary, marker)
			summary[CopiedMarkersKey] = "true"
			summaries[snapshot.ID] = summary
			return true
		}
		return false
	}
	for _, marker := range findUnreachableMarkers(chain, reachable) {
		if !assign(marker) {
			unassigned++
		}
	}
	return summaries, unassigned
}

func sharesKey(summary, marker map[string]string) bool {
	for key := range marker {
		if _, isSet := summary[key]; isSet {
			return true
		}
	}
	return false
}

// listBranchChains returns the ancestors of each branch, starting at its head.
func (m *Metadata) listBranchChains() [][]*Snapshot {
	var chains [][]*Snapshot
	for _, name := range slices.Sorted(maps.Keys(m.Refs)) {
		if m.Refs[name].Type == Branch {
			chains = append(chains, slices.Collect(m.Ancestors(m.SnapshotByRef(name))))
		}
	}
	return chains
}

// withoutMarkerHolders returns ids without the snapshots that must be retained so that every branch has enough
// summaries for its commit markers. Branches whose head is in ids are being removed, and are ignored.
func (m *Metadata) withoutMarkerHolders(ids []int64) []int64 {
	if len(ids) == 0 {
		return ids
	}
	removed := make(map[int64]bool, len(ids))
	for _, id := range ids {
		removed[id] = true
	}
	for _, chain := range m.listBranchChains() {
		for {
			reachable := splitAtGap(chain, removed)
			if reachable == 0 || reachable == len(chain) {
				break
			}
			if _, unassigned := assignMarkers(chain, reachable); unassigned == 0 {
				break
			}
			delete(removed, chain[reachable].ID)
		}
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id int64) bool { return !removed[id] })
}

// copyMarkers copies the markers that a removal would make unreachable into retained snapshots.
func (b *builder) copyMarkers(removed map[int64]bool) {
	for _, name := range slices.Sorted(maps.Keys(b.Refs)) {
		if b.Refs[name].Type != Branch {
			continue
		}
		table := &Metadata{state: b.state}
		chain := slices.Collect(table.Ancestors(table.SnapshotByRef(name)))
		summaries, _ := assignMarkers(chain, splitAtGap(chain, removed))
		if len(summaries) == 0 {
			continue
		}
		b.Snapshots = slices.Clone(b.Snapshots)
		for index, snapshot := range b.Snapshots {
			if summary, isChanged := summaries[snapshot.ID]; isChanged {
				holder := *snapshot
				holder.Summary = summary
				holder.raw = holder.encode()
				b.Snapshots[index] = &holder
			}
		}
	}
}
