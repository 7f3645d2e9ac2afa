"""Takes a lock from Python. Needs ONECRON_ADDR, ONECRON_TOKEN, and `onecron ca > ca.pem`."""

import json
import os
import ssl
import urllib.request

BASE = f"https://{os.environ['ONECRON_ADDR'].split(',')[0]}/v1"
TLS = ssl.create_default_context(cafile="ca.pem")


def api(method: str, path: str, **body: str) -> dict[str, int]:
    """Raises HTTPError: 409 if the lock is not granted, 410 if its lease has ended."""
    headers = {"Authorization": f"Bearer {os.environ['ONECRON_TOKEN']}"}
    data = json.dumps(body).encode() if body else None
    request = urllib.request.Request(f"{BASE}/{path}", data, headers, method=method)
    with urllib.request.urlopen(request, context=TLS, timeout=20) as response:
        return dict(json.load(response)["data"] or {})


def main() -> None:
    held = api("POST", "locks/report/acquire", lease="30s", wait="10s")
    try:
        for step in range(3):
            # Each step must take less than the renewal's `safe_for_ms`.
            api("POST", f"leases/{held['lease']}/renew")
            print(f"step {step}: working with token {held['token']}")
    finally:
        api("DELETE", f"leases/{held['lease']}")


if __name__ == "__main__":
    main()
