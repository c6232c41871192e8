# docker build --tag good-dist .
# docker run --gpus all --shm-size 8g --user "$(id -u)" --volume "$PWD:/work" good-dist
#
# Apptainer runs it as you, with your home and working folder: see docs/cluster.md.

# The base holds the CUDA runtime. torch's wheel brings cuBLAS and NCCL. Its Python is 3.12, the last for DGL.
ARG BASE=nvidia/cuda:13.0.1-base-ubuntu24.04
FROM ${BASE}

# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && useradd --create-home --uid 10001 trainer \
    && install --directory --owner trainer /work
ENV PATH=/opt/venv/bin:$PATH

# The dependencies come first, with empty packages, so that a change to the code does not install them again.
WORKDIR /opt/good-dist
COPY pyproject.toml constraints.txt ./
RUN mkdir --parents good_dist sharding/good_sharding \
    && touch README.md good_dist/__init__.py sharding/good_sharding/__init__.py \
    && pip install --no-cache-dir --constraint constraints.txt '.[deepspeed,features,journey,serve,sweep,wandb]'

COPY . .
RUN pip install --no-cache-dir --no-deps --force-reinstall .

USER 10001
WORKDIR /work
ENV GOOD_DIST_CACHE=/work/.cache/good-dist USER=trainer
CMD ["torchrun", "--standalone", "--nproc_per_node", "gpu", "/opt/good-dist/launch/train.py"]
