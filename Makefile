PKGS ?= ./...

.PHONY: lint

lint:
	"$$(go -C tools tool -n golangci-lint)" run --build-tags slow $(PKGS)
	go vet -tags slow $(PKGS)
