# Neither image has been built or run.
#
#   docker build -t sfumato .                       # CPU
#   docker build -t sfumato:gpu --target gpu .      # ONNX Runtime on CUDA 13; run with --gpus all

FROM python:3.12-slim AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN --mount=type=bind,target=/source pip install /source \
    && useradd --create-home --uid 10001 sfumato
# Beyond loopback, the server starts only with TLS and credentials, or with --allow-insecure.
ENV SFUMATO_LISTEN=0.0.0.0:50051
EXPOSE 50051
ENTRYPOINT ["sfumato"]
CMD ["serve"]

FROM base AS gpu
# Both packages write the same folder. The extras bring CUDA and cuDNN; the host brings the driver.
RUN pip uninstall --yes onnxruntime && pip install "onnxruntime-gpu[cuda,cudnn]"
ENV SFUMATO_BACKEND=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM base AS cpu
ENV SFUMATO_BACKEND=cpu
USER 10001
