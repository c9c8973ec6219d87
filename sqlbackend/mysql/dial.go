package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	"github.com/go-sql-driver/mysql"

	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/sqlbackend/internal/sqlstore"
)

func (e *engine) Dial(ctx context.Context) (*sqlstore.Conn, error) {
	c, err := e.connect(ctx)
	if err != nil {
		return nil, err
	}
	c.Session = session{}
	if err = e.Upkeep(ctx, c); err == nil {
		err = c.QueryRow(ctx, statements["session"], &c.ID)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (*engine) Running(ctx context.Context, c *sqlstore.Conn, id int64) (running bool, err error) {
	err = c.QueryRow(ctx, fmt.Sprintf(statements["running"], id), &running)
	return running, err
}

// connector reads the password and the certificates at each dial.
type connector struct {
	config  *mysql.Config
	secrets *kit.Secrets
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	cfg := c.config.Clone()
	cfg.Passwd, cfg.TLS = c.secrets.Password(), cmp.Or(c.secrets.TLS(), cfg.TLS)
	current, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, invalidURL(err)
	}
	return current.Connect(ctx)
}

func (connector) Driver() driver.Driver { return mysql.MySQLDriver{} }

// session has the driver look whether the server has closed the socket, as database/sql would.
type session struct{}

func (session) Rest(*sql.Conn)   {}
func (session) HangUp(*sql.Conn) {}

func (session) Resume(conn *sql.Conn) bool {
	return conn.Raw(func(driverConn any) error {
		if resetter, ok := driverConn.(driver.SessionResetter); ok {
			return resetter.ResetSession(context.Background())
		}
		return nil
	}) == nil
}
