PYTHON ?= python3
TORCH = torch==2.13.0
# What old releases of Ray need of today's packages.
PINS = "numpy<2" "pyarrow<15" "pandas<2.2" "setuptools<80" "pydantic<2" "protobuf<5" "click<8.2" "optuna<4"
OLD_RAY = "ray[tune,rllib]==$(1)" $(PINS) pytest hypothesis coverage tqdm -e .
# 2.10 moved Tune's staging, 2.40 made the new API stack the default, and 2.43 moved RunConfig to ray.tune.
RAYS = 2.8.0 2.20.0 2.44.1
# What recorded the newer experiments in tests/stored, with Python 3.11. The older ones need Ray 2.8.0.
STORED = torch==2.13.0 "ray[tune,rllib]==2.61.0" numpy==2.4.6 scipy==1.17.1 pandas==3.1.2 pyarrow==27.0.0
PYTHONS = 3.10 3.13
WITHOUT_RLLIB = tests/e2e/test_kills.py tests/e2e/test_restore.py $(patsubst %,tests/unit/test_%.py,environment \
	handles lease pickling portability recorded_code recovery_properties repairs selection source)
# The lowest versions that pyproject.toml allows, but for Ray's, which is `test-oldest`, and the tests that use them.
LOWEST = $(shell sed -n '/^dependencies/,/^]/s/^ *"\([a-z-]*\)>=\([0-9.]*\)".*/\1==\2/p' pyproject.toml)
WITH_LOWEST = $(patsubst %,tests/unit/test_%.py,callback clean cli_synthetic drop_in lease selection typed_options)
# Tests with one of these markers have a target of their own.
MAIN = not slow and not tensorflow and not install and not releases and not jobs and not differential \
	and not matrix and not trackers and not supervised and not slurm and not stores and not gpu and not stored
ON_OLD_RAY = every_ray and not matrix
# The tests marked `gpu` need a Python with a CUDA build of torch.
GPU_PYTHON ?= .venv/bin/python

# `make test-NAME` runs one of these suites. Each has pytest's arguments, and the environment if that is not .venv.
SUITES = slow contract releases install matrix slurm differential trackers supervised jobs stores tensorflow lowest
tests.slow = -m slow
tests.contract = tests/contract
tests.releases = -m releases
tests.install = -m install
tests.matrix = -m matrix
tests.slurm = -m slurm
tests.differential = tests/e2e/test_differential.py
tests.trackers = tests/unit/test_mlflow_*.py tests/unit/test_wandb_runs.py tests/e2e/test_trackers.py
tests.supervised = -m supervised tests/e2e/test_supervised.py
tests.jobs = tests/e2e/test_jobs.py tests/e2e/test_kuberay.py
tests.stores = tests/e2e/test_stores.py tests/e2e/test_gcs.py
tests.tensorflow = tests/e2e/test_tensorflow.py tests/unit/test_check_tensorflow.py
tests.lowest = $(WITH_LOWEST)
venv.differential = -differential
venv.trackers = -differential
venv.supervised = -differential
venv.jobs = -jobs
venv.stores = -stores
venv.tensorflow = -tensorflow
venv.lowest = -lowest

.PHONY: demo test-fast test test-all $(SUITES:%=test-%) test-oldest test-stored test-gpu test-promises \
	ci-environments slurm-packages docs chaos bench picture lint
.PRECIOUS: .venv-ray-%/.onnx .venv-functions-%/.ready .venv-ray-%/.ready .venv-python-%/.ready
.NOTPARALLEL:
.SECONDEXPANSION:

demo: .venv/.ready
	@.venv/bin/python -m tests.isolation .venv/bin/python examples/demo.py

test-fast: .venv/.ready
	.venv/bin/python -m pytest -m "$(MAIN) and not lengthy" tests/unit tests/contract

test: .venv/.ready
	.venv/bin/python -m pytest -m "$(MAIN)"

test-all: test $(SUITES:%=test-%) test-stored $(RAYS:%=test-ray-%) test-matrix-$(firstword $(RAYS)) \
	$(PYTHONS:%=test-python-%) $(patsubst %,test-functions-%,3.10 3.11 3.12 3.13) \
	$(if $(shell command -v nvidia-smi),test-gpu)

$(SUITES:%=test-%): test-%: .venv$$(venv.$$*)/.ready
	.venv$(venv.$*)/bin/python -m pytest $(tests.$*)

# What some suites need besides.
test-contract: $(RAYS:%=test-contract-%)
test-releases: $(patsubst %,.venv-ray-%/.ready,$(RAYS) 2.8.1 2.38.0 2.40.0 2.60.0) \
	.venv-ray-2.44.1/.onnx .venv-functions-3.12/.onnx
test-matrix: .venv/.envs
test-slurm: slurm-packages
test-stores: .venv-azurite/.ready

# These take a release of Ray or of Python, as in `make test-ray-2.20.0`.
test-contract-%: .venv-ray-%/.ready
	.venv-ray-$*/bin/python -m pytest tests/contract

test-ray-%: .venv-ray-%/.ready
	.venv-ray-$*/bin/python -m pytest -m "$(ON_OLD_RAY)"

test-matrix-%: .venv-ray-%/.onnx
	.venv-ray-$*/bin/python -m pytest tests/e2e/test_exact.py tests/e2e/test_whole_state.py
	.venv-ray-$*/bin/python -m pytest -m matrix tests/e2e/test_export.py

test-python-%: .venv-python-%/.ready
	.venv-python-$*/bin/python -m pytest -m "not slow" $(WITHOUT_RLLIB)

test-functions-%: .venv-functions-%/.ready
	.venv-functions-$*/bin/python -m pytest tests/unit/test_loops_in_bytecode.py tests/unit/test_tracing.py \
		tests/e2e/test_trainables.py

test-oldest: test-ray-$(firstword $(RAYS))

test-stored: .venv-stored/.ready .venv-ray-2.8.0/.ready
	.venv-stored/bin/python -m pytest -m stored tests/e2e/test_stored.py
	.venv-ray-2.8.0/bin/python -m pytest -m stored tests/e2e/test_stored.py

test-gpu: .venv/.ready
	$(GPU_PYTHON) -m pytest -m gpu

# What `make test` leaves of the README's promises: one case of each, in the environment of its suite.
test-promises: $(patsubst %,.venv%/.ready,-differential -stores -azurite -jobs -ray-2.8.0) .venv/.ready slurm-packages
	.venv/bin/python -m pytest -m "promise and (slow or matrix or install or releases or slurm)"
	.venv-differential/bin/python -m pytest -m "promise and (differential or trackers or supervised)" \
		$(patsubst %,tests/e2e/test_%.py,differential trackers supervised)
	.venv-stores/bin/python -m pytest -m promise tests/e2e/test_stores.py tests/e2e/test_gcs.py
	.venv-jobs/bin/python -m pytest -m promise tests/e2e/test_kuberay.py

ci-environments: $(patsubst %,.venv%/.ready,-differential -stores -azurite -jobs -ray-2.8.0 -stored -lowest) slurm-packages

slurm-packages:
	test -x /usr/sbin/slurmctld -a -x /usr/sbin/munged -a -x /usr/sbin/ip || \
		{ apt-get update && apt-get install --yes --no-install-recommends slurm-wlm munge iproute2; }

docs: .venv-docs/.ready
	.venv-docs/bin/mkdocs build --strict

chaos: .venv/.ready
	.venv/bin/python -m tests.chaos $(CHAOS)

bench: .venv/.ready
	.venv/bin/python -m benchmarks $(BENCH)

picture: .venv/.ready
	.venv/bin/python -m benchmarks.curves

lint: .venv/.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

define install
$(1) -m venv $(@D)
$(@D)/bin/python -m pip install --quiet $(2)
touch $@
endef

.venv/.ready: pyproject.toml Makefile
	$(call install,$(PYTHON),$(TORCH) -e ".[dev]")

# mkdocstrings reads the source without importing it, and has ruff format the signatures.
.venv-docs/.ready: Makefile
	$(call install,$(PYTHON),"mkdocs<2" mkdocs-material "mkdocstrings[python]" ruff)

.venv/.envs: .venv/.ready
	.venv/bin/python -m pip install --quiet -e ".[envs]"
	touch $@

.venv-ray-%/.onnx: .venv-ray-%/.ready
	$(@D)/bin/python -m pip install --quiet $(PINS) -e ".[onnx]"
	touch $@

.venv-functions-%/.onnx: .venv-functions-%/.ready
	$(@D)/bin/python -m pip install --quiet -e ".[onnx]"
	touch $@

.venv-ray-%/.ready: pyproject.toml Makefile
	$(call install,$(PYTHON),$(TORCH) $(call OLD_RAY,$*))

.venv-lowest/.ready: pyproject.toml Makefile
	$(call install,$(PYTHON),$(LOWEST) pytest hypothesis -e .)

.venv-stored/.ready: pyproject.toml Makefile
	$(call install,python3.11,$(STORED) pytest -e .)

# Too new for PINS.
.venv-ray-2.60.0/.ready: pyproject.toml Makefile
	$(call install,$(PYTHON),$(TORCH) "ray==2.60.0" -e .)

.venv-python-%/.ready: pyproject.toml Makefile
	$(call install,python$*,pytest hypothesis optuna "moto[server]" -e .)

# PyPI has torch for these only as its build for CUDA, of some gigabytes.
.venv-functions-%/.ready: pyproject.toml Makefile
	$(call install,python$*,$(TORCH) pytest hypothesis coverage tqdm scikit-learn jax -e .)

# Apart, because with ray[default] every start of Ray is slower.
.venv-jobs/.ready: pyproject.toml Makefile
	$(call install,$(PYTHON),"ray[default]" pytest -e .)

.venv-differential/.ready: pyproject.toml Makefile
	$(call install,$(PYTHON),$(TORCH) pytest optuna hydra-core lightning scikit-learn xgboost-cpu mlflow-skinny \
		sqlalchemy alembic wandb cryptography transformers accelerate jax -e .)

.venv-stores/.ready: pyproject.toml Makefile
	$(call install,$(PYTHON),pytest "moto[server]" s3fs adlfs gcp-storage-emulator -e .)

# Azurite needs Node 22. Where PATH has none that new, conda-forge's is put beside it.
.venv-azurite/.ready: Makefile
	rm -rf $(@D) && mkdir $(@D)
	node -e 'process.exit(+(parseInt(process.versions.node) < 22))' \
		|| micromamba create --yes --quiet --prefix $(CURDIR)/$(@D)/node --channel conda-forge nodejs=22 \
		|| { echo "Azurite needs Node 22 or later, or micromamba, on PATH." >&2; exit 1; }
	PATH="$(CURDIR)/$(@D)/node/bin:$$PATH" npm install --prefix $(@D) --no-package-lock --no-audit --no-fund azurite
	touch $@

.venv-tensorflow/.ready: pyproject.toml Makefile
	$(call install,$(PYTHON),"tensorflow-cpu==2.15.*" "tensorflow-probability==0.23.*" $(call OLD_RAY,2.8.0))
