"""Prefect flows over the functions that the commands call.

Prefect reads its settings when it is imported, so its telemetry is turned off here, first.
"""

import os


def turn_telemetry_off() -> None:
    os.environ.update(
        DO_NOT_TRACK="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    )


turn_telemetry_off()
