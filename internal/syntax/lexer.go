// Package syntax is the lexer and parser core for the SQL-like text in requests: filters, sort orders,
// partition specs and column lists.
//
// All of them share one quoting rule: a name is quoted with double quotes, a string with single quotes, and a
// doubled quote is an escaped quote. Each grammar is a recursive-descent parser on a [Parser], whose errors
// carry a character position. The package does not resolve names against a schema.
package syntax

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/restcatalog/restcatalog/internal/scalar"
)

// Kind is the lexical class of a token.
type Kind int8

// The token kinds.
const (
	End        Kind = iota // the end of the text
	Word                   // a keyword or an unquoted name
	QuotedName             // in double quotes or backticks
	String                 // in single quotes
	Number                 // with an optional sign, fraction and exponent
	Symbol
)

// Token is one lexical unit of the text.
type Token struct {
	Kind   Kind
	Text   string // without quotes
	offset int
}

// Is reports whether the token is the given keyword or symbol, ignoring case.
func (t Token) Is(text string) bool {
	return (t.Kind == Word || t.Kind == Symbol) && strings.EqualFold(t.Text, text)
}

// String describes the token for an error message.
func (t Token) String() string {
	if t.Kind == End {
		return "the end"
	}
	return scalar.Quote(t.Text)
}

var numberPrefix = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?`)

func isWordRune(r rune) bool {
	return r == '_' || unicode.IsLetter(r) || unicode.IsNumber(r) || unicode.IsMark(r)
}

// scanToken returns the first token of text, which must not be empty, and its length in bytes.
func scanToken(text string, symbols []string) (token Token, length int, err error) {
	first, _ := utf8.DecodeRuneInString(text)
	switch first {
	case '\'':
		return scanQuoted(text, String)
	case '"', '`':
		return scanQuoted(text, QuotedName)
	}
	if number := numberPrefix.FindString(text); number != "" {
		return Token{Kind: Number, Text: number}, len(number), nil
	}
	length = len(text) - len(strings.TrimLeftFunc(text, isWordRune))
	if length > 0 {
		return Token{Kind: Word, Text: text[:length]}, length, nil
	}
	for _, symbol := range symbols {
		if strings.HasPrefix(text, symbol) {
			return Token{Kind: Symbol, Text: symbol}, len(symbol), nil
		}
	}
	return Token{}, 0, fmt.Errorf("unexpected character %q", first)
}

// scanQuoted reads the token that starts with the quote character text[0].
func scanQuoted(text string, kind Kind) (token Token, length int, err error) {
	quote := text[:1]
	for i := 1; i < len(text); i++ {
		if text[i] != text[0] {
			continue
		}
		i++
		if !strings.HasPrefix(text[i:], quote) {
			return Token{Kind: kind, Text: strings.ReplaceAll(text[1:i-1], quote+quote, quote)}, i, nil
		}
	}
	return Token{}, 0, fmt.Errorf("this %s is never closed", quote)
}

// Quote encloses text in the given quote character, and escapes that character inside it.
func Quote(text, quote string) string {
	return quote + strings.ReplaceAll(text, quote, quote+quote) + quote
}
