package fault_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/restcatalog/restcatalog/internal/fault"
)

func runDecoder(decode func(), libraries ...string) (err error) {
	defer fault.Recover(&err, fault.Corrupt, "f.avro", libraries...)
	decode()
	return nil
}

func TestOnlyMalformedInputIsReportedAsCorrupt(t *testing.T) {
	var empty []byte
	err := runDecoder(func() { panic(fault.Malformed("no header")) })
	assert.Equal(t, fault.Corrupt, fault.KindOf(err))
	assert.EqualError(t, err, "cannot decode f.avro: no header")

	err = runDecoder(func() { binary.BigEndian.Uint32(empty) }, "encoding/binary")
	assert.Equal(t, fault.Corrupt, fault.KindOf(err))

	for name, bug := range map[string]func(){
		"index out of range":      func() { _ = empty[len(empty)] },
		"failed assertion":        func() { panic("unreachable") },
		"unlisted library":        func() { binary.BigEndian.Uint32(empty) },
		"callback from a library": func() { _ = slices.IndexFunc([]int{1}, func(i int) bool { return empty[i] == 0 }) },
	} {
		err := runDecoder(bug, "slices.")
		assert.Equal(t, fault.Internal, fault.KindOf(err), name)
		assert.ErrorContains(t, err, "fault_test.go", "%s: the stack is missing", name)
		assert.Equal(t, fault.Internal, fault.KindOf(fault.New(fault.Corrupt, "f.avro is damaged: %w", err)), name)
	}
}

func TestWrappingCannotHideAnUnknownOutcome(t *testing.T) {
	unknown, refused := fault.New(fault.CommitUnknown, "no response"), fault.New(fault.Unavailable, "refused")
	for _, err := range []error{
		fmt.Errorf("flush: %w", unknown),
		fault.New(fault.Unavailable, "flush: %w", unknown),
		errors.Join(refused, unknown),
	} {
		assert.Equal(t, fault.CommitUnknown, fault.KindOf(err), err)
	}
	assert.Equal(t, fault.Invalid, fault.KindOf(fault.New(fault.Invalid, "flush: %w", refused)))
}
