package sqlite_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/anylock/anylock/conformance"
)

func TestSQLite(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Store {
		file := tempFile(t)
		db := openDB(t, file+"?_busy_timeout=9000")
		return conformance.Store{URL: urlOf(file), Traces: func(ctx context.Context, namespace string) (traces []string, err error) {
			var list []byte
			err = db.QueryRowContext(ctx, `
				SELECT json_group_array(CAST(queue AS TEXT))
				FROM (SELECT queue FROM anylock_claim UNION ALL SELECT queue FROM anylock_mark)
				WHERE instr(queue, ?) = 1`, []byte(namespace+":")).Scan(&list)
			if err == nil {
				err = json.Unmarshal(list, &traces)
			}
			return traces, err
		}}
	})
}
