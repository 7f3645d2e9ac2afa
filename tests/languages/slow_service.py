"""A service that works for 150 seconds before it answers, and reports how that ended."""

import json
import ssl
import sys
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Billing(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        print("called")
        time.sleep(150)
        report = urllib.request.Request(
            f"{self.headers['Onecron-Report-Url']}/finish",
            json.dumps({"outcome": "succeeded", "output": "billed 7 customers\n"}).encode(),
            {"Authorization": f"Bearer {self.headers['Onecron-Report-Token']}"},
        )
        urllib.request.urlopen(report, context=ssl.create_default_context(cafile="ca.pem")).close()
        self.send_response(200)
        self.end_headers()


host, port = sys.argv[1].split(":")
ThreadingHTTPServer((host, int(port)), Billing).serve_forever()
