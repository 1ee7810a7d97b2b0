PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
STUBS_OUT ?= protos
# Four processes keep two cores busy while the fault tests wait.
PYTEST_FLAGS ?= -q -n 4 --dist loadgroup --no-loadscope-reorder
QUICK_TESTS := tests/core tests/importing tests/test_imports.py \
	tests/server/test_sql.py tests/server/test_expressions.py \
	tests/client/test_model.py tests/client/test_stored.py
COG := TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/cog --verbosity=1 -I docs -p "from entries import command, entry"
# The tests start hundreds of processes, and each would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs quick test test-all checked lint fresh-docs test-floors bench soak stubs

demo: $(VENV)/.dev
	$(BIN)/python examples/digits.py

# It first writes the reference's entries anew, from the docstrings and the flags.
docs: $(VENV)/.frameworks
	$(BIN)/uv pip install -q -p $(VENV) --group site
	$(COG) -r docs/reference/*.md
	rm -rf build/pages && mkdir -p build/pages
	tar -c README.md CHANGELOG.md docs deploy examples/*.py protos/*/v1/*.proto | tar -x -C build/pages
	$(BIN)/zensical build --clean --strict

# docs/architecture.md says which test goes where.
quick: $(VENV)/.dev
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not (slow or tensorflow or waits)" $(QUICK_TESTS)

test: checked
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not slow" --durations=10

test-all: checked docs $(VENV)/deepspeed .venv-azurite/.ready .venv-slurm/.ready
	LONG_RUNS=1 $(BIN)/pytest $(PYTEST_FLAGS) --timeout=900 --durations=10
	$(MAKE) soak ARGS="--minutes 1"

checked: $(VENV)/.frameworks
	$(MAKE) -j2 lint fresh-docs .venv-stubs/.ready .venv-tools/.ready

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fresh-docs: $(VENV)/.compiled
	$(COG) --check --check-fail-msg "Run make docs." docs/reference/*.md

# The tests on the oldest versions that pyproject.toml allows. Run it with PYTHON=python3.10.
test-floors: .venv-stubs/.ready .venv-tools/.ready
	$(MAKE) VENV=.venv-floors PINS="-c floors.txt" .venv-floors/.dev
	.venv-floors/bin/pytest $(PYTEST_FLAGS) --ignore tests/frameworks

bench: $(VENV)/.frameworks .venv-peers/.ready
	$(BIN)/uv pip install -q -p $(VENV) --group bench
	test -d .venv-mosaic || $(BIN)/python -m venv .venv-mosaic
	$(BIN)/uv pip install -q -p .venv-mosaic --group mosaic
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python tests/soak.py $(ARGS)

stubs: .venv-stubs/.ready
	.venv-stubs/bin/python -m grpc_tools.protoc -I protos --python_out=$(STUBS_OUT) \
		--pyi_out=$(STUBS_OUT) protos/lancefeed_wire/v1/*.proto
	.venv-stubs/bin/python -m grpc_tools.protoc -I protos --grpc_python_out=$(STUBS_OUT) \
		protos/lancefeed_wire/v1/lancefeed.proto

$(VENV)/.dev: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv pip install -q -p $(VENV) $(PINS) -e ".[tensorflow,images,audio,video,text]" --group dev
	touch $@

# By pip, which takes the machine's own build of PyTorch where one is on offer.
$(VENV)/.frameworks: $(VENV)/.dev
	$(BIN)/python -m pip install -q torch==2.13.0
	$(BIN)/uv pip install -q -p $(VENV) --group frameworks
	# transformers wants an older tokenizers, so the latest is tested from a folder of its own.
	$(BIN)/uv pip install -q -p $(VENV) --no-deps --target $(VENV)/latest tokenizers
	touch $@

# Its own dependencies would replace PyTorch, and the other tests must not find it installed.
$(VENV)/deepspeed: | $(VENV)/.frameworks
	$(BIN)/uv pip install -q -p $(VENV) --no-deps --target $@ \
		deepspeed einops hjson msgpack ninja py-cpuinfo

# Or several of pytest's processes would compile the same modules at the same time.
$(VENV)/.compiled: $(VENV)/.frameworks
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python -c "import tensorflow"
	$(BIN)/pytest -qq --collect-only > /dev/null
	touch $@

.venv-tools/.ready: $(VENV)/.dev
	$(BIN)/python tests/tools.py .venv-tools nginx prometheus
	touch $@

.venv-azurite/.ready: $(VENV)/.dev
	$(BIN)/python tests/tools.py .venv-azurite nodejs
	PATH="$(CURDIR)/.venv-azurite/bin:$$PATH" npm install --silent --prefix .venv-azurite azurite
	touch $@

# Debian's packages are unpacked and not installed, so that no service starts.
.venv-slurm/.ready:
	mkdir -p .venv-slurm
	apt-get update -qq || true
	cd .venv-slurm && apt-get download -qq slurmctld slurmd slurm-client slurm-wlm-basic-plugins \
		libhwloc15 libmunge2 && for each in *.deb; do dpkg -x $$each .; done
	touch $@

.venv-peers/.ready: $(VENV)/.dev
	$(BIN)/python -m venv .venv-peers
	.venv-peers/bin/pip install -q torch==2.14.1 torchvision==0.29.1
	$(BIN)/uv pip install -q -p .venv-peers --group peers
	touch $@

# The pinned generator has wheels for Python 3.10 to 3.12 only. Elsewhere the stale-stub test skips.
.venv-stubs/.ready: $(VENV)/.dev
	$(BIN)/python -m venv .venv-stubs
	$(BIN)/uv pip install -q -p .venv-stubs --only-binary :all: --group stubs "setuptools<80"
	touch $@
