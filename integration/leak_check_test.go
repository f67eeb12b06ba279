// Package integration_test holds the Go scenario tests that span packages: model checks, linearizability and fault
// injection. The Python tests in this directory run the built binary against real engines.
package integration_test

import (
	"testing"

	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestMain(m *testing.M) { servertest.RunWithLeakCheck(m) }
