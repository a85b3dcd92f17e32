"""A Flask app that has a route for localhost alone. `proxied` is the same behind one ingress."""

from flask import Flask, request
from werkzeug.middleware.proxy_fix import ProxyFix

app = Flask(__name__)
proxied = ProxyFix(app, x_for=1, x_proto=1)


@app.route("/debug")
def debug():
    return "", 200 if request.remote_addr in ["127.0.0.1", "::1"] else 403


@app.route("/peer", methods=["GET", "POST"])
@app.route("/x/peer")
def peer():
    return {"host": request.remote_addr, "scheme": request.scheme, "root": request.script_root}
