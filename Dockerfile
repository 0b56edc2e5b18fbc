# No image has been built or run. docs/gpu.md says how far their install steps are tested.
#
#   docker build -t sfumato .                              # CPU
#   docker build -t sfumato:gpu --target gpu .             # ONNX Runtime on CUDA 13
#   docker build -t sfumato:tensorrt --target tensorrt .   # TensorRT 11
#
# Run the last two with --gpus all: the host brings the driver.

# The compiler stays in this stage.
FROM python:3.12-slim AS pycuda
RUN apt-get update && apt-get install --yes --no-install-recommends g++
COPY tools/pycuda-wheel.sh /
RUN /pycuda-wheel.sh python /wheels

FROM python:3.12-slim AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN --mount=type=bind,target=/source pip install /source
# A volume mounted on the cache takes this folder's owner.
RUN useradd --create-home --uid 10001 sfumato && install -d -o 10001 /home/sfumato/.cache
# Beyond loopback, the server starts only with TLS and credentials, or with --allow-insecure.
ENV SFUMATO_LISTEN=0.0.0.0:50051
EXPOSE 50051
ENTRYPOINT ["sfumato"]
CMD ["serve"]

FROM base AS kernels
RUN --mount=type=bind,target=/source --mount=type=bind,from=pycuda,source=/wheels,target=/wheels \
    pip install /wheels/pycuda-*.whl '/source[gpu]'
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM kernels AS gpu
RUN --mount=type=bind,target=/source /source/tools/onnxruntime-gpu.sh python '[cuda,cudnn]'
ENV SFUMATO_BACKEND=cuda
USER 10001

FROM kernels AS tensorrt
RUN --mount=type=bind,target=/source pip install '/source[gpu,tensorrt]'
ENV SFUMATO_BACKEND=tensorrt
USER 10001

FROM base AS cpu
USER 10001
