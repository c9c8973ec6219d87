# ../docs/performance.md describes the benchmarks. "go run ./bench -h" lists the flags.

BENCHFLAGS ?=

.PHONY: bench

bench:
	../scripts/install-servers
	../scripts/install-more-servers
	go -C .. build -o peers/bin/ ./cmd/anylock
	go run ./bench $(BENCHFLAGS)
