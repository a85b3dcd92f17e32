"""An app for gunicorn that reads the request and answers 200."""


def app(environ, start_response):
    environ["wsgi.input"].read()
    start_response("200 OK", [("content-length", "2")])
    return [b"ok"]
