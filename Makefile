PYTHON ?= python3
BIN := .venv/bin
DATA ?= $(or $(LIT_TEXT_DATA),../shared/data)
SITE := lib/python$(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')/site-packages
pinned = $(shell sed -n 's/^$(1)==//p' constraints.txt)
lowest = $(shell sed -nE 's/^ *"$(1)>=([0-9.]+).*/\1/p' pyproject.toml)

.PHONY: install demo docs reference test test-xla test-slow test-lowest test-transformers-4 test-wheel bench bench-defaults gpu-check sweeps lint

install: .venv/installed

# torch goes first and alone, so that no other package's range pulls in another build of it.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/python run.py fit --config configs/qna.yaml --run_dir runs/demo \
		--data.train sample:passages --data.input_template "question: {question} context: {context}"
	$(BIN)/python run.py predict --config runs/demo/config.yaml --data.predict sample:new-passages
	@cat runs/demo/predictions.jsonl

# Any warning fails the build, and a link to a page or a heading that does not exist is one.
docs: install
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir site/.doctrees docs site
	@echo "Open site/index.html in a browser."

reference: install
	$(BIN)/python -m docs.generate

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal
	$(BIN)/pytest --numprocesses 2 --dist worksteal tests/pretend

# torch-xla needs its own version of torch, which is also our lowest. All else comes from .venv, but for the
# lowest transformers.
.venv-xla/installed: pyproject.toml
	$(PYTHON) -m venv .venv-xla
	.venv-xla/bin/pip install --quiet --no-compile torch==2.9.0 torch-xla==2.9.0 numpy==$(call pinned,numpy) \
		transformers==$(call lowest,transformers)
	echo $(CURDIR)/.venv/$(SITE) > .venv-xla/$(SITE)/shared.pth
	touch $@

# .venv has pytest plugins that the older packages cannot load.
test-xla test-lowest: export PYTEST_DISABLE_PLUGIN_AUTOLOAD = 1
test-xla test-lowest: export PYTEST_PLUGINS = xdist.plugin
test-xla: install .venv-xla/installed
	PJRT_DEVICE=CPU TPU_SKIP_MDS_QUERY=1 TPU_ACCELERATOR_TYPE=v4-8 \
		.venv-xla/bin/python -m pytest --numprocesses 2 --dist worksteal tests/xla tests/lit_models/test_parity.py \
		-k 'not test_parity or generation or static' $(OPTIONS)

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow tests/pretend
	$(MAKE) test-xla OPTIONS='-m slow'

# pip installs the bounds, and older versions of whatever in .venv does not suit them. torch is left to test-xla.
.venv-lowest/installed: .venv/installed
	$(PYTHON) -m venv --clear .venv-lowest
	echo $(CURDIR)/.venv/$(SITE) > .venv-lowest/$(SITE)/shared.pth
	sed -nE '/^dependencies/,/^]/s/^ *"([a-z0-9-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml \
		| grep -v '^torch==' > .venv-lowest/bounds.txt
	.venv-lowest/bin/pip install --quiet --no-compile --prefer-binary --constraint .venv-lowest/bounds.txt --editable '.[dev]'
	touch $@

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/python -m pytest --numprocesses 2 --dist worksteal $(OPTIONS)

# The version that a model folder's requirements.txt asks for. All else comes from .venv.
.venv-transformers-4/installed: .venv/installed
	$(PYTHON) -m venv --clear .venv-transformers-4
	.venv-transformers-4/bin/pip install --quiet --no-compile 'transformers>=4.57,<5' numpy==$(call pinned,numpy)
	echo $(CURDIR)/.venv/$(SITE) > .venv-transformers-4/$(SITE)/shared.pth
	touch $@

test-transformers-4: .venv-transformers-4/installed
	TRANSFORMERS_4_PYTHON=$(CURDIR)/.venv-transformers-4/bin/python \
		$(BIN)/pytest tests/lit_models/loading/test_model_folder.py -k transformers_4_gives

# As a user gets it: built, installed, and run away from the checkout.
test-wheel: install
	tests/installed.sh $(PYTHON)

bench: install
	$(BIN)/python -m benchmarks.against_trainer --data $(DATA) $(OPTIONS)

.venv-setfit/installed: .venv/installed
	$(PYTHON) -m venv --clear .venv-setfit
	echo $(CURDIR)/.venv/$(SITE) > .venv-setfit/$(SITE)/shared.pth
	.venv-setfit/bin/pip install --quiet --no-compile --constraint constraints.txt setfit==1.2.0
	touch $@

bench-defaults: .venv-setfit/installed
	$(BIN)/python -m benchmarks.small_data --data $(DATA) $(OPTIONS)

gpu-check: install
	$(BIN)/python -m benchmarks.gpu_check $(OPTIONS)

sweeps: install
	$(BIN)/python -m lit_runner.studies.sweep_files

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
