SCHEDULES ?= 1000000

.PHONY: simulate bench lock-bench

simulate: $(VENV) ## Run SCHEDULES seeded schedules of faults on virtual time
	$(BIN)/python -m tests.simulation --schedules $(SCHEDULES) $(ARGS)

bench: $(VENV) ## Measure writes, speed, CPU and memory beside plain kopf and DBOS; see ARGS=--help
	$(BIN)/python -m benchmarks $(ARGS)

lock-bench: $(VENV) ## Pin what the benchmark runs beside Fixpoint, in requirements/bench.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		requirements/bench.in --constraint requirements/dev.txt --output-file requirements/bench.txt
