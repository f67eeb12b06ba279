package syntax

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Error is an error at a position in the text.
type Error struct {
	Position  int    // in characters, from 1
	Remainder string // the text from Position on
	Cause     error
}

func (e *Error) Error() string { return fmt.Sprintf("at position %d: %v", e.Position, e.Cause) }

func (e *Error) Unwrap() error { return e.Cause }

// Parser is a token cursor for recursive-descent parsing. It records the first error and from then on returns
// only End tokens, so a grammar needs to check Err only once, when it finishes.
type Parser struct {
	text   string
	tokens []Token // the unread tokens; the last is always End
	err    error
}

// NewParser tokenizes text. symbols lists the grammar's operators and punctuation; a symbol must precede any
// other that is its prefix. A lexical error is reported by Err.
func NewParser(text string, symbols []string) *Parser {
	p := &Parser{text: text}
	rest := strings.TrimLeftFunc(text, unicode.IsSpace)
	for rest != "" {
		token, length, err := scanToken(rest, symbols)
		token.offset = len(text) - len(rest)
		if !p.Check(token, err) {
			return p
		}
		p.tokens = append(p.tokens, token)
		rest = strings.TrimLeftFunc(rest[length:], unicode.IsSpace)
	}
	p.tokens = append(p.tokens, Token{offset: len(text)})
	return p
}

// Err returns the first recorded error, which is an *Error, or nil.
func (p *Parser) Err() error { return p.err }

// Peek returns the next token without consuming it.
func (p *Parser) Peek() Token { return p.tokens[0] }

// PeekSecond returns the token after the next one.
func (p *Parser) PeekSecond() Token { return p.tokens[min(1, len(p.tokens)-1)] }

// Next consumes and returns the next token.
func (p *Parser) Next() Token {
	token := p.tokens[0]
	if len(p.tokens) > 1 {
		p.tokens = p.tokens[1:]
	}
	return token
}

// Accept consumes the next token if it is the given keyword or symbol.
func (p *Parser) Accept(text string) bool {
	found := p.Peek().Is(text)
	if found {
		p.Next()
	}
	return found
}

// Expect is Accept, but records an error if the next token is different.
func (p *Parser) Expect(text string) {
	if !p.Accept(text) {
		p.FailExpected(text)
	}
}

// FailExpected records that the next token is not the expected one.
func (p *Parser) FailExpected(expected string) {
	p.Check(p.Peek(), fmt.Errorf("expected %s, found %s", expected, p.Peek()))
}

// Check records err at token, unless err is nil or an error is already recorded. It returns true if there is
// still no error.
func (p *Parser) Check(token Token, err error) bool {
	if err != nil && p.err == nil {
		position := utf8.RuneCountInString(p.text[:token.offset]) + 1
		p.err = &Error{Position: position, Remainder: p.text[token.offset:], Cause: err}
		p.tokens = []Token{{offset: len(p.text)}}
	}
	return p.err == nil
}

// ParseName consumes a dot-separated name and returns it without quotes. A part that equals one of the reserved
// keywords must be quoted.
func (p *Parser) ParseName(reserved ...string) string {
	var parts []string
	for more := true; more; more = p.Accept(".") {
		token := p.Peek()
		isName := token.Kind == Word || token.Kind == QuotedName
		if !isName || slices.ContainsFunc(reserved, token.Is) {
			p.FailExpected("a column name")
		}
		parts = append(parts, p.Next().Text)
	}
	return strings.Join(parts, ".")
}
