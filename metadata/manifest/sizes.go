package manifest

import "unsafe"

// These estimate the bytes that the cache retains.

func (o *coreColumns) size() int {
	size := int(unsafe.Sizeof(*o)) + len(o.status.data) + len(o.rows.data) + len(o.bytes.data)
	for i := range o.partition {
		size += int(unsafe.Sizeof(bytesVector{})) + o.partition[i].size()
	}
	return size
}

func (c *Column) size() int {
	size := int(unsafe.Sizeof(*c)) + len(c.bytes.data) + len(c.nulls.data) + len(c.nans.data)
	size += c.lower.size() + c.upper.size()
	if !c.valuesAreRows {
		size += len(c.values.data)
	}
	return size
}

func (e *entries) size() int {
	size := int(unsafe.Sizeof(*e)) + e.coreColumns.size()
	size += e.keyMetadata.size() + e.splits.size() + e.equalityIDs.size()
	size += 8*cap(e.fileScoped) + 4*cap(e.partitionScoped)
	for _, v := range []*intVector{
		&e.snapshotID, &e.sequence, &e.fileSequence, &e.content, &e.sortOrderID, &e.firstRowID, &e.offset, &e.length,
		&e.rowOffset,
	} {
		size += len(v.data)
	}
	for _, v := range []*pathVector{&e.path, &e.format, &e.referenced} {
		size += len(v.prefix) + len(v.suffix) + v.infixes.size()
	}
	for _, c := range e.columns {
		size += c.size()
	}
	return size
}

func estimateListSize(list []Info) int {
	size := cap(list) * int(unsafe.Sizeof(Info{}))
	for i := range list {
		size += len(list[i].Path) + len(list[i].KeyMetadata)
		for _, s := range list[i].Partitions {
			size += int(unsafe.Sizeof(s)) + len(s.Lower) + len(s.Upper)
		}
	}
	return size
}
