apiVersion: v2
name: sordino
description: Adds the sordino sidecar to a Deployment of your own chart
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [sidecar, proxy, observability]
