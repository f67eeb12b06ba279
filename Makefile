CACHE  := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/restcatalog
PYTHON := $(CACHE)/venv/bin/python

.PHONY: build test integration soak fuzz bench lint dist tools

build:
	go build -o build/restcatalog ./cmd/restcatalog

# Needs only Go. RACE=1 enables the race detector. Do not exclude a package: the linker keeps one copy of each generic
# function, and an unchecked copy of sync.Map makes the detector report races that are not there.
test:
	go test -timeout 30m $(if $(RACE),-race) ./...

# ARGS is passed to pytest, as in: make integration ARGS='-k main_job'
integration: tools
	$(PYTHON) -m pytest $(ARGS)

# The same tests, with many more random cases and crashes, and then every fuzz target.
soak: tools
	RESTCATALOG_SOAK=1 go test -timeout 4h ./...
	RESTCATALOG_SOAK=1 $(PYTHON) -m pytest --timeout 14400 $(ARGS)
	$(MAKE) fuzz

# Runs each fuzz target for FUZZTIME. PACKAGES selects packages, as in: make fuzz FUZZTIME=10m PACKAGES=./writer/...
fuzz:
	scripts/fuzz $(or $(FUZZTIME),2m) $(or $(PACKAGES),./...)

# ARGS selects benchmarks, as in: make bench ARGS='load compaction'
bench: tools
	$(PYTHON) -m bench $(ARGS)

lint: tools
	$(CACHE)/bin/golangci-lint run
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

dist:
	scripts/dist

tools:
	@scripts/install-tools
