- id: masklint
  name: masklint
  description: Find padding masks that are lost or misused
  entry: masklint check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
