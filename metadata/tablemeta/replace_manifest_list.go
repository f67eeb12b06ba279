package tablemeta

import (
	"errors"
	"fmt"
	"slices"
)

// actionReplaceManifestList is not part of the REST protocol: only ReplaceManifestList builds a valid update of it.
const actionReplaceManifestList = "restcatalog-replace-manifest-list"

// ReplaceManifestList gives an existing snapshot another manifest list, which must hold the same live files.
func ReplaceManifestList(snapshotID int64, path string) Update {
	return Update{Action: actionReplaceManifestList, SnapshotID: &snapshotID, manifestList: path}
}

func (b *builder) replaceManifestList(u *Update) error {
	if u.manifestList == "" {
		return errors.New("only the server can replace a snapshot's manifest list")
	}
	index := slices.IndexFunc(b.Snapshots, func(s *Snapshot) bool { return s.ID == *u.SnapshotID })
	if index < 0 {
		return fmt.Errorf("snapshot %d does not exist", *u.SnapshotID)
	}
	amended := *b.Snapshots[index]
	amended.ManifestList = u.manifestList
	amended.raw = amended.encode()
	b.Snapshots = slices.Clone(b.Snapshots)
	b.Snapshots[index], b.changed = &amended, true
	return nil
}
