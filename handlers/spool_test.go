package handlers

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// delayedClient is a ResponseWriter that delays each write by getDelay. If failAfterBytes is set, writes fail after
// that many bytes.
type delayedClient struct {
	http.ResponseWriter
	received       bytes.Buffer
	getDelay       func() time.Duration
	failAfterBytes int
}

var errClientDisconnected = errors.New("the client closed the connection")

func (c *delayedClient) Write(data []byte) (int, error) {
	time.Sleep(c.getDelay())
	if c.failAfterBytes > 0 && c.received.Len() >= c.failAfterBytes {
		return 0, errClientDisconnected
	}
	return c.received.Write(data)
}

func newTestSpoolSpace(t *testing.T) *spoolSpace {
	space := newSpoolSpace(t.TempDir())
	space.minFreeBytes = 0
	return space
}

func TestSlowClientDoesNotBlockHandler(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		client := &delayedClient{getDelay: func() time.Duration { return time.Second }}
		w := &spoolingWriter{ResponseWriter: client, space: newTestSpoolSpace(t)}
		started := time.Now()
		_, err := w.Write(make([]byte, 4<<20))
		require.NoError(t, err)
		require.Equal(t, slowClientTimeout, time.Since(started))
		require.NoError(t, w.finish())
		require.Equal(t, 4<<20, client.received.Len())
	})
}

func TestSpooledResponseIsCompleteAndFreesItsSpace(t *testing.T) {
	t.Parallel()
	body := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	for name, configure := range map[string]func(*spoolSpace){
		"unlimited":         func(*spoolSpace) {},
		"response limit":    func(space *spoolSpace) { space.maxResponseBytes = 300_000 },
		"total limit":       func(space *spoolSpace) { space.maxBytes = 300_000 },
		"full disk":         func(space *spoolSpace) { space.minFreeBytes = 1 << 62 },
		"missing directory": func(space *spoolSpace) { space.directory = filepath.Join(space.directory, "missing") },
	} {
		for seed := range uint64(6) {
			synctest.Test(t, func(t *testing.T) {
				random, clientRandom := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
				client := &delayedClient{getDelay: func() time.Duration {
					return time.Duration(clientRandom.IntN(400)) * time.Millisecond
				}}
				if seed == 0 {
					client.failAfterBytes = len(body) / 2
				}
				space := newTestSpoolSpace(t)
				configure(space)
				w := &spoolingWriter{ResponseWriter: client, space: space, directBytes: heavyDirectBytes}
				var err error
				for rest := body; err == nil && len(rest) > 0; {
					size := min(1+random.IntN(200_000), len(rest))
					_, err = w.Write(rest[:size])
					rest = rest[size:]
					require.LessOrEqual(t, space.usedBytes.Load(), min(space.maxBytes, space.maxResponseBytes), name)
					time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
				}
				if seed == 0 {
					require.ErrorIs(t, w.finish(), errClientDisconnected, name)
				} else {
					require.NoError(t, w.finish(), name)
					require.True(t, bytes.Equal(body, client.received.Bytes()), "%s, seed %d", name, seed)
				}
				require.Zero(t, space.usedBytes.Load(), name)
			})
		}
	}
}
