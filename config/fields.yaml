# yaml-language-server: $schema=./schema.json
# A service that warns about surplus fields and absent ones, in the body and outside it.
upstream:
  url: http://127.0.0.1:8000
routes:
  chat:
    paths: [/v1/chat/completions]
    methods: [GET, POST]
    drop: [legacy_id, "messages.*.cache", "query:ignore_throttled", "header:x-debug"]
    defaults: {client.version: "0", "header:accept-version": "0.4"}
    required: [client.version]
