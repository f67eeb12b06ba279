package snapshot

import (
	"strconv"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// lastClientKey is the summary key under which a server snapshot records the sequence number of its newest ancestor
// that may be a client's. It proves that the server created the snapshots in between, even after they have expired.
const lastClientKey = "restcatalog.last-client-sequence"

// GetLastClientSequenceNumber returns a sequence number above which all of a snapshot's ancestors are the server's own.
// It is unknown for a client's snapshot, and in format version 1.
func GetLastClientSequenceNumber(s *tablemeta.Snapshot) (sequenceNumber int64, isKnown bool) {
	sequenceNumber, err := strconv.ParseInt(s.Summary[lastClientKey], 10, 64)
	return sequenceNumber, err == nil && s.Summary[tablemeta.OriginKey] != ""
}

// recordLastClient sets lastClientKey in a snapshot of the server's own.
func (d *pendingSnapshot) recordLastClient() {
	if d.Origin == "" || d.Metadata.FormatVersion == 1 {
		return
	}
	var sequenceNumber int64
	if d.parent != nil {
		var isKnown bool
		sequenceNumber, isKnown = GetLastClientSequenceNumber(d.parent)
		if !isKnown {
			sequenceNumber = d.parent.SequenceNumber
		}
	}
	d.snapshot.Summary[lastClientKey] = strconv.FormatInt(sequenceNumber, 10)
}
