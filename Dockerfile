FROM python:3.13-slim

# The dependencies come first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt /src/
RUN cd /src \
 && python -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], *project['optional-dependencies']['tiles'], sep='\n')" >requirements.txt \
 && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt

COPY . /src
RUN pip install --no-cache-dir --no-deps /src

RUN useradd --uid 1000 --create-home parlons
USER parlons
WORKDIR /home/parlons
ENTRYPOINT ["parlons"]
