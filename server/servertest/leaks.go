package servertest

import (
	"fmt"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// goroutineExitTimeout is how long goroutines may take to exit after the last test. goleak itself waits for less than
// a second, which is too short on a busy machine.
const goroutineExitTimeout = 10 * time.Second

// RunWithLeakCheck runs a package's tests and exits. It fails if they pass but leave a goroutine running. Call it from
// TestMain in every package that starts servers.
func RunWithLeakCheck(m *testing.M) {
	ignoreInitial := goleak.IgnoreCurrent()
	if code := m.Run(); code != 0 {
		os.Exit(code)
	}
	deadline := time.Now().Add(goroutineExitTimeout)
	for {
		err := goleak.Find(ignoreInitial)
		if err == nil {
			os.Exit(0)
		}
		if time.Now().After(deadline) {
			fmt.Fprintf(os.Stderr, "goroutine leak %s after the last test: %v\n", goroutineExitTimeout, err)
			os.Exit(1)
		}
	}
}
