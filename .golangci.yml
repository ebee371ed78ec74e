version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errname
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    gocritic:
      disabled-checks:
        - captLocal # variables take their names from the papers' equations
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close of what was only read, and printing
    rules:
      - path: internal/engine/cpu/kernel/_gen/ # avo's instructions are meant to read as assembly
        text: dot.imports
      - path: internal/engine/gpu/xla/ # in the pointer checks that cgo generates
        text: dupSubExpr
      - path: ^(algo|examples)/ # only the simulator calls an algorithm's methods, so its messages stay private
        text: unexported-return

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
