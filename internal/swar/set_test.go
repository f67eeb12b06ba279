package swar

import (
	"bytes"
	"testing"
)

func TestSetMatchesEveryOffsetWithinLength(t *testing.T) {
	others := [3]byte{',', '"', '\\'}
	for _, beyondASCII := range []bool{false, true} {
		set := NewSet(' ', others, beyondASCII)
		for _, filler := range []byte{' ', '-', 'z', 0x7f, 0x80, 0xff} {
			if beyondASCII && filler >= 0x80 {
				continue
			}
			for value := range 256 {
				member := value < ' ' || bytes.IndexByte(others[:], byte(value)) >= 0 || (beyondASCII && value >= 0x80)
				for offset := range 30 {
					text := bytes.Repeat([]byte{filler}, 30)
					text[offset] = byte(value)
					for length := range len(text) + 1 {
						if expected := member && offset < length; set.ContainsAny(text[:length]) != expected ||
							set.ContainsAny(text[:length:length]) != expected {
							t.Fatalf("In(%q) is not %v", text[:length], expected)
						}
					}
				}
			}
		}
	}
}
