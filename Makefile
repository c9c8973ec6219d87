# docs/testing.md describes the targets and their settings.

PKGS      ?= ./...
SERVERS   ?= native
TESTFLAGS ?=
SOAK      ?= 10m
AT_ONCE   ?= 4
PACKAGES_AT_ONCE = $(AT_ONCE)
MYSQL     ?= 8.4
CLIENTS   ?= /var/tmp/anylock-clients

ifeq ($(strip $(SERVERS)),docker)
TAGS := docker
else ifneq ($(strip $(SERVERS)),native)
$(error SERVERS is "$(SERVERS)"; it must be native or docker)
endif

# Most of a first run is spent compiling, so the compiler gets more memory and writes nothing
# for debuggers. SQLite's driver is C turned into Go, and the checks of pointers that come with
# -race make it so slow that leases run out. GOFLAGS also reaches what the tests build.
BUILDFLAGS := '-toolexec=env GOGC=800 GOMEMLIMIT=2GiB' -gcflags=all=-dwarf=false '-gcflags=modernc.org/...=-dwarf=false -d=checkptr=0'
test test-mysql test-peers test-short soak: export GOFLAGS := $(shell go env GOFLAGS) $(BUILDFLAGS)

# Go's cache of results cannot see that a server has changed, hence -count=1. make lint vets.
GOTEST = go test -race -count=1 -p=$(PACKAGES_AT_ONCE) -parallel=$(AT_ONCE) -vet=off -timeout=30m -tags='$(TAGS)' $(TESTFLAGS)
# The packages that take longest start first.
LONGEST = $(if $(filter ./...,$(PKGS)),./integration/sql ./integration/redis ./integration/zookeeper ./integration/etcd ./integration/lab ./integration/nats ./integration/kubernetes)
LINT = "$$(go -C $(CURDIR)/tools tool -n golangci-lint)" run --build-tags=slow,docker,mysql,clients

.PHONY: test test-all test-clients test-load test-mysql test-peers test-short soak bench lint lint-clients lint-scripts check-api check-builds check-install check-release

test:
ifeq ($(strip $(SERVERS)),native)
	scripts/install-servers $(NEEDS)
	$(if $(NEEDS),scripts/install-more-servers)
endif
	$(GOTEST) $(LONGEST) $(PKGS)

test-all: TAGS += slow
test-all: NEEDS := all
# Two cores keep up with four tests that mostly wait, but not with four clusters.
test-all: AT_ONCE := 2
test-all: PACKAGES_AT_ONCE := 3
test-all: test test-peers test-clients test-load

# Renewing 10,000 leases takes more than the processor that the race detector and other packages leave.
test-load:
	scripts/install-servers
	go test -count=1 -p=1 -tags='slow $(filter docker,$(TAGS))' -run 'TenThousandLeases|AfterAFlood' ./integration/load ./integration/redis ./integration/serve

# Debian has no MySQL. It is installed where all can read it, since root's tests run servers as nobody.
test-mysql: TAGS += slow mysql
test-mysql: AT_ONCE := 2
test-mysql: export ANYLOCK_MYSQL ?= /var/tmp/anylock-mysql-$(MYSQL)
test-mysql:
ifeq ($(strip $(SERVERS)),native)
	scripts/install-servers
	test -x '$(ANYLOCK_MYSQL)/bin/mysqld' || micromamba create --yes --prefix '$(ANYLOCK_MYSQL)' \
		--override-channels --channel conda-forge mysql-server=$(MYSQL) mysql-client=$(MYSQL)
endif
	$(GOTEST) -run '^TestMySQL' ./integration/sql ./integration/fence

test-peers:
	scripts/install-servers all
	cd peers && $(GOTEST) ./...

test-clients:
	scripts/install-servers all
	scripts/build-clients '$(CLIENTS)'
	ANYLOCK_CLIENTS='$(CLIENTS)' go test -count=1 -vet=off -tags='clients $(filter docker,$(TAGS))' $(TESTFLAGS) ./integration/clients
	ANYLOCK_CLIENTS='$(CLIENTS)' go test -count=1 -vet=off -tags=clients -run TestClientsPrograms ./integration/manual

test-short:
	packages=$$(go list $(PKGS)) && $(GOTEST) $$(echo "$$packages" | grep -Ev '/integration(/|$$)')

soak: TAGS += slow
soak:
	scripts/install-servers
	ANYLOCK_SOAK=$(SOAK) $(GOTEST) -timeout=0 -v -run '^Test(Redis|Redlock|Etcd|ZooKeeper|Postgres|MariaDB|SQLite)$$/Soak' \
		./integration/redis ./integration/etcd ./integration/zookeeper ./integration/sql ./sqlbackend/sqlite

bench:
	$(MAKE) -C peers bench

lint:
	$(LINT) $(PKGS)
	go vet -tags=slow,docker,mysql,clients $(PKGS)
	go vet $(PKGS)
ifeq ($(PKGS),./...)
	cd peers && $(LINT) ./... && go vet ./...
endif

lint-clients:
	scripts/lint-clients

lint-scripts:
	PATH=$$(scripts/install-tools):$$PATH && shellcheck .ci/run scripts/* $$(git ls-files '*.sh') && actionlint

check-api:
	scripts/check-api

# With -trimpath, check-install and the wheel reuse what this has compiled.
check-builds:
	for os in linux darwin windows; do CGO_ENABLED=0 GOOS=$$os go build -trimpath ./... || exit; done

check-install:
	scripts/check-install

check-release:
	scripts/check-release
