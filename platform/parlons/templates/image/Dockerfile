FROM python:3.13-slim
WORKDIR /app

# Parlons comes from the wheel that `parlons compose` puts into vendor/, never from a package index.
ARG EXTRAS
COPY vendor/ vendor/
COPY requirements.txt ./
RUN pip install --no-cache-dir --requirement requirements.txt "$(echo vendor/parlons-*.whl)${EXTRAS:+[$EXTRAS]}"

# A new volume takes its owner from the folder that it is mounted on.
ARG FOLDERS
RUN useradd --uid 1000 --create-home parlons && install -d -o parlons -m 700 /state /runs $FOLDERS

COPY --chown=parlons . .
USER parlons
ENTRYPOINT ["parlons"]
