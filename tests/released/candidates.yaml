# yaml-language-server: $schema=./schema.json
# Each request brings its own candidates, and posteriors for those.
upstream:
  url: http://127.0.0.1:8000
decision:
  paths: [/rank]
  fields: {candidates: candidates}
  prior: {alpha: 1, beta: 1}
  variants:
    fixed_*: {policy: fixed, treatment: fill}
    thompson_*: {policy: learned}
