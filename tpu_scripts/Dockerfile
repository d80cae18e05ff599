# The image for jobset.yaml. In the checkout: docker build -f tpu_scripts/Dockerfile -t IMAGE .
FROM python:3.11-slim
WORKDIR /jaxdet
COPY pyproject.toml constraints.txt README.md ./
COPY jaxdet_input jaxdet_input
RUN pip install --no-cache-dir -c constraints.txt '.[tpu,examples,gcs]'
COPY configs configs
COPY examples examples
COPY tpu_scripts tpu_scripts
