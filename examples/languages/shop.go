package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"

	_ "modernc.org/sqlite"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/fence"
	"github.com/anylock/anylock/fence/sqlfence"
)

// stock is a table behind HTTP, so that the sellers need no database driver. GET reads what is left,
// and POST writes whatever it is told. So only the lock and the fence keep the count right.
type stock struct {
	db      *sql.DB
	url     string
	close   func()
	soldOut <-chan struct{}
}

func openShop(ctx context.Context, file string) (*stock, error) {
	db, err := sql.Open("sqlite", file+"?_pragma=synchronous(off)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	_, err = db.ExecContext(ctx, fmt.Sprintf(`CREATE TABLE stock AS SELECT %d AS remaining;
		CREATE TABLE sales (number INTEGER PRIMARY KEY, seller TEXT, token INTEGER)`, items))
	if err := errors.Join(err, sqlfence.SQLite.CreateTable(ctx, db)); err != nil {
		return nil, errors.Join(err, db.Close())
	}

	soldOut := make(chan struct{})
	announce := sync.OnceFunc(func() { close(soldOut) })
	s := &stock{db: db, soldOut: soldOut}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		left, err := s.serve(r)
		if errors.Is(err, fence.ErrStale) {
			fmt.Println("the fence refuses a stale holder")
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		if left == 0 {
			announce()
		}
		fmt.Fprint(w, left)
	}))
	s.url, s.close = server.URL, func() { server.Close(); _ = db.Close() }
	return s, nil
}

// serve fences the read too. Else an old holder could still write between a new one's read and its write.
func (s *stock) serve(r *http.Request) (left int, err error) {
	var token anylock.Token
	if err := token.UnmarshalText([]byte(r.FormValue("token"))); err != nil {
		return 0, err
	}
	err = sqlfence.SQLite.Do(context.WithoutCancel(r.Context()), s.db, "stock", token, func(tx *sql.Tx) error {
		if r.Method != http.MethodPost {
			return tx.QueryRow("SELECT remaining FROM stock").Scan(&left)
		}
		_, err := tx.Exec("INSERT INTO sales (seller, token) VALUES (?, ?)", r.FormValue("seller"), int64(token))
		return errors.Join(err, tx.QueryRow("UPDATE stock SET remaining = ? RETURNING remaining", r.FormValue("left")).Scan(&left))
	})
	return left, err
}

// audit fails unless the count is exact, the tokens rise, and each seller has had a quarter of its share.
func (s *stock) audit(ctx context.Context, sellers int) error {
	var sold, fallen, served int
	var shares string
	err := s.db.QueryRowContext(ctx, `WITH shares AS (SELECT seller, count(*) AS sold FROM sales GROUP BY seller)
		SELECT (SELECT count(*) FROM sales),
			(SELECT count(*) FROM sales a JOIN sales b ON b.number = a.number + 1 WHERE b.token <= a.token),
			(SELECT count(*) FROM shares WHERE sold >= ?),
			(SELECT group_concat(seller || ' ' || sold, ', ') FROM shares)`, items/sellers/4).Scan(&sold, &fallen, &served, &shares)
	if err != nil {
		return err
	}
	fmt.Printf("%d of %d items are sold, by %s; %d tokens fell\n", sold, items, shares, fallen)
	if sold != items || fallen > 0 || served < sellers {
		return errors.New("the audit has failed")
	}
	return nil
}
