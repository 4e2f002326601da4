# From the repository's root: docker build -f docker/cpu.Dockerfile -t gsvm-gpu:cpu .
FROM python:3.14-slim

# rasterio's wheels need the system's libexpat.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home gsvm \
    && install -d -o gsvm /study

COPY . /src
RUN pip install --no-cache-dir "/src[dask,vector]" && rm -rf /src

# Under /tmp, so that the caches work with any --user.
ENV NUMBA_CACHE_DIR=/tmp/numba
USER 1000
WORKDIR /study
CMD ["gsvm", "--help"]
