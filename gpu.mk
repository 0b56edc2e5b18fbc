# See docs/gpu.md.
GPU_EXTRAS ?= gpu,tensorrt
GPU_JSON ?= build/gpu-check.json
GPU_PACK = build/gpu-pack
# For training on the other machine. Without the data, the pack holds packages only.
PACK_FLAGS ?= $(if $(wildcard $(DATA)/lfw-train),$(PHOTOS)) $(addprefix --teacher ,$(wildcard \
    $(addprefix $(TEACHERS)/,mobilefacenet-zq.onnx mobileface-v3.onnx)))
# This checkout's environment, or else the pack, or else the machine's own Python as it is.
GPU_PYTHON ?= $(firstword $(wildcard $(PYTHON)) \
    $(if $(wildcard $(GPU_PACK).tar.xz),$(GPU_PACK)/python) python3)
GPU_SOURCES = $(subst / ,:,$(dir $(wildcard */sfumato)))

.PHONY: gpu gpu-check gpu-pack

# The two ONNX Runtime packages write the same folder, so both go before one returns.
gpu: $(VENV)/.installed
	$(PYTHON) -m pip install --editable '.[$(GPU_EXTRAS)]'
	$(PYTHON) -m pip uninstall --yes onnxruntime onnxruntime-gpu
	$(PYTHON) -m pip install 'onnxruntime-gpu[cuda,cudnn]'

gpu-check: $(filter $(GPU_PACK)/python,$(GPU_PYTHON))
	PYTHONPATH=$(GPU_SOURCES) $(GPU_PYTHON) -m sfumato.benchmarks.gpu.check "$(GPU_JSON)"

gpu-pack: $(VENV)/.developing
	$(PYTHON) -m sfumato.benchmarks.gpu.pack $(GPU_PACK).tar.xz $(PACK_FLAGS)

$(GPU_PACK)/python: $(wildcard $(GPU_PACK).tar.xz)
	rm -rf $(GPU_PACK)
	mkdir -p $(GPU_PACK)
	python3 -c 'import sys, tarfile; tarfile.open(sys.argv[1]).extractall(sys.argv[2], filter="data")' \
	    $(GPU_PACK).tar.xz $(GPU_PACK)
	touch $@
