apiVersion: v2
name: decision-service
description: The example decision service, with sordino in front of it
version: 0.3.0
dependencies:
  - name: sordino
    version: 0.3.0
    repository: file://../../../charts/sordino
    condition: sordino.enabled
