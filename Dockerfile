# The wheels bring the CUDA libraries, so the host needs only its driver: docker run --gpus all ...
FROM python:3.12-slim

# cuda12 is for drivers older than 580. LightGBM, which the benchmarks compare with, needs libgomp.
ARG EXTRAS=cuda13,files,dask,bench
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 app \
    && install -d -o app /data \
    && install -d -m 1777 /cache

COPY pyproject.toml README.md LICENSE /opt/gpumixgb/
COPY kernels /opt/gpumixgb/kernels
COPY gpumixgb /opt/gpumixgb/gpumixgb
RUN pip install --no-cache-dir "/opt/gpumixgb[${EXTRAS}]"
COPY bench /opt/bench/bench

# Any --user can write to /cache. A named volume there lets the compiled kernels outlast the container.
ENV PYTHONPATH=/opt/bench \
    CUPY_CACHE_DIR=/cache/cupy \
    CUDA_CACHE_PATH=/cache/cuda \
    MPLCONFIGDIR=/cache/matplotlib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /cache
USER 1000
WORKDIR /data
ENTRYPOINT ["gpumixgb"]
CMD ["--help"]
