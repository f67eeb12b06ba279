package db

import (
	"context"
	"database/sql/driver"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"modernc.org/sqlite"
)

const statementsPerConnection = 256

// cachingConnector opens SQLite connections that keep their prepared
// statements, since parsing a short query costs more than running it.
type cachingConnector string

func (cachingConnector) Driver() driver.Driver { return &sqlite.Driver{} }

func (dsn cachingConnector) Connect(context.Context) (driver.Conn, error) {
	conn, err := dsn.Driver().Open(string(dsn))
	if err != nil {
		return nil, err
	}
	statements, err := simplelru.NewLRU(statementsPerConnection, func(_ string, s preparedStatement) { _ = s.Close() })
	return &cachingConn{conn.(sqliteConn), statements}, err
}

type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.SessionResetter
	driver.Validator
}

type preparedStatement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

type cachingConn struct {
	sqliteConn
	statements *simplelru.LRU[string, preparedStatement]
}

func (c *cachingConn) getPrepared(query string) (preparedStatement, error) {
	if statement, ok := c.statements.Get(query); ok {
		return statement, nil
	}
	statement, err := c.Prepare(query)
	if err != nil {
		return nil, err
	}
	c.statements.Add(query, statement.(preparedStatement))
	return statement.(preparedStatement), nil
}

func (c *cachingConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	statement, err := c.getPrepared(query)
	if err != nil {
		return nil, err
	}
	return statement.ExecContext(ctx, args)
}

func (c *cachingConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	statement, err := c.getPrepared(query)
	if err != nil {
		return nil, err
	}
	return statement.QueryContext(ctx, args)
}

func (c *cachingConn) Close() error {
	c.statements.Purge()
	return c.sqliteConn.Close()
}
