.PHONY: chaos
chaos: $(VENV) ## 2,000 effects through 100 kills and freezes and server restarts; ARGS=--store has 20,000 on PostgreSQL
	@$(BIN)/python -m hack.chaos $(ARGS)
