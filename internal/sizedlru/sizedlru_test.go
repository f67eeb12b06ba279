package sizedlru

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPutEvictsLeastRecentlyUsed(t *testing.T) {
	c := New(10, func(size int64) int64 { return size })
	c.Put("a", 4)
	c.Put("b", 4)
	c.Get("a")
	c.Put("c", 4)
	require.Equal(t, []string{"a", "c"}, c.values.Keys())
	c.Put("c", 6)
	require.Equal(t, []string{"a", "c"}, c.values.Keys(), "a replaced value releases its bytes")
	c.Put("c", 11)
	require.Equal(t, []string{"a"}, c.values.Keys())
}

func TestForcePutCachesOversizedValueUntilNextPut(t *testing.T) {
	c := New(10, func(size int64) int64 { return size })
	c.Put("a", 4)
	c.ForcePut("b", 11)
	require.Equal(t, []string{"b"}, c.values.Keys())
	require.EqualValues(t, 11, c.Bytes())
	c.Put("c", 1)
	require.Equal(t, []string{"c"}, c.values.Keys())
	c.Remove("c")
	require.Zero(t, c.Bytes())
}
