"""Start it three times: each firing runs in one. Needs ONECRON_ADDR and ONECRON_TOKEN."""

import onecron

app = onecron.App("monitor")


@app.scheduled("0 10 14 * * ?", retries=2, timeout="10m")
def invoices(run: onecron.Run) -> None:
    print(run.scheduled.isoformat(), "invoices", "with token", run.token)


app.run()
