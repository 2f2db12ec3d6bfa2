# Any image with Python 3.11 or later, its venv module and CA certificates will do.
ARG BASE=python:3.13-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m venv /opt/chatmend
COPY requirements.txt /src/
RUN /opt/chatmend/bin/pip install --no-cache-dir --only-binary :all: -r /src/requirements.txt
COPY pyproject.toml README.md LICENSE /src/
COPY proxy /src/proxy
RUN /opt/chatmend/bin/pip install --no-cache-dir --no-deps /src

FROM ${BASE}
RUN test -s /etc/ssl/certs/ca-certificates.crt
COPY --from=build /opt/chatmend /opt/chatmend
ENV PATH=/opt/chatmend/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    CHATMEND_HOST=0.0.0.0
USER 65532:65532
EXPOSE 8484
HEALTHCHECK --interval=30s --timeout=5s --start-period=15s CMD ["python3", "-m", "proxy.healthcheck"]
ENTRYPOINT ["chatmend"]
CMD ["serve"]
