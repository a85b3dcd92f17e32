# yaml-language-server: $schema=./schema.json
# No posteriors at all: a guard warns about another absent field.
upstream:
  url: http://127.0.0.1:8000
decision:
  paths: [/quote]
  defaults: {context.device: unknown}
