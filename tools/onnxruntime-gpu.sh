#!/bin/sh
# Usage: onnxruntime-gpu.sh PYTHON [EXTRAS]
#
# Puts onnxruntime-gpu in place of onnxruntime. The two write the same folder, so both go before
# one returns. The extras [cuda,cudnn] bring NVIDIA's libraries.
set -eu
"$1" -m pip uninstall --quiet --yes onnxruntime onnxruntime-gpu
"$1" -m pip install --quiet "onnxruntime-gpu${2:-}>=1.32"
