package handlers

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryFaultKindHasStatus(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("../internal/fault/fault.go")
	require.NoError(t, err)
	declarations := regexp.MustCompile(`Kind = "(.+?)"`).FindAllStringSubmatch(string(source), -1)
	require.Len(t, declarations, len(errorResponses)+1, "each kind but Internal needs a status")
}
