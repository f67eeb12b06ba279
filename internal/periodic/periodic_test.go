package periodic

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRunContinuesAfterErrorAndPanicUntilCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		start := time.Now()
		var callTimes []time.Duration
		Run(ctx, "test", time.Minute, func(context.Context) error {
			callTimes = append(callTimes, time.Since(start))
			switch len(callTimes) {
			case 1:
				return errors.New("injected error")
			case 2:
				panic("injected panic")
			}
			cancel()
			return nil
		})
		assert.Equal(t, []time.Duration{time.Minute, 2 * time.Minute, 3 * time.Minute}, callTimes)
	})
}
