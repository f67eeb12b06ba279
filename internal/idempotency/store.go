package idempotency

import (
	"context"

	"github.com/restcatalog/restcatalog/internal/db"
)

// Store reads and writes outcomes outside the transaction of a change.
type Store struct{ DB *db.DB }

// GetOutcome returns the outcome stored under the claim's key, or nil. It fails with fault.Unprocessable if a different
// request used the key.
func (s Store) GetOutcome(ctx context.Context, claim *Claim) (*Outcome, error) {
	return claim.LoadOutcome(ctx, s.DB)
}

// SaveOutcome stores outcome under the claim's key, unless the key already has one.
func (s Store) SaveOutcome(ctx context.Context, claim *Claim, outcome Outcome) error {
	statement, err := claim.Statement(outcome)
	if err != nil {
		return err
	}
	_, err = s.DB.Exec(ctx, statement.SQL+" ON CONFLICT DO NOTHING", statement.Args...)
	return err
}
