PYTHON ?= python3
# The tested torch release. `make test TORCH=torch` installs the newest that pcda supports.
TORCH ?= torch==2.13.0
BIN := .venv/bin
FLOORS ?= .venv/floors
INSTALL_OPTIONS ?= --quiet
EXTRAS := dev,docs,draco,e57,step
# The tests are small, so two single-threaded workers are faster than one with two threads.
SINGLE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST_OPTIONS := -q -n 2 --dist worksteal
# The tests that exercise the third-party dependencies.
FLOOR_TESTS := tests/io tests/datasets/test_download.py \
	tests/inference/test_predicting.py::test_onnx_segmentation_matches_at_any_batch_size \
	tests/visualization/test_visualization.py::test_report_escapes_class_names_and_embeds_images
SITE_PACKAGES := -c "import sysconfig; print(sysconfig.get_path('purelib'))"
# Without cached bytecode, every test subprocess would recompile its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install test test-all lint docs demo benchmark gpu-check floors floors-install
install: .venv/ready

test: install
	$(SINGLE_THREAD) $(BIN)/pytest $(PYTEST_OPTIONS) -m "not slow"

test-all: install
	$(SINGLE_THREAD) $(BIN)/pytest $(PYTEST_OPTIONS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: install
	$(BIN)/mkdocs build --strict

demo: install
	$(BIN)/pcda train glrv/demo --work-dir work_dirs/demo --overwrite
	$(BIN)/pcda test glrv/demo work_dirs/demo/best.pth --work-dir work_dirs/demo/test

benchmark: install
	$(BIN)/pip install $(INSTALL_OPTIONS) -e ".[benchmarks]"
	$(BIN)/python benchmarks/run.py

# Installs nothing: it uses .venv if that exists, and $(PYTHON) otherwise.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py $(GPU_CHECK_OPTIONS)

# Tests the minimum dependency versions that pyproject.toml allows.
floors: floors-install
	$(SINGLE_THREAD) NUMBA_CACHE_DIR=$(FLOORS)/numba $(FLOORS)/bin/pytest $(PYTEST_OPTIONS) \
		-p no:cacheprovider $(FLOOR_TESTS)

floors-install: $(FLOORS)/ready

# Only torch is linked from .venv, so an undeclared dependency still fails to import.
$(FLOORS)/ready: .venv/ready
	$(BIN)/python -m venv --clear --without-pip $(FLOORS)
	site=$$($(BIN)/python $(SITE_PACKAGES)) && ln -s "$$site"/torch "$$site"/torchgen \
		"$$site"/functorch "$$site"/torch-*.dist-info "$$($(FLOORS)/bin/python $(SITE_PACKAGES))"
	sed -n '/^dependencies/,/^benchmarks/s/.*"\([A-Za-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' \
		pyproject.toml | grep -v '^torch=' > $(FLOORS)/floors.txt
	$(BIN)/pip --python $(FLOORS)/bin/python install --quiet --no-compile -c $(FLOORS)/floors.txt \
		-e ".[draco,e57,step]" hypothesis onnxruntime pypcd4 pytest pytest-xdist tensorboard
	touch $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install $(INSTALL_OPTIONS) "$(TORCH)" -e ".[$(EXTRAS),open3d]" || { \
		echo "Retrying without Open3D, which pcda scan requires."; \
		$(BIN)/pip install $(INSTALL_OPTIONS) "$(TORCH)" -e ".[$(EXTRAS)]"; }
	touch $@
