PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# libtpu queries a cloud metadata server when JAX starts, so it stays out of $(VENV).
TPU_VENV ?= .venv-tpu
# So does TensorFlow, so that `make test` shows that nothing needs it.
TF_VENV ?= .venv-tf

# For `make test-oldest` and `make test-newest`. array-record has no wheel for a later Python.
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.14
ALL_EXTRAS := '.[arrow,codecs,dev,docs,examples,gcs]'

# What `make bench` reads: TFRecords of JPEGs with class texts, and TFOD's published configs.
SHARED ?= ../shared
BENCH_RECORDS ?= $(SHARED)/data/tfrecord/coco_train.record-*
BENCH_LABEL_MAP ?= $(SHARED)/data/label_maps/mscoco_label_map.pbtxt
BENCH_CONFIGS ?= $(SHARED)/data/configs
BENCH_COCO ?= $(SHARED)/data/coco/annotations/instances_train2017.json
# What it writes.
BENCH_DIR ?= bench
BENCH_PLOT ?= docs/images/performance.png
# More arguments for benchmarks/beside_peers.py and benchmarks/footprint.py.
BENCH_ARGS ?=
FOOTPRINT_ARGS ?=
# And for benchmarks/remote_reads.py, such as `--tls`.
REMOTE_ARGS ?=
# The Python of each contender. Name your own, or `make bench` creates these.
HAS_GPU = $(shell nvidia-smi -L 2>/dev/null | grep ^GPU)
BENCH_PYTHON ?= $(if $(HAS_GPU),.venv-cuda,$(VENV))/bin/python
TF_PYTHON ?= $(TF_VENV)/bin/python
GRAIN_PYTHON ?= .venv-grain/bin/python
TFOD_PYTHON ?= .venv-tfod/bin/python
# A command that runs TFOD, as benchmarks/beside_peers.py describes it.
TFOD ?= $(TFOD_PYTHON) $(SHARED)/tfod/run.py bench

# More arguments for benchmarks/gpu_check.py, such as `--cases yolox` or `--out FOLDER`.
GPU_ARGS ?=
# For a GPU machine that has JAX, Flax and Orbax but no network: what else the package needs.
WHEELS := .wheels
WHEEL_PACKAGES ?= array-record google-crc32c grain msgspec portpicker pycocotools simplejpeg
WHEEL_PYTHON_VERSION ?= 3.12
GPU_PYTHON ?= $(if $(wildcard $(WHEELS)),$(PYTHON),$(BENCH_PYTHON))

# Without bytecode, every process pays seconds to import JAX.
unexport PYTHONDONTWRITEBYTECODE

# The stamps of those environments that this file creates, among the words of some commands.
OWN_VENVS = $(VENV) $(TF_VENV) .venv-cuda .venv-grain .venv-tfod
stamps = $(patsubst %/bin/python,%/.installed,$(filter $(OWN_VENVS:%=%/bin/python),$(1)))

.PHONY: demo docs test test-contract test-install test-oldest test-newest test-tf test-tfod lint tpu-check gpu-check gpu-wheels
.PHONY: bench bench-data bench-peers bench-footprint bench-host bench-shapes bench-sources bench-formats bench-mosaics bench-growth
.PHONY: bench-targets bench-evaluation bench-large bench-remote

demo: $(VENV)/.installed
	$(BIN)/jaxdet-input demo

# Builds the manual into site/, and fails on a broken link or a docstring that does not parse.
docs: $(VENV)/.installed-dev
	JAX_PLATFORMS=cpu $(BIN)/mkdocs build --strict

# Tests that share a fixture or a compiled pipeline are in one xdist_group, and so in one worker.
test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

# The slow half of every op's contract. `make test` has the other half.
test-contract: $(VENV)/.installed-dev
	JAXDET_INPUT_SLOW_TESTS=1 $(BIN)/pytest -q -n 2 \
	  tests/ops/test_ops.py::test_an_op_gives_the_same_eagerly_and_under_vmap

# Installs a wheel, and the last commit from its git URL, and follows the tutorial with each.
test-install: $(VENV)/.installed-dev
	JAXDET_INPUT_INSTALL_TESTS=1 $(BIN)/pytest -q tests/project/test_tutorial.py -k installed

# `make test` with each dependency at its lower bound in pyproject.toml.
test-oldest: .venv-oldest/.installed
	.venv-oldest/bin/pytest -q -n 2 --dist loadgroup

# `make test` on the newest Python, with the latest releases that pyproject.toml allows.
test-newest: .venv-newest/.installed
	.venv-newest/bin/pytest -q -n 2 --dist loadgroup

# Fails if TensorFlow does not load, since pytest then has no test to run.
test-tf: $(TF_VENV)/.installed
	$(TF_VENV)/bin/pytest -q tests/describe/test_tf_data.py

# Compares targets with real TFOD's, on the real records and configs in $(SHARED).
test-tfod: $(VENV)/.installed-dev $(call stamps,$(TFOD_PYTHON))
	TFOD_PYTHON=$(TFOD_PYTHON) $(BIN)/pytest -q tests/targets/test_tfod_targets.py tests/config/test_tfod_fields.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
	shellcheck -x -P SCRIPTDIR .ci/run tpu_scripts/*.sh tpu_scripts/worker/*.sh

tpu-check: $(TPU_VENV)/.installed
	tpu_scripts/compile_check.sh $(TPU_VENV)/bin/python

gpu-check: $(call stamps,$(GPU_PYTHON))
ifneq ($(wildcard $(WHEELS)),)
	$(GPU_PYTHON) -m pip install -q --no-index --no-deps --upgrade --target $(WHEELS)-site $(WHEELS)/*.whl
endif
	PYTHONPATH=.$(if $(wildcard $(WHEELS)),:$(WHEELS)-site)$${PYTHONPATH:+:$$PYTHONPATH} \
	  $(GPU_PYTHON) benchmarks/gpu_check.py $(GPU_ARGS)

gpu-wheels:
	rm -rf $(WHEELS)
	$(PYTHON) -m pip download -q --no-deps --only-binary=:all: -c constraints.txt -d $(WHEELS) \
	  --python-version $(WHEEL_PYTHON_VERSION) \
	  $(foreach glibc,17 27 28,--platform manylinux_2_$(glibc)_x86_64) $(WHEEL_PACKAGES)

# One after the other even with -j, so that nothing else loads the cores.
bench: bench-peers
	$(MAKE) -o bench-data bench-footprint
	$(MAKE) -o bench-data bench-host

bench-data: $(call stamps,$(BENCH_PYTHON))
	$(BENCH_PYTHON) benchmarks/prepare.py "$(BENCH_DIR)" --records "$(BENCH_RECORDS)" \
	  --label-map "$(BENCH_LABEL_MAP)" --configs "$(BENCH_CONFIGS)"

bench-peers: bench-data $(call stamps,$(TFOD) $(TF_PYTHON) $(GRAIN_PYTHON))
	$(BENCH_PYTHON) benchmarks/beside_peers.py "$(BENCH_DIR)" --tfod "$(TFOD)" \
	  --tf-python $(TF_PYTHON) --grain-python $(GRAIN_PYTHON) \
	  $(if $(HAS_GPU),--accelerator) $(BENCH_ARGS)
	$(BENCH_PYTHON) docs/scripts/plot_performance.py "$(BENCH_DIR)/turns.json" "$(BENCH_PLOT)"

bench-footprint: bench-data
	$(BENCH_PYTHON) benchmarks/footprint.py "$(BENCH_DIR)" $(FOOTPRINT_ARGS)

bench-host: bench-data $(call stamps,$(TF_PYTHON) $(GRAIN_PYTHON))
	$(BENCH_PYTHON) benchmarks/gil.py "$(BENCH_DIR)" --py-spy $(dir $(GRAIN_PYTHON))py-spy
	$(BENCH_PYTHON) benchmarks/photos.py "$(BENCH_DIR)"
	CUDA_VISIBLE_DEVICES= $(TF_PYTHON) benchmarks/cropped_decoding.py "$(BENCH_DIR)"

bench-shapes: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/shapes.py --input "$(BENCH_RECORDS)" --label-map "$(BENCH_LABEL_MAP)"

bench-sources: $(VENV)/.installed
	JAX_PLATFORMS=cpu $(BIN)/python benchmarks/sources.py --input "$(BENCH_RECORDS)" --label-map "$(BENCH_LABEL_MAP)"

bench-formats: $(VENV)/.installed-dev
	JAX_PLATFORMS=cpu HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/formats.py --input "$(BENCH_COCO)"
	JAX_PLATFORMS=cpu $(BIN)/python benchmarks/open_images.py

bench-mosaics: $(VENV)/.installed
	JAX_PLATFORMS=cpu $(BIN)/python benchmarks/mosaics.py --input "$(BENCH_COCO)"

bench-targets: $(VENV)/.installed $(call stamps,$(TFOD_PYTHON))
	JAX_PLATFORMS=cpu $(BIN)/python benchmarks/matching.py --input "$(BENCH_COCO)" --tfod-python $(TFOD_PYTHON)

bench-evaluation: $(VENV)/.installed
	JAX_PLATFORMS=cpu $(BIN)/python benchmarks/evaluation.py --input "$(BENCH_COCO)"

bench-large: $(VENV)/.installed
	JAX_PLATFORMS=cpu $(BIN)/python benchmarks/large_images.py --input $(SHARED)/data/dota

bench-remote: $(VENV)/.installed-dev
	JAX_PLATFORMS=cpu $(BIN)/python benchmarks/remote_reads.py configs/ssd_300.yaml --threads 1 \
	  --input "$(BENCH_RECORDS)" --label-map "$(BENCH_LABEL_MAP)" $(REMOTE_ARGS)

bench-growth: $(VENV)/.installed
	JAX_PLATFORMS=cpu $(BIN)/python benchmarks/growth.py

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	@echo "Installing the dependencies, which takes a minute or two."
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q -c constraints.txt -e $(ALL_EXTRAS)
	touch $@

.venv-oldest/.installed: pyproject.toml
	$(OLDEST_PYTHON) -m venv --clear $(@D)
	grep -oE '[a-z][a-z0-9-]*>=[0-9.]+"' pyproject.toml | sed 's/>=/==/; s/"//' > $(@D)/oldest.txt
	$(@D)/bin/pip install -q -c $(@D)/oldest.txt -e $(ALL_EXTRAS)
	touch $@

.venv-newest/.installed: pyproject.toml
	$(NEWEST_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q -e $(ALL_EXTRAS)
	touch $@

$(TPU_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(TPU_VENV)
	@echo "Installing the dependencies and the TPU compiler, which takes a few minutes."
	$(TPU_VENV)/bin/pip install -q -c constraints.txt -e '.[tpu]'
	touch $@

$(TF_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(TF_VENV)
	@echo "Installing the dependencies and TensorFlow, which takes a few minutes."
	$(TF_VENV)/bin/pip install -q -c constraints.txt -e . pytest scipy tensorflow-cpu==2.22.0
	touch $@

.venv-cuda/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	@echo "Installing the dependencies and CUDA, which takes a few minutes."
	$(@D)/bin/pip install -q -c constraints.txt -e '.[cuda]' || { \
	  echo "Without a network, bring the folder that 'make gpu-wheels' fills, or set GPU_PYTHON." >&2; \
	  exit 1; }
	touch $@

.venv-grain/.installed: constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -c constraints.txt grain opencv-python-headless protobuf psutil py-spy simplejpeg
	touch $@

.venv-tfod/.installed:
	@test -f "$(SHARED)/tfod/install.sh" || { \
	  echo "$(SHARED)/tfod/install.sh is missing. Set SHARED, or TFOD to a command that runs TFOD." >&2; \
	  exit 1; }
	@command -v uv >/dev/null || { \
	  echo "Installing TFOD needs uv. Install it, or set TFOD_PYTHON to a Python with TFOD." >&2; \
	  exit 1; }
	rm -rf $(@D)
	"$(SHARED)/tfod/install.sh" $(@D)
	touch $@
