FROM python:3.13-slim

# The dependencies come first, so that a change to the code does not install them again.
ARG EXTRAS
COPY pyproject.toml constraints.txt /src/
RUN cd /src \
 && python -c "import sys, tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = [project['optional-dependencies'][name] for name in sys.argv[1].split(',') if name]; \
print(*sum(extras, project['dependencies']), sep='\n')" "$EXTRAS" >requirements.txt \
 && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt

COPY . /src
RUN pip install --no-cache-dir --no-deps /src

# A new volume takes its owner from the folder that it is mounted on.
ARG FOLDERS
RUN useradd --uid 1000 --create-home parlons && install -d -o parlons -m 700 /state /runs $FOLDERS
USER parlons
WORKDIR /home/parlons
ENTRYPOINT ["parlons"]
