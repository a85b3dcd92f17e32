# yaml-language-server: $schema=./schema.json
# Each item is an action, and carries its own state.
upstream:
  url: http://127.0.0.1:8000
decision:
  paths: [/inline]
  shape: inline
  fields: {posteriors: items}
  action_key: id
  prior: {alpha: 1, beta: 1}
  variants:
    fixed_*: {policy: fixed, treatment: fill}
    thompson_*: {policy: learned}
