#!/bin/sh
# Usage: pycuda-wheel.sh PYTHON FOLDER [COMPILER FLAG]
#
# Builds pycuda, which is published as source only, into a wheel in FOLDER. It needs g++ and
# Python's headers, but neither the CUDA toolkit nor a driver.
set -eu
python=$1 folder=$2 optimise=${3:--O2}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m pip install --quiet --no-deps --target "$work" \
    'nvidia-cuda-runtime==13.0.*' 'nvidia-cuda-profiler-api==13.0.*'
"$python" -m pip download --quiet --no-deps --no-binary pycuda --dest "$work" 'pycuda==2026.1'
tar -xzf "$work"/pycuda-*.tar.gz -C "$work"

# The linker only has to record the driver's name, so an empty library will do.
g++ -shared -Wl,-soname,libcuda.so.1 -o "$work/libcuda.so" -xc++ /dev/null
cat >"$work/pycuda-2026.1/siteconf.py" <<END
CUDA_ROOT = "$work/nvidia/cu13"
CUDA_ENABLE_CURAND = False
CUDADRV_LIB_DIR = ["$work"]
CXXFLAGS = ["$optimise", "-g0", "-w"]
LDFLAGS = ["-Wl,--push-state,--no-as-needed,$work/libcuda.so,--pop-state"]
END
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$folder" "$work/pycuda-2026.1"
