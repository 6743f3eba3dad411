PYTHON ?= python3.15
BIN := .venv/bin
INSTALLED := .venv/installed
JARS := share/hadoop/tools/lib
CREATE = micromamba create --quiet --yes --prefix '$(CURDIR)/$@' --channel conda-forge
# Hadoop's application master listens on every address, so YARN gets a network of its own.
ON_LOOPBACK_ONLY := unshare --map-root-user --net --uts sh -c 'ip link set lo up && hostname localhost && exec "$$0" "$$@"'

.PHONY: install demo test test-slow test-yarn test-aws lint hadoop tools runtimes bench bench-estimate

install: $(INSTALLED)

$(INSTALLED): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --prefer-binary --editable '.[dev]'
	$(BIN)/python -m streamstep_kernel
	touch $@

demo: $(INSTALLED)
	rm -rf demo-output
	$(BIN)/python deploy/launch.py --input examples/sample.txt --output demo-output
	$(BIN)/python deploy/launch.py top demo-output -n 10 --format chart

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m 'not slow and not yarn'

test-slow: $(INSTALLED) runtimes
	$(BIN)/pytest --numprocesses 2 -m slow

test-yarn: $(INSTALLED) hadoop .tools/python3.9 runtimes
	$(ON_LOOPBACK_ONLY) $(BIN)/pytest -m yarn

# Starts real clusters in your AWS account, which costs money.
test-aws: $(INSTALLED)
	$(if $(BUCKET),,$(error Name an S3 bucket: make test-aws BUCKET=name))
	$(BIN)/python tests/aws/check_account.py --bucket $(BUCKET)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

hadoop: .hadoop/bin/hadoop .tools/java17 .tools/hadoop3.5/bin/hadoop

# EMR's Java. Hadoop 3.4.2 does not start on Java 25.
.tools/java17:
	$(CREATE) openjdk=17

# Installs the jars of the POM $(1) as a Hadoop in the directory $(2).
define install_hadoop
	rm -rf $(2)
	mvn --quiet --batch-mode --file $(1) dependency:copy-dependencies \
		-DoutputDirectory='$(CURDIR)/$(2)/$(JARS)'
	mkdir $(2)/aws $(2)/bin
	find $(2)/$(JARS) -name 'bundle-*.jar' -exec mv {} $(2)/aws/ ';'
	cp -R tests/rig/conf $(2)/conf
	for name in mapred yarn hadoop; do cp tests/rig/hadoop $(2)/bin/$$name; done
endef

.hadoop/bin/hadoop: tests/rig/pom.xml tests/rig/hadoop
	$(call install_hadoop,$<,.hadoop)

.tools/hadoop3.5/bin/hadoop: tests/rig/pom-java25.xml tests/rig/hadoop
	$(call install_hadoop,$<,.tools/hadoop3.5)

# From conda-forge: the python3 of EMR's nodes, .NET for its example, and the C library of
# Graviton nodes, for the runtime to run on under emulation.
tools: .tools/python3.9 .tools/dotnet .tools/sysroot-aarch64 runtimes

.tools/python3.9:
	$(CREATE) python=3.9 pip

.tools/dotnet:
	$(CREATE) dotnet-sdk=8

.tools/sysroot-aarch64:
	$(CREATE) --platform linux-aarch64 sysroot_linux-aarch64=2.34

# The runtimes that tests ship to the fake nodes. Each is built only if it is missing.
runtimes: $(INSTALLED)
	for processor in x86_64 aarch64; do STREAMSTEP_RUNTIME_CACHE=.tools/runtimes \
		$(BIN)/python -m streamstep.runners.runtime $$processor || exit; done

bench bench-estimate: export PATH := $(CURDIR)/.tools/java17/bin:$(PATH)
bench bench-estimate: export JAVA_HOME := $(CURDIR)/.tools/java17/lib/jvm

bench: $(INSTALLED) hadoop
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/run.py $(ONLY)

bench-estimate: $(INSTALLED) hadoop .tools/python3.9 runtimes
	cd benchmarks && ../$(BIN)/python -c 'from corpora import build_text; build_text("mixed", "1GB"); build_text("mixed", "100MB")'
	STREAMSTEP_BOUNDS_CHECKS=0 PYTHONPATH=tests $(ON_LOOPBACK_ONLY) $(BIN)/pytest -qs -p conftest benchmarks/estimate_on_yarn.py
