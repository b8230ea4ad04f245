VERSION := $(strip $(shell cat .python-version))
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/installed
DEMO := work_dirs/demo

# Run each candidate: a pyenv shim can exist and still fail. `make PYTHON=...` names the only one.
VERSION_CHECK := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")'
CANDIDATES := $(if $(PYTHON),"$(PYTHON)",python3 python$(VERSION) python \
	$$(which -a python$(VERSION) 2>/dev/null) \
	"$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/$(VERSION)*/bin/python \
	"$$(uv python find $(VERSION) 2>/dev/null)" \
	"$$(py -$(VERSION) -c 'import sys; print(sys.executable)' 2>/dev/null)")
FIND_PYTHON := for python in $(CANDIDATES); do \
	"$$python" $(VERSION_CHECK) 2>/dev/null && echo "$$python" && break; done
ADVICE := No Python $(VERSION) found. Install it with `uv python install $(VERSION)` or from \
	python.org, or pass PYTHON=/path/to/python$(VERSION)
INTERPRETER = $(or $(shell $(FIND_PYTHON)),$(error $(ADVICE)))
VENV_IS_CURRENT := $(shell $(BIN)/python $(VERSION_CHECK) 2>/dev/null && echo yes)

.PHONY: demo test format venv

demo: $(INSTALLED)
	rm -rf $(DEMO)
	$(BIN)/mmdefect data synthetic --out $(DEMO)/labelled
	$(BIN)/mmdefect data import $(DEMO)/labelled --out $(DEMO)/dataset
	$(BIN)/python tools/train.py configs/psc_yolo_neu_cpu.py --data $(DEMO)/dataset \
		--img-size 128 --epochs 25 --work-dir $(DEMO)
	$(BIN)/python tools/test.py configs/psc_yolo_neu_cpu.py $(DEMO)/best.pth \
		--show-dir $(DEMO)/images
	$(BIN)/mmdefect export $(DEMO)/best.pth --out $(DEMO)/bundle --tile 160
	$(BIN)/mmdefect data synthetic --out $(DEMO)/coil --images 30 --frame 640 --seed 1
	$(BIN)/mmdefect predict $(DEMO)/coil --model $(DEMO)/bundle --out $(DEMO)/predicted --draw
	$(BIN)/mmdefect inspect $(DEMO)/coil --model $(DEMO)/bundle --out $(DEMO)/inspected \
		--rules docs/rules.toml --mm-per-pixel 2 || test $$? -eq 3 -o $$? -eq 4 # review, reject

# The MQTT tests start their own Mosquitto, and skip with a reason if it is not installed.
test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(INSTALLED): setup.py $(wildcard requirements/*.txt) $(if $(VENV_IS_CURRENT),,venv)
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

venv:
	"$(INTERPRETER)" -m venv --clear .venv
