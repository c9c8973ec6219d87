// Package all imports every adapter, for a program whose store is a matter of
// configuration. It brings in every driver too; a program that knows its stores
// imports only their adapters.
package all

import (
	// Each adapter registers its URL schemes.
	_ "github.com/anylock/anylock/etcdbackend"
	_ "github.com/anylock/anylock/kubebackend"
	_ "github.com/anylock/anylock/membackend"
	_ "github.com/anylock/anylock/natsbackend"
	_ "github.com/anylock/anylock/redisbackend"
	_ "github.com/anylock/anylock/s3backend"
	_ "github.com/anylock/anylock/sqlbackend/mysql"
	_ "github.com/anylock/anylock/sqlbackend/postgres"
	_ "github.com/anylock/anylock/sqlbackend/sqlite"
	_ "github.com/anylock/anylock/zkbackend"
)
