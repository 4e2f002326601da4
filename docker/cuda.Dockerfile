# From the repository's root: docker build -f docker/cuda.Dockerfile -t gsvm-gpu:cuda .
# CUDA 13 comes in wheels. The host gives only its driver: docker run --gpus all ...
FROM python:3.14-slim

# rasterio's wheels need the system's libexpat.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home gsvm \
    && install -d -o gsvm /study

COPY . /src
RUN pip install --no-cache-dir "/src[cuml13,dask,vector]" "dask-cuda>=26.10" && rm -rf /src

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Under /tmp, so that the caches work with any --user.
ENV NUMBA_CACHE_DIR=/tmp/numba CUPY_CACHE_DIR=/tmp/cupy
USER 1000
WORKDIR /study
CMD ["gsvm", "--help"]
