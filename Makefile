# docs/testing.md describes the targets and their settings.

PKGS      ?= ./...
SERVERS   ?= native
TESTFLAGS ?=

ifeq ($(strip $(SERVERS)),docker)
TAGS := docker
else ifneq ($(strip $(SERVERS)),native)
$(error SERVERS is "$(SERVERS)"; it must be native or docker)
endif

# Go's cache of results cannot see that a server has changed, hence -count=1.
GOTEST = go test -race -count=1 -timeout=30m -tags='$(TAGS)' $(TESTFLAGS)

.PHONY: test test-all test-short lint

test:
ifeq ($(strip $(SERVERS)),native)
	scripts/install-servers
endif
	$(GOTEST) $(PKGS)

test-all: TAGS += slow
test-all: test

test-short:
	packages=$$(go list $(PKGS)) && $(GOTEST) $$(echo "$$packages" | grep -Ev '/integration(/|$$)')

lint:
	"$$(go -C tools tool -n golangci-lint)" run --build-tags=slow,docker $(PKGS)
	go vet -tags=slow,docker $(PKGS)
	go vet $(PKGS)
