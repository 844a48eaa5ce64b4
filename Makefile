PYTHON ?= python3
BIN := .venv/bin
# Every Spark server of a test or a benchmark stays on loopback.
test test-spark-3.5 test-lowest test-integration bench: export SPARK_LOCAL_IP = 127.0.0.1

# Without its bytecode, Airflow would be compiled again by each command.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-spark-3.5 test-lowest test-integration bench bundle

demo: .venv/has-package
	@$(BIN)/w2v-spark demo
	@echo "(after: source $(BIN)/activate)"

test: .venv/has-test
	$(BIN)/pytest $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-spark-3.5: .venv-spark-3.5/ready
	.venv-spark-3.5/bin/pytest -m spark $(SPARK_3_5_TESTS) $(ARGS)

# Two versions of Numba that run at once must not share a cache.
test-lowest: .venv-lowest/ready
	NUMBA_CACHE_DIR="$(CURDIR)/.venv-lowest/numba" .venv-lowest/bin/pytest $(ARGS)

test-integration: .venv/has-test .venv-airflow/ready .venv-connect/ready .venv-s3/ready
	$(BIN)/pytest tests/integration $(ARGS)

bench: .venv/has-bench
	$(if $(CORPUS),,$(error Name a corpus: make bench CORPUS=FOLDER))
	$(BIN)/python -m benchmarks "$(CORPUS)" $(ARGS)

bundle: .venv/has-package
	$(BIN)/python tools/bundle.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("w2v-spark needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

.venv-spark-3.5/ready: pyproject.toml | .venv/has-test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable '.[test]' 'pyspark==3.5.*'
	@touch $@

# The package's own dependencies at their floors, and the tests' tools at whatever fits them.
.venv-lowest/ready: pyproject.toml | .venv/has-test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip compile --quiet --python $(@D) --resolution lowest-direct --no-deps \
		--extra chinese pyproject.toml --output-file $(@D)/floors.txt
	$(BIN)/uv pip install --quiet --python $(@D) --constraints $(@D)/floors.txt --editable '.[test]'
	@touch $@

# A Spark Connect client of the same release as the server, without pyspark, Py4J or Java.
.venv-connect/ready: pyproject.toml | .venv/has-test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	echo pyspark > $(@D)/excluded.txt
	$(BIN)/uv pip install --quiet --python $(@D) --excludes $(@D)/excluded.txt --editable . \
		"pyspark-client==$$($(BIN)/python -c 'import pyspark; print(pyspark.__version__)')"
	@touch $@

# SeaweedFS, a real S3 server, is in conda-forge and not in Debian.
.venv-s3/ready:
	@command -v micromamba >/dev/null \
		&& micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" --channel conda-forge seaweedfs \
		&& touch $@ \
		|| echo "No SeaweedFS from micromamba: the S3 tests are skipped unless weed is on the PATH."

# Airflow's Spark provider installs pyspark-client, which would overwrite pyspark.
.venv-airflow/ready: | .venv/has-test
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) 'apache-airflow>=3.1,<4' apache-airflow-providers-apache-spark
	@touch $@
