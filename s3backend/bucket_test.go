package s3backend

import (
	"errors"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/anylock/anylock/backend"
)

// Only Amazon gives these codes.
func TestLastingFailuresAreNotTriedAgain(t *testing.T) {
	b := connect(s3.Options{}, Config{Bucket: "locks"})
	defer b.Close()
	for code, want := range map[string]error{
		"ExpiredToken": backend.ErrDenied, "InvalidToken": backend.ErrDenied, "AccountProblem": backend.ErrDenied,
		"IllegalLocationConstraintException": backend.ErrInvalid, "InvalidRequest": backend.ErrInvalid,
	} {
		answer := &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: new(http.Response)}, Err: &smithy.GenericAPIError{Code: code}}
		if err := b.explain(answer); !errors.Is(err, want) {
			t.Errorf("%s gives %v", code, err)
		}
	}
}
