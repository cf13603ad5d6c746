"""examples/support_bot.py as its test serves it: spans go to a file, and each worker names itself."""

import json
import os
from pathlib import Path

import support_bot
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from nanochain._core import lease

lease.LEASE_SECONDS = 3  # The test waits this long for a killed worker's runs.
support_bot.orders.headers["worker"] = str(os.getpid())


def line_of(span):
    if span.instrumentation_scope.name != "nanochain":  # FastAPI has spans of its own.
        return ""
    return json.dumps([span.name, dict(span.attributes), span.status.description]) + "\n"


spans = Path(f"spans-{os.getpid()}").open("w")  # noqa: SIM115
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=spans, formatter=line_of)))
trace.set_tracer_provider(provider)

app = support_bot.app
