# make check-release runs this in snapshot mode.
version: 2
project_name: anylock

before:
  hooks:
    - env CGO_ENABLED=0 go run -trimpath ./internal/cli/manpages .release/man1

builds:
  - main: ./cmd/anylock
    env: [CGO_ENABLED=0]
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
    flags: [-trimpath]
    ldflags: ["-s -X github.com/anylock/anylock/internal/cli.releaseVersion=v{{ .Version }}"]

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - LICENSE
      - "*.md"
      - docs
      - src: .release/man1
        dst: man/man1

# The release notes are in CHANGELOG.md.
changelog:
  disable: true
