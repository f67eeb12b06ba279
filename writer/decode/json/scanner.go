// Package json scans JSON rows without building values.
//
// [FindChunkEnd] splits an array or a sequence of objects at row boundaries, [Rows] iterates over one chunk, and
// [Scanner] reads each value in place. The input must be valid UTF-8, which the scanner does not check.
package json

import (
	"bytes"
	"encoding/binary"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math/bits"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/swar"
)

// Kind is the type of a JSON value.
type Kind uint8

// The kinds.
const (
	Invalid Kind = iota // end of input, or a byte that starts no value
	String
	Number
	Bool
	Null
	Object
	Array
)

var kindsByFirstByte = func() (kinds [256]Kind) {
	firstBytes := map[Kind]string{
		String: `"`, Number: "-0123456789NI", Bool: "tf", Null: "n", Object: "{", Array: "[",
	}
	for kind, starts := range firstBytes {
		for _, c := range []byte(starts) {
			kinds[c] = kind
		}
	}
	return kinds
}()

// maxDepth bounds the recursion of skipValue.
const maxDepth = 1000

// Scanner reads JSON without copying. After an error, its offset is that of the cause. It also accepts NaN,
// Infinity and -Infinity, which Python's json module writes.
type Scanner struct {
	data   []byte
	offset int
}

// NewScanner returns a scanner at the start of data.
func NewScanner(data []byte) *Scanner { return &Scanner{data: data} }

// Offset returns the offset of the next unread byte.
func (s *Scanner) Offset() int64 { return int64(s.offset) }

// peek skips white space, and returns the next byte, or 0 at the end.
func (s *Scanner) peek() byte {
	for ; s.offset < len(s.data); s.offset++ {
		if c := s.data[s.offset]; c > ' ' || (c != ' ' && c != '\n' && c != '\r' && c != '\t') {
			return c
		}
	}
	return 0
}

// PeekKind returns the kind of the next value, without consuming it.
func (s *Scanner) PeekKind() Kind { return kindsByFirstByte[s.peek()] }

// AtEnd reports whether only white space remains.
func (s *Scanner) AtEnd() bool { return s.peek() == 0 && s.offset == len(s.data) }

// Accept consumes c if it is the next non-space byte.
func (s *Scanner) Accept(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.offset++
	return true
}

// AcceptText consumes text if the input continues with exactly those bytes.
func (s *Scanner) AcceptText(text string) bool {
	s.peek()
	if end := s.offset + len(text); end <= len(s.data) && string(s.data[s.offset:end]) == text {
		s.offset = end
		return true
	}
	return false
}

func (s *Scanner) newSyntaxError(expected string) error {
	if s.offset >= len(s.data) {
		return errors.New("unexpected end of JSON input")
	}
	line, _, _ := bytes.Cut(s.data[s.offset:min(s.offset+400, len(s.data))], []byte("\n"))
	return fmt.Errorf("not valid JSON: expected %s at %s", expected, scalar.Quote(string(line)))
}

// ReadString reads a string. The result may share the scanner's data.
func (s *Scanner) ReadString() ([]byte, error) {
	if !s.Accept('"') {
		return nil, s.newSyntaxError("a name in double quotes")
	}
	data, from, escaped := s.data, s.offset, false
	for offset := from; offset < len(data); offset++ {
		for ; offset+8 < len(data); offset += 8 {
			word := binary.LittleEndian.Uint64(data[offset:])
			if flags := swar.MatchEqual(word, '"') | swar.MatchEqual(word, '\\') | swar.MatchBelow(word, ' '); flags != 0 {
				offset += bits.TrailingZeros64(flags) / 8
				break
			}
		}
		switch c := data[offset]; {
		case c == '"' && !escaped:
			s.offset = offset + 1
			return data[from:offset], nil
		case c == '"':
			return s.unescape(from-1, offset+1)
		case c == '\\':
			offset, escaped = offset+1, true
		case c < ' ':
			s.offset = from - 1
			return nil, s.newSyntaxError("a terminated string with no unescaped line break or tab")
		}
	}
	s.offset = len(data)
	return nil, s.newSyntaxError("")
}

func (s *Scanner) unescape(from, to int) ([]byte, error) {
	text, err := jsontext.AppendUnquote(make([]byte, 0, to-from), s.data[from:to])
	if err != nil {
		s.offset = from
		return nil, s.newSyntaxError("a string with valid escapes and complete surrogate pairs")
	}
	s.offset = to
	return text, nil
}

// ReadRaw reads any value and returns its source text.
func (s *Scanner) ReadRaw() ([]byte, error) {
	s.peek()
	from := s.offset
	err := s.skipValue(0)
	return s.data[from:s.offset], err
}

// Skip validates and discards the next value.
func (s *Scanner) Skip() error { return s.skipValue(0) }

func (s *Scanner) skipValue(depth int) (err error) {
	switch kind := s.PeekKind(); {
	case kind == Number && s.skipNumber():
	case kind == String:
		_, err = s.ReadString()
	case depth > maxDepth:
		err = fmt.Errorf("the JSON nests deeper than the limit of %d levels", maxDepth)
	case kind == Object:
		err = s.ReadObject(func([]byte) error { return s.skipValue(depth + 1) })
	case kind == Array:
		err = s.ReadArray(func() error { return s.skipValue(depth + 1) })
	default:
		for _, word := range [...]string{"null", "true", "false", "NaN", "Infinity", "-Infinity"} {
			if end := s.offset + len(word); end <= len(s.data) && string(s.data[s.offset:end]) == word {
				s.offset = end
				return nil
			}
		}
		err = s.newSyntaxError("a value")
	}
	return err
}

// skipNumber consumes a finite number, and returns false if none is next.
func (s *Scanner) skipNumber() bool {
	rest := s.data[s.offset:]
	if rest[0] == '-' {
		rest = rest[1:]
	}
	digits := swar.CountDigits(rest)
	if digits == 0 || (digits > 1 && rest[0] == '0') {
		return false
	}
	rest = rest[digits:]
	if len(rest) > 0 && rest[0] == '.' {
		digits = swar.CountDigits(rest[1:])
		rest = rest[1+digits:]
	}
	if digits > 0 && len(rest) > 1 && rest[0]|0x20 == 'e' {
		rest = rest[1:]
		if rest[0] == '+' || rest[0] == '-' {
			rest = rest[1:]
		}
		digits = swar.CountDigits(rest)
		rest = rest[digits:]
	}
	if digits > 0 {
		s.offset = len(s.data) - len(rest)
	}
	return digits > 0
}

// ReadObject calls member, which must read the value, for each key of the object that comes next.
func (s *Scanner) ReadObject(member func(key []byte) error) error {
	if !s.Accept('{') {
		return s.newSyntaxError("an object")
	}
	if s.Accept('}') {
		return nil
	}
	return s.ReadMembers(member)
}

// ReadMembers is ReadObject for a scanner positioned at a key inside the object.
func (s *Scanner) ReadMembers(member func(key []byte) error) error {
	for {
		key, err := s.ReadString()
		if err != nil {
			return err
		}
		if !s.Accept(':') {
			return s.newSyntaxError("a colon")
		}
		if err := member(key); err != nil {
			return err
		}
		if done, err := s.EndMember(); done || err != nil {
			return err
		}
	}
}

// EndMember consumes the comma or closing brace after a member, and reports whether the object ended.
func (s *Scanner) EndMember() (done bool, err error) {
	c := s.peek()
	if c != ',' && c != '}' {
		return false, s.newSyntaxError("a comma or }")
	}
	s.offset++
	return c == '}', nil
}

// ReadArray calls item, which must read it, for each value of the array that comes next.
func (s *Scanner) ReadArray(item func() error) error {
	s.Accept('[')
	for more := !s.Accept(']'); more; {
		if err := item(); err != nil {
			return err
		}
		more = s.Accept(',')
		if !more && !s.Accept(']') {
			return s.newSyntaxError("a comma or ]")
		}
	}
	return nil
}

// NewKindError returns the error for a value of the wrong kind.
func (s *Scanner) NewKindError(expected string) error {
	raw, err := s.ReadRaw()
	if err != nil {
		return err
	}
	s.offset -= len(raw)
	return fmt.Errorf("%s is not %s", scalar.Quote(string(raw)), expected)
}
