FROM python:3.11-slim
WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt
COPY service.py caller.py ./
USER 65532:65532
ENTRYPOINT ["uvicorn", "service:app", "--no-access-log"]
