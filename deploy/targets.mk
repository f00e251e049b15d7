.PHONY: stubs check-stubs compose-demo test-container test-faults

PROTOC = $(BIN)/python -m grpc_tools.protoc -Icausalrff/proto=proto \
	--python_out=$(1) --pyi_out=$(1) --grpc_python_out=$(1) causalrff/proto/v1/causalrff.proto

stubs: .venv/dev
	$(call PROTOC,src)

check-stubs: .venv/dev
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call PROTOC,$$fresh) && \
	for stub in "$$fresh"/causalrff/proto/v1/*; do diff -u "proto/v1/$${stub##*/}" "$$stub" || exit 1; done

compose-demo:
	deploy/compose-demo.sh out/compose-demo

test-container: .venv/dev
	$(PYTEST) -m container

test-faults: .venv/dev
	$(PYTEST) -m 'slow or not slow' tests/server/service/test_kills.py
