package sql_test

import (
	"testing"

	"github.com/anylock/anylock/internal/testenv/servers"
)

func TestPostgres(t *testing.T) { suite(t, servers.Postgres, servers.Options{}) }

func TestMariaDB(t *testing.T) { suite(t, servers.MariaDB, servers.Options{}) }
