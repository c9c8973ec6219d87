package s3backend_test

import (
	"context"
	"log"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/s3backend"
)

func ExampleNew() {
	ctx := context.Background()
	aws, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		log.Print(err)
		return
	}
	locks, err := anylock.New(s3backend.New(s3.NewFromConfig(aws), s3backend.Config{Bucket: "shop", Prefix: "locks"}))
	if err != nil {
		log.Print(err)
		return
	}
	defer locks.Close()

	err = locks.Do(ctx, "orders:42", func(_ context.Context, l anylock.Lease) error {
		log.Print("holding token ", l.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
