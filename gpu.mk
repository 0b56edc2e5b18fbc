# See docs/gpu.md.
GPU_EXTRAS ?= gpu,tensorrt
GPU_JSON ?= build/gpu-check.json
GPU_PACK = build/gpu-pack
# For training on the other machine. Without the data, the pack holds packages only.
PACK_FLAGS ?= $(if $(wildcard $(DATA)/lfw-train),$(PHOTOS)) $(addprefix --teacher ,$(wildcard \
    $(addprefix $(TEACHERS)/,mobilefacenet-zq.onnx mobilefacenet-esp-small.onnx)))
# This checkout's environment, or else the pack, or else the machine's own Python as it is.
GPU_PYTHON ?= $(firstword $(wildcard $(PYTHON)) \
    $(if $(wildcard $(GPU_PACK).tar.xz),$(GPU_PACK)/python) python3)
GPU_SOURCES = $(subst / ,:,$(dir $(wildcard */sfumato)))
SIM = build/gpu-sim
SIM_PYTHON = $(SIM)/venv/bin/python

.PHONY: gpu gpu-check gpu-host-time gpu-pack gpu-sim

gpu: $(VENV)/.installed
	tools/pycuda-wheel.sh $(PYTHON) build/wheels
	$(PYTHON) -m pip install build/wheels/pycuda-*.whl --editable '.[$(GPU_EXTRAS)]'
	tools/onnxruntime-gpu.sh $(PYTHON) '[cuda,cudnn]'

gpu-sim:
	@$(MAKE) --no-print-directory --jobs=2 $(SIM)/lib/libcuda.so.1
	@LD_LIBRARY_PATH=$(abspath $(SIM)/lib) PYTHONPATH=$(abspath tests/gpu_sim/site):$(CURDIR) \
	    $(SIM_PYTHON) -m pytest --quiet tests/gpu_sim $(SIM_FLAGS)

$(SIM)/venv/pyvenv.cfg:
	python3 -m venv $(SIM)/venv

$(SIM)/.pycuda: tools/pycuda-wheel.sh | $(SIM)/venv/pyvenv.cfg
	tools/pycuda-wheel.sh $(SIM_PYTHON) $(SIM) -O0
	touch $@

# Beside pycuda's build, which takes longer.
$(SIM)/.packages: pyproject.toml tools/onnxruntime-gpu.sh | $(SIM)/venv/pyvenv.cfg
	$(SIM_PYTHON) -m pip install --quiet --editable . pytest 'tensorrt-cu13-bindings==11.4.*'
	$(SIM_PYTHON) -m pip install --quiet --no-deps --upgrade --target $(SIM)/headers \
	    'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-crt==13.0.*'
	touch $@

$(SIM)/.installed: $(SIM)/.pycuda $(SIM)/.packages
	$(SIM_PYTHON) -m pip install --quiet $(SIM)/pycuda-*.whl --editable '.[gpu]'
	tools/onnxruntime-gpu.sh $(SIM_PYTHON)
	touch $@

$(SIM)/lib/libcuda.so.1: $(SIM)/.installed $(wildcard kernels/sfumato/kernels/*.cu* \
    tests/kernels/emulation/* tests/gpu_sim/*.cpp) tests/gpu_sim/libraries.py
	$(SIM_PYTHON) -m tests.gpu_sim.libraries $(@D) $(SIM)/headers/nvidia/cu13/include

gpu-check: $(filter $(GPU_PACK)/python,$(GPU_PYTHON))
	PYTHONPATH=$(GPU_SOURCES) $(GPU_PYTHON) -m sfumato.benchmarks.gpu.check "$(GPU_JSON)" $(GPU_FLAGS)

gpu-host-time: $(VENV)/.developing
	$(PYTHON) -m tools.host_time --output crops
	$(PYTHON) -m tools.host_time --output frame

gpu-pack: $(VENV)/.developing
	$(PYTHON) tools/gpu_pack.py $(GPU_PACK).tar.xz $(PACK_FLAGS)

$(GPU_PACK)/python: $(wildcard $(GPU_PACK).tar.xz)
	rm -rf $(GPU_PACK)
	mkdir -p $(GPU_PACK)
	python3 -c 'import sys, tarfile; tarfile.open(sys.argv[1]).extractall(sys.argv[2], filter="data")' \
	    $(GPU_PACK).tar.xz $(GPU_PACK)
	touch $@
