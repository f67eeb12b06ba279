package sortorder

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
)

const (
	sampleSize       = 16384 // maximum values retained for each column
	quantileCount    = 64
	maxQuantileBytes = 96
	// rescaleGrowth is the table growth factor that triggers rescaling. It bounds the write amplification of rescaling.
	rescaleGrowth = 8
)

func (f Field) isZOrder() bool { return f.Expression != nil && f.Expression.Function == FuncZOrder }

// HasZOrder reports whether any field is a z-order.
func (o *Order) HasZOrder() bool { return slices.ContainsFunc(o.unbound.Fields, Field.isZOrder) }

// NeedsScale reports whether the order has a z-order whose scaling is missing, or was sampled from fewer than an eighth
// of rows. Such an order still sorts, but may cluster poorly.
func (o *Order) NeedsScale(rows int64) bool {
	return slices.ContainsFunc(o.unbound.Fields, func(f Field) bool {
		return f.isZOrder() && (f.Expression.Scale == nil || f.Expression.Scale.Rows < rows/rescaleGrowth)
	})
}

// Sampler computes the scaling of an order's z-orders in bounded memory. It is safe for concurrent use.
type Sampler struct {
	order *Order

	mutex   sync.Mutex
	random  *rand.Rand
	rows    int64
	samples map[int]*sample // by field id
}

// sample retains on average one of every stride values. When full, it drops half and doubles stride.
type sample struct {
	values       [][]byte
	stride, skip int
}

// NewSampler returns a sampler that has seen no rows.
func (o *Order) NewSampler() *Sampler {
	return &Sampler{order: o, random: rand.New(rand.NewPCG(1, 1)), samples: map[int]*sample{}}
}

// Add samples a batch such as [Order.Keys] takes.
func (s *Sampler) Add(rows arrow.RecordBatch) error {
	axes := map[int]axis{}
	for _, field := range s.order.unbound.Fields {
		if !field.isZOrder() {
			continue
		}
		sources, err := s.order.getSourceArrays(field, rows)
		if err != nil {
			return err
		}
		for i, id := range field.SourceIDs() {
			axes[id] = newAxis(sources[i])
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.rows += rows.NumRows()
	for _, id := range s.order.SourceIDs() {
		if values, ok := axes[id]; ok {
			if s.samples[id] == nil {
				s.samples[id] = &sample{stride: 1}
			}
			s.samples[id].add(values, int(rows.NumRows()), s.random)
		}
	}
	return nil
}

// SetPopulationSize declares that the rows added so far are a representative sample of a population of rows.
func (s *Sampler) SetPopulationSize(rows int64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.rows > 0 {
		s.rows = max(s.rows, rows)
	}
}

func (s *sample) add(values axis, rows int, random *rand.Rand) {
	row := s.skip
	for ; row < rows; row += 1 + random.IntN(2*s.stride-1) {
		switch {
		case values.nulls.IsNull(row):
		case values.bytes != nil:
			value := values.bytes.Value(row)
			s.values = append(s.values, append([]byte{}, value[:min(len(value), maxQuantileBytes)]...))
		default:
			s.values = append(s.values, binary.BigEndian.AppendUint64(nil, uint64(values.words[row])^signBit))
		}
		if len(s.values) == sampleSize {
			s.values = slices.DeleteFunc(s.values, func([]byte) bool { return random.IntN(2) == 0 })
			s.stride *= 2
		}
	}
	s.skip = row - rows
}

func (s *sample) computeQuantiles() [][]byte {
	slices.SortFunc(s.values, bytes.Compare)
	cuts := [][]byte{}
	for i := 0; i < quantileCount && len(s.values) > 0; i++ {
		cuts = append(cuts, s.values[i*len(s.values)/quantileCount])
	}
	return slices.CompactFunc(cuts, bytes.Equal)
}

// Order returns the order with the scaling of the rows added so far, or as it was if there were none.
func (s *Sampler) Order() *Order {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	scaled := *s.order
	scaled.unbound = s.order.Unbound()
	for i, field := range scaled.unbound.Fields {
		if !field.isZOrder() || s.rows == 0 {
			continue
		}
		expression := *field.Expression
		expression.Scale = &Scale{Rows: s.rows}
		for _, id := range expression.SourceIDs {
			expression.Scale.Cuts = append(expression.Scale.Cuts, s.samples[id].computeQuantiles())
		}
		scaled.unbound.Fields[i].Expression = &expression
	}
	return &scaled
}
