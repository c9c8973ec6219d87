// Package s3 tests the S3 adapter against real servers, with the build tag slow.
package s3
