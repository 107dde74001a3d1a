"""Logs go to standard error: readable on a terminal, and one JSON object a line elsewhere."""

import logging
import os
import sys

import structlog
from structlog.typing import Processor


def configure_logs(level: str) -> None:
    common: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    render: list[Processor] = [
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    if sys.stderr.isatty():
        # Values go through repr, since they may quote an event's text.
        render = [
            structlog.dev.ConsoleRenderer(
                colors=not os.environ.get("NO_COLOR"),
                repr_native_str=True,
                exception_formatter=structlog.dev.plain_traceback,
            )
        ]
    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler()
    handler.setFormatter(
        formatter(foreign_pre_chain=common, processors=[formatter.remove_processors_meta, *render])
    )
    # Libraries stay at warnings, since their debug logs hold tokens.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("kubetide").setLevel(level.upper())
    # Its failures reach us as exceptions too.
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)
    structlog.configure(
        processors=[*common, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
