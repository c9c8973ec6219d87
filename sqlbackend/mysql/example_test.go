package mysql_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/sqlbackend/mysql"
)

func ExampleNew() {
	db, err := sql.Open("mysql", "app:secret@tcp(localhost)/mydb")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	locks, err := anylock.New(mysql.New(db))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	err = locks.Do(context.Background(), "report", func(_ context.Context, l anylock.Lease) error {
		log.Println("holding with token", l.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
