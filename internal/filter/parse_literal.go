package filter

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/syntax"
)

type literalKind int8

const (
	textLiteral literalKind = iota
	numberLiteral
	boolLiteral
	hexLiteral
	nullLiteral
)

type literal struct {
	token syntax.Token
	kind  literalKind
	text  string
}

func (p *parser) atLiteral() bool {
	token := p.Peek()
	return token.Kind == syntax.String || token.Kind == syntax.Number || token.Is("TRUE") || token.Is("FALSE") ||
		p.atTypedLiteral()
}

var literalPrefixes = []string{"DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ", "UUID", "X"}

func (p *parser) atTypedLiteral() bool {
	return p.PeekSecond().Kind == syntax.String && slices.ContainsFunc(literalPrefixes, p.Peek().Is)
}

func (p *parser) parseLiteral() literal {
	token := p.Peek()
	value := literal{token: token, text: token.Text}
	switch {
	case token.Kind == syntax.String:
	case token.Kind == syntax.Number || token.Is("NaN") || token.Is("Infinity"):
		value.kind = numberLiteral
	case token.Is("TRUE") || token.Is("FALSE"):
		value.kind, value.text = boolLiteral, strings.ToLower(token.Text)
	case p.atTypedLiteral():
		if p.Next().Is("X") {
			value.kind = hexLiteral
		}
		value.text = p.Peek().Text
	case token.Is("NULL"):
		p.Check(token, errors.New("a comparison with NULL matches no row; write IS NULL or IS NOT NULL"))
	case token.Kind == syntax.Word || token.Kind == syntax.QuotedName:
		p.Check(token, fmt.Errorf("expected a value, found the name %s; text goes in single quotes", token))
	default:
		p.FailExpected("a value")
	}
	p.Next()
	return value
}

func (p *parser) bindPredicate(op Op, c columnRef, values ...literal) *Expr {
	if p.Err() != nil || !p.Check(c.token, checkOperator(op, c.Term)) {
		return nil
	}
	operands := make([]operand, len(values))
	for i, value := range values {
		var err error
		operands[i], err = value.bind(c.Term)
		if !p.Check(value.token, err) {
			return nil
		}
	}
	return newComparison(op, c.Term, operands)
}

func (l literal) bind(term Term) (operand, error) {
	compatible := l.kind == textLiteral
	switch term.Type.(type) {
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.Float32Type, iceberg.Float64Type, iceberg.DecimalType:
		compatible = compatible || l.kind == numberLiteral
	case iceberg.BooleanType:
		compatible = compatible || l.kind == boolLiteral
	case iceberg.BinaryType, iceberg.FixedType:
		compatible = compatible || l.kind == hexLiteral
	}
	switch {
	case l.kind == nullLiteral:
		return operand{}, nil
	case compatible:
		return parseOperand(term.Type, l.text)
	}
	return operand{}, fmt.Errorf("column %s has type %s, which cannot be compared with %s; "+
		"dates and text go in single quotes",
		scalar.Quote(term.Name), term.Type, l.token)
}
