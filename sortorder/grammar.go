package sortorder

import (
	"errors"
	"strings"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/syntax"
)

// The grammar of an order:
//
//	order    = [ key { "," key } ]
//	key      = term [ ASC | DESC ] [ NULLS ( FIRST | LAST ) ]
//	term     = ( "(" term ")" | call ) { ( "->" | "->>" ) ( string | integer ) } [ "::" type ]
//	call     = name [ "[" integer "]" ] [ "(" argument { "," argument } ")" ]
//	argument = ( integer | string | term ) [ FROM term | AS type ]

var symbols = []string{"->>", "->", "::", "(", ")", "[", "]", ",", "."}

// keyNode is a parsed key. An empty direction or nullOrder was not given.
type keyNode struct {
	term      *termNode
	direction Direction
	nullOrder NullOrder
}

// termNode is a parsed term: a group in parentheses, a column or a function call.
type termNode struct {
	group *termNode
	name  string
	width string // the digits in bucket[16](id)
	args  []argumentNode
	path  []string
	cast  string
}

// argumentNode is a parsed argument: a term, or a literal if term is nil.
type argumentNode struct {
	term    *termNode
	literal syntax.Token
	from    *termNode
	as      string
}

type parser struct{ *syntax.Parser }

// parseKeys parses text without resolving its names. MaxTextBytes bounds the recursion depth.
func parseKeys(text string) ([]keyNode, error) {
	if len(text) > MaxTextBytes {
		return nil, fault.New(fault.Invalid, "the text is longer than the limit of %d bytes", MaxTextBytes)
	}
	p := parser{syntax.NewParser(text, symbols)}
	var keys []keyNode
	for more := p.Peek().Kind != syntax.End; more; more = p.Accept(",") {
		keys = append(keys, p.parseKey())
	}
	if p.Peek().Kind != syntax.End {
		p.FailExpected("a comma or the end")
	}
	if err, failed := errors.AsType[*syntax.Error](p.Err()); failed {
		return nil, fault.New(fault.Invalid, "cannot read %q at character %d: %w; "+
			"separate keys with commas, and put a name with spaces or symbols in double quotes",
			text, err.Position, err.Cause)
	}
	return keys, nil
}

func (p parser) parseKey() keyNode {
	key := keyNode{term: p.parseTerm()}
	switch {
	case p.Accept("ASC"):
		key.direction = Ascending
	case p.Accept("DESC"):
		key.direction = Descending
	}
	if !p.Accept("NULLS") {
		return key
	}
	switch {
	case p.Accept("FIRST"):
		key.nullOrder = NullsFirst
	case p.Accept("LAST"):
		key.nullOrder = NullsLast
	default:
		p.FailExpected("FIRST or LAST")
	}
	return key
}

func (p parser) parseTerm() *termNode {
	var node *termNode
	if p.Accept("(") {
		node = &termNode{group: p.parseTerm()}
		p.Expect(")")
	} else {
		node = p.parseCall()
	}
	for p.Accept("->") || p.Accept("->>") {
		if !isLiteral(p.Peek()) {
			p.FailExpected("a string or an array index")
		}
		node.path = append(node.path, p.Next().Text)
	}
	if p.Accept("::") {
		node.cast = p.parseTypeName()
	}
	return node
}

func (p parser) parseCall() *termNode {
	node := &termNode{name: p.ParseName()}
	if p.Accept("[") {
		if !isInteger(p.Peek()) {
			p.FailExpected("an integer")
		}
		node.width = p.Next().Text
		p.Expect("]")
	}
	if p.Accept("(") {
		for more := true; more; more = p.Accept(",") {
			node.args = append(node.args, p.parseArgument())
		}
		p.Expect(")")
	}
	return node
}

func (p parser) parseArgument() argumentNode {
	var arg argumentNode
	if isLiteral(p.Peek()) {
		arg.literal = p.Next()
	} else {
		arg.term = p.parseTerm()
	}
	switch {
	case p.Accept("FROM"):
		arg.from = p.parseTerm()
	case p.Accept("AS"):
		arg.as = p.parseTypeName()
	}
	return arg
}

func (p parser) parseTypeName() string {
	if p.Peek().Kind != syntax.Word {
		p.FailExpected("a type name")
	}
	return p.Next().Text
}

func isInteger(token syntax.Token) bool {
	return token.Kind == syntax.Number && strings.Trim(token.Text, "0123456789") == ""
}

func isLiteral(token syntax.Token) bool { return token.Kind == syntax.String || isInteger(token) }
