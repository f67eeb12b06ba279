package filter

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/syntax"
)

// The limits on a filter, in either syntax.
const (
	maxWhereBytes = 256 << 10
	maxDepth      = 1000
	maxPredicates = 5000
)

var (
	errTooDeep           = fmt.Errorf("the filter is nested more than %d levels deep", maxDepth)
	errTooManyPredicates = fmt.Errorf("the filter has more than %d conditions; use IN for a long list of values",
		maxPredicates)
)

var symbols = []string{"<=", ">=", "<>", "!=", "==", "=", "<", ">", "(", ")", ",", "."}

var comparisons = map[string]Op{"=": In, "==": In, "!=": NotIn, "<>": NotIn, "<": Lt, "<=": LtEq, ">": Gt, ">=": GtEq}

// Parse binds a SQL-like condition. Blank text gives nil. Errors are fault.Invalid.
func Parse(where string, schema *iceberg.Schema) (*Expr, error) {
	if len(where) > maxWhereBytes {
		return nil, fault.New(fault.Invalid, "where is longer than %d KiB", maxWhereBytes>>10)
	}
	if !utf8.ValidString(where) {
		return nil, fault.New(fault.Invalid, "where is not valid UTF-8")
	}
	p := &parser{Parser: syntax.NewParser(where, symbols)}
	var e *Expr
	if p.Peek().Kind != syntax.End {
		p.terms = Terms(schema)
		e = p.parseOr(false)
	}
	if p.Peek().Kind != syntax.End {
		p.FailExpected("AND, OR or the end")
	}
	if err, failed := errors.AsType[*syntax.Error](p.Err()); failed {
		return nil, newWhereError(err)
	}
	return e, nil
}

func newWhereError(err *syntax.Error) error {
	if err.Remainder == "" {
		return fault.New(fault.Invalid, "where, %w", err)
	}
	excerpt := scalar.Quote(fmt.Sprintf("%.20s", err.Remainder))
	return fault.New(fault.Invalid, "where, at position %d (%s): %w", err.Position, excerpt, err.Cause)
}

// parser parses and binds a condition in one pass. Its methods take negate, which pushes NOT down to the predicates.
type parser struct {
	*syntax.Parser
	terms                 []Term
	depth, predicateCount int
}

func (p *parser) parseOr(negate bool) *Expr {
	args := []*Expr{p.parseAnd(negate)}
	for p.Accept("OR") {
		args = append(args, p.parseAnd(negate))
	}
	return combine(Or.negatedIf(negate), args)
}

func (p *parser) parseAnd(negate bool) *Expr {
	args := []*Expr{p.parseFactor(negate)}
	for p.Accept("AND") {
		args = append(args, p.parseFactor(negate))
	}
	return combine(And.negatedIf(negate), args)
}

func (p *parser) parseFactor(negate bool) *Expr {
	for p.Accept("NOT") {
		negate = !negate
	}
	if start := p.Peek(); p.Accept("(") {
		p.depth++
		if p.depth > maxDepth {
			p.Check(start, errTooDeep)
		}
		e := p.parseOr(negate)
		p.depth--
		p.Expect(")")
		return e
	}
	p.predicateCount++
	if p.predicateCount > maxPredicates {
		p.Check(p.Peek(), errTooManyPredicates)
	}
	first, second := p.Peek(), p.PeekSecond()
	_, compared := comparisons[second.Text]
	switch {
	case (first.Is("TRUE") || first.Is("FALSE")) && !compared:
		return &Expr{Op: True.negatedIf(p.Next().Is("FALSE") != negate)}
	case first.Kind == syntax.Word && second.Is("("):
		return p.parseCall(negate)
	case p.atLiteral():
		value := p.parseLiteral()
		op := p.parseComparisonOperator("a comparison")
		return p.bindPredicate(op.mirrored().negatedIf(negate), p.parseColumn(), value)
	}
	return p.parseCondition(p.parseColumn(), negate)
}

func (p *parser) parseComparisonOperator(expected string) Op {
	op, ok := comparisons[p.Peek().Text]
	if !ok || p.Peek().Kind != syntax.Symbol {
		p.FailExpected(expected)
	}
	p.Next()
	return op
}

// columnRef is a resolved column and the first token of its name.
type columnRef struct {
	Term
	token syntax.Token
}

func (p *parser) parseColumn() columnRef {
	start := p.Peek()
	term, err := Lookup(p.terms, p.ParseName("AND", "OR"), false)
	p.Check(start, err)
	return columnRef{term, start}
}

func (p *parser) parseCall(negate bool) (e *Expr) {
	name := p.Next()
	p.Next()
	switch {
	case name.Is("starts_with"):
		c := p.parseColumn()
		p.Expect(",")
		e = p.bindPredicate(StartsWith.negatedIf(negate), c, p.parseLiteral())
	case name.Is("isnan"):
		if c := p.parseColumn(); p.Err() == nil && p.Check(c.token, checkNaNTest(c.Term)) {
			e = newPredicate(None.negatedIf(negate), c.Term, nil, false, !negate)
		}
	default:
		p.Check(name, fmt.Errorf("unknown function %s; the functions are starts_with and isnan", name))
	}
	p.Expect(")")
	return e
}

func (p *parser) parseCondition(c columnRef, negate bool) *Expr {
	if p.Accept("IS") {
		return p.parseIsTest(c, p.Accept("NOT") != negate)
	}
	not := p.Accept("NOT")
	negate = negate != not
	switch next := p.Peek(); {
	case p.Accept("IN"):
		return p.bindPredicate(In.negatedIf(negate), c, p.parseLiteralList()...)
	case p.Accept("BETWEEN"):
		from := p.bindPredicate(GtEq.negatedIf(negate), c, p.parseLiteral())
		p.Expect("AND")
		to := p.bindPredicate(LtEq.negatedIf(negate), c, p.parseLiteral())
		return combine(And.negatedIf(negate), []*Expr{from, to})
	case p.Accept("LIKE"):
		return p.parseLike(c, negate)
	case not:
		p.FailExpected("IN, BETWEEN or LIKE")
	case getDomain(c.Type) == booleans && (next.Kind == syntax.End || next.Is(")") || next.Is("AND") || next.Is("OR")):
		return Compare(In, c.Term, iceberg.BoolLiteral(!negate))
	}
	op := p.parseComparisonOperator("a comparison, IN, BETWEEN, LIKE or IS")
	return p.bindPredicate(op.negatedIf(negate), c, p.parseLiteral())
}

func (p *parser) parseIsTest(c columnRef, negate bool) *Expr {
	switch token := p.Peek(); {
	case p.Accept("NULL"):
		return newNullPredicate(c.Term, negate)
	case p.Accept("NAN"):
		p.Check(c.token, checkNaNTest(c.Term))
		return newNaNPredicate(c.Term, negate)
	case token.Is("TRUE") || token.Is("FALSE"):
		e := p.bindPredicate(In.negatedIf(negate), c, p.parseLiteral())
		if e != nil {
			e.Null = negate
		}
		return e
	}
	p.FailExpected("NULL, NAN, TRUE or FALSE")
	return nil
}

func (p *parser) parseLiteralList() []literal {
	p.Expect("(")
	var values []literal
	for more := true; more; more = p.Accept(",") {
		if token := p.Peek(); p.Accept("NULL") {
			values = append(values, literal{token: token, kind: nullLiteral})
		} else {
			values = append(values, p.parseLiteral())
		}
	}
	p.Expect(")")
	return values
}

// parseLike accepts only the patterns that can use statistics: exact text, or a prefix.
func (p *parser) parseLike(c columnRef, negate bool) *Expr {
	pattern := p.parseLiteral()
	if p.Err() != nil || !p.Check(c.token, checkOperator(StartsWith, c.Term)) {
		return nil
	}
	op := In
	var text []byte
	for rest := pattern.text; rest != "" && op == In; rest = rest[1:] {
		switch {
		case rest[0] == '\\' && len(rest) > 1:
			rest = rest[1:]
			text = append(text, rest[0])
		case strings.Trim(rest, "%") == "":
			op = StartsWith
		case rest[0] == '%' || rest[0] == '_':
			p.Check(pattern.token,
				errors.New(`LIKE takes only a prefix, as in 'abc%'; write \_ and \% for those characters`))
			return nil
		default:
			text = append(text, rest[0])
		}
	}
	pattern.text = string(text)
	return p.bindPredicate(op.negatedIf(negate), c, pattern)
}
