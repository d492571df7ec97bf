PYTHON ?= python3
CONDA ?= micromamba
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test docs wheel peers benchmark gpu

demo: $(READY)
	$(BIN)/python examples/salt_model.py
	$(BIN)/python examples/layered_model.py
	$(BIN)/python examples/learned_imaging.py

# One thread for each test process. Tests of threads and of forks ask for more themselves.
test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

docs: $(READY)
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

# The wheel goes in a read-only folder of its own, and takes only its dependencies from .venv.
wheel: $(READY)
	place=$$(mktemp -d) && trap 'chmod -R u+w $$place; rm -r $$place' EXIT && \
	$(BIN)/python -m build --outdir $$place . > $$place/log && \
	$(BIN)/pip install --quiet --no-deps --target $$place/site $$place/*.whl && chmod -R a-w $$place/site && \
	cd $$place && PYTHONPATH=site "$(CURDIR)/$(BIN)/python" "$(CURDIR)/tests/installed.py"

# The solvers that benchmarks/race.py and volume_race.py compare with, in an environment of their own.
# Devito needs a C compiler with OpenMP.
peers:
	$(CONDA) create --yes --prefix ./.peers --override-channels --channel conda-forge python=3.11 scipy mkl python-mumps pip
	.peers/bin/pip install devito==4.8.23 wavesim==0.2.0a1
	if command -v nvidia-smi; then .peers/bin/pip install "nvmath-python[cu12]"; fi

# DATA is the folder of public models. Name another as VOLUMES if the 3-D ones are kept apart.
benchmark: $(READY)
	$(BIN)/python benchmarks/race.py --data "$(DATA)"
	$(BIN)/python benchmarks/interfaces.py --data "$(DATA)"
	$(BIN)/python benchmarks/hard_timings.py
	$(BIN)/python benchmarks/volume_race.py --data "$(DATA)" $(if $(VOLUMES),"$(VOLUMES)")
	$(BIN)/python benchmarks/volume_network.py --data "$(DATA)" $(if $(VOLUMES),"$(VOLUMES)")
	$(BIN)/python benchmarks/hard_volume_timings.py --against
	$(BIN)/python benchmarks/imaging_speed.py
	$(BIN)/python benchmarks/inversion_speed.py

# In the environment at hand, whose torch has CUDA. It needs pytest, and neither PyAMG nor a network.
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch sees no GPU'"
	$(PYTHON) -m pytest tests/devices tests/linalg/test_triton.py
	PYTHONPATH=. $(PYTHON) benchmarks/gpu.py $(if $(DATA),--data "$(DATA)")

$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
