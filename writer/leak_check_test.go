package writer_test

import (
	"testing"

	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestMain(m *testing.M) { servertest.RunWithLeakCheck(m) }
