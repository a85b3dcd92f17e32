"""The example service with no metrics at all."""

from service import app

app.router.routes = [route for route in app.routes if route.path != "/metrics"]
