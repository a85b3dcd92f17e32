apiVersion: v2
name: sordino
description: Adds the sordino sidecar to the pods of another chart
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [sidecar, proxy, observability]
