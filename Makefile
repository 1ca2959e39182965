# fpm gets an engine for each php-config in the list PHP_CONFIG, and for each on PATH.
CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

SOURCES = $(shell find . -name target -prune -o -name .git -prune -o -type f -print)
SHELL_SCRIPTS = $(shell grep -rlE '^.!/(usr/)?bin/(env )?(ba)?sh' .ci scripts packaging)

.PHONY: build deps demo test test-versions check-simulation lint bench soak

build:
	$(CARGO) build --release --locked

deps:
	scripts/install-deps build

demo:
	scripts/install-deps build demo
	$(MAKE) build
	scripts/demo $(TARGET_DIR)/release/fpm

# poll takes the path on which the master hands each request to a worker; epoll mostly does not.
test:
	scripts/install-deps build php-test web-servers wordpress workers monitoring systemd first-release
	$(CARGO) test --workspace --locked --no-fail-fast
	FPM_TEST_MECHANISM=poll $(CARGO) test --workspace --locked --test e2e

# Needs root and micromamba. VERSIONS and TESTS narrow it, as in VERSIONS="7.4 8.5" TESTS=differential::status.
test-versions:
	scripts/install-deps build versions
	scripts/test-versions $(TARGET_DIR)/versions

check-simulation:
	scripts/check-simulation $(TARGET_DIR)/planted-faults

lint:
	scripts/install-deps build lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	shellcheck $(SHELL_SCRIPTS)
	@for file in $(filter %.php,$(SOURCES)); do php -n -l $$file || exit 1; done
	scripts/lint-web
	scripts/licences check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	@# Naming a libFuzzer keeps it from being compiled, and clippy links nothing.
	cp Cargo.lock fuzz/
	CUSTOM_LIBFUZZER_PATH=./libnone.a $(CARGO) clippy --manifest-path fuzz/Cargo.toml --target-dir $(TARGET_DIR) -- -D warnings

BENCH = $(CARGO) run --quiet --locked --package bench --profile harness --

# ROWS names rows, as in ROWS="keep upload". ARGS takes the flags of `bench run` or `bench soak`, such as --help.
bench:
	scripts/install-deps build php-test wordpress workers bench
	$(MAKE) build
	@$(BENCH) run --fpm $(TARGET_DIR)/release/fpm $(ARGS) $(ROWS)

soak:
	scripts/install-deps build demo
	$(MAKE) build
	@$(BENCH) soak --fpm $(TARGET_DIR)/release/fpm $(ARGS)

.PHONY: install deb dist test-package check-macos fuzz

# Takes PREFIX, DESTDIR and SYSCONFDIR. Under sudo there is often no cargo, and the last build is installed.
install:
	$(if $(shell command -v $(CARGO)),$(MAKE) build)
	packaging/install $(TARGET_DIR)/release/fpm

deb:
	scripts/install-deps build deb
	$(MAKE) build
	packaging/deb $(TARGET_DIR)/release/fpm $(TARGET_DIR)/debian

dist:
	scripts/install-deps build deb
	$(MAKE) build
	packaging/dist $(TARGET_DIR)/release/fpm $(TARGET_DIR)/dist

# Needs root. `cargo install --git` gets the last commit, and builds it anew.
test-package:
	scripts/install-deps build deb deb-test
	$(MAKE) build
	packaging/test $(TARGET_DIR)/release/fpm

# Needs root. Builds and runs examples/container on a stand-in for the official PHP image. LIBC=musl is for Alpine's.
.PHONY: test-image
test-image:
	scripts/install-deps image
	scripts/test-image $(or $(LIBC),glibc) $(TARGET_DIR)/image

# Needs root. Tries the package in a virtual machine with systemd. TESTS names some of scripts/vm/parts/.
.PHONY: test-vm
test-vm:
	scripts/install-deps build deb vm
	$(MAKE) build
	scripts/test-vm $(TARGET_DIR)/release/fpm $(TARGET_DIR)/vm

# Needs root. Runs `make demo` and `make test` as an ordinary user in a new Debian, for each release in SUITES.
.PHONY: test-readme
test-readme:
	scripts/install-deps readme
	for suite in $(or $(SUITES),bookworm trixie); do scripts/test-readme $$suite $(TARGET_DIR)/readme || exit 1; done

check-macos:
	scripts/check-macos

# TARGETS names some of fuzz/fuzz_targets/. Each runs for FUZZ_SECONDS, by default 300.
fuzz:
	scripts/install-deps fuzz
	scripts/fuzz $(TARGETS)
