package parquetwrite

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// slots are a Parquet column's level entries during the descent to its leaf (Dremel shredding).
// A slot is either live, at a position of the current array, or terminated by a null or an
// empty list in an ancestor.
type slots struct {
	rows, count int
	// positions holds each slot's position, or the complement of the definition level
	// at which it terminated. It is nil while slot i is live at position i.
	positions []int32
	// repetition is nil outside lists and maps.
	repetition []uint8
}

func (s slots) position(slot int) int32 {
	if s.positions == nil {
		return int32(slot)
	}
	return s.positions[slot]
}

// shred encodes every leaf column under n.
func (g *chunkEncoder) shred(n *node, column arrow.Array, s slots) error {
	if column.NullN() > 0 {
		var nullCount int
		s, nullCount = g.applyNulls(s, column, int32(n.definition)-1)
		if nullCount > 0 && n.field.Required {
			return fault.New(fault.Invalid, "column %q is required, but holds a null", n.name)
		}
	}
	var children []arrow.Array
	switch column := column.(type) {
	case *array.Struct:
		for i := range column.NumField() {
			children = append(children, column.Field(i))
		}
	case *array.Map:
		children, s = []arrow.Array{column.Keys(), column.Items()}, g.expandLists(s, n, batch.ListOffsets(column))
	case *array.List:
		children, s = []arrow.Array{column.ListValues()}, g.expandLists(s, n, batch.ListOffsets(column))
	default:
		return encodeColumnChunk(g, n.leaf, g.buildLeafColumn(s, n, column))
	}
	for i, child := range children {
		if err := g.shred(n.children[i], child, s); err != nil {
			return err
		}
	}
	return nil
}

// applyNulls terminates the live slots that are null in column, at the given definition level.
func (g *chunkEncoder) applyNulls(s slots, column arrow.Array, level int32) (_ slots, nullCount int) {
	positions := batch.Alloc[int32](&g.arena, s.count)
	valid, offset := column.NullBitmapBytes(), uint(column.Data().Offset())
	for slot := range positions {
		position := s.position(slot)
		bit := offset + uint(position)
		if position >= 0 && (valid[bit/8]>>(bit%8))&1 == 0 {
			position = ^level
			nullCount++
		}
		positions[slot] = position
	}
	s.positions = positions
	return s, nullCount
}

// expandLists replaces each live slot with one per element of its list.
func (g *chunkEncoder) expandLists(s slots, list *node, offsets []int32) slots {
	maxSlots := s.count + int(offsets[len(offsets)-1]-offsets[0])
	positions, repetition := batch.Alloc[int32](&g.arena, maxSlots)[:0], batch.Alloc[uint8](&g.arena, maxSlots)[:0]
	for slot := range s.count {
		var level uint8
		if s.repetition != nil {
			level = s.repetition[slot]
		}
		repetition = append(repetition, level)
		switch position := s.position(slot); {
		case position < 0:
			positions = append(positions, position)
		case offsets[position] == offsets[position+1]:
			positions = append(positions, ^int32(list.definition))
		default:
			positions = append(positions, offsets[position])
			for element := offsets[position] + 1; element < offsets[position+1]; element++ {
				positions, repetition = append(positions, element), append(repetition, list.repetition+1)
			}
		}
	}
	return slots{s.rows, len(positions), positions, repetition}
}

// shreddedColumn is a Parquet column before it is split into pages.
type shreddedColumn struct {
	rows, slots int
	definition  []uint8 // nil if every slot has a value
	repetition  []uint8
	present     arrow.Array // the values, with no nulls
}

func (g *chunkEncoder) buildLeafColumn(s slots, n *node, column arrow.Array) shreddedColumn {
	if s.positions == nil {
		return shreddedColumn{rows: s.rows, slots: s.count, present: column}
	}
	definition, picks := batch.Alloc[uint8](&g.arena, s.count), batch.Alloc[batch.RowRef](&g.arena, s.count)[:0]
	for slot, position := range s.positions {
		if position < 0 {
			definition[slot] = uint8(^position)
		} else {
			definition[slot], picks = n.definition, append(picks, batch.RowRef{Row: position})
		}
	}
	present := batch.GatherArray(&g.arena, []arrow.Array{column}, picks)
	return shreddedColumn{s.rows, s.count, definition, s.repetition, present}
}
